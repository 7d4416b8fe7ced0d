"""The base class of auxiliary tasks, their input, and shared heads and losses."""

from __future__ import annotations

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from auxnav.agent.maps.base import SupervisedModule
from auxnav.agent.policy import FeatureSizes, Policy
from auxnav.agent.predictions import Prediction
from auxnav.configs.validation import Settings
from auxnav.tasks.custom_label import LabelSpec
from auxnav.training.distributed import DistributedContext


class Minibatch(NamedTuple):
    """The argument of `AuxiliaryTask.loss`. Tensors have the leading axes (T, N): steps and environments."""

    image: Tensor  # (T, N, height, width, channels): the encoder's normalized input.
    feature_map: Tensor  # (T, N, *sizes.feature_map): the encoder's last spatial features.
    visual: Tensor  # (T, N, sizes.visual): the image embedding.
    goal: Tensor  # (T, N, sizes.goal): the encoded goal.
    belief: Tensor  # (T, N, sizes.belief): the recurrent state.
    logits: Tensor  # (T, N, ACTION_COUNT): the actor's output.
    actions: Tensor  # (T, N): the action taken after the step's observation.
    rewards: Tensor  # (T, N): the reward for that action.
    continues: Tensor  # (T, N): true where step t + 1 is in this minibatch and in the same episode.
    points: Tensor  # `PolicyInputs.map_inputs`: what the map extracted from the frame.
    agent: Policy
    labels: dict[str, Tensor]


class AuxiliaryTask(nn.Module):
    """An additional training loss on the policy's features. It is not used to select actions.

    Attributes:
        labels: What `loss` reads from `Minibatch.labels`: names of built-in labels, and `CustomLabel`s.
        needs_camera: Whether `loss` reads `feature_map` or `visual`, which are empty for a blind agent.
        supervised_module: The class of a map component that `loss` trains, and that the policy must have.
    """

    labels: ClassVar[tuple[LabelSpec, ...]] = ()
    needs_camera: ClassVar[bool] = False
    supervised_module: ClassVar[type[SupervisedModule] | None] = None

    class Options(Settings):
        """The task's own keys under `tasks.NAME` in a recipe."""

    def __init__(self, sizes: FeatureSizes, options: Options) -> None:
        super().__init__()

    def loss(self, batch: Minibatch) -> Tensor:
        """Return a scalar, which the trainer multiplies by `tasks.NAME.weight`."""
        raise NotImplementedError

    def get_visualization(self, batch: Minibatch) -> Prediction | None:
        """Return a prediction for videos. `batch` is (2, 1): the last two steps."""
        return None


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or 0 if `mask` is all false.

    The divisor is the mean count over all ranks, because their gradients are averaged and their masks differ.
    """
    context = DistributedContext.get_current()
    total = torch.where(mask, values, 0).sum()
    return total / (context.all_reduce_sum(mask.sum()).clamp(min=1) / context.world_size)


def compute_masked_cross_entropy(logits: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
    """`logits` are (..., class count), and `targets` and `mask` have the same leading axes."""
    losses = functional.cross_entropy(logits.flatten(0, -2), targets.flatten(), reduction="none")
    return masked_mean(losses, mask.flatten())


def build_linear_head(input_size: int, class_count: int) -> nn.Linear:
    """Build a classifier with the orthogonal initialization of Marza et al. (2022)."""
    head = nn.Linear(input_size, class_count)
    nn.init.orthogonal_(head.weight)
    nn.init.zeros_(head.bias)
    return head


def build_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Build a perceptron with one hidden ReLU layer. The arguments are the three layer sizes."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs))
