"""The frames of Gymnasium's `render()`: the agent's images beside a top-down map."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from auxnav.common.coordinates import compute_forward_vectors
from auxnav.simulator.array_backend import to_host
from auxnav.tasks.environment import BatchedNavigationEnv

PANEL_SIZE_PX = 256

_MAP_CELL_SIZE_M = 0.05
_MARKER_RADIUS_PX = 5
_OBSTACLE_COLOR = "#7b8596"
_FLOOR_COLOR = "#ffffff"
_AGENT_COLOR = "#1f6feb"
_PATH_COLOR = "#12965a"
_GOAL_COLOR = "#d92d20"
# The corners of the agent's arrowhead: (angle from the heading in radians, distance in pixels).
_ARROW_CORNERS = np.array([(0, 10), (2.5, 7), (-2.5, 7)])


def render_frames(env: BatchedNavigationEnv, images: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Return a uint8 RGB frame for each environment, with a square panel per sensor and one for the map."""
    scene_indices = to_host(env.get_scene_indices(env.env_indices)).tolist()
    positions = to_host(env.position)
    yaws = to_host(env.yaw)
    goals = to_host(env.get_goal_positions(env.env_indices))
    frames = []
    for row, scene_index in enumerate(scene_indices):
        panels = [_render_camera_panel(batch[row]) for batch in images]
        panels.append(_render_map_panel(env, scene_index, positions[row], yaws[row], goals[row]))
        frames.append(np.hstack([np.asarray(panel) for panel in panels]))
    return tuple(frames)


def _render_camera_panel(pixels: np.ndarray) -> Image.Image:
    """`pixels` is (H, W, 3) uint8 color, or (H, W, 1) normalized depth."""
    if pixels.dtype != np.uint8:
        pixels = (pixels[..., 0] * 255).astype(np.uint8)
    image = Image.fromarray(pixels).convert("RGB")
    return ImageOps.pad(image, (PANEL_SIZE_PX, PANEL_SIZE_PX), Image.Resampling.NEAREST)


def _render_map_panel(
    env: BatchedNavigationEnv, scene_index: int, position: np.ndarray, yaw: float, goal: np.ndarray
) -> Image.Image:
    """Draw the agent's floor with +X to the right and +Z down, and the shortest path to the current goal."""
    grid = env.simulator.build_occupancy_grid(scene_index, float(position[1]), _MAP_CELL_SIZE_M)
    grid_shape = np.array(grid.is_navigable.shape)
    padding = (grid_shape.max() - grid_shape) // 2
    floor = Image.new("L", (int(grid_shape.max()),) * 2)
    floor.paste(Image.fromarray(grid.is_navigable.T), tuple(padding.tolist()))
    floor = floor.resize((PANEL_SIZE_PX, PANEL_SIZE_PX), Image.Resampling.BILINEAR)
    panel = ImageOps.colorize(floor, _OBSTACLE_COLOR, _FLOOR_COLOR)

    def project_points(points: np.ndarray) -> np.ndarray:
        cells = (points[..., ::2] - grid.origin) / _MAP_CELL_SIZE_M + padding
        return cells * PANEL_SIZE_PX / grid_shape.max()

    draw = ImageDraw.Draw(panel)
    path = env.simulator.find_path_points(scene_index, position, goal)
    if len(path):
        draw.line(project_points(path).ravel().tolist(), _PATH_COLOR, width=2)
    draw.circle(project_points(goal).tolist(), _MARKER_RADIUS_PX, _GOAL_COLOR)
    angles_rad, distances_px = _ARROW_CORNERS.T
    offsets_px = compute_forward_vectors(yaw + angles_rad)[:, ::2] * distances_px[:, None]
    draw.polygon((project_points(position) + offsets_px).ravel().tolist(), _AGENT_COLOR)
    return panel
