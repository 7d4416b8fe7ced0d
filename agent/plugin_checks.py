"""Runs a user's modules once on synthetic inputs, and compares their outputs with the declared shapes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from auxnav.agent.encoders import EncoderOutput
from auxnav.agent.localization import POSE_SIZE
from auxnav.agent.maps.base import MapUpdate
from auxnav.agent.plugin_loader import translate_plugin_errors
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.agent.state import AgentState, Observations
from auxnav.common.errors import ConfigError
from auxnav.configs.sensors import build_sensor_specs

if TYPE_CHECKING:
    from auxnav.agent.policy import Policy

_ENV_COUNT = 2
_STEP_COUNT = 3
_LAYER_POINT_COUNT = 5
_STATE_TOLERANCE = 1e-3
_RESERVED_STATE_KEYS = ("belief", "previous_action", "pose", "step_count")
_STATE_DTYPES = (torch.float32, torch.int64, torch.uint8)  # those that a submission image supports


@torch.no_grad()
def check_plugins(policy: Policy, rnn_input_size: int) -> None:
    """Raise `ConfigError` for the file of a module that breaks the contract of its base class."""
    paths = policy.settings.plugin_files
    with torch.random.fork_rng(devices=[]):
        if "encoder" in paths:
            _check_encoder(policy, paths["encoder"])
        if "recurrent" in paths:
            _check_recurrent_core(policy, rnn_input_size, paths["recurrent"])
        if "map" in paths:
            _check_map(policy, paths["map"])


def _check_encoder(policy: Policy, path: Path) -> None:
    encoder = policy.encoder
    assert encoder is not None
    images = torch.rand(_ENV_COUNT, *policy.preprocessor.image_shape)
    with translate_plugin_errors(path, "`forward`"):
        output = policy.encode_images(images, torch.zeros(_ENV_COUNT, policy.sizes.goal))
    _check_type(path, "the result of `forward`", output, EncoderOutput)
    _check_shape(
        path, "`feature_grid`", output.feature_grid, (_ENV_COUNT, *encoder.grid_shape), "N, *grid_shape"
    )
    expected_shape = (_ENV_COUNT, *encoder.feature_map_shape)
    _check_shape(path, "`feature_map`", output.feature_map, expected_shape, "N, *feature_map_shape")
    _check_shape(path, "`embedding`", output.embedding, (_ENV_COUNT, encoder.output_size), "N, output_size")


def _check_recurrent_core(policy: Policy, input_size: int, path: Path) -> None:
    """PPO compares a sequence's outputs with those of the single steps that collected it."""
    inputs = torch.randn(_STEP_COUNT, _ENV_COUNT, input_size)
    episode_starts = torch.zeros(_STEP_COUNT, _ENV_COUNT, dtype=torch.bool)
    episode_starts[-1, 0] = True
    state = torch.zeros(_ENV_COUNT, policy.sizes.belief)

    def run_core(step_inputs: Tensor, initial_state: Tensor, starts: Tensor) -> Tensor:
        with translate_plugin_errors(path, "`forward`"):
            states = policy.rnn(step_inputs, initial_state.clone(), starts)
        expected_shape = (len(step_inputs), *initial_state.shape)
        _check_shape(path, "the result of `forward`", states, expected_shape, "T, N, state_size")
        return states

    sequence_states = run_core(inputs, state, episode_starts)
    for step_index, step_starts in enumerate(episode_starts):
        state = state * ~step_starts[:, None]
        state = run_core(inputs[step_index, None], state, torch.zeros_like(step_starts[None]))[0]
        if not torch.allclose(state, sequence_states[step_index], _STATE_TOLERANCE, _STATE_TOLERANCE):
            reason = "`forward` returns other states for a sequence than for the same steps one at a time"
            hint = "Zero the state before each step where `episode_starts` is true, and read no later step."
            raise ConfigError(path, reason, hint)


def _check_map(policy: Policy, path: Path) -> None:
    map_state = _create_checked_map_state(policy, path)
    state = {**policy.create_initial_state(_ENV_COUNT), **map_state}
    observations = _create_observations(policy)
    pose = torch.zeros(_ENV_COUNT, POSE_SIZE)
    inputs = policy.preprocessor.build_inputs(observations, state, pose)
    feature_grid = policy.encode_images(inputs.image, inputs.goal).feature_grid
    key_error_note = (
        f"with this `agent.sensors`, `observations` has {', '.join(observations)}, "
        f"and `state` has {', '.join(state)}"
    )
    with translate_plugin_errors(path, "`update_state`", key_error_note):
        update = policy.map.update_state(observations, inputs, feature_grid, pose, state)
    _check_type(path, "the result of `update_state`", update, MapUpdate)
    for name in ("map_inputs", "map_readout"):
        _check_env_axis(path, f"`{name}`", getattr(update, name))
    _check_type(path, "`state` in the result of `update_state`", update.state, dict)
    for key, tensor in update.state.items():
        if key not in map_state:
            reason = f"`update_state` returns the state `{key}`, which `create_initial_state` does not"
            raise ConfigError(path, reason, "Return only the map's own entries.")
        description = f"the updated state `{key}`"
        _check_shape(path, description, tensor, tuple(map_state[key].shape), "as in `create_initial_state`")
        if tensor.dtype != map_state[key].dtype:
            reason = f"{description} has the dtype {tensor.dtype}, expected {map_state[key].dtype}"
            raise ConfigError(path, reason, "Keep the dtype that `create_initial_state` returns.")

    stored_inputs: PolicyInputs = inputs._replace(
        map_inputs=update.map_inputs, map_readout=update.map_readout
    )
    with translate_plugin_errors(path, "`forward`"):
        embedding = policy.map(stored_inputs, feature_grid)
    expected_shape = (_ENV_COUNT, policy.map.output_size)
    _check_shape(path, "the result of `forward`", embedding, expected_shape, "N, output_size")
    _check_map_layers(policy, path, {**state, **update.state}, update.map_readout)


def _check_map_layers(policy: Policy, path: Path, state: AgentState, map_readout: Tensor) -> None:
    """Call `sample_layers` as a video does, with the state and the readout of one environment."""
    episode_state = {key: tensor[:1] for key, tensor in state.items()}
    forward_m, right_m = torch.zeros(2, 1, _LAYER_POINT_COUNT)
    with translate_plugin_errors(path, "`sample_layers`"):
        layers = policy.map.sample_layers(episode_state, map_readout[:1], forward_m, right_m)
    _check_type(path, "the result of `sample_layers`", layers, dict)
    for name, opacities in layers.items():
        description = f"the layer `{name}` of `sample_layers`"
        _check_type(path, description, opacities, Tensor)
        if opacities.numel() != _LAYER_POINT_COUNT:
            reason = (
                f"{description} has the shape {tuple(opacities.shape)}, expected {tuple(forward_m.shape)}"
            )
            raise ConfigError(path, reason, "Return one opacity for each point of `forward_m`.")


def _create_checked_map_state(policy: Policy, path: Path) -> AgentState:
    with translate_plugin_errors(path, "`create_initial_state`"):
        state = policy.map.create_initial_state(_ENV_COUNT)
    _check_type(path, "the result of `create_initial_state`", state, dict)
    for key, tensor in state.items():
        description = f"the initial state `{key}`"
        _check_env_axis(path, description, tensor)
        if key in _RESERVED_STATE_KEYS:
            raise ConfigError(path, f"the state key `{key}` is reserved for the policy", "Rename the entry.")
        if tensor.dtype not in _STATE_DTYPES:
            reason = f"{description} has the dtype {tensor.dtype}"
            raise ConfigError(path, reason, "Use float32, int64 or uint8.")
        if tensor.any():
            hint = "Encode an empty map as zeros: the state is zeroed at the start of each episode."
            raise ConfigError(path, f"{description} has nonzero values", hint)
    return state


def _create_observations(policy: Policy) -> Observations:
    specs = build_sensor_specs(policy.edition, policy.preprocessor.camera)
    return {
        key: torch.zeros(_ENV_COUNT, *specs[key].shape, dtype=getattr(torch, specs[key].dtype))
        for key in (*policy.settings.sensors, *policy.edition.vector_sensor_keys)
    }


def _check_type(path: Path, description: str, value: object, expected_type: type) -> None:
    if not isinstance(value, expected_type):
        reason = f"{description} has the type {type(value).__name__}, expected {expected_type.__name__}"
        raise ConfigError(path, reason, "Correct the module.")


def _check_env_axis(path: Path, description: str, tensor: Tensor) -> None:
    _check_type(path, description, tensor, Tensor)
    _check_shape(path, description, tensor, (_ENV_COUNT, *tensor.shape[1:]), "N, ...")


def _check_shape(
    path: Path, description: str, tensor: Tensor, expected_shape: tuple[int, ...], layout: str
) -> None:
    _check_type(path, description, tensor, Tensor)
    if tuple(tensor.shape) != expected_shape:
        reason = f"{description} has the shape {tuple(tensor.shape)}, expected {expected_shape}"
        raise ConfigError(path, reason, f"The layout is ({layout}), and this check has N = {_ENV_COUNT}.")
