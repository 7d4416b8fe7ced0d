"""The colors of videos, HTML reports and figures, as sRGB hex strings."""

from __future__ import annotations

from typing import NamedTuple

from auxnav.configs.constants import CYLINDER_CATEGORIES, CYLINDER_COLORS

BACKGROUND = "#ffffff"
PANEL = "#eceff3"
TEXT = "#1c2430"
SECONDARY_TEXT = "#667085"

FLOOR = "#ffffff"
UNREVEALED_FLOOR = "#c9cfd9"
WALL = "#7b8596"
AGENT_PATH = "#1f6feb"
SHORTEST_PATH = "#12965a"
ESTIMATED_PATH = "#c2338f"
GOAL = "#d92d20"
COLLISION = "#f08c00"

PREDICTION = AGENT_PATH
GROUND_TRUTH = SHORTEST_PATH

SERIES_COLORS = (AGENT_PATH, "#e8710a", SHORTEST_PATH, "#c2338f", "#7a4fd0", "#8c6d31", "#0fa3b1", "#444c5a")
_DASH_PATTERN_COUNT = 3  # solid, dashed, dotted

_DISPLAY_GAMMA = 2.2
# Indexed by category id. The meshes' colors are linear, so they are gamma-encoded for display.
CATEGORY_COLORS = [
    "#" + bytes(round(255 * channel ** (1 / _DISPLAY_GAMMA)) for channel in color).hex()
    for color in CYLINDER_COLORS
]
# Keyed by the layer names of `SpatialMap.sample_layers`.
MAP_LAYER_COLORS = {
    "seen": "#cfeedd",
    "blocked": "#e8766a",
    "walked": "#5b9bf5",
    "distance": "#9b8ad6",
    "features": "#7a4fd0",
    **dict(zip(CYLINDER_CATEGORIES, CATEGORY_COLORS, strict=True)),
}

_MAX_DARK_LUMA = 140  # of 255


class SeriesStyle(NamedTuple):
    color_index: int  # into SERIES_COLORS
    dash_index: int  # 0 is solid, 1 is dashed, 2 is dotted


def get_series_style(series_index: int) -> SeriesStyle:
    """Cycle through `SERIES_COLORS`, and change the dash pattern after each cycle."""
    cycle_index, color_index = divmod(series_index, len(SERIES_COLORS))
    return SeriesStyle(color_index, cycle_index % _DASH_PATTERN_COUNT)


def select_text_color(background_color: str) -> str:
    """Return a color that contrasts with `background_color`."""
    red, green, blue = bytes.fromhex(background_color.removeprefix("#"))
    luma = 0.3 * red + 0.6 * green + 0.1 * blue
    return TEXT if luma > _MAX_DARK_LUMA else BACKGROUND
