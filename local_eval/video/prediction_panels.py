"""One small panel per prediction, which compares it with its target."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from auxnav.agent.predictions import (
    ClassPrediction,
    DepthPrediction,
    DistancePrediction,
    OccupancyPrediction,
    Prediction,
    RangePrediction,
)
from auxnav.local_eval.palette import AGENT_PATH, FLOOR, GROUND_TRUTH, PANEL, PREDICTION, SECONDARY_TEXT, WALL
from auxnav.local_eval.video.primitives import SMALL_FONT_SIZE, colorize_depth, draw_text

PANEL_WIDTH_PX = 256
PANEL_HEIGHT_PX = 132

# Pixel coordinates within a panel.
_PLOT_LEFT = 10
_PLOT_RIGHT = PANEL_WIDTH_PX - 10
_PLOT_TOP = 28
_PLOT_BOTTOM = PANEL_HEIGHT_PX - 22
_PLOT_HEIGHT_PX = _PLOT_BOTTOM - _PLOT_TOP
_TITLE_Y = 14
_CAPTION_Y = PANEL_HEIGHT_PX - 11
_PREDICTED_IMAGE_X = PANEL_WIDTH_PX // 3 - 10
_TARGET_IMAGE_X = PANEL_WIDTH_PX * 2 // 3 + 10
_AGENT_MARKER_RADIUS_PX = 5

_HISTORY_STEP_COUNT = 100


class PredictionPanels:
    """Renders the predictions of one episode. A scalar prediction is plotted with its recent history."""

    def __init__(self) -> None:
        self._histories: dict[str, deque[tuple[float, float]]] = defaultdict(
            lambda: deque(maxlen=_HISTORY_STEP_COUNT)
        )

    def render_panel(self, prediction: Prediction) -> Image.Image:
        panel = Image.new("RGB", (PANEL_WIDTH_PX, PANEL_HEIGHT_PX), PANEL)
        draw_text(panel, _PLOT_LEFT, _TITLE_Y, prediction.title)
        match prediction:
            case ClassPrediction():
                _draw_class_probabilities(panel, prediction)
            case DepthPrediction():
                _draw_image_pair(
                    panel, colorize_depth(prediction.predicted), colorize_depth(prediction.target)
                )
            case OccupancyPrediction():
                _draw_occupancy_grids(panel, prediction)
            case RangePrediction():
                _draw_ranges(panel, prediction)
            case DistancePrediction():
                self._draw_distance_history(panel, prediction)
        return panel

    def _draw_distance_history(self, panel: Image.Image, prediction: DistancePrediction) -> None:
        history = self._histories[prediction.title]
        history.append((prediction.predicted_m, prediction.target_m))
        distances_m = np.nan_to_num(history, posinf=0)
        predicted_m, target_m = distances_m.T
        _draw_lines(panel, predicted_m, target_m, max(distances_m.max(), 1), _HISTORY_STEP_COUNT)
        _draw_caption(panel, PANEL_WIDTH_PX / 4, f"predicted {prediction.predicted_m:.1f} m", PREDICTION)
        _draw_caption(panel, PANEL_WIDTH_PX * 3 / 4, f"true {prediction.target_m:.1f} m", GROUND_TRUTH)


def _draw_caption(panel: Image.Image, center_x: float, text: str, color: str = SECONDARY_TEXT) -> None:
    draw_text(panel, center_x, _CAPTION_Y, text, SMALL_FONT_SIZE, color, "mm")


def _draw_class_probabilities(panel: Image.Image, prediction: ClassPrediction) -> None:
    draw = ImageDraw.Draw(panel)
    column_width_px = (_PLOT_RIGHT - _PLOT_LEFT) / len(prediction.probabilities)
    bar_inset_px = column_width_px / 6
    for class_index, probability in enumerate(np.nan_to_num(prediction.probabilities)):
        left = _PLOT_LEFT + class_index * column_width_px
        right = _PLOT_LEFT + (class_index + 1) * column_width_px
        top = _PLOT_BOTTOM - probability * _PLOT_HEIGHT_PX
        draw.rectangle((left + bar_inset_px, top, right - bar_inset_px, _PLOT_BOTTOM), PREDICTION)
        if class_index == prediction.target:
            highlight_box = (left - 1, _PLOT_TOP - 2, right + 1, _PLOT_BOTTOM + 2)
            draw.rectangle(highlight_box, outline=GROUND_TRUTH, width=2)
            draw_text(panel, _PLOT_RIGHT, _TITLE_Y, "true class", SMALL_FONT_SIZE, GROUND_TRUTH, "rm")
        if class_index in prediction.class_names:
            _draw_caption(panel, (left + right) / 2, prediction.class_names[class_index])


def _draw_image_pair(panel: Image.Image, predicted: Image.Image, target: Image.Image) -> None:
    for center_x, source, caption, color in (
        (_PREDICTED_IMAGE_X, predicted, "predicted", PREDICTION),
        (_TARGET_IMAGE_X, target, "true", GROUND_TRUTH),
    ):
        image = source.resize((_PLOT_HEIGHT_PX, _PLOT_HEIGHT_PX), Image.Resampling.NEAREST)
        panel.paste(image, (center_x - image.width // 2, _PLOT_TOP))
        _draw_caption(panel, center_x, caption, color)


def _draw_occupancy_grids(panel: Image.Image, prediction: OccupancyPrediction) -> None:
    _draw_image_pair(panel, _colorize_occupancy(prediction.predicted), _colorize_occupancy(prediction.target))
    for center_x in (_PREDICTED_IMAGE_X, _TARGET_IMAGE_X):
        bounding_circle = (center_x, _PLOT_BOTTOM, _AGENT_MARKER_RADIUS_PX)
        ImageDraw.Draw(panel).regular_polygon(bounding_circle, 3, fill=AGENT_PATH)


def _colorize_occupancy(probabilities: np.ndarray) -> Image.Image:
    levels = (np.nan_to_num(probabilities).clip(0, 1) * 255).astype(np.uint8)
    return ImageOps.colorize(Image.fromarray(levels), FLOOR, WALL)


def _draw_ranges(panel: Image.Image, prediction: RangePrediction) -> None:
    column_count = len(prediction.target_m)
    _draw_lines(panel, prediction.predicted_m, prediction.target_m, prediction.max_range_m, column_count)
    _draw_caption(panel, PANEL_WIDTH_PX / 2, f"across the view, 0 to {prediction.max_range_m:.1f} m")


def _draw_lines(
    panel: Image.Image, predicted: np.ndarray, target: np.ndarray, max_value: float, x_tick_count: int
) -> None:
    """Plot both series on a y axis from 0 to `max_value`. `x_tick_count` values span the plot's width."""
    for values, color, width_px in ((target, GROUND_TRUTH, 4), (predicted, PREDICTION, 2)):
        x = np.linspace(_PLOT_LEFT, _PLOT_RIGHT, x_tick_count)[: len(values)]
        y = _PLOT_BOTTOM - (values / max_value).clip(0, 1) * _PLOT_HEIGHT_PX
        ImageDraw.Draw(panel).line(np.column_stack([x, y]).ravel().tolist(), color, width_px)
