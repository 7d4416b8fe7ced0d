"""Traces the closed loops of cell edges that bound each region."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from auxnav.simulator.jit import compile_kernel
from auxnav.simulator.navmesh.builder.surface import NO_LINK
from auxnav.simulator.navmesh.builder.watershed import NO_REGION


class Outlines(NamedTuple):
    """The concatenated loops, with E edges in total, in the scan order of their first spans."""

    spans: np.ndarray  # (E,) the span on the inner side of each edge
    directions: np.ndarray  # (E,) the direction of the edge's outward normal
    outer_regions: np.ndarray  # (E,) the region on the outer side, or NO_REGION
    loops: list[tuple[int, slice]]  # each loop's region and its range in the arrays above


def trace_outlines(links: np.ndarray, regions: np.ndarray) -> Outlines:
    edge_masks = np.zeros(len(links), np.uint8)
    edge_count = _mark_boundary_edges(links, regions, edge_masks)
    spans = np.empty(edge_count, np.int32)
    directions = np.empty(edge_count, np.int32)
    offsets = np.zeros(edge_count + 1, np.int32)
    loop_count = _trace_loops(links, edge_masks, spans, directions, offsets)
    spans = spans[: offsets[loop_count]]
    directions = directions[: offsets[loop_count]]
    neighbor_spans = links[spans, directions]
    starts = offsets[:loop_count]
    ranges = map(slice, starts.tolist(), offsets[1 : loop_count + 1].tolist())
    return Outlines(
        spans=spans,
        directions=directions,
        outer_regions=np.where(neighbor_spans == NO_LINK, NO_REGION, regions[neighbor_spans]),
        loops=list(zip(regions[spans[starts]].tolist(), ranges, strict=True)),
    )


@compile_kernel
def _mark_boundary_edges(links: np.ndarray, regions: np.ndarray, edge_masks: np.ndarray) -> int:
    """Set bit `direction` where a span's region ends in that direction. Return the number of bits set."""
    edge_count = 0
    for span in range(len(links)):
        if regions[span] != NO_REGION:
            for direction in range(4):
                neighbor = links[span, direction]
                if neighbor == NO_LINK or regions[neighbor] != regions[span]:
                    edge_masks[span] |= 1 << direction
                    edge_count += 1
    return edge_count


@compile_kernel
def _trace_loops(
    links: np.ndarray, edge_masks: np.ndarray, spans: np.ndarray, directions: np.ndarray, offsets: np.ndarray
) -> int:
    """Start at most one loop at each span, and return the number of loops.

    Symmetric links make each step reversible, so every loop returns to its start.
    """
    edge_count = 0
    loop_count = 0
    for first_span in range(len(links)):
        if not edge_masks[first_span]:
            continue
        first_direction = 0
        while not edge_masks[first_span] & (1 << first_direction):
            first_direction += 1
        span = first_span
        direction = first_direction
        while True:
            if edge_masks[span] & (1 << direction):
                edge_masks[span] ^= 1 << direction
                spans[edge_count] = span
                directions[edge_count] = direction
                edge_count += 1
                direction = (direction + 1) & 3
            else:
                span = links[span, direction]
                direction = (direction + 3) & 3
            if span == first_span and direction == first_direction:
                break
        loop_count += 1
        offsets[loop_count] = edge_count
    return loop_count
