"""Imitation of the teacher policy in the states that the agent itself visits, as in DAgger.

The teacher follows the shortest path if the goal is known, which in PointNav it always is, and otherwise
explores.
"""

from __future__ import annotations

from torch import Tensor

from auxnav.training.auxiliary import AuxiliaryTask, Minibatch
from auxnav.training.auxiliary.base import compute_masked_cross_entropy


class Teacher(AuxiliaryTask):
    labels = ("teacher_action", "geodesic")

    def loss(self, batch: Minibatch) -> Tensor:
        has_path = batch.labels["geodesic"].isfinite()
        return compute_masked_cross_entropy(batch.logits, batch.labels["teacher_action"], has_path)
