"""Text, legends and the depth colormap that the panels of a video frame share."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from auxnav.local_eval.palette import SECONDARY_TEXT, TEXT

SMALL_FONT_SIZE = 13
DEFAULT_FONT_SIZE = 14

_MAX_LINE_LENGTH = 300
_ELLIPSIS = "..."
_SWATCH_SIZE_PX = 10
_LEGEND_LABEL_OFFSET_PX = 15
_LEGEND_ENTRY_GAP_PX = 13
# RGB control points of the depth colormap, from near to far.
_DEPTH_COLORS = np.array([(252, 236, 170), (240, 125, 90), (150, 50, 125), (45, 25, 95), (8, 8, 25)])


@cache
def _load_font(font_size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(font_size)


def draw_text(
    image: Image.Image,
    x: float,
    y: float,
    text: str,
    font_size: int = DEFAULT_FONT_SIZE,
    color: str = TEXT,
    anchor: str = "lm",
) -> int:
    """Draw `text` with its Pillow `anchor` at pixel (`x`, `y`), and return its width in pixels."""
    mask, left, top = _rasterize_text(text, font_size, anchor)
    image.paste(color, (round(x + left), round(y + top)), mask)
    return mask.width


@lru_cache(256)
def _rasterize_text(text: str, font_size: int, anchor: str) -> tuple[Image.Image, int, int]:
    """Return an alpha mask and its offset from `anchor`. The cache saves a quarter of a frame's time."""
    font = _load_font(font_size)
    left, top, right, bottom = map(int, font.getbbox(text, anchor=anchor))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, font, anchor)
    return mask, left, top


def truncate_text(text: str, font_size: int, max_width_px: float) -> str:
    """Return one printable line that fits. Keep the end of `text`, which is a path's most specific part."""
    text = "".join(character if character.isprintable() else "?" for character in text[-_MAX_LINE_LENGTH:])
    while _load_font(font_size).getlength(text) > max_width_px and len(text) > len(_ELLIPSIS):
        text = _ELLIPSIS + text[len(_ELLIPSIS) + 1 :]
    return text


def draw_legend(image: Image.Image, x: float, y: float, colors_by_label: Mapping[str, str]) -> None:
    """Draw a row of labeled swatches that starts at `x` and is centered on `y`."""
    for label, color in colors_by_label.items():
        swatch_box = (x, y - _SWATCH_SIZE_PX / 2, x + _SWATCH_SIZE_PX, y + _SWATCH_SIZE_PX / 2)
        ImageDraw.Draw(image).rectangle(swatch_box, color, SECONDARY_TEXT)
        x += _LEGEND_LABEL_OFFSET_PX
        x += draw_text(image, x, y, label, SMALL_FONT_SIZE, SECONDARY_TEXT) + _LEGEND_ENTRY_GAP_PX


def colorize_depth(depth: np.ndarray) -> Image.Image:
    """Map normalized `depth` (H, W) to RGB: near is bright, and 0 (no reading) is black."""
    # The square root increases the contrast at short range, where most obstacles are.
    levels = (np.sqrt(np.nan_to_num(depth).clip(0, 1)) * 255).astype(np.uint8)
    knots = np.linspace(0, 255, len(_DEPTH_COLORS))
    colormap = np.column_stack([np.interp(range(256), knots, channel) for channel in _DEPTH_COLORS.T])
    colormap[0] = 0
    return Image.fromarray(colormap.astype(np.uint8).take(levels, 0))
