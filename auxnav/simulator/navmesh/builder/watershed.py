"""Partitions the walkable surface into regions around the maxima of its distance field."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import compile_kernel, inline_device_function, int64
from auxnav.simulator.navmesh.builder.distance import ORTHOGONAL_DISTANCE
from auxnav.simulator.navmesh.builder.settings import MAX_REGION_COUNT, SIZE_HINT
from auxnav.simulator.navmesh.builder.surface import NO_LINK

NO_REGION = 0
_ERODED = -1  # temporary label of spans that no region may enter
_LEVELS_PER_BATCH = 8
_ITERATIONS_PER_LEVEL = 8


def partition_surface(
    links: np.ndarray, walkable: np.ndarray, distance_field: tuple[np.ndarray, int]
) -> np.ndarray:
    """Return each span's region id (int32), counted from 1, or NO_REGION.

    The level, a distance in cells, descends from the maximum to 0. At each level the existing regions
    grow over the spans at that level or above, and the spans that they do not reach seed new regions.
    """
    distances, max_distance = distance_field
    span_count = len(links)
    span_levels = distances // ORTHOGONAL_DISTANCE
    regions = np.where(walkable, np.int32(NO_REGION), np.int32(_ERODED))
    growth_distances = np.zeros(span_count, np.int32)  # in spans, from the region's initial flood fill
    scratch = np.empty(span_count, np.int32)
    region_count = 0
    unlabeled = np.flatnonzero(walkable)
    for top_level in range((max_distance - 1) // ORTHOGONAL_DISTANCE, -1, -_LEVELS_PER_BATCH):
        # Region ids follow the order of `pending`, which returns to scan order with each batch.
        unlabeled = unlabeled[regions[unlabeled] == NO_REGION]
        batch = unlabeled[span_levels[unlabeled] > top_level - _LEVELS_PER_BATCH]
        batch_levels = np.minimum(span_levels[batch], top_level)
        pending = batch[:0]
        for level in range(top_level, max(top_level - _LEVELS_PER_BATCH, -1), -1):
            pending = np.concatenate([batch[batch_levels == level], pending])
            max_iteration_count = _ITERATIONS_PER_LEVEL if level else span_count
            pending = pending[
                : _grow_regions(links, regions, growth_distances, pending, max_iteration_count, scratch)
            ]
            region_count = _seed_regions(
                links, span_levels, level - 1, pending, regions, region_count, scratch
            )
            if region_count > MAX_REGION_COUNT:
                raise ValueError(f"the mesh has more than {MAX_REGION_COUNT:,} floor regions; {SIZE_HINT}")
    _grow_regions(links, regions, growth_distances, unlabeled, span_count, scratch)
    return np.maximum(regions, NO_REGION, out=regions)


@compile_kernel
def _grow_regions(
    links: np.ndarray,
    regions: np.ndarray,
    growth_distances: np.ndarray,
    pending: np.ndarray,
    max_iteration_count: int,
    sources: np.ndarray,
) -> int:
    """Label `pending` spans from their neighbors. Compact the unlabeled ones, and return their count."""
    pending_count = 0
    for span in pending:
        if regions[span] == NO_REGION:
            pending[pending_count] = span
            pending_count += 1
    for _ in range(max_iteration_count):
        for pending_index in range(pending_count):
            source = int64(NO_LINK)
            for direction in range(4):
                neighbor = links[pending[pending_index], direction]
                if (
                    neighbor != NO_LINK
                    and regions[neighbor] > 0
                    and (source == NO_LINK or growth_distances[neighbor] < growth_distances[source])
                ):
                    source = neighbor
            sources[pending_index] = source
        remaining_count = 0
        for pending_index in range(pending_count):
            span = pending[pending_index]
            if sources[pending_index] == NO_LINK:
                pending[remaining_count] = span
                remaining_count += 1
            else:
                regions[span] = regions[sources[pending_index]]
                growth_distances[span] = growth_distances[sources[pending_index]] + 1
        if remaining_count == pending_count:
            break
        pending_count = remaining_count
    return pending_count


@compile_kernel
def _seed_regions(
    links: np.ndarray,
    span_levels: np.ndarray,
    min_level: int,
    seeds: np.ndarray,
    regions: np.ndarray,
    region_count: int,
    stack: np.ndarray,
) -> int:
    """Flood fill a region from each unlabeled seed, down to `min_level`. Return the new `region_count`."""
    for seed in seeds:
        if regions[seed] != NO_REGION:
            continue
        region_id = region_count + 1
        regions[seed] = region_id
        stack[0] = seed
        stack_size = 1
        while stack_size:
            stack_size -= 1
            span = stack[stack_size]
            if _is_adjacent_to_other_region(links, regions, span, region_id):
                regions[span] = NO_REGION
                continue
            region_count = region_id
            for direction in range(4):
                neighbor = links[span, direction]
                if (
                    neighbor != NO_LINK
                    and regions[neighbor] == NO_REGION
                    and span_levels[neighbor] >= min_level
                ):
                    regions[neighbor] = region_id
                    stack[stack_size] = neighbor
                    stack_size += 1
    return region_count


@inline_device_function
def _is_adjacent_to_other_region(links: np.ndarray, regions: np.ndarray, span: int, region_id: int) -> bool:
    """Whether one of the span's eight neighbors is in another region. `region_id` is the highest id."""
    for direction in range(4):
        neighbor = links[span, direction]
        if neighbor == NO_LINK or regions[neighbor] == _ERODED:
            continue
        diagonal = links[neighbor, (direction + 1) & 3]
        if 0 < regions[neighbor] < region_id or (diagonal != NO_LINK and 0 < regions[diagonal] < region_id):
            return True
    return False
