"""Runs an exported graph, which holds the preprocessing, the state update and the action selection."""

import json
import os
from typing import Any, Dict, Mapping, Tuple

import numpy as np
import onnxruntime

GRAPH_FILE = "agent.onnx"
MANIFEST_FILE = "agent.json"
ACTION_OUTPUT = "action"
STATE_INPUT_PREFIX = "state/"
STATE_OUTPUT_PREFIX = "next/"

Observations = Mapping[str, Any]  # Arrays, lists or torch tensors, without a batch axis.
State = Dict[str, np.ndarray]

_CUDA_PROVIDER = "CUDAExecutionProvider"
_CPU_PROVIDER = "CPUExecutionProvider"
_DTYPES = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8, "tensor(int64)": np.int64}
_LOG_ERRORS_ONLY = 3
_MAX_ERROR_LENGTH = 200


class OnnxPolicy:
    """Loads the graph and the manifest in `directory`. With `use_gpu`, it falls back to the CPU if needed."""

    def __init__(self, directory: str, use_gpu: bool = True) -> None:
        with open(os.path.join(directory, MANIFEST_FILE), encoding="utf-8") as file:
            self.manifest = json.load(file)
        path = os.path.join(directory, GRAPH_FILE)
        self.device_description = "the CPU"
        if use_gpu and _CUDA_PROVIDER in onnxruntime.get_available_providers():
            try:
                self._open_session(path, _CUDA_PROVIDER)
                self.device_description = "the GPU"
                return
            except Exception as error:  # There is no driver, or this build has no kernels for the GPU.
                reason = " ".join(str(error).split())[:_MAX_ERROR_LENGTH]
                self.device_description += f", since CUDA did not start ({reason})"
        elif use_gpu:
            self.device_description += ", since no onnxruntime build fits this base image's CUDA"
        self._open_session(path, _CPU_PROVIDER)

    def create_initial_state(self) -> State:
        return {name: self.zero_inputs[name] for name in self._state_names}

    def validate_observations(self, observations: Observations) -> None:
        """Raise ValueError if a key, a shape or a value range differs from the exported edition's."""
        for key in self.observation_keys:
            if key not in observations:
                raise ValueError(f"the agent needs `{key}`, and the evaluator gave {sorted(observations)}")
            value = convert_to_array(observations[key])
            expected_shape = self.zero_inputs[key].shape[1:]
            # A scalar or a depth image may lack its last axis.
            if expected_shape not in (value.shape, (*value.shape, 1)):
                raise ValueError(f"`{key}` has the shape {value.shape}, and the agent needs {expected_shape}")
            if not np.isfinite(value).all():
                raise ValueError(f"`{key}` is not finite")
            if key == "depth" and value.max() > 1:
                raise ValueError(f"`depth` must be normalized to [0, 1], got the value {value.max():g}")

    def step(self, observations: Observations, state: State) -> Tuple[int, State]:
        """Return the action id, in the exported edition's order, and the next state."""
        inputs = dict(state)
        for key in self.observation_keys:
            template = self.zero_inputs[key]
            value = np.ascontiguousarray(convert_to_array(observations[key]), template.dtype)
            inputs[key] = value.reshape(template.shape)
        action_ids, *next_state = self._session.run(self._output_names, inputs)
        return int(action_ids[0]), dict(zip(self._state_names, next_state))

    def _open_session(self, path: str, provider: str) -> None:
        options = onnxruntime.SessionOptions()
        # One thread sums in the same order on every machine, and leaves the other cores to the simulator.
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        options.log_severity_level = _LOG_ERRORS_ONLY
        self._session = onnxruntime.InferenceSession(path, options, providers=[provider])
        self._session.disable_fallback()
        if provider not in self._session.get_providers():
            raise RuntimeError(f"onnxruntime could not load {provider}")
        self.zero_inputs = {
            node.name: np.zeros(node.shape, _DTYPES[node.type]) for node in self._session.get_inputs()
        }
        self._state_names = [name for name in self.zero_inputs if name.startswith(STATE_INPUT_PREFIX)]
        self.observation_keys = [name for name in self.zero_inputs if name not in self._state_names]
        self._output_names = [ACTION_OUTPUT] + [
            name.replace(STATE_INPUT_PREFIX, STATE_OUTPUT_PREFIX, 1) for name in self._state_names
        ]
        # A missing kernel fails here, while a fallback is still possible.
        self._session.run(self._output_names, self.zero_inputs)


def convert_to_array(value: object) -> np.ndarray:
    """Convert an array, a torch tensor on any device, or a nested list of either."""
    if hasattr(value, "detach"):
        return value.detach().cpu().numpy()
    if isinstance(value, (list, tuple)):
        return np.array([convert_to_array(element) for element in value])
    return np.asarray(value)
