"""Estimates an action's motion by aligning frames from coarse to fine, starting from the action's prior."""

from __future__ import annotations

from itertools import product

import torch
from torch import Tensor, nn

from auxnav.agent.device import create_constant_buffer
from auxnav.agent.odometry.alignment import MOTION_SIZE, AlignmentLevel, FrameAligner, MotionPrior
from auxnav.agent.odometry.frames import CHANNEL_COUNT, build_frame
from auxnav.agent.state import Observations
from auxnav.configs.edition import Edition
from auxnav.configs.noise import MotionComponent, build_motion_components

_FRAME_WIDTH = 128
_LEVELS = (
    AlignmentLevel(
        4, iteration_count=4, sample_count=100, relative_depth_scale=0.08, kept_hypothesis_count=4
    ),
    AlignmentLevel(
        2, iteration_count=5, sample_count=200, relative_depth_scale=0.12, kept_hypothesis_count=1
    ),
    AlignmentLevel(1, iteration_count=4, sample_count=400, relative_depth_scale=0.3, kept_hypothesis_count=1),
)

_MIN_DEVIATION = 0.01  # In meters or radians, for an edition without actuation noise.
_VERTICAL_DEVIATION_M = 0.02
# The initial motions, in standard deviations from the mean.
_TURN_OFFSETS = (0, -1, 1, -2, 2)
_RIGHT_OFFSETS = (0, -1.4, 1.4)
# A blocked step covers an unknown fraction of its path, and still turns the agent.
_BLOCKED_FRACTION_MEAN = 0.3
_BLOCKED_FRACTION_DEVIATION = 0.3
_BLOCKED_STEP_COST = 2.0  # The negative log odds of a collision.
# Per hypothesis index. Many converge to one minimum, and rounding must not decide which of them is kept.
_TIE_BREAKING_COST = 0.03


class GeometricOdometry(nn.Module):
    """Has no learned parameters. Where the frames leave a direction undetermined, the prior decides it."""

    def __init__(self, edition: Edition) -> None:
        super().__init__()
        self._camera = edition.camera
        factor = _LEVELS[0].downsampling_factor
        height = round(_FRAME_WIDTH * edition.camera.height / edition.camera.width / factor) * factor
        self.frame_shape = (CHANNEL_COUNT, height, _FRAME_WIDTH)
        camera = edition.camera.model_copy(update={"width": _FRAME_WIDTH, "height": height})
        self._aligners = nn.ModuleList(FrameAligner(camera, level) for level in _LEVELS)
        action_components = build_motion_components(edition.embodiment, edition.noise)
        hypotheses = torch.tensor([_list_hypotheses(*components) for components in action_components])
        hypotheses[..., -1] += torch.arange(hypotheses.shape[1]) * _TIE_BREAKING_COST
        self._hypotheses = create_constant_buffer(hypotheses)

    def build_frame(self, observations: Observations) -> Tensor:
        """Return the (N, *frame_shape) frame for `rgb` and `depth` of any size."""
        return build_frame(observations, self._camera, self.frame_shape[1:])

    def forward(self, previous_frame: Tensor, frame: Tensor, actions: Tensor) -> Tensor:
        """Return the (N, 3) forward_m, right_m and left_turn_rad of the one-hot `actions`."""
        hypotheses = (actions[:, :, None, None] * self._hypotheses).sum(1)
        for aligner, level in zip(self._aligners, _LEVELS, strict=True):
            motions, means, deviations, prior_costs = hypotheses.split([MOTION_SIZE] * 3 + [1], 2)
            prior = MotionPrior(means, deviations.clamp(min=_MIN_DEVIATION) ** -2)
            motions, costs = aligner(previous_frame, frame, motions, prior)
            hypotheses = torch.cat([motions, means, deviations, prior_costs], 2)
            kept_indices = (-costs[..., None] - prior_costs).topk(level.kept_hypothesis_count, 1).indices
            hypotheses = hypotheses.gather(1, kept_indices.expand(-1, -1, hypotheses.shape[2]))
        return hypotheses[:, 0, :3]


def _list_hypotheses(
    forward: MotionComponent, right: MotionComponent, turn: MotionComponent
) -> list[list[float]]:
    """Return an action's rows: an initial motion, and its prior's means, deviations and cost."""
    free_prior = (
        *(forward.center, right.center, turn.center, 0),
        *(forward.scale, right.scale, abs(turn.scale), _VERTICAL_DEVIATION_M),
        0,
    )
    blocked_forward_m = forward.center * _BLOCKED_FRACTION_MEAN
    blocked_deviation_m = forward.scale + forward.center * _BLOCKED_FRACTION_DEVIATION
    blocked_prior = (
        *(blocked_forward_m, 0, turn.center, 0),
        *(blocked_deviation_m, right.scale, abs(turn.scale), _VERTICAL_DEVIATION_M),
        _BLOCKED_STEP_COST,
    )
    turns_rad = [turn.center + offset * turn.scale for offset in _TURN_OFFSETS]
    rights_m = [right.center + offset * right.scale for offset in _RIGHT_OFFSETS]
    return [
        *(
            [forward.center, right_m, turn_rad, 0, *free_prior]
            for right_m, turn_rad in product(rights_m, turns_rad)
        ),
        *([blocked_forward_m, 0, turn_rad, 0, *blocked_prior] for turn_rad in turns_rad),
    ]
