"""Selects the device on which an evaluation runs."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from auxnav.common.errors import DependencyError
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import SimulatorSettings
from auxnav.local_eval.runners.base import AgentRunner
from auxnav.tasks.device_parity import find_device_mismatch
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.episodes import Episodes

if TYPE_CHECKING:
    import torch

_PARITY_CHECK_IMAGE_SIZE = 64

_logger = logging.getLogger(__name__)


def select_device(
    requested_device: str,
    runner: AgentRunner,
    edition: Edition,
    episodes: Episodes,
    settings: SimulatorSettings,
    keep_observations: bool,
) -> torch.device | None:
    """Return a CUDA device, or None for the CPU.

    `requested_device` is "cpu", "cuda" or "auto". "auto" selects a GPU if the entire evaluation can run
    there and its simulator agrees with the CPU's.
    """

    def create_env(sample: Episodes, env_count: int, device: torch.device | None) -> BatchedNavigationEnv:
        return BatchedNavigationEnv(
            edition,
            sample,
            env_count,
            runner.sensors,
            _PARITY_CHECK_IMAGE_SIZE,
            simulation=settings,
            device=device,
        )

    if requested_device == "cpu":
        return None
    reason = _find_cpu_requirement(runner, settings, keep_observations)
    if not reason:
        import torch

        device = torch.device("cuda", torch.cuda.current_device())
        reason = find_device_mismatch(create_env, episodes, {}, device)
        if not reason:
            return device
        if requested_device == "auto":
            _logger.warning("The evaluation runs on the CPU and not on the GPU, because %s.", reason)
    if requested_device == "cuda":
        raise DependencyError("--device cuda", reason, "Use --device cpu, or run `auxnav doctor`.")
    return None


def _find_cpu_requirement(
    runner: AgentRunner, settings: SimulatorSettings, keep_observations: bool
) -> str | None:
    """Return the reason that the evaluation must run on the CPU, if there is one."""
    if not runner.supports_gpu:
        return "only an auxnav checkpoint is evaluated on a GPU"
    if settings.backend != "builtin":
        return f"the {settings.backend} backend returns its observations on the CPU"
    if keep_observations:
        return "--observations saves the frames of the CPU's simulator"
    import torch  # A runner that supports a GPU has already imported it.

    return None if torch.cuda.is_available() else "torch sees no GPU"
