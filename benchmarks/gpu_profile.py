"""Profile one recipe's training loop: time per phase, operations per step and the slowest kernels."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch.profiler import DeviceType, profile

from auxnav.common.allocator import reuse_freed_memory
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import load_recipe
from auxnav.training.cpu_kernels import install_cpu_kernels
from auxnav.training.device import select_training_device, select_training_dtype
from auxnav.training.environment_factory import open_environments
from auxnav.training.model import TrainingModel
from auxnav.training.ppo import PpoUpdater
from auxnav.training.rollout import RolloutCollector

_WARM_UP_ITERATIONS = 2
_TIMED_ITERATIONS = 3
_LISTED_KERNEL_COUNT = 14
_KERNEL_NAME_LENGTH = 150


class TrainingLoop:
    """The rollout and the update of `auxnav train`, without its logs, checkpoints and validation."""

    def __init__(self, recipe_name: str, overrides: Sequence[str], stack: ExitStack) -> None:
        self.recipe = load_recipe(recipe_name, overrides)
        self.device = select_training_device(self.recipe.device)
        edition = load_edition(self.recipe.edition)
        dtype = select_training_dtype(self.recipe.precision, self.device)
        rng = np.random.default_rng(0)
        model = TrainingModel(self.recipe, edition)
        model.to(self.device)
        install_cpu_kernels(model.policy, self.recipe, dtype)
        self.stream, _ = open_environments(self.recipe, edition, model, rng, stack)
        self._collector = RolloutCollector(model, self.stream, dtype, rng, self.recipe.compile != "never")
        self._learner = PpoUpdater(model, self.recipe, dtype, rng)
        for _ in range(_WARM_UP_ITERATIONS):
            self.collect_rollout()
            self.update_model()

    def collect_rollout(self) -> None:
        self._rollout, _ = self._collector.collect_rollout(self.recipe.ppo.rollout_steps)

    def update_model(self) -> None:
        self._learner.update_policy(self._rollout, self._rollout.actions.numel())


def measure_seconds(function: Callable[[], Any]) -> float:
    """The median time of a call that ends by reading its metrics, and so waits for the GPU."""
    durations = []
    for _ in range(_TIMED_ITERATIONS):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def print_kernels(function: Callable[[], Any], device: torch.device, unit: str, unit_count: int) -> None:
    """Profile one call, which consists of `unit_count` repetitions of `unit`."""
    with profile() as profiler:
        function()
    device_type = DeviceType.CUDA if device.type == "cuda" else DeviceType.CPU
    microseconds = {}
    counts = {}
    for event in profiler.key_averages():
        if event.device_type == device_type and not event.is_user_annotation:
            microseconds[event.key] = event.self_device_time_total or event.self_cpu_time_total
            counts[event.key] = event.count
    total_count = sum(counts.values()) / unit_count
    print(f"  {total_count:,.0f} kernels and {sum(microseconds.values()) / unit_count:,.0f} µs per {unit}")
    for name in sorted(microseconds, key=microseconds.__getitem__, reverse=True)[:_LISTED_KERNEL_COUNT]:
        figures = f"{microseconds[name] / unit_count:8,.0f} µs {counts[name] / unit_count:6.1f}×"
        print(f"  {figures} {name.replace('at::native::', '')[:_KERNEL_NAME_LENGTH]}")


def print_profile(loop: TrainingLoop) -> None:
    ppo = loop.recipe.ppo
    rollout_seconds = measure_seconds(loop.collect_rollout)
    update_seconds = measure_seconds(loop.update_model)
    rate = ppo.environment_count * ppo.rollout_steps / (rollout_seconds + update_seconds)
    print(f"{rate:,.0f} steps/s: rollout {rollout_seconds:.3f} s, update {update_seconds:.3f} s")
    print_kernels(loop.collect_rollout, loop.device, "rollout step", ppo.rollout_steps)
    print_kernels(loop.update_model, loop.device, "minibatch", ppo.epochs * ppo.minibatches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parser.parse_args()
    reuse_freed_memory()
    with ExitStack() as stack:
        print_profile(TrainingLoop(arguments.recipe, arguments.overrides, stack))


if __name__ == "__main__":
    main()
