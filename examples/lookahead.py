"""A loss with its own label: how much closer to the goal a move in each of eight directions would get.

Train it with `auxnav train examples/lookahead.yaml`.
"""

import torch
from torch import Tensor
from torch.nn import functional

from auxnav.training.auxiliary import (
    AuxiliaryTask,
    CustomLabel,
    FeatureSizes,
    Minibatch,
    SimulatorState,
    build_mlp,
    masked_mean,
)

DIRECTION_COUNT = 8
MOVE_LENGTH_M = 0.5


def compute_progress(state: SimulatorState) -> Tensor:
    """Return (N, DIRECTION_COUNT): the decrease of the geodesic distance in meters, clockwise from ahead."""
    angles = torch.arange(DIRECTION_COUNT)[None] * (2 * torch.pi / DIRECTION_COUNT)
    starts = state.position[:, None]
    goals = state.goal_position[:, None]
    targets = state.transform_to_world_frame(MOVE_LENGTH_M * angles.cos(), MOVE_LENGTH_M * angles.sin())
    ends = state.move_along_navmesh(starts, targets)
    return state.compute_geodesic_distances(starts, goals) - state.compute_geodesic_distances(ends, goals)


class Lookahead(AuxiliaryTask):
    labels = (CustomLabel("move_progress", compute_progress, shape=(DIRECTION_COUNT,)),)

    class Options(AuxiliaryTask.Options):
        hidden_size: int = 64

    def __init__(self, sizes: FeatureSizes, options: Options) -> None:
        super().__init__(sizes, options)
        self.head = build_mlp(sizes.belief, options.hidden_size, DIRECTION_COUNT)

    def loss(self, batch: Minibatch) -> Tensor:
        progress_m = batch.labels["move_progress"]
        has_path = progress_m.isfinite()
        targets = torch.where(has_path, progress_m / MOVE_LENGTH_M, 0)
        losses = functional.smooth_l1_loss(self.head(batch.belief).float(), targets, reduction="none")
        return masked_mean(losses, has_path)
