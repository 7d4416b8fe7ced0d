"""Samples a generated building's episodes, including PointNav goals on other floors and far away."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from auxnav.configs.edition import Edition
from auxnav.simulator.navmesh.sampling import sample_navigable_points
from auxnav.simulator.navmesh.serialization import Navmesh
from auxnav.tasks.episode_io import JsonObject
from auxnav.tasks.episode_sampling import build_episode_entries, collect_layouts
from auxnav.tasks.navmesh_sampler import NavmeshSampler, has_connected_floors
from auxnav.tasks.task import EpisodeLayout, get_task

FAR_GOAL_DISTANCE_M = 45.0  # The minimum, in a straight line.

_MAX_FAR_GEODESIC_M = 70.0  # This takes 280 of PointNav's 500 steps, which leaves enough for turns.
_BATCH_SIZE = 200
_FAR_POINT_COUNT = 1000
_LEVEL_HEIGHT_M = 0.2  # the navmesh's cell height
_MIN_FLOOR_FRACTION = 0.1  # of the island's area. Stair landings have less.
_FLOOR_SAMPLE_COUNT = 2000


class EpisodeMix(NamedTuple):
    """The fractions of a scene's PointNav episodes. A scene that lacks stairs or length has none of them."""

    cross_floor: float
    far: float

    @property
    def is_exclusive(self) -> bool:
        """Whether there are no ordinary episodes, so that an unsuitable scene has no episodes at all."""
        return self.cross_floor + self.far == 1


DEFAULT_MIX = EpisodeMix(cross_floor=0.3, far=0.15)
# By the suffix of a held-out split's name, as in `val-stairs`.
SUBSET_MIXES = {"stairs": EpisodeMix(cross_floor=1, far=0), "far": EpisodeMix(cross_floor=0, far=1)}


def sample_building_episodes(
    navmesh: Navmesh, edition: Edition, scene_id: str, count: int, mix: EpisodeMix, rng: np.random.Generator
) -> list[JsonObject]:
    """Return up to `count` episodes. Starts and goals are within a step of the height of a storey."""
    task = get_task(edition.task)
    polygon_mask = _find_floor_polygons(navmesh)
    sampler = NavmeshSampler(navmesh, rng, polygon_mask)
    layouts = []
    if task.supports_cross_floor_episodes:
        if has_connected_floors(navmesh, polygon_mask):
            batches = task.sample_layouts(sampler, edition, _BATCH_SIZE, is_cross_floor=True)
            layouts += collect_layouts(batches, round(mix.cross_floor * count))
        layouts += collect_layouts(_sample_far_layouts(sampler), round(mix.far * count))
    if not mix.is_exclusive:
        batches = task.sample_layouts(sampler, edition, count, is_cross_floor=False)
        layouts += collect_layouts(batches, count - len(layouts))
    return build_episode_entries(
        [layouts[index] for index in rng.permutation(len(layouts))], edition, scene_id, rng
    )


def _find_floor_polygons(navmesh: Navmesh) -> np.ndarray:
    """Return the (P,) mask of the largest island's polygons that are within one cell of a storey's height."""
    polygons = navmesh.polygons
    points, polygon_indices = sample_navigable_points(navmesh, _FLOOR_SAMPLE_COUNT, np.random.default_rng(0))
    island_ids = polygons["island"][polygon_indices]
    island_id = np.bincount(island_ids).argmax()
    heights_m = points[island_ids == island_id, 1]
    levels, counts = np.unique(
        np.rint((heights_m - np.median(heights_m)) / _LEVEL_HEIGHT_M), return_counts=True
    )
    floor_heights_m = (
        np.median(heights_m) + _LEVEL_HEIGHT_M * levels[counts > _MIN_FLOOR_FRACTION * len(heights_m)]
    )

    offsets_m = np.abs(polygons["vertices"][..., 1, None] - floor_heights_m)
    is_padding = np.arange(offsets_m.shape[1]) >= polygons["vertex_count"][:, None]
    is_on_floor = ((offsets_m < 1.5 * _LEVEL_HEIGHT_M) | is_padding[..., None]).all(1).any(1)
    return is_on_floor & (polygons["island"] == island_id)


def _sample_far_layouts(sampler: NavmeshSampler) -> Iterator[list[EpisodeLayout]]:
    """Yield pairs of points on one floor, or nothing if no sampled points are that far apart."""
    points, _ = sampler.sample_points(_FAR_POINT_COUNT)
    if np.linalg.norm(np.ptp(points, axis=0)) < FAR_GOAL_DISTANCE_M:
        return
    distances_m = np.linalg.norm(points[:, None, ::2] - points[:, ::2], axis=2)
    is_same_floor = np.abs(points[:, None, 1] - points[:, 1]) <= sampler.MAX_SAME_FLOOR_HEIGHT_M
    pairs = sampler.rng.permutation(np.argwhere(is_same_floor & (distances_m >= FAR_GOAL_DISTANCE_M)))
    for start in range(0, len(pairs), _BATCH_SIZE):
        positions = points[pairs[start : start + _BATCH_SIZE]]
        geodesics_m = sampler.compute_geodesic_distances(positions[:, 0], positions[:, 1])
        is_valid = geodesics_m <= _MAX_FAR_GEODESIC_M
        yield list(map(EpisodeLayout, positions[is_valid].tolist(), geodesics_m[is_valid].tolist()))
