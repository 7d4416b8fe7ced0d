"""Rasterizes one floor of a top-down map."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from auxnav.common.coordinates import compute_forward_vectors
from auxnav.local_eval import palette
from auxnav.local_eval.top_down_map import Marker, TopDownMap
from auxnav.local_eval.video.primitives import DEFAULT_FONT_SIZE, SMALL_FONT_SIZE, draw_text
from auxnav.tasks.environment import BatchedNavigationEnv

SUPERSAMPLING_FACTOR = 2  # Pillow does not antialias lines.

# Lengths are in output pixels, before supersampling.
_GOAL_RADIUS_PX = 10
_CURRENT_GOAL_RADIUS_PX = 14
_HOLLOW_MARKER_RADIUS_PX = 12
_DISTRACTOR_RADIUS_PX = 8
_TITLE_POSITION_PX = (6, 12)
# The vertices of the agent's arrow, in polar coordinates relative to its position and heading.
_ARROW_ANGLES_RAD = np.array([0, 2.5, math.pi, -2.5])
_ARROW_RADII_PX = np.array([[11], [10], [3], [10]])


class FloorCanvas:
    """Maps the world XZ plane to a supersampled image, and draws on images of that size."""

    def __init__(self, top_down_map: TopDownMap, floor_index: int, width_px: int, height_px: int) -> None:
        self._map = top_down_map
        self._floor = top_down_map.scene.floors[floor_index]
        self.floor_index = floor_index
        self.size = (width_px * SUPERSAMPLING_FACTOR, height_px * SUPERSAMPLING_FACTOR)
        self.pixels_per_meter = float((self.size / np.ptp(top_down_map.bounds, axis=0)).min())
        # The world x and z of the top left pixel.
        self.origin = top_down_map.bounds.mean(0) - np.array(self.size) / 2 / self.pixels_per_meter
        self._rings = [self.project_points(ring) for ring in self._floor.rings]
        self.navigable_mask = Image.new("1", self.size)
        for ring in self._rings:
            ring_mask = Image.new("1", self.size)
            ImageDraw.Draw(ring_mask).polygon(ring, 1)
            self.navigable_mask = ImageChops.logical_xor(self.navigable_mask, ring_mask)

    def project_points(self, points: np.ndarray) -> list[float]:
        """Convert world `points` (..., 2) to the flat list of pixel coordinates that Pillow takes."""
        return ((points - self.origin) * self.pixels_per_meter).ravel().tolist()

    def render_floor(self, color: str) -> Image.Image:
        image = Image.new("RGB", self.size, palette.PANEL)
        image.paste(color, mask=self.navigable_mask)
        self.draw_walls(image)
        return image

    def draw_walls(self, image: Image.Image) -> None:
        for ring in self._rings:
            ImageDraw.Draw(image).line(ring, palette.WALL, SUPERSAMPLING_FACTOR)

    def draw_circle(
        self, image: Image.Image, center: np.ndarray, radius_px: float, fill: str | None, outline: str
    ) -> None:
        x, y = self.project_points(center)
        radius = radius_px * SUPERSAMPLING_FACTOR
        box = (x - radius, y - radius, x + radius, y + radius)
        ImageDraw.Draw(image).ellipse(box, fill, outline, SUPERSAMPLING_FACTOR)

    def finalize_image(
        self, image: Image.Image, env: BatchedNavigationEnv, has_hollow_markers: bool = False
    ) -> Image.Image:
        """Draw the markers and the agent on `image`, and return it downsampled, with the floor's title.

        `has_hollow_markers` keeps the map under the markers visible.
        """
        for marker in self._map.markers:
            if marker.floor_index != self.floor_index:
                continue
            if has_hollow_markers:
                self.draw_circle(image, marker.position, _HOLLOW_MARKER_RADIUS_PX, None, palette.TEXT)
            elif marker.goal_number:
                self._draw_goal(image, marker, is_current=marker.goal_number == env.found_goal_count[0] + 1)
            else:
                self._draw_distractor(image, marker)
        if self._map.scene.get_floor_indices(env.position[0]) == self.floor_index:
            self._draw_agent(image, env.position[0, ::2], env.yaw[0])
        image = image.reduce(SUPERSAMPLING_FACTOR)
        draw_text(image, *_TITLE_POSITION_PX, self._floor.title, SMALL_FONT_SIZE)
        return image

    def _draw_goal(self, image: Image.Image, marker: Marker, is_current: bool) -> None:
        if is_current:
            self.draw_circle(image, marker.position, _CURRENT_GOAL_RADIUS_PX, None, palette.TEXT)
        self.draw_circle(image, marker.position, _GOAL_RADIUS_PX, marker.color, palette.TEXT)
        x, y = self.project_points(marker.position)
        font_size = DEFAULT_FONT_SIZE * SUPERSAMPLING_FACTOR
        text_color = palette.select_text_color(marker.color)
        draw_text(image, x, y, str(marker.goal_number), font_size, text_color, "mm")

    def _draw_distractor(self, image: Image.Image, marker: Marker) -> None:
        x, y = self.project_points(marker.position)
        ImageDraw.Draw(image).regular_polygon(
            (x, y, _DISTRACTOR_RADIUS_PX * SUPERSAMPLING_FACTOR),
            n_sides=4,
            rotation=45,
            fill=marker.color,
            outline=palette.TEXT,
            width=SUPERSAMPLING_FACTOR,
        )

    def _draw_agent(self, image: Image.Image, position: np.ndarray, yaw_rad: float) -> None:
        directions = compute_forward_vectors(yaw_rad + _ARROW_ANGLES_RAD)[:, ::2]
        vertices = position + directions * _ARROW_RADII_PX * SUPERSAMPLING_FACTOR / self.pixels_per_meter
        ImageDraw.Draw(image).polygon(self.project_points(vertices), palette.TEXT, palette.BACKGROUND)
