"""Samples episodes on a navmesh, in the format that Habitat's loaders accept."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from auxnav.configs.edition import Edition
from auxnav.simulator.navmesh.serialization import Navmesh
from auxnav.tasks.episode_io import JsonObject
from auxnav.tasks.episode_reader import CATEGORY_TABLE_KEY, DATASET_NAME_KEY, get_default_goal_ids
from auxnav.tasks.navmesh_sampler import NavmeshSampler
from auxnav.tasks.task import EpisodeLayout, get_task

_MAX_BATCH_COUNT = 100
_MIN_CROSS_FLOOR_BATCH_SIZE = 200


def sample_episodes(
    navmesh: Navmesh,
    edition: Edition,
    scene_id: str,
    count: int,
    rng: np.random.Generator,
    polygon_mask: np.ndarray | None = None,
    cross_floor_count: int = 0,
) -> list[JsonObject]:
    """Sample `count` episodes, with starts and goals on the polygons in the (P,) `polygon_mask`.

    `cross_floor_count` of them have their goal on another floor, if the task supports that.

    Raises:
        ValueError: If the navmesh is too small for the edition's episodes.
    """
    task = get_task(edition.task)
    sampler = NavmeshSampler(navmesh, rng, polygon_mask)
    batches = task.sample_layouts(sampler, edition, count, is_cross_floor=False)
    layouts = collect_layouts(batches, count - cross_floor_count)
    if cross_floor_count:
        batch_size = max(count, _MIN_CROSS_FLOOR_BATCH_SIZE)
        batches = task.sample_layouts(sampler, edition, batch_size, is_cross_floor=True)
        layouts += collect_layouts(batches, cross_floor_count)
        layouts = [layouts[index] for index in rng.permutation(len(layouts))]
    if len(layouts) < count:
        raise ValueError(
            f"the scene has too little open, connected floor for {count} episodes of {edition.name}"
        )
    return build_episode_entries(layouts, edition, scene_id, rng)


def build_episode_entries(
    layouts: list[EpisodeLayout], edition: Edition, scene_id: str, rng: np.random.Generator
) -> list[JsonObject]:
    """Return an episode file's entries, with random headings and object categories."""
    task = get_task(edition.task)
    episodes = []
    yaws = rng.uniform(0, math.tau, len(layouts))
    for episode_index, (layout, yaw) in enumerate(zip(layouts, yaws, strict=True)):
        start_position, *object_positions = layout.positions
        objects = task.build_object_entries(object_positions, rng)
        episode: JsonObject = {
            "episode_id": str(episode_index),
            "scene_id": scene_id,
            "start_position": start_position,
            "start_rotation": [0, math.sin(yaw / 2), 0, math.cos(yaw / 2)],
            "goals": objects[: edition.goal_count],
        }
        if edition.distractor_count:  # The 2021 challenge's loader rejects this key.
            episode["distractors"] = objects[edition.goal_count :]
        episode["info"] = {"geodesic_distance": layout.geodesic_distance_m}
        episode["start_room"] = None
        episode["shortest_paths"] = None
        episodes.append(episode)
    return episodes


def build_episode_document(edition: Edition, episodes: list[JsonObject], dataset_name: str) -> JsonObject:
    """Return an episode file's content, with Habitat's category tables if the task has categories."""
    document: JsonObject = {DATASET_NAME_KEY: dataset_name}
    if goal_ids := get_default_goal_ids(edition.task_spec):
        document[CATEGORY_TABLE_KEY] = goal_ids
        document["category_to_mp3d_category_id"] = goal_ids
    document["episodes"] = episodes
    return document


def collect_layouts(batches: Iterator[list[EpisodeLayout]], count: int) -> list[EpisodeLayout]:
    """Return `count` layouts, or fewer if _MAX_BATCH_COUNT batches do not contain as many."""
    layouts: list[EpisodeLayout] = []
    for batch in islice(batches, _MAX_BATCH_COUNT if count else 0):
        layouts += batch
        if len(layouts) >= count:
            break
    return layouts[:count]
