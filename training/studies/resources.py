"""Decides how many runs train concurrently, and assigns a GPU and threads to each."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

import psutil
import torch

from auxnav.agent.presets import get_preset
from auxnav.common.threads import get_usable_core_count
from auxnav.configs.recipe import Recipe
from auxnav.training.memory_budget import GIB, read_cgroup_limits
from auxnav.training.schedule import get_steps_per_update

_LIBRARY_MEMORY_GIB = 1
_GENERATED_SCENE_MEMORY_GIB = 0.5
_ROLLOUT_BYTES_PER_PIXEL = 20
_PLUGIN_ENCODER_ACTIVATION_BYTES_PER_PIXEL = 300


class WorkerSlot(NamedTuple):
    gpu_id: str | None  # an entry of CUDA_VISIBLE_DEVICES
    thread_count: int


def allocate_worker_slots(recipes: Sequence[Recipe], job_count: int | None) -> list[WorkerSlot]:
    """Return one slot per concurrent run.

    The default `job_count` is one per GPU. Without a GPU it is one per core, as far as memory allows:
    separate runs scale better than threads, which synchronize.
    """
    uses_gpu = any(recipe.device != "cpu" for recipe in recipes)
    gpu_ids = _list_gpu_ids() if uses_gpu else []
    core_count = get_usable_core_count()
    run_bytes = max(map(estimate_run_memory_bytes, recipes), default=1)
    cpu_job_count = max(min(core_count, get_available_memory_bytes() // run_bytes), 1)
    slot_count = min(job_count or len(gpu_ids) or cpu_job_count, len(recipes))
    slots = []
    for slot_index in range(slot_count):
        gpu_id = gpu_ids[slot_index % len(gpu_ids)] if gpu_ids else None
        slots.append(WorkerSlot(gpu_id, max(core_count // slot_count, 1)))
    return slots


def estimate_run_memory_bytes(recipe: Recipe) -> int:
    """Return an upper estimate for the libraries, the scenes, a rollout and a minibatch's activations."""
    scene_gib = recipe.simulator.memory_gib
    if recipe.data.episodes is None and recipe.simulator.backend == "builtin":
        scene_gib = min(scene_gib, _GENERATED_SCENE_MEMORY_GIB)
    if recipe.agent.encoder:
        activation_bytes = _PLUGIN_ENCODER_ACTIVATION_BYTES_PER_PIXEL
    else:
        activation_bytes = get_preset(recipe.agent.network).activation_bytes_per_pixel
    pixel_count = get_steps_per_update(recipe) * recipe.agent.image_size**2
    bytes_per_pixel = _ROLLOUT_BYTES_PER_PIXEL + activation_bytes // recipe.ppo.minibatches
    return int((_LIBRARY_MEMORY_GIB + scene_gib) * GIB) + pixel_count * bytes_per_pixel


def get_available_memory_bytes() -> int:
    return min([psutil.virtual_memory().available, *read_cgroup_limits()])


def _list_gpu_ids() -> list[str]:
    gpu_count = torch.cuda.device_count()
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible_devices.split(",")[:gpu_count]
    return [str(gpu_index) for gpu_index in range(gpu_count)]
