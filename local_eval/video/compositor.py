"""Composes the video frames of one episode from their panels."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from PIL import Image, ImageOps

from auxnav.agent.predictions import Prediction
from auxnav.configs.sensors import IMAGE_SENSOR_KEYS
from auxnav.local_eval import palette
from auxnav.local_eval.overlay import Overlay
from auxnav.local_eval.path_estimate import PathEstimate
from auxnav.local_eval.top_down_map import TopDownMap
from auxnav.local_eval.video.map_panels import AgentMapPanel, GroundTruthMapPanel
from auxnav.local_eval.video.prediction_panels import PANEL_HEIGHT_PX, PANEL_WIDTH_PX, PredictionPanels
from auxnav.local_eval.video.primitives import (
    SMALL_FONT_SIZE,
    colorize_depth,
    draw_legend,
    draw_text,
    truncate_text,
)
from auxnav.tasks.environment import BatchedNavigationEnv, Observations

# A frame is a grid of equal columns: one for the cameras, and two for each map.
_GAP_PX = 8
_COLUMN_PITCH_PX = PANEL_WIDTH_PX + _GAP_PX
_CAMERA_SIZE_PX = PANEL_WIDTH_PX
_MAP_COLUMN_COUNT = 2
_MAP_SIZE_PX = _MAP_COLUMN_COUNT * _COLUMN_PITCH_PX - _GAP_PX
_GROUND_TRUTH_MAP_LEFT = _GAP_PX + _COLUMN_PITCH_PX
_AGENT_MAP_LEFT = _GROUND_TRUTH_MAP_LEFT + _MAP_COLUMN_COUNT * _COLUMN_PITCH_PX

_STATUS_Y = 18
_STATUS_FONT_SIZE = 18
_TITLE_Y = 42
_MAP_TOP = 56
_LEGEND_HEIGHT_PX = 26
_LEGEND_TITLE_GAP_PX = 12
_LEGEND_Y = _MAP_TOP + _MAP_SIZE_PX + _LEGEND_HEIGHT_PX / 2
_PREDICTIONS_TOP = _MAP_TOP + _MAP_SIZE_PX + _LEGEND_HEIGHT_PX
_PREDICTION_ROW_PITCH_PX = PANEL_HEIGHT_PX + _GAP_PX

_GROUND_TRUTH_LEGEND = {
    "path": palette.AGENT_PATH,
    "shortest path": palette.SHORTEST_PATH,
    "collision": palette.COLLISION,
    "revealed": palette.FLOOR,
    "hidden": palette.UNREVEALED_FLOOR,
}


class FrameCompositor:
    def __init__(
        self,
        top_down_map: TopDownMap,
        overlay: Overlay,
        title: str,
        agent_sensors: Collection[str],
        estimate: PathEstimate | None = None,
    ) -> None:
        self._overlay = overlay
        self._title = title
        self._agent_sensors = agent_sensors
        self._ground_truth_panel = GroundTruthMapPanel(top_down_map, _MAP_SIZE_PX, estimate)
        self._legend = _GROUND_TRUTH_LEGEND | ({"estimate": palette.ESTIMATED_PATH} if estimate else {})
        self._agent_map_panel = AgentMapPanel(top_down_map, _MAP_SIZE_PX)
        self._prediction_panels = PredictionPanels()

    def render_frame(self, env: BatchedNavigationEnv, previous_action: int, status: str) -> Image.Image:
        """Advance the overlay to the current step of `env`, and render it. Call exactly once per step."""
        observations = env.get_observations(env.env_indices)
        predictions = self._overlay.update_predictions(env, observations, previous_action)
        agent_map = self._agent_map_panel.render_panel(env, self._overlay)
        map_count = 2 if agent_map else 1
        column_count = 1 + map_count * _MAP_COLUMN_COUNT
        width_px = _GAP_PX + column_count * _COLUMN_PITCH_PX
        height_px = _PREDICTIONS_TOP + math.ceil(len(predictions) / column_count) * _PREDICTION_ROW_PITCH_PX
        frame = Image.new("RGB", (width_px, height_px), palette.BACKGROUND)

        self._draw_header(frame, f"{_describe_progress(env)}   |   {status}")
        self._draw_cameras(frame, observations)
        frame.paste(self._ground_truth_panel.render_panel(env), (_GROUND_TRUTH_MAP_LEFT, _MAP_TOP))
        draw_legend(frame, _GROUND_TRUTH_MAP_LEFT, _LEGEND_Y, self._legend)
        if agent_map:
            self._draw_agent_map(frame, agent_map)
        self._draw_predictions(frame, predictions, column_count)
        return frame

    def _draw_header(self, frame: Image.Image, status_line: str) -> None:
        self._title = truncate_text(self._title, SMALL_FONT_SIZE, frame.width - 2 * _GAP_PX)
        draw_text(frame, _GAP_PX, _STATUS_Y, status_line, _STATUS_FONT_SIZE)
        draw_text(frame, _GAP_PX, _TITLE_Y, self._title, SMALL_FONT_SIZE, palette.SECONDARY_TEXT)

    def _draw_cameras(self, frame: Image.Image, observations: Observations) -> None:
        for row_index, sensor in enumerate(IMAGE_SENSOR_KEYS):
            top = _MAP_TOP + row_index * (_CAMERA_SIZE_PX + _GAP_PX)
            frame.paste(_render_camera_panel(observations, sensor), (_GAP_PX, top))
        sensor_names = " and ".join(key for key in IMAGE_SENSOR_KEYS if key in self._agent_sensors)
        caption = f"The agent gets {sensor_names or 'neither camera'}"
        draw_text(frame, _GAP_PX, _LEGEND_Y, caption, SMALL_FONT_SIZE, palette.SECONDARY_TEXT)

    def _draw_agent_map(self, frame: Image.Image, agent_map: Image.Image) -> None:
        frame.paste(agent_map, (_AGENT_MAP_LEFT, _MAP_TOP))
        title_width_px = draw_text(frame, _AGENT_MAP_LEFT, _LEGEND_Y, "The agent's own map:", SMALL_FONT_SIZE)
        legend_left = _AGENT_MAP_LEFT + title_width_px + _LEGEND_TITLE_GAP_PX
        draw_legend(frame, legend_left, _LEGEND_Y, self._agent_map_panel.legend)

    def _draw_predictions(
        self, frame: Image.Image, predictions: Sequence[Prediction], column_count: int
    ) -> None:
        for index, prediction in enumerate(predictions):
            row_index, column_index = divmod(index, column_count)
            left = _GAP_PX + column_index * _COLUMN_PITCH_PX
            top = _PREDICTIONS_TOP + row_index * _PREDICTION_ROW_PITCH_PX
            frame.paste(self._prediction_panels.render_panel(prediction), (left, top))


def _render_camera_panel(observations: Observations, sensor: str) -> Image.Image:
    size = (_CAMERA_SIZE_PX, _CAMERA_SIZE_PX)
    if sensor not in observations:
        panel = Image.new("RGB", size, palette.PANEL)
        message = f"No {sensor} image of this scene"
        draw_text(panel, _GAP_PX, _CAMERA_SIZE_PX / 2, message, SMALL_FONT_SIZE, palette.SECONDARY_TEXT)
        return panel
    pixels = observations[sensor][0]
    image = Image.fromarray(pixels) if sensor == "rgb" else colorize_depth(pixels[..., 0])
    return ImageOps.pad(image, size, color=palette.PANEL)


def _describe_progress(env: BatchedNavigationEnv) -> str:
    episode = env.episode_tensors.select_rows(env.episode_index[0])
    goal_index = env.get_goal_indices(env.env_indices)[0]
    category = episode.categories[goal_index]
    goal = "goal"
    if category >= 0:
        category_name = env.edition.task_spec.goal_categories[category].removeprefix("cylinder_")
        goal = f"goal {goal_index + 1} of {episode.goal_counts}, {category_name},"
    return f"Step {env.step_count[0]}   |   {goal} {env.geodesic_distance_m[0]:.1f} m away"
