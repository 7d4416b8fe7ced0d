"""Actuation models: the motion that an action attempts, before the navmesh constrains it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from auxnav.common.array_namespace import Array, Device, get_array_namespace
from auxnav.common.coordinates import compute_forward_vectors
from auxnav.configs.constants import FORWARD, LEFT, RIGHT
from auxnav.configs.edition import Embodiment
from auxnav.configs.noise import MAX_SIGMAS, NoiseSettings, build_motion_components
from auxnav.simulator.array_backend import cast_array, make_range, to_device
from auxnav.tasks.noise.random_keys import convert_to_uniform, derive_keys


class Motion(NamedTuple):
    translation_m: Array  # (N, 3) float32, in the world frame.
    rotation_rad: Array  # (N,) float64, positive to the left. It is applied after the translation.


class ActuationModel(Protocol):
    def compute_motion(self, actions: Array, yaws: Array, noise_keys: Array) -> Motion:
        """Return the motion of agents with the (N,) `yaws` that take the (N,) `actions`.

        On a GPU, `actions` includes rows with STOP, whose motion must be zero. `noise_keys` are the (N,)
        random keys of this step, or None in an edition without noise.
        """


@dataclass(frozen=True)
class NoiselessActuation:
    """Moves or turns by exactly the embodiment's step size or turn angle."""

    embodiment: Embodiment

    def compute_motion(self, actions: Array, yaws: Array, noise_keys: Array = None) -> Motion:
        distances_m = self.embodiment.forward_step_m * cast_array(actions == FORWARD, float)
        translations_m = compute_forward_vectors(yaws) * distances_m[:, None]
        turn_signs = cast_array(actions == LEFT, float) - cast_array(actions == RIGHT, float)
        return Motion(
            translation_m=cast_array(translations_m, np.float32),
            rotation_rad=math.radians(self.embodiment.turn_angle_deg) * turn_signs,
        )


class NoisyActuation:
    """habitat-sim's PyRobot model: truncated normal errors in the forward, rightward and yaw motion."""

    def __init__(self, embodiment: Embodiment, noise: NoiseSettings, device: Device) -> None:
        from scipy import special  # Other editions do not import SciPy.

        # Each is (ACTION_COUNT, 3).
        centers, scales, min_sigmas = np.moveaxis(np.array(build_motion_components(embodiment, noise)), 2, 0)
        # For a uniform `u` in [erf(a / √2), erf(b / √2)], √2 erfinv(u) is normal and truncated to [a, b].
        lower_bounds = special.erf(min_sigmas / math.sqrt(2))
        spans = math.erf(MAX_SIGMAS / math.sqrt(2)) - lower_bounds
        self._parameters = to_device(np.stack([centers, scales * math.sqrt(2), lower_bounds, spans]), device)
        self._component_indices = make_range(3, device)
        self._erfinv = special.erfinv if device is None else get_array_namespace(self._parameters).erfinv

    def compute_motion(self, actions: Array, yaws: Array, noise_keys: Array) -> Motion:
        centers, scales, lower_bounds, spans = self._parameters[:, actions]
        uniform_samples = convert_to_uniform(derive_keys(noise_keys[:, None], self._component_indices))
        motion = centers + scales * self._erfinv(lower_bounds + spans * uniform_samples)
        translations_m = (
            compute_forward_vectors(yaws) * motion[:, :1]
            + compute_forward_vectors(yaws - math.pi / 2) * motion[:, 1:2]
        )
        return Motion(translation_m=cast_array(translations_m, np.float32), rotation_rad=motion[:, 2])
