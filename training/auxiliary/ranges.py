"""Trains a planner map's range estimator to predict from RGB the scan that the depth image gives."""

from __future__ import annotations

from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from auxnav.agent.maps.cost_map import CostMap
from auxnav.agent.maps.range_estimator import RANGE_BIN_COUNT, RANGE_BIN_SIZE_M, RangeEstimator
from auxnav.agent.policy import Policy
from auxnav.agent.predictions import RangePrediction
from auxnav.configs.sensors import denormalize_depth
from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch


class RangeEstimation(AuxiliaryTask):
    labels = ("depth",)
    supervised_module = RangeEstimator

    class Options(AuxiliaryTask.Options):
        stride: PositiveInt = 2  # In steps. Consecutive frames are highly correlated.

    def __init__(self, sizes: FeatureSizes, options: Options) -> None:
        super().__init__(sizes, options)
        self._stride = options.stride

    def loss(self, batch: Minibatch) -> Tensor:
        image = batch.image[:: self._stride].flatten(0, 1)
        depth = batch.labels["depth"][:: self._stride].flatten(0, 1)
        logits, targets = _compute_logits_and_targets(batch.agent, image, depth, is_training=True)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    def get_visualization(self, batch: Minibatch) -> RangePrediction:
        logits, targets = _compute_logits_and_targets(
            batch.agent, batch.image[-1], batch.labels["depth"][-1], is_training=False
        )
        predicted_m = (logits[0].argmax(1) + 0.5) * RANGE_BIN_SIZE_M
        target_m = (targets[0] + 0.5) * RANGE_BIN_SIZE_M
        max_range_m = (RANGE_BIN_COUNT + 1) * RANGE_BIN_SIZE_M
        return RangePrediction("Ranges", predicted_m.numpy(), target_m.numpy(), max_range_m)


def _compute_logits_and_targets(
    policy: Policy, image: Tensor, depth: Tensor, is_training: bool
) -> tuple[Tensor, Tensor]:
    """Return (N, columns, classes) logits for `image`, and (N, columns) classes for normalized `depth`."""
    cost_map = policy.map
    assert isinstance(cost_map, CostMap) and cost_map.range_estimator
    ranges_m, _ = cost_map.depth_scanner(denormalize_depth(depth, policy.preprocessor.camera))
    min_ranges_m = -functional.adaptive_max_pool1d(-ranges_m, cost_map.range_estimator.column_count)
    targets = (min_ranges_m / RANGE_BIN_SIZE_M).clamp(max=RANGE_BIN_COUNT).long()
    return cost_map.range_estimator(image, is_training), targets
