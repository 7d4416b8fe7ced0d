"""Randomizes the exposure and the white balance of training images, once per episode."""

from __future__ import annotations

import numpy as np

from auxnav.common.array_namespace import Array, Device, get_array_namespace
from auxnav.configs.recipe import TrainingOverrides
from auxnav.simulator.array_backend import Mask, assign_masked, cast_array, make_zeros, to_device


class ColorJitter:
    """Holds a gain for each environment and color channel."""

    def __init__(
        self, overrides: TrainingOverrides, rng: np.random.Generator, env_count: int, device: Device
    ) -> None:
        self._overrides = overrides
        self._rng = rng
        self._device = device
        self._gains = make_zeros((env_count, 3), np.float32, device)

    def sample_episode_gains(self, episode_count: int) -> None:
        """Sample for a new episode table. Running episodes keep their gains."""
        exposures = 1 + self._overrides.exposure_jitter * self._rng.uniform(-1, 1, (episode_count, 1))
        colors = 1 + self._overrides.color_jitter * self._rng.uniform(-1, 1, (episode_count, 3))
        self._episode_gains = to_device((exposures * colors).astype(np.float32), self._device)

    def start_episodes(self, env_indices: Array, episode_indices: Array, reset_mask: Mask) -> None:
        assign_masked(self._gains, env_indices, reset_mask, self._episode_gains[episode_indices])

    def apply_gains(self, images: Array, env_indices: Array) -> Array:
        """Return the (N, H, W, 3) uint8 `images` of `env_indices`, scaled and saturated."""
        image_count, height, width, _ = images.shape
        # NumPy is several times faster on whole image rows than on a last axis of 3.
        row_gains = get_array_namespace(images).tile(self._gains[env_indices][:, None], (1, 1, width))
        rows = images.reshape(image_count, height, 3 * width) * row_gains
        return cast_array(rows.clip(0, 255), np.uint8).reshape(images.shape)
