"""Predictions and their targets at one step, for display in videos. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from auxnav.configs.constants import FORWARD, LEFT, RIGHT, STOP

ACTION_NAMES = {STOP: "stop", FORWARD: "forward", LEFT: "left", RIGHT: "right"}


class ClassPrediction(NamedTuple):
    title: str
    probabilities: np.ndarray  # (class count,)
    target: int | None  # None in steps without a label.
    class_names: Mapping[int, str]  # By class index. Classes may be omitted.


class DepthPrediction(NamedTuple):
    """Two (height, width) images of normalized depth, in [0, 1]."""

    title: str
    predicted: np.ndarray
    target: np.ndarray


class OccupancyPrediction(NamedTuple):
    """Two top-down (rows, columns) grids of occupancy probabilities. The agent is at the bottom center."""

    title: str
    predicted: np.ndarray
    target: np.ndarray


class RangePrediction(NamedTuple):
    """Two (column count,) scans, from the left of the image to its right."""

    title: str
    predicted_m: np.ndarray
    target_m: np.ndarray
    max_range_m: float


class DistancePrediction(NamedTuple):
    title: str
    predicted_m: float
    target_m: float


Prediction = ClassPrediction | DepthPrediction | OccupancyPrediction | RangePrediction | DistancePrediction
