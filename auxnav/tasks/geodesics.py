"""The geodesic distances that SPL and PPL divide by, and the detection of episodes that lack them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from auxnav.common.array_namespace import Array, get_array_namespace
from auxnav.common.errors import DatasetError
from auxnav.configs.edition import Edition
from auxnav.simulator.array_backend import (
    SKIPPED_SCENE,
    assign_masked,
    compact_rows,
    get_device,
    make_range,
    make_zeros,
    repeat_rows,
    where_rows,
)
from auxnav.simulator.interface import Simulator
from auxnav.tasks.episode_tensors import EpisodeTensors, build_episode_tensors
from auxnav.tasks.episodes import Episodes

UNSCORABLE_EPISODE_HINT = "Correct or remove that episode, or check that it was sampled on this navmesh."


def get_goal_geodesics(simulator: Simulator, edition: Edition, episodes: EpisodeTensors) -> Array:
    """Return the episode file's distances as (N, 1) if `edition` uses them, and otherwise compute them."""
    if edition.stored_shortest_path:
        return episodes.stored_distances_m[:, None]
    return compute_goal_geodesics(simulator, edition, episodes)


def compute_goal_geodesics(simulator: Simulator, edition: Edition, episodes: EpisodeTensors) -> Array:
    """Return (N, K) meters from the start to the first goal, from there to the second, ..., then zeros."""
    positions = episodes.object_positions
    episode_count, object_count = positions.shape[:2]
    segment_count = episode_count * object_count
    device = get_device(positions)
    xp = get_array_namespace(positions)
    previous_positions = xp.concatenate([episodes.start_positions[:, None], positions[:, :-1]], 1)
    is_goal, rows, scene_indices, starts, goals = compact_rows(
        episodes.goal_mask.reshape(-1),
        make_range(segment_count, device),
        repeat_rows(episodes.scene_indices, object_count),
        previous_positions.reshape(-1, 3),
        positions.reshape(-1, 3),
    )
    endpoints = (goals, starts) if edition.search_from_goal else (starts, goals)
    distances_m, _ = simulator.find_paths(where_rows(is_goal, scene_indices, SKIPPED_SCENE), *endpoints)
    geodesics_m = make_zeros(segment_count, np.float32, device)
    assign_masked(geodesics_m, rows, is_goal, distances_m)
    return geodesics_m.reshape(episode_count, object_count)


def find_unscorable_episodes(simulator: Simulator, edition: Edition, episodes: Episodes) -> dict[int, str]:
    """Return a reason for each row whose SPL is undefined, in row order."""
    tensors = build_episode_tensors(episodes, simulator)
    geodesics_m = compute_goal_geodesics(simulator, edition, tensors)
    lacks_stored_distance = edition.stored_shortest_path & ~(episodes.stored_distances_m > 0)
    mask_by_reason = {  # A later reason replaces an earlier one.
        "has no `info.geodesic_distance`": lacks_stored_distance,
        "has two goals at the same position": ((geodesics_m == 0) & tensors.goal_mask).any(1),
        "starts on its goal": geodesics_m[:, 0] == 0,
        "has no path to its goal": ~np.isfinite(geodesics_m).all(1),
    }
    reasons = {
        row: reason for reason, mask in mask_by_reason.items() for row in np.flatnonzero(mask).tolist()
    }
    return dict(sorted(reasons.items()))


def build_unscorable_error(episodes: Episodes, reasons: Mapping[int, str]) -> DatasetError:
    """Return an error that names the first episode in `reasons` and counts the others."""
    row, reason = next(iter(reasons.items()))
    message = f"{episodes.describe_episode(row)} {reason}"
    if len(reasons) > 1:
        message += f", and {len(reasons) - 1:,} more cannot be scored (`auxnav data check` lists them)"
    return DatasetError(episodes.file, message, UNSCORABLE_EPISODE_HINT)


def require_scorable_episodes(simulator: Simulator, edition: Edition, episodes: Episodes) -> None:
    if reasons := find_unscorable_episodes(simulator, edition, episodes):
        raise build_unscorable_error(episodes, reasons)
