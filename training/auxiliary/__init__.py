"""Auxiliary tasks, one per module. A task's recipe key is its module's name, so it needs no registration."""

from auxnav.agent.policy import FeatureSizes
from auxnav.tasks.custom_label import CustomLabel
from auxnav.tasks.simulator_state import SimulatorState
from auxnav.training.auxiliary.base import AuxiliaryTask, Minibatch, build_mlp, masked_mean

# Public names that users' task files import.
Sequences = Minibatch
Sizes = FeatureSizes
mlp = build_mlp

__all__ = [
    "AuxiliaryTask",
    "CustomLabel",
    "FeatureSizes",
    "Minibatch",
    "Sequences",
    "SimulatorState",
    "Sizes",
    "build_mlp",
    "masked_mean",
    "mlp",
]
