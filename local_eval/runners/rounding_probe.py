"""Tests whether a policy's results are bit-identical with fewer rows or threads, on this CPU."""

from __future__ import annotations

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from auxnav.agent.policy import Policy
from auxnav.common.threads import use_thread_count
from auxnav.configs.sensors import SensorSpec, build_sensor_specs

_STEP_COUNT = 2  # The first step's recurrent state is zero.


class RoundingProbe:
    """Compares the output of every module on random observations.

    Matrix libraries select a kernel by shape and thread count, and not by value. A kernel that sums in
    another order changes the last bit of most outputs, so one comparison detects it.
    """

    def __init__(self, policy: Policy, reference_row_count: int) -> None:
        """The reference has `reference_row_count` rows, and torch's current thread count."""
        self._policy = policy
        self._reference = reference_row_count, torch.get_num_threads()
        self._results: dict[tuple[int, int], bool] = {}
        # A user's module may round differently outside any `forward`, and privileged sensors have no specs.
        self._is_supported = not policy.plugin_classes and not policy.privileged_sensors

    def is_equivalent(self, row_count: int, thread_count: int) -> bool:
        """Return whether the outputs equal the reference's. `row_count` must not exceed the reference's."""
        configuration = row_count, thread_count
        if configuration not in self._results:
            self._results[configuration] = self._is_supported and all(
                torch.equal(output, reference[: len(output)])
                for output, reference in zip(
                    self._record_outputs(*configuration), self._record_outputs(*self._reference), strict=True
                )
            )
        return self._results[configuration]

    @torch.no_grad()
    def _record_outputs(self, row_count: int, thread_count: int) -> list[Tensor]:
        """Return flattened outputs, in which earlier rows come first."""
        policy = self._policy
        outputs = []

        def record_output(module: nn.Module, arguments: object, output: object) -> None:
            if isinstance(output, Tensor):
                outputs.append(output.flatten().clone())

        specs = build_sensor_specs(policy.edition, policy.preprocessor.camera)
        generator = torch.Generator().manual_seed(0)
        state = policy.create_initial_state(row_count)
        with ExitStack() as stack:
            stack.enter_context(use_thread_count(thread_count))
            for module in policy.modules():
                stack.enter_context(module.register_forward_hook(record_output))
            for _ in range(_STEP_COUNT):
                observations = {
                    key: _sample_observations(spec, self._reference[0], generator)[:row_count]
                    for key, spec in specs.items()
                }
                _, _, state = policy.step(observations, state)
        return outputs


def _sample_observations(spec: SensorSpec, row_count: int, generator: torch.Generator) -> Tensor:
    """Return values in [0, 1) for a float sensor, and in [0, spec.high) for an integer one."""
    samples = torch.rand(row_count, *spec.shape, generator=generator)
    if spec.dtype == "float32":
        return samples
    return (samples * torch.tensor(spec.high)).to(getattr(torch, spec.dtype))
