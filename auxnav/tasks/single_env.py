"""One environment behind Gymnasium's `Env` interface, as `gymnasium.make` returns it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from auxnav.common.array_namespace import Array, is_on_host
from auxnav.common.errors import ConfigError
from auxnav.tasks.env_factory import make_env
from auxnav.tasks.environment import Observations
from auxnav.tasks.step_info import Info
from auxnav.tasks.vector_env import RENDER_FPS, RENDER_MODES


class NavigationEnv(gymnasium.Env):
    """A vector environment of size 1, without the batch axis and without autoreset."""

    metadata = {"render_modes": list(RENDER_MODES), "render_fps": RENDER_FPS}  # noqa: RUF012 (Gymnasium's attribute)

    def __init__(self, **arguments: Any) -> None:  # noqa: ANN401 (forwarded to `make_env`)
        """`arguments` are those of `make_env`, except `num_envs`."""
        if "num_envs" in arguments:
            reason = "a single environment takes no `num_envs`"
            raise ConfigError("gymnasium.make", reason, "Call gymnasium.make_vec instead.")
        self._vector_env = make_env(**arguments)
        self.observation_space = self._vector_env.single_observation_space
        self.action_space = self._vector_env.single_action_space
        self.render_mode = self._vector_env.render_mode
        self._needs_reset = True

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Observations, Info]:
        if options:
            raise ConfigError("reset", f"unknown option {next(iter(options))!r}", "Omit `options`.")
        super().reset(seed=seed)
        observations, info = self._vector_env.reset(seed=seed)
        self._needs_reset = False
        return _unbatch_observations(observations), _unbatch_info(info)

    def step(self, action: Array) -> tuple[Observations, float, bool, bool, Info]:
        if self._needs_reset:
            raise gymnasium.error.ResetNeeded("Call reset() before step(), and after an episode ends.")
        actions = np.reshape(action, -1) if is_on_host(action) else action.reshape(-1)
        observations, rewards, terminated, truncated, batched_info = self._vector_env.step(actions)
        self._needs_reset = bool(terminated[0] | truncated[0])
        info = _unbatch_info(batched_info)
        if self._needs_reset:
            info["is_success"] = bool(info["success"])  # Stable-Baselines3 logs its mean.
        observation = _unbatch_observations(observations)
        return observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:  # noqa: ANN401 (Gymnasium's `RenderFrame` is an unbound type variable)
        """Return the (height, width, 3) uint8 frame, or None without a `render_mode`."""
        frames = self._vector_env.render()
        return frames[0] if frames else None

    def close(self) -> None:
        self._vector_env.close()


def _unbatch_observations(observations: Observations) -> Observations:
    return {key: values[0] for key, values in observations.items()}


def _unbatch_info(info: Info) -> Info:
    """Return row 0 of each entry whose `_KEY` mask is true, with NumPy scalars as Python values."""
    rows = {key: values[0] for key, values in info.items() if not key.startswith("_") and info[f"_{key}"][0]}
    return {key: value.item() if isinstance(value, np.generic) else value for key, value in rows.items()}
