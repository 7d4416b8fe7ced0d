"""Environments for tests."""

import numpy as np

from auxnav.configs.constants import ACTION_LETTERS
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import RewardSettings
from auxnav.tasks.dataset_loading import open_split
from auxnav.tasks.environment import BatchedNavigationEnv, StepResult
from auxnav.tasks.episode_iterator import EpisodeIterator
from auxnav.tasks.labels import get_labels
from tests.helpers.episodes import load_episodes
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY


def make_episode_iterator(recipe, edition, env_count, sensors, rng):
    """Return an iterator over the val split that never swaps shards."""
    env = BatchedNavigationEnv(edition, None, env_count, sensors, image_size=64)
    return EpisodeIterator(env, open_split(recipe.data, "val", edition), rng, swap_steps=10**9)


def make_paired_envs(
    edition_name, env_count, image_size, device, sensors=("rgb", "depth", "oracle_map"), case=None
):
    """Return a NumPy environment, the same one on `device`, and the task's labels by name.

    Both have the episodes of the Habitat reference directory `case`, and the optional reward terms.
    """
    edition = load_edition(edition_name)
    reward = RewardSettings(
        heading_alignment=0.1, coverage=0.1, unseen_goal_progress_scale=0.5, wrong_stop=-1
    )
    case = case or HABITAT_REFERENCE_DIRECTORY / f"cases/{edition.task}-two-storey"
    episodes = load_episodes(case / "episodes.json.gz", HABITAT_REFERENCE_DIRECTORY / "scenes", edition.task)
    arguments = (edition, episodes.sample_evenly(env_count), env_count, sensors, image_size, reward)
    host_env = BatchedNavigationEnv(*arguments)
    device_env = BatchedNavigationEnv(*arguments, device=device)
    return host_env, device_env, {name: name for name in get_labels(edition.task)}


def start_env(edition, episodes, sensors=(), image_size=None, **options):
    """Return a started environment with one row for each of `episodes`."""
    env = BatchedNavigationEnv(edition, episodes, len(episodes), sensors, image_size, **options)
    env.start_episodes(env.env_indices, env.env_indices)
    return env


def step_actions(env, letters):
    """Take the actions `letters` in every row. Return row 0's `StepResult`, with a list for each field."""
    results = [
        env.step(env.env_indices, np.full(len(env.env_indices), ACTION_LETTERS.index(letter)))
        for letter in letters
    ]
    return StepResult(*(np.array(field)[:, 0].tolist() for field in zip(*results, strict=True)))
