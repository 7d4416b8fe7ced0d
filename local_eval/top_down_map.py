"""Per-floor geometry of an episode in the world XZ plane, which videos and reports both render."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely

from auxnav.local_eval.palette import CATEGORY_COLORS, GOAL
from auxnav.tasks.environment import BatchedNavigationEnv

_MIN_FLOOR_SPACING_M = 1.8  # Levels that are closer belong to one floor.
_MIN_FLOOR_AREA_M2 = 3.0  # Smaller levels are stair landings or the tops of furniture.
_MIN_TRIANGLE_AREA_M2 = 1e-6
_HEIGHT_BIN_M = 0.25
_RESAMPLING_INTERVAL_M = 0.25
_SIMPLIFICATION_TOLERANCE_M = 0.03
_EPISODE_MARGIN_M = 3.0  # The bounds extend this far beyond the episode's paths and objects...
_SCENE_MARGIN_M = 0.5  # ...but at most this far beyond the navmesh.


class Floor(NamedTuple):
    title: str  # Empty in a scene with one floor.
    rings: list[np.ndarray]  # (N, 2) boundary polygons. The navigable area follows the even-odd rule.


class PathSegment(NamedTuple):
    floor_index: int
    points: np.ndarray  # (N, 2)


class Marker(NamedTuple):
    floor_index: int
    position: np.ndarray  # (2,)
    color: str
    goal_number: int  # From 1 in visiting order; 0 for a distractor.


class SceneFloors:
    """A navmesh partitioned into floors. The boundary between two floors is at their mean height."""

    def __init__(self, triangles: np.ndarray, agent_radius_m: float) -> None:
        """`triangles` (N, 3, 3) are the vertices of the navmesh in the world frame."""
        polygons = shapely.polygons(triangles[..., ::2])
        vertex_heights_m = triangles[..., 1]
        areas_m2 = shapely.area(polygons)
        floor_heights_m = _find_floor_heights(vertex_heights_m.mean(1), areas_m2)
        self._boundary_heights_m = (floor_heights_m[:-1] + floor_heights_m[1:]) / 2
        min_floor_indices = np.searchsorted(self._boundary_heights_m, vertex_heights_m.min(1))
        max_floor_indices = np.searchsorted(self._boundary_heights_m, vertex_heights_m.max(1))
        has_area = areas_m2 > _MIN_TRIANGLE_AREA_M2
        self.floors: list[Floor] = []
        for floor_index, height_m in enumerate(floor_heights_m):
            is_on_floor = (min_floor_indices <= floor_index) & (floor_index <= max_floor_indices)
            rings = _compute_boundary_rings(polygons[is_on_floor & has_area], agent_radius_m)
            title = f"Floor {floor_index + 1}, at {height_m:.1f} m" if len(floor_heights_m) > 1 else ""
            self.floors.append(Floor(title, rings))
        self.bounds = np.array([triangles.min((0, 1))[::2], triangles.max((0, 1))[::2]])

    def get_floor_indices(self, positions: np.ndarray) -> np.ndarray:
        """Return the floor index (...) of each of the `positions` (..., 3)."""
        return np.searchsorted(self._boundary_heights_m, positions[..., 1])

    def split_path(self, path: np.ndarray) -> list[PathSegment]:
        """Split `path` (N, 3) where it changes floor, and project and simplify each segment."""
        floor_indices = self.get_floor_indices(path)
        change_indices = (np.flatnonzero(np.diff(floor_indices)) + 1).tolist()
        segments = []
        for start_index, end_index in pairwise([0, *change_indices, len(path)]):
            points = path[start_index : end_index + 1, ::2]
            if len(points) > 1:
                line = shapely.linestrings(points)
                line = shapely.simplify(line, _SIMPLIFICATION_TOLERANCE_M, preserve_topology=False)
                segments.append(PathSegment(int(floor_indices[start_index]), shapely.get_coordinates(line)))
        return segments


class TopDownMap(NamedTuple):
    scene: SceneFloors
    floor_indices: list[int]  # The floors that contain a path or a marker.
    bounds: np.ndarray  # (2, 2): the minimum x and z, then the maximum
    shortest_path: list[PathSegment]  # From the start through all goals.
    markers: list[Marker]


class TopDownMapBuilder:
    """Builds maps of the episodes of `env`. It queries only navmeshes, so `env` may be closed."""

    def __init__(self, env: BatchedNavigationEnv) -> None:
        self._env = env
        self._floors_by_scene: dict[int, SceneFloors] = {}

    def build_map(self, episode_index: int, agent_path: np.ndarray) -> TopDownMap:
        """Return a map whose floors and bounds also cover `agent_path` (N, 3)."""
        episode = self._env.episode_tensors.select_rows(episode_index)
        scene_index = int(episode.scene_indices)
        goal_count = int(episode.goal_counts)
        scene = self._get_scene_floors(scene_index)
        waypoints = np.vstack([episode.start_positions, episode.object_positions[:goal_count]])
        shortest_path = self._find_shortest_path(scene_index, waypoints)
        if len(scene.floors) > 1:
            shortest_path = _resample_path(np.vstack([waypoints[:1], shortest_path]))
        markers = _build_markers(scene, episode.object_positions, episode.categories, goal_count)

        path_points = np.vstack([agent_path, shortest_path, waypoints])
        points = np.vstack([path_points[:, ::2], *(marker.position for marker in markers)])
        floor_indices = set(scene.get_floor_indices(path_points).tolist())
        floor_indices.update(marker.floor_index for marker in markers)
        bounds = _compute_bounds(points, scene.bounds)
        return TopDownMap(scene, sorted(floor_indices), bounds, scene.split_path(shortest_path), markers)

    def _get_scene_floors(self, scene_index: int) -> SceneFloors:
        if scene_index not in self._floors_by_scene:
            triangles = self._env.simulator.get_navmesh_triangles(scene_index)
            self._floors_by_scene[scene_index] = SceneFloors(triangles, self._env.edition.embodiment.radius)
        return self._floors_by_scene[scene_index]

    def _find_shortest_path(self, scene_index: int, waypoints: np.ndarray) -> np.ndarray:
        """Concatenate the geodesics between `waypoints` (N, 3), searched in the edition's direction."""
        find_path = self._env.simulator.find_path_points
        if self._env.edition.search_from_goal:
            paths = [find_path(scene_index, end, start)[::-1] for start, end in pairwise(waypoints)]
        else:
            paths = [find_path(scene_index, start, end) for start, end in pairwise(waypoints)]
        return np.vstack(paths)


def _build_markers(
    scene: SceneFloors, positions: np.ndarray, categories: np.ndarray, goal_count: int
) -> list[Marker]:
    """Return markers for `positions` (K, 3): goals first, then distractors. Category -1 is no object."""
    markers = []
    for object_index, (position, category) in enumerate(zip(positions, categories, strict=True)):
        is_goal = object_index < goal_count
        if is_goal or category >= 0:
            color = CATEGORY_COLORS[category] if category >= 0 else GOAL
            goal_number = object_index + 1 if is_goal else 0
            markers.append(Marker(int(scene.get_floor_indices(position)), position[::2], color, goal_number))
    return markers


def _compute_bounds(points: np.ndarray, scene_bounds: np.ndarray) -> np.ndarray:
    """Return the (2, 2) bounding box of `points` (N, 2), with margins."""
    minimum = points.min(0)
    maximum = points.max(0)
    lower = np.maximum(minimum - _EPISODE_MARGIN_M, np.minimum(scene_bounds[0], minimum) - _SCENE_MARGIN_M)
    upper = np.minimum(maximum + _EPISODE_MARGIN_M, np.maximum(scene_bounds[1], maximum) + _SCENE_MARGIN_M)
    return np.array([lower, upper])


def _compute_boundary_rings(polygons: np.ndarray, agent_radius_m: float) -> list[np.ndarray]:
    # A navmesh is eroded by the agent's radius. Dilating by half of it keeps paths off the boundary.
    region = shapely.union_all(polygons).buffer(agent_radius_m / 2, join_style="mitre", mitre_limit=2)
    region = region.simplify(_SIMPLIFICATION_TOLERANCE_M)
    return [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(region))]


def _find_floor_heights(heights_m: np.ndarray, areas_m2: np.ndarray) -> np.ndarray:
    """Return the peaks of the area-weighted histogram of `heights_m` (N,), in increasing order."""
    bins, bin_indices = np.unique(np.rint(heights_m / _HEIGHT_BIN_M).astype(int), return_inverse=True)
    bin_areas_m2 = np.bincount(bin_indices, areas_m2)
    largest_index, *other_indices = np.argsort(-bin_areas_m2)
    floor_heights_m = [bins[largest_index] * _HEIGHT_BIN_M]
    for bin_index in other_indices:
        height_m = bins[bin_index] * _HEIGHT_BIN_M
        spacing_m = np.abs(np.array(floor_heights_m) - height_m).min()
        if bin_areas_m2[bin_index] >= _MIN_FLOOR_AREA_M2 and spacing_m >= _MIN_FLOOR_SPACING_M:
            floor_heights_m.append(height_m)
    return np.sort(floor_heights_m)


def _resample_path(path: np.ndarray) -> np.ndarray:
    """Insert regularly spaced points into `path` (N, 3), since one segment may span a whole staircase."""
    arc_lengths_m = np.concatenate([[0], np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()])
    samples_m = np.union1d(arc_lengths_m, np.arange(0, arc_lengths_m[-1], _RESAMPLING_INTERVAL_M))
    return np.column_stack([np.interp(samples_m, arc_lengths_m, coordinates) for coordinates in path.T])
