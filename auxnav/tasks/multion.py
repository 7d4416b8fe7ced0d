"""MultiON: find colored cylinders in a given order, observing only the id of the current goal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from auxnav.common.array_namespace import Array, get_array_namespace
from auxnav.common.coordinates import project_to_agent_frame
from auxnav.configs.constants import (
    CYLINDER_CATEGORIES,
    CYLINDER_COLORS,
    CYLINDER_LENGTH_M,
    GOAL_ID_SENSOR,
    MAP_CELL_SIZE_M,
    ORACLE_MAP_SIZE,
)
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.task_spec import MULTION_SPEC
from auxnav.simulator.array_backend import cast_array, make_zeros
from auxnav.simulator.interface import ObjectInstances, ObjectModel
from auxnav.tasks.episode_io import JsonObject, parse_vector
from auxnav.tasks.episodes import EpisodeObject
from auxnav.tasks.task import FOG_OF_WAR_SENSOR, EpisodeLayout, Label, NavigationTask, register_task

if TYPE_CHECKING:
    from auxnav.tasks.environment import BatchedNavigationEnv, Observations
    from auxnav.tasks.episode_tensors import EpisodeTensors
    from auxnav.tasks.navmesh_sampler import NavmeshSampler

# Horizontal Euclidean distances from a new object to the start and to all earlier objects.
_MIN_GOAL_SPACING_M = 2.0
_MIN_DISTRACTOR_SPACING_M = 1.0
_OBJECT_CLEARANCE_M = 0.3
_MAX_OBJECT_ATTEMPTS = 10  # Positions sampled per object. If all are rejected, the episode is discarded.
_EXTRA_CANDIDATE_COUNT = 200
_MAX_QUOTED_CATEGORY_LENGTH = 40
# A goal's block of 3×3 cells extends one cell beyond the goal's own.
_ORACLE_MAP_EXTENT_M = (ORACLE_MAP_SIZE / 2 + 1) * MAP_CELL_SIZE_M


def _compute_goal_seen_label(env: BatchedNavigationEnv, _: Observations) -> Array:
    """Return the (N,) mask of the current goals that a ray has hit and that are still on the oracle map."""
    assert env.fog_of_war
    offsets = env.get_goal_positions(env.env_indices) - env.position
    forward_m, right_m = project_to_agent_frame(offsets, env.yaw)
    is_on_map = get_array_namespace(offsets).maximum(abs(forward_m), abs(right_m)) < _ORACLE_MAP_EXTENT_M
    goal_indices = env.get_goal_indices(env.env_indices)
    return env.fog_of_war.is_object_hit_by_ray[env.env_indices, goal_indices] & is_on_map


@cache
def build_cylinder_models(radius_m: float) -> tuple[ObjectModel, ...]:
    """Return the goal objects' models, in the order of their categories."""
    return tuple(ObjectModel(radius_m, CYLINDER_LENGTH_M, color) for color in CYLINDER_COLORS)


def _compute_cylinders_label(env: BatchedNavigationEnv, _: Observations) -> Array:
    """Return (N, K, 4): each cylinder's forward, right and upward offset in meters, and its goal id."""
    offsets = env.episode_tensors.object_positions[env.episode_index] - env.position[:, None]
    forward_m, right_m = project_to_agent_frame(offsets, env.yaw[:, None])
    goal_ids = env.episode_tensors.goal_ids[env.episode_index]
    columns = [forward_m, right_m, offsets[..., 1], goal_ids]
    return cast_array(get_array_namespace(offsets).dstack(columns), np.float32)


class MultiONTask(NavigationTask):
    spec = MULTION_SPEC
    labels: Mapping[str, Label] = {
        "goal_seen": Label(_compute_goal_seen_label, (FOG_OF_WAR_SENSOR,)),
        "cylinders": Label(_compute_cylinders_label),
    }
    has_hidden_goals = True
    supports_cross_floor_episodes = False

    def observe_goal(
        self, env: BatchedNavigationEnv, env_indices: Array, positions: Array, yaws: Array
    ) -> Observations:
        """Return the (N, 1) goal id.

        It lags one step after FOUND, because the challenge reads its sensors before it advances the goal.
        """
        goal_indices = env.found_goal_count[env_indices] - cast_array(env.just_found_goal[env_indices], int)
        goal_ids = env.episode_tensors.goal_ids[env.episode_index[env_indices], goal_indices]
        return {GOAL_ID_SENSOR: cast_array(goal_ids[:, None], np.int64)}

    def is_within_success_distance(self, edition: Edition, geodesic_distances_m: Array) -> Array:
        return geodesic_distances_m <= edition.success_distance

    def is_goal_known(self, env: BatchedNavigationEnv, env_indices: Array) -> Array:
        """A goal is known once it has been seen and its id is observed. Without a fog of war, none is."""
        if not env.fog_of_war:
            return make_zeros(len(env_indices), bool, env.device)
        is_seen = env.fog_of_war.is_object_seen[env_indices, env.get_goal_indices(env_indices)]
        return is_seen & ~env.just_found_goal[env_indices]

    def get_object_instances(
        self, edition: Edition, episodes: EpisodeTensors, brightness: Array
    ) -> ObjectInstances:
        models = build_cylinder_models(edition.cylinder_radius)
        return ObjectInstances(models, episodes.categories, episodes.object_positions, brightness)

    def has_episode_format(self, entry: JsonObject) -> bool:
        return any("object_category" in goal for goal in entry["goals"])

    def parse_objects(self, entry: JsonObject, goal_ids: Mapping[str, int]) -> list[EpisodeObject]:
        objects = []
        for object_entry in (*entry["goals"], *(entry.get("distractors") or ())):
            x, y, z = parse_vector(object_entry["position"], 3, "goal")
            category = object_entry["object_category"]
            if category not in CYLINDER_CATEGORIES:
                raise ValueError(
                    f"has the unknown category {str(category)[:_MAX_QUOTED_CATEGORY_LENGTH]!r} "
                    f"(known: {', '.join(CYLINDER_CATEGORIES)})"
                )
            objects.append((x, y, z, CYLINDER_CATEGORIES.index(category), goal_ids[category]))
        return objects

    def sample_layouts(
        self, sampler: NavmeshSampler, edition: Edition, batch_size: int, is_cross_floor: bool
    ) -> Iterator[list[EpisodeLayout]]:
        """Add one object at a time to a batch of episodes, discarding those with no valid position."""
        start_count = batch_size + batch_size // 4 + 10  # With this margin, one batch is usually enough.
        while True:
            candidates = sampler.sample_clear_points(batch_size + _EXTRA_CANDIDATE_COUNT, _OBJECT_CLEARANCE_M)
            if not len(candidates):
                return
            positions = sampler.rng.choice(candidates, (start_count, 1))
            total_distances_m = np.zeros(start_count)
            for object_index in range(edition.goal_count + edition.distractor_count):
                is_goal = object_index < edition.goal_count
                min_spacing_m = _MIN_GOAL_SPACING_M if is_goal else _MIN_DISTRACTOR_SPACING_M
                new_positions, distances_m = _sample_next_objects(
                    sampler, candidates, positions, min_spacing_m, edition.max_goal_spacing_m
                )
                if is_goal:
                    total_distances_m += distances_m
                is_valid = distances_m > 0
                positions = np.concatenate([positions, new_positions[:, None]], axis=1)[is_valid]
                total_distances_m = total_distances_m[is_valid]
            yield list(map(EpisodeLayout, positions.tolist(), total_distances_m.tolist()))

    def build_object_entries(
        self, positions: list[list[float]], rng: np.random.Generator
    ) -> list[JsonObject]:
        category_indices = rng.permutation(len(CYLINDER_CATEGORIES))[: len(positions)]
        return [
            {"position": position, "radius": None, "object_category": CYLINDER_CATEGORIES[category_index]}
            for position, category_index in zip(positions, category_indices, strict=True)
        ]

    def get_generation_edition(self, edition: Edition) -> Edition:
        """Return a challenge's edition, with only those of `edition`'s keys that the directory name has."""
        challenge = load_edition("multion-2022" if edition.distractor_count else "multion-2021")
        updates: dict[str, object] = {"max_goal_spacing_m": edition.max_goal_spacing_m}
        if edition.has_2020_embodiment:
            updates["embodiment"] = load_edition("multion-2020").embodiment
        return challenge.replace_goal_count(edition.goal_count).model_copy(update=updates)


def _sample_next_objects(
    sampler: NavmeshSampler,
    candidates: np.ndarray,
    positions: np.ndarray,
    min_spacing_m: float,
    max_geodesic_distance_m: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Choose one of `candidates` for each episode, on the floor of its earlier (N, K, 3) `positions`.

    Returns:
        The (N, 3) new positions, and their (N,) geodesic distances from `positions[:, -1]`, or 0 where all
        attempts fail.
    """
    new_positions = np.zeros_like(positions[:, 0])
    accepted_distances_m = np.zeros(len(positions))
    for _ in range(_MAX_OBJECT_ATTEMPTS):
        rows = np.flatnonzero(accepted_distances_m == 0)
        new_positions[rows] = sampler.rng.choice(candidates, len(rows))
        offsets = positions[rows] - new_positions[rows, None]
        has_spacing = np.linalg.norm(offsets[..., ::2], axis=2).min(1) >= min_spacing_m
        is_on_same_floor = np.abs(offsets[..., 1]).max(1) <= sampler.MAX_SAME_FLOOR_HEIGHT_M
        rows = rows[has_spacing & is_on_same_floor]
        distances_m = sampler.compute_geodesic_distances(positions[rows, -1], new_positions[rows])
        accepted_distances_m[rows] = np.where(distances_m <= max_geodesic_distance_m, distances_m, 0)
    return new_positions, accepted_distances_m


register_task(MultiONTask())
