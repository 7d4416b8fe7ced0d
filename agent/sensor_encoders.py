"""Encoders of the goal and the previous action, whose output joins the recurrent core's input."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from auxnav.agent.preprocessing import PolicyInputs
from auxnav.configs.constants import ACTION_COUNT

_EMBEDDING_SIZE = 64


class SensorEncoder(nn.Module):
    """Maps one step's `PolicyInputs` to (N, output_size). A constructor takes `(goal_size, motion_size)`."""

    output_size: int


class IdentityGoalEncoder(SensorEncoder):
    """Passes the goal through and ignores the previous action, as the published PointNav network does."""

    def __init__(self, goal_size: int, motion_size: int) -> None:
        super().__init__()
        self.output_size = goal_size

    def forward(self, inputs: PolicyInputs) -> Tensor:
        return inputs.goal


class LinearSensorEncoder(SensorEncoder):
    """Embeds the goal and the motion features jointly, with one linear layer."""

    output_size = _EMBEDDING_SIZE

    def __init__(self, goal_size: int, motion_size: int) -> None:
        super().__init__()
        self.embedding = nn.Linear(goal_size + motion_size, self.output_size)

    def forward(self, inputs: PolicyInputs) -> Tensor:
        return self.embedding(torch.cat([inputs.goal, inputs.motion], 1))


class PointGoalActionEncoder(SensorEncoder):
    """DD-PPO's separate embeddings of a (distance_m, bearing_rad) goal and of the previous action."""

    output_size = _EMBEDDING_SIZE

    def __init__(self, goal_size: int, motion_size: int) -> None:
        super().__init__()
        self.goal_embedding = nn.Linear(3, self.output_size // 2)
        self.action_embedding = nn.Parameter(torch.randn(ACTION_COUNT + 1, self.output_size // 2))

    def forward(self, inputs: PolicyInputs) -> Tensor:
        distance_m = inputs.goal[:, :1]
        clockwise_bearing_rad = -inputs.goal[:, 1:]
        features = torch.cat([distance_m, clockwise_bearing_rad.cos(), clockwise_bearing_rad.sin()], 1)
        goal = self.goal_embedding(features)
        return torch.cat([goal, _embed_previous_action(inputs.motion, self.action_embedding)], 1)


class GoalIdActionEncoder(SensorEncoder):
    """The published MultiON networks' separate embeddings of a one-hot goal and of the previous action."""

    output_size = _EMBEDDING_SIZE

    def __init__(self, goal_size: int, motion_size: int) -> None:
        super().__init__()
        self.goal_embedding = nn.Parameter(torch.randn(goal_size, self.output_size // 2))
        self.action_embedding = nn.Parameter(torch.randn(ACTION_COUNT + 1, self.output_size // 2))

    def forward(self, inputs: PolicyInputs) -> Tensor:
        goal = inputs.goal @ self.goal_embedding
        return torch.cat([goal, _embed_previous_action(inputs.motion, self.action_embedding)], 1)


def _embed_previous_action(previous_action: Tensor, embedding: Tensor) -> Tensor:
    """Select the row of `embedding` for each one-hot action, or its last row at the start of an episode."""
    is_first_step = 1 - previous_action.sum(1, keepdim=True)
    return torch.cat([previous_action, is_first_step], 1) @ embedding
