"""Detects overlap between training data and held-out data."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from auxnav.common.errors import DatasetError
from auxnav.simulator.scene_resolution import Scene, read_stage
from auxnav.tasks.episodes import Episodes, concatenate_episodes
from auxnav.tasks.fingerprint import SplitFingerprint, digest_scenes

SEEN_SCENES_SUFFIX = " (seen scenes)"

_POSITION_TOLERANCE_M = 1e-3


def find_seen_scenes(train: SplitFingerprint, held_out: SplitFingerprint) -> list[Scene]:
    """Return the scenes of `held_out` that are also in `train`, under any file name."""
    train_digests = set(train.scene_digests.values())
    scenes = [scene for scene, digest in held_out.scene_digests.items() if digest in train_digests]
    return sorted(scenes, key=lambda scene: scene.path)


def check_leakage(train: SplitFingerprint, held_out: SplitFingerprint, allow_seen_scenes: bool) -> None:
    """Raise if the splits share an episode, or share a scene without `allow_seen_scenes`."""
    seen_scenes = find_seen_scenes(train, held_out)
    if not seen_scenes:
        return
    episodes = concatenate_episodes(list(held_out.read_scene_episodes(seen_scenes)))
    duplicate_rows = np.flatnonzero(_find_duplicate_episodes(train, episodes, held_out.scene_digests))
    if len(duplicate_rows):
        reason = (
            f"this split shares {len(duplicate_rows):,} of its episodes with {train.file} "
            f"(the same scene, start and goals), such as {episodes.describe_episode(duplicate_rows[0])}"
        )
        hint = "Remove them from one split, or sample this one again with another --seed."
        raise DatasetError(held_out.file, reason, hint)
    if not allow_seen_scenes:
        reason = (
            f"this split shares {len(seen_scenes):,} of its scenes with {train.file}, "
            f"such as {seen_scenes[0].path}"
        )
        mesh_path = read_stage(seen_scenes[0]).mesh
        if mesh_path != seen_scenes[0].path:
            reason += f", whose stage mesh {mesh_path.name} is in both"
        hint = "Hold out other scenes, or set data.allow_seen_scenes=true to label the scores `seen scenes`."
        raise DatasetError(held_out.file, reason, hint)


def label_seen_scenes(episodes: Episodes, training_scene_digests: Collection[str]) -> Episodes:
    """Append `SEEN_SCENES_SUFFIX` to the dataset name if any episode is in a training scene."""
    if not training_scene_digests:
        return episodes
    if set(digest_scenes(episodes.scene_list).values()).isdisjoint(training_scene_digests):
        return episodes
    return replace(episodes, dataset_name=episodes.dataset_name + SEEN_SCENES_SUFFIX)


def _find_duplicate_episodes(
    train: SplitFingerprint, episodes: Episodes, digests: dict[Scene, str]
) -> np.ndarray:
    """Return the (N,) mask of the episodes whose scene, start and goals occur in `train`, with any yaw."""
    from scipy.spatial import KDTree  # Slow to import, and needed only for seen scenes.

    scene_indices = {digest: index for index, digest in enumerate(set(digests.values()))}
    train_indices = {
        scene: scene_indices[digest]
        for scene, digest in train.scene_digests.items()
        if digest in scene_indices
    }
    held_out_indices = {scene: scene_indices[digest] for scene, digest in digests.items()}
    is_duplicate = np.zeros(len(episodes), bool)
    for train_episodes in train.read_scene_episodes(train_indices):
        goal_count = max(train_episodes.object_capacity, episodes.object_capacity)
        tree = KDTree(_encode_episodes(train_episodes, train_indices, goal_count, unknown_scene_index=-1))
        queries = _encode_episodes(episodes, held_out_indices, goal_count, unknown_scene_index=-2)
        distances, _ = tree.query(queries, p=np.inf, distance_upper_bound=_POSITION_TOLERANCE_M)
        is_duplicate |= np.isfinite(distances)
    return is_duplicate


def _encode_episodes(
    episodes: Episodes, scene_indices: dict[Scene, int], goal_count: int, unknown_scene_index: int
) -> np.ndarray:
    """Return (N, 4 + 3 * goal_count): the scene index, the start and the zero-padded goal positions."""
    indices = np.array([scene_indices.get(scene, unknown_scene_index) for scene in episodes.scene_list])
    goals = np.zeros((len(episodes), goal_count, 3))
    goals[:, : episodes.object_capacity] = episodes.object_positions
    goals[np.arange(goal_count) >= episodes.goal_counts[:, None]] = 0  # Exclude the distractors.
    return np.column_stack(
        [indices[episodes.scene_indices], episodes.start_positions, goals.reshape(-1, 3 * goal_count)]
    )
