"""Rejects a recipe that cannot fit in memory, before its tensors are allocated.

Every estimate is a lower bound, so no recipe that fits is rejected.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from auxnav.agent.policy import Policy
from auxnav.common.errors import ConfigError
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import Recipe
from auxnav.configs.sensors import IMAGE_SENSOR_KEYS, build_sensor_specs
from auxnav.training.distributed import DistributedContext
from auxnav.training.model import TrainingModel

GIB = 1 << 30

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_LIMIT_FILES = {"memory": "memory.limit_in_bytes", "": "memory.max"}  # by controller: v1 and v2

_PARAMETER_COPY_COUNT = 4  # the value, its gradient and Adam's two moments
_RECURRENT_ACTIVATION_COUNT = 4  # vectors of the belief's size that backpropagation stores for each step
_SCALAR_BYTES_PER_STEP = 40  # goal, previous action, action, log-probability, value and reward


def read_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of a container or a scheduler, in bytes. psutil does not report them."""
    if not _CGROUP_MEMBERSHIP.exists():
        return
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controller, group_name = line.split(":", 2)
        if controller in _CGROUP_LIMIT_FILES:
            group = Path(group_name.lstrip("/"))
            for directory in (group, *group.parents):
                limit_file = _CGROUP_ROOT / controller / directory / _CGROUP_LIMIT_FILES[controller]
                with suppress(OSError, ValueError):  # The file contains `max` if there is no limit.
                    yield int(limit_file.read_text())


def get_memory_capacity(device: torch.device) -> int:
    """Return the total bytes, used or free, so that the result does not depend on other processes."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return min([psutil.virtual_memory().total + psutil.swap_memory().total, *read_cgroup_limits()])


def build_model(recipe: Recipe, edition: Edition, device: torch.device) -> TrainingModel:
    """Build the model on the CPU. Raise as soon as its parameters exceed the memory of `device`."""
    capacity_bytes = get_memory_capacity(device)
    parameter_bytes: dict[int, int] = {}

    def count_parameter(module: nn.Module, name: str, parameter: Tensor | None) -> None:
        """This hook runs before `parameter` is initialized, when none of its pages is resident."""
        if parameter is not None and not nn.parameter.is_lazy(parameter):
            parameter_bytes[id(parameter)] = parameter.nbytes
        required_bytes = _PARAMETER_COPY_COUNT * sum(parameter_bytes.values())
        if required_bytes > capacity_bytes:
            hint = "Reduce `agent.image_size`, `agent.hidden_size` or an auxiliary task's size."
            raise ConfigError("recipe", _describe_shortage("the network", required_bytes, device), hint)

    with nn.modules.module.register_module_parameter_registration_hook(count_parameter):
        return TrainingModel(recipe, edition)


def check_update_memory(
    model: TrainingModel, recipe: Recipe, dtype: torch.dtype, device: torch.device
) -> None:
    """Raise if one update cannot fit on `device`. `model` must still be on the CPU."""
    required_bytes = estimate_update_bytes(model, recipe, dtype, DistributedContext.get_current().world_size)
    if required_bytes > get_memory_capacity(device):
        ppo = recipe.ppo
        subject = f"an update of {ppo.environment_count:,} environments × {ppo.rollout_steps:,} steps"
        hint = (
            "Reduce `ppo.environments`, `ppo.rollout_steps` or the image size, or increase `ppo.minibatches`."
        )
        raise ConfigError("recipe", _describe_shortage(subject, required_bytes, device), hint)


def estimate_update_bytes(
    model: TrainingModel, recipe: Recipe, dtype: torch.dtype, world_size: int = 1
) -> int:
    """Sum one rank's parameters, environment states, rollout and minibatch activations."""
    policy = model.policy
    env_count = recipe.ppo.environment_count // world_size
    step_count = env_count * recipe.ppo.rollout_steps
    height, width, channel_count = policy.preprocessor.image_shape

    camera = policy.edition.camera.resize_to_width(recipe.simulator.image_size or recipe.agent.image_size)
    sensor_specs = build_sensor_specs(policy.edition, camera)
    image_specs = [sensor_specs[key] for key in IMAGE_SENSOR_KEYS if key in model.sensors]
    frame_bytes = sum(math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in image_specs)
    state_bytes = sum(tensor.nbytes for tensor in policy.create_initial_state(1).values())

    pixel_bytes = channel_count * dtype.itemsize
    if "depth" in model.labels:
        pixel_bytes += np.dtype(sensor_specs["depth"].dtype).itemsize
    step_bytes = _SCALAR_BYTES_PER_STEP + height * width * pixel_bytes

    activation_count = _count_encoder_activations(policy) + _RECURRENT_ACTIVATION_COUNT * policy.sizes.belief
    return (
        _PARAMETER_COPY_COUNT * sum(parameter.nbytes for parameter in model.parameters())
        + env_count * (state_bytes + frame_bytes)
        + step_count * step_bytes
        + step_count // recipe.ppo.minibatches * activation_count * dtype.itemsize
    )


def _count_encoder_activations(policy: Policy) -> int:
    """Count the values that autograd saves for one image, excluding parameters."""
    value_counts: dict[int, int] = {}

    def record_tensor(tensor: Tensor) -> Tensor:
        value_counts[tensor.untyped_storage().data_ptr()] = math.prod(tensor.shape)
        return tensor.detach()

    was_training = policy.training
    policy.eval()  # Evaluation mode leaves the running statistics and the random state unchanged.
    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        image = torch.zeros(1, *policy.preprocessor.image_shape)
        policy.encode_images(image, torch.zeros(1, policy.sizes.goal))
    policy.train(was_training)
    for parameter in policy.parameters():
        value_counts.pop(parameter.untyped_storage().data_ptr(), None)
    return sum(value_counts.values())


def _describe_shortage(subject: str, required_bytes: int, device: torch.device) -> str:
    device_name = "the GPU" if device.type == "cuda" else "this machine"
    capacity_gib = get_memory_capacity(device) / GIB
    required_gib = required_bytes / GIB
    return f"{subject} needs at least {required_gib:,.1f} GiB, and {device_name} has {capacity_gib:,.1f} GiB"
