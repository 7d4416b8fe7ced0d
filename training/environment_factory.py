"""Creates one rank's training and validation environments."""

from __future__ import annotations

import logging
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import torch

from auxnav.common.errors import ConfigError
from auxnav.common.text import format_quantity
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import PpoSettings, Recipe, SimulatorSettings
from auxnav.local_eval.evaluate import DEFAULT_BATCH_SIZE, DEFAULT_GPU_BATCH_SIZE
from auxnav.simulator.habitat import require_habitat
from auxnav.tasks.dataset_loading import load_split, open_split
from auxnav.tasks.device_parity import find_device_mismatch
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.episode_iterator import EpisodeIterator
from auxnav.tasks.episode_validation import find_off_navmesh_episodes, format_off_navmesh_warning
from auxnav.tasks.episodes import Episodes
from auxnav.tasks.geodesics import require_scorable_episodes
from auxnav.training.distributed import DistributedContext
from auxnav.training.model import TrainingModel

_TRAINING_MEMORY_FRACTION = 0.75  # of `simulator.memory_gib`; validation gets the remainder

_log = logging.getLogger(__name__)


def open_environments(
    recipe: Recipe, edition: Edition, model: TrainingModel, rng: np.random.Generator, stack: ExitStack
) -> tuple[EpisodeIterator, BatchedNavigationEnv]:
    """Return the iterator that feeds the training environment, and the validation environment.

    Both cover this rank's slice of their episodes. `stack` closes the iterator and the training environment.
    """
    context = DistributedContext.get_current()
    env_count = _get_rank_env_count(recipe.ppo, context.world_size)
    if recipe.simulator.backend == "habitat":
        require_habitat()
    train_split = open_split(recipe.data, "train", edition)
    val_episodes = load_split(recipe.data, "val", edition).sample_evenly(recipe.validation.episodes)
    if len(val_episodes) < context.world_size:
        episode_text = format_quantity(len(val_episodes), "episode")
        reason = f"the val sample has {episode_text}, fewer than the {context.world_size} ranks"
        raise ConfigError("recipe", reason, "Increase `validation.episodes`, or start fewer processes.")

    device = _select_simulation_device(recipe, edition, model, val_episodes)
    rank_episodes = val_episodes.select_rows(np.arange(len(val_episodes))[context.rank_slice])
    validation_env = _create_validation_env(recipe, edition, model, rank_episodes, device)

    training_env = _create_training_env(recipe, edition, model, None, env_count, device, rng)
    stack.enter_context(closing(training_env))
    swap_steps = max(recipe.simulator.swap_steps // context.world_size, 1)
    episode_iterator = EpisodeIterator(training_env, train_split, rng, swap_steps, context.rank_slice)
    stack.enter_context(closing(episode_iterator))
    return episode_iterator, validation_env


def _get_rank_env_count(ppo: PpoSettings, world_size: int) -> int:
    env_count, remainder = divmod(ppo.environment_count, world_size)
    if remainder or env_count < ppo.minibatches:
        reason = (
            f"`ppo.environments` is {ppo.environment_count}, which cannot be divided evenly among "
            f"{world_size} ranks with {ppo.minibatches} minibatches each"
        )
        hint = f"Set a multiple of {world_size} that is at least {world_size * ppo.minibatches}."
        raise ConfigError("recipe", reason, hint)
    return env_count


def _select_simulation_device(
    recipe: Recipe, edition: Edition, model: TrainingModel, episodes: Episodes
) -> torch.device | None:
    """Return the model's GPU if it simulates `episodes` as the CPU does, and otherwise None for the CPU."""
    device = next(model.parameters()).device
    if device.type == "cpu" or recipe.simulator.backend == "habitat":
        return None
    create_env = partial(_create_training_env, recipe, edition, model)
    mismatch = find_device_mismatch(create_env, episodes, model.labels, device)
    if mismatch:
        _log.warning("The GPU trains the policy and the CPU simulates, because %s.", mismatch)
        return None
    return device


def _create_training_env(
    recipe: Recipe,
    edition: Edition,
    model: TrainingModel,
    episodes: Episodes | None,
    env_count: int,
    device: torch.device | None,
    rng: np.random.Generator | None = None,
) -> BatchedNavigationEnv:
    return BatchedNavigationEnv(
        edition,
        episodes,
        env_count,
        model.sensors,
        _get_training_image_size(recipe, edition),
        recipe.reward,
        recipe.training_overrides,
        rng,
        _scale_scene_memory(recipe.simulator, _TRAINING_MEMORY_FRACTION),
        device,
    )


def _get_training_image_size(recipe: Recipe, edition: Edition) -> int | None:
    """A small frame's noise is that of averaged RGB and point-sampled depth. Others need the full frame."""
    agent = recipe.agent
    noisy_sensors = set(edition.noise.noisy_sensors) & set(agent.sensors)
    averages_depth = agent.resize == "area" and "depth" in noisy_sensors
    samples_rgb = agent.map == "geometric" and "rgb" in noisy_sensors
    return recipe.simulator.image_size or (None if averages_depth or samples_rgb else agent.image_size)


def _create_validation_env(
    recipe: Recipe, edition: Edition, model: TrainingModel, episodes: Episodes, device: torch.device | None
) -> BatchedNavigationEnv:
    """Check `episodes`, and return the environment closed. It reloads its scenes on use."""
    batch_size = DEFAULT_BATCH_SIZE if device is None else DEFAULT_GPU_BATCH_SIZE
    env = BatchedNavigationEnv(
        edition,
        episodes,
        min(batch_size, len(episodes)),
        model.policy.sensors,
        simulation=_scale_scene_memory(recipe.simulator, 1 - _TRAINING_MEMORY_FRACTION),
        device=device,
    )
    with closing(env):
        require_scorable_episodes(env.simulator, edition, episodes)
        off_navmesh_count = len(find_off_navmesh_episodes(env.simulator, episodes))
        if off_navmesh_count:
            _log.warning(
                "%s: %s", episodes.file, format_off_navmesh_warning(off_navmesh_count, len(episodes))
            )
    return env


def _scale_scene_memory(settings: SimulatorSettings, fraction: float) -> SimulatorSettings:
    return settings.model_copy(update={"memory_gib": settings.memory_gib * fraction})
