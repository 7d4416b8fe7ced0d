"""PointNav: reach one goal whose position relative to the agent, or to its start pose, is observed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from auxnav.common.array_namespace import Array, get_array_namespace
from auxnav.common.coordinates import compute_distance_and_bearing
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.task_spec import POINTNAV_SPEC
from auxnav.simulator.array_backend import cast_array, make_zeros
from auxnav.simulator.interface import ObjectInstances
from auxnav.tasks.episode_io import JsonObject, parse_vector
from auxnav.tasks.episodes import NO_CATEGORY, EpisodeObject
from auxnav.tasks.task import EpisodeLayout, Label, NavigationTask, register_task

if TYPE_CHECKING:
    from auxnav.tasks.environment import BatchedNavigationEnv, Observations
    from auxnav.tasks.episode_tensors import EpisodeTensors
    from auxnav.tasks.navmesh_sampler import NavmeshSampler

_MIN_GEODESIC_DISTANCE_M = 1.0
_MAX_GEODESIC_DISTANCE_M = 30.0
_MAX_START_ATTEMPTS = 10  # Start positions sampled per goal. If all are rejected, the goal is discarded.
_STRAIGHT_DETOUR_RATIO = 1.1


class PointNavTask(NavigationTask):
    spec = POINTNAV_SPEC
    labels: Mapping[str, Label] = {}
    has_hidden_goals = False
    supports_cross_floor_episodes = True

    def observe_goal(
        self, env: BatchedNavigationEnv, env_indices: Array, positions: Array, yaws: Array
    ) -> Observations:
        """Return the goal's (N, 2) horizontal distance in meters and bearing in radians."""
        if env.edition.has_constant_goal:
            episode_indices = env.episode_index[env_indices]
            positions = env.episode_tensors.start_positions[episode_indices]
            yaws = env.episode_tensors.start_yaws[episode_indices]
        polar = compute_distance_and_bearing(env.get_goal_positions(env_indices) - positions, yaws)
        return {env.edition.goal_sensor: cast_array(get_array_namespace(yaws).stack(polar, 1), np.float32)}

    def is_within_success_distance(self, edition: Edition, geodesic_distances_m: Array) -> Array:
        return geodesic_distances_m < edition.success_distance

    def is_goal_known(self, env: BatchedNavigationEnv, env_indices: Array) -> Array:
        return ~make_zeros(len(env_indices), bool, env.device)

    def get_object_instances(
        self, edition: Edition, episodes: EpisodeTensors, brightness: Array
    ) -> ObjectInstances | None:
        return None

    def has_episode_format(self, entry: JsonObject) -> bool:
        return not any("object_category" in goal for goal in entry["goals"])

    def parse_objects(self, entry: JsonObject, goal_ids: Mapping[str, int]) -> list[EpisodeObject]:
        objects = []
        for goal in entry["goals"]:
            x, y, z = parse_vector(goal["position"], 3, "goal")
            objects.append((x, y, z, NO_CATEGORY, NO_CATEGORY))
        return objects

    def sample_layouts(
        self, sampler: NavmeshSampler, edition: Edition, batch_size: int, is_cross_floor: bool
    ) -> Iterator[list[EpisodeLayout]]:
        """Follow the rules of habitat-lab's generator, which has no cross-floor episodes."""
        while True:
            goals, is_on_large_island = sampler.sample_points(batch_size)
            goals = goals[is_on_large_island]
            starts, distances_m = _sample_starts(sampler, edition, goals, is_cross_floor)
            has_start = distances_m > 0
            positions = np.stack([starts, goals], 1)[has_start]
            yield list(map(EpisodeLayout, positions.tolist(), distances_m[has_start].tolist()))

    def build_object_entries(
        self, positions: list[list[float]], rng: np.random.Generator
    ) -> list[JsonObject]:
        return [{"position": position, "radius": None} for position in positions]

    def get_generation_edition(self, edition: Edition) -> Edition:
        return load_edition("pointnav-2020") if edition.has_locobot_navmesh else edition


def compute_acceptance_probability(detour_ratios: np.ndarray) -> np.ndarray:
    """Return habitat-lab's rejection-sampling rate, which makes nearly straight episodes rare.

    A detour ratio is the geodesic distance divided by the Euclidean distance.
    """
    return np.where(detour_ratios < _STRAIGHT_DETOUR_RATIO, 20 * (detour_ratios - 0.98) ** 2, 1)


def _sample_starts(
    sampler: NavmeshSampler, edition: Edition, goals: np.ndarray, is_cross_floor: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 3) starts for `goals`, and their (N,) geodesic distances, or 0 where all attempts fail."""
    starts = np.zeros_like(goals)
    accepted_distances_m = np.zeros(len(goals))
    for _ in range(_MAX_START_ATTEMPTS):
        rows = np.flatnonzero(accepted_distances_m == 0)
        starts[rows], is_accepted = sampler.sample_points(len(rows))
        if edition.search_from_goal:
            distances_m = sampler.compute_geodesic_distances(goals[rows], starts[rows])
        else:
            distances_m = sampler.compute_geodesic_distances(starts[rows], goals[rows])
        offsets = goals[rows] - starts[rows]
        height_differences_m = np.abs(offsets[:, 1])
        if is_cross_floor:
            is_accepted &= height_differences_m >= sampler.MIN_CROSS_FLOOR_HEIGHT_M
        else:
            is_accepted &= height_differences_m <= sampler.MAX_SAME_FLOOR_HEIGHT_M
        is_accepted &= (distances_m >= _MIN_GEODESIC_DISTANCE_M) & (distances_m <= _MAX_GEODESIC_DISTANCE_M)
        detour_ratios = distances_m / np.linalg.norm(offsets, axis=1)
        is_accepted &= sampler.rng.random(len(rows)) < compute_acceptance_probability(detour_ratios)
        accepted_distances_m[rows[is_accepted]] = distances_m[is_accepted]
    return starts, accepted_distances_m


register_task(PointNavTask())
