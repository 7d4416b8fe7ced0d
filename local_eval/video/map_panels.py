"""The two top-down panels of a video frame: the ground truth, and the agent's own map."""

from __future__ import annotations

import math
from itertools import cycle

import numpy as np
from PIL import Image, ImageDraw

from auxnav.common.coordinates import compute_forward_vectors, project_to_agent_frame
from auxnav.configs.constants import CYLINDER_CATEGORIES
from auxnav.local_eval import palette
from auxnav.local_eval.overlay import Overlay
from auxnav.local_eval.path_estimate import PathEstimate
from auxnav.local_eval.top_down_map import TopDownMap
from auxnav.local_eval.video.floor_canvas import SUPERSAMPLING_FACTOR, FloorCanvas
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.fog_of_war_kernels import HALF_FIELD_OF_VIEW_RAD, VISIBILITY_RANGE_M

_VISIBILITY_RAY_COUNT = 60
# In supersampled pixels.
_RAY_START_PX = 2
_MAP_SAMPLE_SPACING_PX = 4
# In output pixels.
_FLOOR_GAP_PX = 4
_SHORTEST_PATH_WIDTH_PX = 2
_AGENT_PATH_WIDTH_PX = 3
_ESTIMATED_PATH_WIDTH_PX = 2
_PATH_JOINT_RADIUS_PX = 1.4
_COLLISION_RADIUS_PX = 4


class _GroundTruthFloor:
    """Accumulates the agent's path and the revealed area, so that every frame takes constant time."""

    def __init__(self, canvas: FloorCanvas, top_down_map: TopDownMap) -> None:
        self._canvas = canvas
        self._is_navigable = np.asarray(canvas.navigable_mask)
        self._image = canvas.render_floor(palette.UNREVEALED_FLOOR)
        self._revealed_image = canvas.render_floor(palette.FLOOR)
        width = _SHORTEST_PATH_WIDTH_PX * SUPERSAMPLING_FACTOR
        for segment in top_down_map.shortest_path:
            if segment.floor_index == canvas.floor_index:
                coordinates = canvas.project_points(segment.points)
                for image in (self._image, self._revealed_image):
                    ImageDraw.Draw(image).line(coordinates, palette.SHORTEST_PATH, width, "curve")

    def extend_path(self, start: np.ndarray, end: np.ndarray, has_collided: bool) -> None:
        canvas = self._canvas
        coordinates = canvas.project_points(np.array([start, end]))
        width = _AGENT_PATH_WIDTH_PX * SUPERSAMPLING_FACTOR
        for image in (self._image, self._revealed_image):
            ImageDraw.Draw(image).line(coordinates, palette.AGENT_PATH, width)
            canvas.draw_circle(image, end, _PATH_JOINT_RADIUS_PX, palette.AGENT_PATH, palette.AGENT_PATH)
            if has_collided:
                canvas.draw_circle(image, end, _COLLISION_RADIUS_PX, palette.COLLISION, palette.COLLISION)

    def extend_estimated_path(self, points: np.ndarray) -> None:
        """Draw a segment through the world XZ `points`, of which there are at most two."""
        coordinates = self._canvas.project_points(points)
        width = _ESTIMATED_PATH_WIDTH_PX * SUPERSAMPLING_FACTOR
        for image in (self._image, self._revealed_image):
            ImageDraw.Draw(image).line(coordinates, palette.ESTIMATED_PATH, width)

    def update_visibility(self, position: np.ndarray, yaw_rad: float) -> None:
        """Reveal the area that rays from `position` (2,) reach, with the fog of war's range and angle.

        `FogOfWar` is not used, since it supports one floor and its cells are too coarse to display.
        """
        canvas = self._canvas
        origin = np.array(canvas.project_points(position))
        range_px = max(VISIBILITY_RANGE_M * canvas.pixels_per_meter, _RAY_START_PX + 1)
        distances_px = np.arange(_RAY_START_PX, range_px)
        angles_rad = np.linspace(-HALF_FIELD_OF_VIEW_RAD, HALF_FIELD_OF_VIEW_RAD, _VISIBILITY_RAY_COUNT)
        directions = compute_forward_vectors(yaw_rad + angles_rad)[:, ::2]
        samples = origin + directions[:, None] * distances_px[:, None]  # (rays, distances, 2)
        pixels = samples.clip(0, np.array(canvas.size) - 1).astype(int)
        is_navigable = self._is_navigable[pixels[..., 1], pixels[..., 0]]
        ray_lengths_px = is_navigable.cumprod(1).sum(1) + distances_px[0]
        vertices = np.vstack([origin, origin + directions * ray_lengths_px[:, None]])
        visible_mask = Image.new("1", canvas.size)
        ImageDraw.Draw(visible_mask).polygon(vertices.ravel().tolist(), 1)
        self._image.paste(self._revealed_image, mask=visible_mask)

    def render_image(self, env: BatchedNavigationEnv) -> Image.Image:
        return self._canvas.finalize_image(self._image.copy(), env)


class GroundTruthMapPanel:
    """The episode's floors, in the grid that gives them the largest scale."""

    def __init__(self, top_down_map: TopDownMap, size_px: int, estimate: PathEstimate | None = None) -> None:
        self._scene = top_down_map.scene
        self._size_px = size_px
        self._estimate = estimate
        floor_count = len(top_down_map.floor_indices)
        column_count, row_count = _select_grid_shape(floor_count, np.ptp(top_down_map.bounds, axis=0))
        cell_width_px = (size_px + _FLOOR_GAP_PX) // column_count
        cell_height_px = (size_px + _FLOOR_GAP_PX) // row_count
        canvas_size = (cell_width_px - _FLOOR_GAP_PX, cell_height_px - _FLOOR_GAP_PX)
        self._floors = {
            floor_index: _GroundTruthFloor(FloorCanvas(top_down_map, floor_index, *canvas_size), top_down_map)
            for floor_index in top_down_map.floor_indices
        }
        self._cell_origins = [
            (index % column_count * cell_width_px, index // column_count * cell_height_px)
            for index in range(floor_count)
        ]
        if column_count == 1:  # Put the highest floor at the top.
            self._cell_origins.reverse()
        self._previous_position: np.ndarray | None = None

    def render_panel(self, env: BatchedNavigationEnv) -> Image.Image:
        """Add the current step of `env` and return the panel. Call exactly once per step."""
        position = env.position[0, ::2].copy()
        start = position if self._previous_position is None else self._previous_position
        self._previous_position = position
        current_floor = self._floors[int(self._scene.get_floor_indices(env.position[0]))]
        current_floor.extend_path(start, position, bool(env.collided[0]))
        if self._estimate and (step := env.step_count[0]):
            current_floor.extend_estimated_path(self._estimate.positions[step - 1 : step + 1, ::2])
        current_floor.update_visibility(position, env.yaw[0])
        panel = Image.new("RGB", (self._size_px, self._size_px), palette.BACKGROUND)
        for floor, origin in zip(self._floors.values(), self._cell_origins, strict=True):
            panel.paste(floor.render_image(env), origin)
        return panel


def _select_grid_shape(cell_count: int, cell_extent_m: np.ndarray) -> tuple[int, int]:
    """Return the column and row counts that minimize the longer side of a grid of `cell_count` cells."""
    shapes = [(count, math.ceil(cell_count / count)) for count in range(1, cell_count + 1)]
    return min(shapes, key=lambda shape: (np.array(shape) * cell_extent_m).max())


class AgentMapPanel:
    """The agent's map in the world frame, under the walls of its current floor."""

    def __init__(self, top_down_map: TopDownMap, size_px: int) -> None:
        self._scene = top_down_map.scene
        self._canvases = {
            floor_index: FloorCanvas(top_down_map, floor_index, size_px, size_px)
            for floor_index in top_down_map.floor_indices
        }
        canvas = self._canvases[top_down_map.floor_indices[0]]  # All floors have the same transform.
        pixels = np.arange(_MAP_SAMPLE_SPACING_PX / 2, size_px * SUPERSAMPLING_FACTOR, _MAP_SAMPLE_SPACING_PX)
        x, z = np.meshgrid(*(canvas.origin[:, None] + pixels / canvas.pixels_per_meter))
        self._sample_points = np.dstack([x, np.zeros_like(x), z]).astype(np.float32)
        self.legend: dict[str, str] = {}

    def render_panel(self, env: BatchedNavigationEnv, overlay: Overlay) -> Image.Image | None:
        """Return the panel and update `legend`, or return None if the agent has no map."""
        forward_m, right_m = project_to_agent_frame(self._sample_points - env.position[0], env.yaw)
        layers = overlay.sample_map_layers(forward_m, right_m)
        if not layers:
            return None
        # The layers of a user's map may have any names.
        colors = dict(zip(layers, cycle(palette.SERIES_COLORS))) | palette.MAP_LAYER_COLORS
        self.legend = {name: colors[name] for name in layers if name not in CYLINDER_CATEGORIES}
        image = Image.new("RGB", self._sample_points.shape[:2], palette.PANEL)
        for name, opacities in layers.items():
            image.paste(colors[name], mask=Image.fromarray((opacities * 255).astype(np.uint8)))
        canvas = self._canvases[int(self._scene.get_floor_indices(env.position[0]))]
        image = image.resize(canvas.size, Image.Resampling.NEAREST)
        canvas.draw_walls(image)
        return canvas.finalize_image(image, env, has_hollow_markers=True)
