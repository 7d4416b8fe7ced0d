"""Removes small islands, and merges small or enclosed regions into their neighbors."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from auxnav.simulator.navmesh.builder.outlines import trace_outlines
from auxnav.simulator.navmesh.builder.settings import MIN_ISLAND_SPANS, SMALL_REGION_SPANS
from auxnav.simulator.navmesh.builder.surface import Surface
from auxnav.simulator.navmesh.builder.watershed import NO_REGION


@dataclass
class _Region:
    span_count: int
    member_ids: list[int]  # the original regions that it consists of
    neighbor_ids: list[int]  # in order along its first outline, with NO_REGION for a wall
    stacked_ids: set[int] = field(default_factory=set)  # the original regions above or below it
    referrer_ids: set[int] = field(default_factory=set)  # the regions that may have it in `neighbor_ids`
    overlaps_itself: bool = False


def merge_regions(surface: Surface, regions: np.ndarray) -> np.ndarray:
    """Return each span's region id after removal and merging. The ids are not consecutive."""
    graph = _build_graph(surface, regions)
    _remove_small_islands(graph)
    previous_count = None
    while len(graph) != previous_count:
        previous_count = len(graph)
        for region_id in list(graph):
            target_id = _find_merge_target(graph, region_id)
            if target_id is not None:
                _merge_region_pair(graph, region_id, target_id)
    new_ids = np.full(regions.max(initial=0) + 1, NO_REGION, np.int32)
    for region_id, region in graph.items():
        new_ids[region.member_ids] = region_id
    return new_ids[regions]


def _build_graph(surface: Surface, regions: np.ndarray) -> dict[int, _Region]:
    """Return the regions in ascending order of id."""
    outlines = trace_outlines(surface.links, regions)
    first_loops = dict(reversed(outlines.loops))
    span_counts = np.bincount(regions).tolist()
    graph = {}
    for region_id in sorted(first_loops):
        neighbor_ids = _remove_consecutive_duplicates(outlines.outer_regions[first_loops[region_id]].tolist())
        graph[region_id] = _Region(span_counts[region_id], [region_id], neighbor_ids)
    for region_id, region in graph.items():
        for neighbor_id in graph.keys() & region.neighbor_ids:
            graph[neighbor_id].referrer_ids.add(region_id)
    for lower_id, upper_id in _find_stacked_pairs(surface.columns, regions):
        graph[lower_id].stacked_ids.add(upper_id)
        graph[upper_id].stacked_ids.add(lower_id)
        graph[lower_id].overlaps_itself |= lower_id == upper_id
    return graph


def _find_stacked_pairs(columns: np.ndarray, regions: np.ndarray) -> set[tuple[int, int]]:
    """Return the pairs of regions that have spans in one column."""
    is_labeled = regions != NO_REGION
    columns = columns[is_labeled]
    regions = regions[is_labeled]
    base = int(regions.max(initial=0)) + 1
    pairs: set[tuple[int, int]] = set()
    offset = 1
    while True:
        lower = np.flatnonzero(columns[offset:] == columns[:-offset])
        if not len(lower):
            return pairs
        keys = regions[lower] * base + regions[lower + offset]
        pairs.update(divmod(key, base) for key in np.unique(keys[np.diff(keys, prepend=0) != 0]).tolist())
        offset += 1


def _remove_consecutive_duplicates(ids: list[int]) -> list[int]:
    """Keep the last element of each run of equal elements in the cyclic list `ids`."""
    next_ids = ids[1:] + ids[:1]
    return [
        current_id for current_id, next_id in zip(ids, next_ids, strict=True) if current_id != next_id
    ] or ids[:1]


def _remove_small_islands(graph: dict[int, _Region]) -> None:
    """`neighbor_ids` omits the regions in a region's holes, so the islands depend on the order of ids."""
    visited = {NO_REGION}
    for first_id in list(graph):
        if first_id in visited:
            continue
        visited.add(first_id)
        island = [first_id]
        for region_id in island:  # the list grows during the iteration
            discovered = set(graph[region_id].neighbor_ids) - visited
            visited |= discovered
            island += discovered
        if sum(graph[region_id].span_count for region_id in island) < MIN_ISLAND_SPANS:
            for region_id in island:
                del graph[region_id]


def _find_merge_target(graph: dict[int, _Region], region_id: int) -> int | None:
    region = graph[region_id]
    if region.overlaps_itself or (
        region.span_count > SMALL_REGION_SPANS and NO_REGION in region.neighbor_ids
    ):
        return None
    candidates = [
        neighbor_id
        for neighbor_id in region.neighbor_ids
        if (neighbor := graph.get(neighbor_id))
        and not neighbor.overlaps_itself
        and region.neighbor_ids.count(neighbor_id) == 1
        and neighbor.neighbor_ids.count(region_id) <= 1
        and region.stacked_ids.isdisjoint(neighbor.member_ids)
    ]
    target_id = min(candidates, key=lambda candidate: graph[candidate].span_count, default=None)
    # If the smallest candidate has this region in a hole, no other candidate is tried.
    if target_id in (None, region_id) or region_id not in graph[target_id].neighbor_ids:
        return None
    return target_id


def _merge_region_pair(graph: dict[int, _Region], source_id: int, target_id: int) -> None:
    source = graph.pop(source_id)
    target = graph[target_id]
    target.neighbor_ids = _remove_consecutive_duplicates(
        _list_ids_after(target.neighbor_ids, source_id) + _list_ids_after(source.neighbor_ids, target_id)
    )
    target.span_count += source.span_count
    target.member_ids += source.member_ids
    target.stacked_ids |= source.stacked_ids
    target.referrer_ids |= source.referrer_ids
    for neighbor_id in graph.keys() & source.neighbor_ids:
        graph[neighbor_id].referrer_ids.add(target_id)
    for other_id in graph.keys() & (source.referrer_ids | {target_id}):
        other = graph[other_id]
        other.neighbor_ids = _remove_consecutive_duplicates(
            [target_id if neighbor_id == source_id else neighbor_id for neighbor_id in other.neighbor_ids]
        )


def _list_ids_after(ids: list[int], excluded_id: int) -> list[int]:
    """Return the other elements of the cyclic list `ids`, starting after `excluded_id`."""
    index = ids.index(excluded_id)
    return ids[index + 1 :] + ids[:index]
