"""Runs the same episodes on the CPU and on a device, and compares all outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from importlib.util import find_spec

import numpy as np

from auxnav.common.array_namespace import Array, Device
from auxnav.common.errors import InputError
from auxnav.configs.constants import FORWARD, LEFT, RIGHT, STOP
from auxnav.simulator.array_backend import to_device, to_host
from auxnav.tasks.custom_label import LabelSpec
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.episodes import Episodes

_DEFAULT_TOLERANCE = 2e-3
_TOLERANCES = {"rgb": 4}
_DEFAULT_MAX_MISMATCH_FRACTION = 0.01
# Rounding may decide differently whether a ray hits an edge, and how the teacher breaks a tie.
_MAX_MISMATCH_FRACTIONS = {"rgb": 0.02, "labels.teacher_action": 0.1, "labels.oracle_action": 0.1}
_ACTION_PROBABILITIES = {STOP: 0.02, FORWARD: 0.68, LEFT: 0.2, RIGHT: 0.1}
_RESET_PROBABILITY = 0.02
_TRIAL_EPISODE_COUNT = 32
_MAX_MESSAGE_LENGTH = 300

# Takes the episodes, the number of environments and the device.
EnvironmentFactory = Callable[[Episodes, int, Device], BatchedNavigationEnv]


def find_device_mismatch(
    make_environment: EnvironmentFactory, episodes: Episodes, labels: Mapping[str, LabelSpec], device: Device
) -> str | None:
    """Return why the simulator must not run on `device`, or None if a few steps there match the CPU's."""
    if not find_spec("numba_cuda"):
        return "numba-cuda is not installed (auxnav's `cuda` extra has it)"
    trial_episodes = episodes.select_rows(np.flatnonzero(episodes.scene_indices == 0)[:_TRIAL_EPISODE_COUNT])
    host_env = make_environment(trial_episodes, len(trial_episodes), None)
    try:
        return compare_devices(
            host_env, make_environment(trial_episodes, len(trial_episodes), device), labels
        )
    except InputError:
        raise
    except Exception as error:
        message = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH]
        return f"the GPU kernels raised {type(error).__name__}: {message}"


def compare_devices(
    host_env: BatchedNavigationEnv,
    device_env: BatchedNavigationEnv,
    labels: Mapping[str, LabelSpec],
    step_count: int = 24,
) -> str | None:
    """Return the first output that differs under random actions, or None.

    Both environments must have the same episodes, one for each environment index.
    """
    rng = np.random.default_rng(0)
    env_count = len(host_env.env_indices)
    mismatch_fractions = defaultdict(list)
    for env in (host_env, device_env):
        env.simulator.scene_pool.set_resident_scenes(env.episode_tensors.scene_indices.tolist())
        env.start_episodes(env.env_indices, env.env_indices)
    for _ in range(step_count):
        actions = rng.choice(list(_ACTION_PROBABILITIES), env_count, p=list(_ACTION_PROBABILITIES.values()))
        reset_mask = rng.random(env_count) < _RESET_PROBABILITY
        expected = _collect_step_outputs(host_env, actions, reset_mask, labels)
        actual = _collect_step_outputs(device_env, actions, reset_mask, labels)
        for key, expected_values in expected.items():
            tolerance = _TOLERANCES.get(key, _DEFAULT_TOLERANCE)
            is_close = np.isclose(to_host(actual[key]).astype(float), expected_values, rtol=0, atol=tolerance)
            mismatch_fractions[key].append(1 - is_close.mean())
    for key, fractions in mismatch_fractions.items():
        if np.mean(fractions) > _MAX_MISMATCH_FRACTIONS.get(key, _DEFAULT_MAX_MISMATCH_FRACTION):
            return f"{np.mean(fractions):.0%} of the GPU's `{key}` values differ from the CPU's"
    return None


def _collect_step_outputs(
    env: BatchedNavigationEnv, actions: np.ndarray, reset_mask: np.ndarray, labels: Mapping[str, LabelSpec]
) -> dict[str, Array]:
    """Take one step, restart the episodes that ended or are in `reset_mask`, and return every output."""
    result = env.step(env.env_indices, to_device(actions, env.device))
    outputs = env.compute_episode_metrics(env.env_indices)
    env.start_episodes(env.env_indices, env.env_indices, result.done | to_device(reset_mask, env.device))
    observations = env.get_observations(env.env_indices)
    label_values = {
        f"labels.{name}": env.compute_label(label, observations) for name, label in labels.items()
    }
    return outputs | observations | result._asdict() | label_values
