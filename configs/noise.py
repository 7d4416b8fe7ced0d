"""An edition's noise models, and the distribution of each action's motion under them."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import TYPE_CHECKING, Literal, NamedTuple

from pydantic import Field, model_validator

from auxnav.configs.validation import Settings

if TYPE_CHECKING:
    from auxnav.configs.edition import Embodiment

MAX_SIGMAS = 3.0  # Each actuation error is truncated at this many standard deviations.
_MAX_UNDERSHOOT_FRACTION = 0.95  # Of the commanded component, before the multiplier.

# PyRobot's measurements of a LoCoBot (Murali et al. 2019), by controller. Each has the (mean, variance) of
# the forward error in meters, the rightward error in meters and the yaw error in radians.
_FORWARD_STEP_ERRORS = {
    "proportional": ((0.017, 0.007), (0.042, 0.023), (0.031, 0.026)),
    "ilqr": ((0.014, 0.006), (0.009, 0.005), (0.008, 0.004)),
    "movebase": ((0.074, 0.019), (0.036, 0.033), (0.189, 0.038)),
}
_TURN_ERRORS = {
    "proportional": ((0.001, 0.001), (0.005, 0.004), (0.043, 0.017)),
    "ilqr": ((0.003, 0.002), (0.003, 0.003), (0.023, 0.012)),
    "movebase": ((0.002, 0.0), (0.003, 0.002), (0.219, 0.019)),
}
_NO_ERRORS = ((0.0, 0.0),) * 3


class NoiseSettings(Settings):
    """The defaults of the two magnitudes are those of the 2020 and 2021 challenges."""

    actuation: Literal["none", "proportional", "ilqr", "movebase"] = "none"
    actuation_multiplier: float = Field(default=0.5, gt=0, le=10)
    rgb: Literal["none", "gaussian"] = "none"
    rgb_intensity: float = Field(default=0.1, gt=0, le=1)  # the standard deviation, relative to 255
    # `redwood-2020` indexes the calibration table as habitat-sim did up to 0.2.1, with a stride of 4 for 5.
    depth: Literal["none", "redwood", "redwood-2020"] = "none"

    @model_validator(mode="before")
    @classmethod
    def _expand_none(cls, content: object) -> object:
        return {} if content == "none" else content

    @property
    def noisy_sensors(self) -> tuple[str, ...]:
        return tuple(key for key, model in (("rgb", self.rgb), ("depth", self.depth)) if model != "none")

    @property
    def is_enabled(self) -> bool:
        return self.actuation != "none" or bool(self.noisy_sensors)


class MotionComponent(NamedTuple):
    """The value `center + scale * z`, for a standard normal `z` truncated to [min_sigmas, MAX_SIGMAS]."""

    center: float
    scale: float  # Negative for the yaw of a right turn.
    min_sigmas: float


def build_motion_components(embodiment: Embodiment, noise: NoiseSettings) -> list[list[MotionComponent]]:
    """Return the forward, rightward and leftward yaw components of STOP, FORWARD, LEFT and RIGHT.

    They are in meters and radians, in the agent's frame before the action.
    """

    def build_component(command: float, mean: float, variance: float) -> MotionComponent:
        deviation = math.sqrt(variance)
        min_sigmas = -MAX_SIGMAS
        if command and deviation:
            min_sigmas = max(min_sigmas, (-_MAX_UNDERSHOOT_FRACTION * abs(command) - mean) / deviation)
        multiplier = math.copysign(noise.actuation_multiplier, command)
        return MotionComponent(command + multiplier * mean, multiplier * deviation, min_sigmas)

    turn_angle_rad = math.radians(embodiment.turn_angle_deg)
    turn_errors = _TURN_ERRORS.get(noise.actuation, _NO_ERRORS)
    actions = (
        ((0, 0, 0), _NO_ERRORS),
        ((embodiment.forward_step_m, 0, 0), _FORWARD_STEP_ERRORS.get(noise.actuation, _NO_ERRORS)),
        ((0, 0, turn_angle_rad), turn_errors),
        ((0, 0, -turn_angle_rad), turn_errors),
    )
    return [
        [build_component(command, *error) for command, error in zip(commands, errors, strict=True)]
        for commands, errors in actions
    ]


def compute_mean_motions(embodiment: Embodiment, noise: NoiseSettings) -> list[list[float]]:
    """Return the means of `build_motion_components`: each action's expected motion in free space."""
    normal = NormalDist()

    def compute_mean(component: MotionComponent) -> float:
        probability = normal.cdf(MAX_SIGMAS) - normal.cdf(component.min_sigmas)
        mean_sigmas = (normal.pdf(component.min_sigmas) - normal.pdf(MAX_SIGMAS)) / probability
        return component.center + component.scale * mean_sigmas

    return [list(map(compute_mean, components)) for components in build_motion_components(embodiment, noise)]
