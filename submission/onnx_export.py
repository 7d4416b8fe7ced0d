"""Converts an `InferencePolicy` to one ONNX graph."""

from __future__ import annotations

import io
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from auxnav.agent.inference import InferencePolicy
from auxnav.agent.policy import Policy
from auxnav.common.errors import SubmissionError
from auxnav.configs.constants import ACTION_COUNT
from auxnav.configs.edition import Edition
from auxnav.configs.sensors import build_sensor_specs
from auxnav.submission.runtime.onnx_policy import ACTION_OUTPUT, STATE_INPUT_PREFIX, STATE_OUTPUT_PREFIX

OPSET_VERSION = 15  # The highest that onnxruntime 1.10, the last release for Python 3.6, supports.

_UNSUPPORTED_OPERATOR = re.compile(r"Exporting the operator '?([\w:]+)'? to ONNX opset")
_MAX_ERROR_LENGTH = 300
_STDOUT_DESCRIPTOR = 1


class _FlatPolicy(nn.Module):
    """Takes the observations and then the state as positional tensors, as ONNX requires."""

    action_ids: Tensor

    def __init__(self, inference_policy: InferencePolicy) -> None:
        super().__init__()
        self.inference_policy = inference_policy
        self._state_keys = list(inference_policy.create_initial_state(1))
        edition = inference_policy.policy.edition
        self.register_buffer(
            "action_ids", torch.tensor([edition.encode_action(action) for action in range(ACTION_COUNT)])
        )

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        observation_keys = self.inference_policy.observation_keys
        observations = dict(zip(observation_keys, inputs[: len(observation_keys)], strict=True))
        state = dict(zip(self._state_keys, inputs[len(observation_keys) :], strict=True))
        actions, next_state = self.inference_policy(observations, state)
        return self.action_ids[actions], *(next_state[key] for key in self._state_keys)


def export_onnx(inference_policy: InferencePolicy, edition: Edition) -> bytes:
    """Return a graph for a batch of one, whose observation inputs follow `edition`'s sensor specs."""
    specs = build_sensor_specs(edition)
    observations = {
        key: torch.zeros(1, *specs[key].shape, dtype=getattr(torch, specs[key].dtype))
        for key in inference_policy.observation_keys
    }
    state = inference_policy.create_initial_state(1)
    file = io.BytesIO()
    with (
        translate_export_errors(inference_policy.policy),
        _disable_fused_attention(),
        _discard_native_stdout(),
        torch.no_grad(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # The tracer warns about every shape that it makes constant.
        torch.onnx.export(
            _FlatPolicy(inference_policy).eval(),
            (*observations.values(), *state.values()),
            file,  # type: ignore[arg-type]
            input_names=[*observations, *(STATE_INPUT_PREFIX + key for key in state)],
            output_names=[ACTION_OUTPUT, *(STATE_OUTPUT_PREFIX + key for key in state)],
            opset_version=OPSET_VERSION,
            dynamo=False,  # The dynamo exporter needs opset 18 or higher.
        )
    return file.getvalue()


@contextmanager
def translate_export_errors(policy: Policy) -> Iterator[None]:
    """Raise `SubmissionError` for the plugin files of `policy`, if it has any, when an export fails."""
    try:
        yield
    except Exception as error:
        if not policy.settings.plugin_files:
            raise
        source = ", ".join(map(str, dict.fromkeys(policy.settings.plugin_files.values())))
        if match := _UNSUPPORTED_OPERATOR.search(str(error)):
            reason = (
                f"ONNX opset {OPSET_VERSION}, the highest that an image runs, lacks the operator {match[1]}"
            )
        else:
            first_line = str(error).strip().partition("\n")[0][:_MAX_ERROR_LENGTH]
            reason = f"the agent does not export to ONNX opset {OPSET_VERSION} ({first_line})"
        hint = "Use other operators. Training and evaluation are not affected."
        raise SubmissionError(source, reason, hint) from error


@contextmanager
def _discard_native_stdout() -> Iterator[None]:
    """After an error, the exporter's C++ code prints the whole graph, regardless of `verbose`."""
    sys.stdout.flush()
    saved_descriptor = os.dup(_STDOUT_DESCRIPTOR)
    try:
        with open(os.devnull, "wb") as null_file:
            os.dup2(null_file.fileno(), _STDOUT_DESCRIPTOR)
        yield
    finally:
        os.dup2(saved_descriptor, _STDOUT_DESCRIPTOR)
        os.close(saved_descriptor)


@contextmanager
def _disable_fused_attention() -> Iterator[None]:
    """In evaluation mode, torch's attention layers select fused operators that ONNX lacks."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
