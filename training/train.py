"""The training loop: collect a rollout, update the policy, log, validate and save."""

from __future__ import annotations

import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.common.contention import start_contention_monitor
from auxnav.common.paths import expand_user_path
from auxnav.configs.recipe import Recipe
from auxnav.tasks.leakage import label_seen_scenes
from auxnav.training.cpu_kernels import install_cpu_kernels
from auxnav.training.device import select_training_dtype
from auxnav.training.distributed import DistributedContext
from auxnav.training.environment_factory import open_environments
from auxnav.training.memory_budget import build_model, check_update_memory
from auxnav.training.ppo import PpoUpdater
from auxnav.training.progress import open_progress_bar
from auxnav.training.rollout import RolloutCollector
from auxnav.training.run_directory import RunDirectory
from auxnav.training.schedule import get_steps_per_update
from auxnav.training.signals import SignalHandler
from auxnav.training.validation import validate_policy

_CHECKPOINT_INTERVAL_SECONDS = 30
_TORCH_SEED_BOUND = 1 << 62
_UPDATE_STREAM_ID = 1  # Separates an update's random stream from the one that sets up the run.


class TrainingResult(NamedTuple):
    run_directory: Path
    step: int  # of the last checkpoint
    best_val_score: float | None  # the edition's primary metric; None before the first validation
    dataset_name: str  # of the val sample
    signal_number: int  # of the signal that interrupted training, or 0
    notes: list[str]  # diagnostics of the last validation


def train(run: RunDirectory, device: torch.device) -> TrainingResult:
    """Train from `run.state.step` until `recipe.steps` or a termination signal.

    Every input is checked before anything is written.
    """
    recipe = run.recipe
    edition = run.edition
    state = run.state
    context = DistributedContext.get_current()
    rng = np.random.default_rng((recipe.seed, state.step, context.rank))
    dtype = select_training_dtype(recipe.precision, device)
    start_contention_monitor()

    model = build_model(recipe, edition, device)
    check_update_memory(model, recipe, dtype, device)
    model.to(device)
    install_cpu_kernels(model.policy, recipe, dtype)
    updater = PpoUpdater(model, recipe, dtype, rng)
    is_resumed = run.restore_checkpoint(model, updater.optimizer)
    if not is_resumed and recipe.initial_checkpoint:
        hint = "Use the checkpoint's `agent` settings in this recipe."
        load_checkpoint(expand_user_path(recipe.initial_checkpoint)).load_policy_weights(model.policy, hint)
    elif not is_resumed:
        model.load_pretrained_weights(recipe.seed)

    with ExitStack() as stack:
        episode_iterator, validation_env = open_environments(recipe, edition, model, rng, stack)
        run.record_inputs()
        collector = RolloutCollector(model, episode_iterator, dtype, rng, recipe.compile != "never")
        signal_handler = stack.enter_context(closing(SignalHandler()))
        context.wait_for_all_ranks()  # Every rank must read the directory before the main rank writes.
        stack.enter_context(run.acquire_lock())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        save_checkpoint = partial(run.save_last_checkpoint, model, updater.optimizer)
        save_checkpoint()
        run.write_recipe_and_sources()
        log_metrics = stack.enter_context(run.open_metrics_log())
        show_progress = stack.enter_context(
            open_progress_bar(state, recipe.steps, edition.primary_metric, context.is_main_rank)
        )

        start_time = time.perf_counter() - state.elapsed_seconds
        notes: list[str] = []
        while not run.is_finished and not signal_handler.gather_signal_number():
            if state.pending_metrics:
                validation = validate_policy(model.policy, validation_env, signal_handler)
                if validation:
                    notes = validation.notes
                    state.elapsed_seconds = time.perf_counter() - start_time
                    run.record_validation_score(validation.metrics[f"val/{edition.primary_metric}"], model)
                    log_metrics(state.pending_metrics | validation.metrics)
                    state.pending_metrics = None
                    save_checkpoint()
                    show_progress()
                continue

            _seed_generators(rng, recipe.seed, state.step, context.rank)
            model.disable_tasks(
                [name for name, task in recipe.tasks.items() if task.is_fully_annealed(state.step)]
            )
            rollout, metrics = collector.collect_rollout(recipe.ppo.rollout_steps)
            metrics |= updater.update_policy(rollout, state.step)
            state.step += get_steps_per_update(recipe)
            update_seconds = time.perf_counter() - start_time - state.elapsed_seconds
            state.elapsed_seconds += update_seconds

            if _is_validation_due(recipe, state.step):
                state.pending_metrics = metrics
                save_checkpoint()  # Save first, because a validation can take minutes.
                continue
            log_metrics(metrics)
            # Save now if the interval would be exceeded after one more update.
            if run.unsaved_seconds + update_seconds > _CHECKPOINT_INTERVAL_SECONDS:
                save_checkpoint()
            show_progress()

        if run.unsaved_seconds:
            save_checkpoint()
        return TrainingResult(
            run_directory=run.path,
            step=state.step,
            best_val_score=state.best_val_score,
            dataset_name=label_seen_scenes(validation_env.episodes, state.training_scenes).dataset_name,
            signal_number=0 if run.is_finished else signal_handler.gather_signal_number(),
            notes=notes,
        )


def _seed_generators(rng: np.random.Generator, seed: int, step: int, rank: int) -> None:
    """Seed `rng` and torch for the update at `step`, so that resuming needs no stored generator state."""
    rng.bit_generator.state = np.random.PCG64((seed, step, rank, _UPDATE_STREAM_ID)).state
    torch.manual_seed(rng.integers(_TORCH_SEED_BOUND))  # Auxiliary tasks sample with torch.


def _is_validation_due(recipe: Recipe, step: int) -> bool:
    """Return whether the update that ended at `step` is the last, or crossed a validation interval."""
    interval_steps = recipe.validation.every_steps
    previous_step = step - get_steps_per_update(recipe)
    return step >= recipe.steps or step // interval_steps > previous_step // interval_steps
