"""PNG, JPEG, BMP and TGA textures, whose mip levels are generated with a box filter, as OpenGL drivers do."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from auxnav.simulator.render.png import decode_png_bands
from auxnav.simulator.render.texels import (
    MAX_TEXTURE_SIZE,
    ImageSize,
    convert_to_rgb,
    copy_texels,
    get_level_size,
)

# By Pillow's format name. TGA has no signature, so its color map type, image type and bit depth identify it.
_HEADER_PATTERNS = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8",
    "BMP": rb"BM",
    "TGA": rb".[\x00\x01][\x01-\x03\x09-\x0b].{13}[\x08\x10\x18\x20]",
}
_MAX_RUN_LENGTH_TEXELS_PER_BYTE = 128  # in BMP and TGA
_MAX_JPEG_DECODE_LEVEL = 3  # libjpeg scales its inverse DCT down to 1/8
_MIN_PNG_BAND_HEIGHT = 64


def is_bitmap(encoded: bytes) -> bool:
    return bool(_detect_formats(encoded))


def _detect_formats(encoded: bytes) -> list[str]:
    return [name for name, pattern in _HEADER_PATTERNS.items() if re.match(pattern, encoded, re.DOTALL)]


class BitmapImage:
    """A PNG, JPEG, BMP or TGA file. The constructor reads only its header.

    Malformed content raises `ValueError`, `SyntaxError` or `OSError`, and an image of over
    MAX_TEXTURE_SIZE² texels raises `Image.DecompressionBombError`.
    """

    def __init__(self, encoded: bytes) -> None:
        self._encoded = encoded
        with _override_pillow_pixel_limit():
            image = self._open_file()
        self._format = image.format
        self.size: ImageSize = image.size
        max_texel_count = _MAX_RUN_LENGTH_TEXELS_PER_BYTE * len(encoded)
        if self._format in ("BMP", "TGA") and image.width * image.height > max_texel_count:
            raise ValueError(f"a {image.width} × {image.height} {self._format} image is truncated")
        self.level_count = max(self.size).bit_length()

    def decode_levels(self, first_level: int, destinations: Sequence[np.ndarray]) -> None:
        """Write consecutive mip levels, from `first_level`, into (height, width) int32 `destinations`."""
        level = self._get_decode_level(first_level)
        width, height = get_level_size(self.size, level)
        texels = destinations[0] if level == first_level else np.empty((height, width), np.int32)
        with _override_pillow_pixel_limit():
            self._decode_level(level, texels)
        # `image` is a view of `texels`, not a copy.
        image = Image.frombuffer("RGBX", (width, height), texels, "raw", "RGBX", 0, 1)
        for next_level in range(level + 1, first_level + len(destinations)):
            image = _generate_next_level(image)
            if next_level >= first_level:
                copy_texels(image, destinations[next_level - first_level])

    def _open_file(self) -> Image.Image:
        try:
            return Image.open(io.BytesIO(self._encoded), formats=_detect_formats(self._encoded))
        except Image.UnidentifiedImageError:
            raise ValueError("an image's header is corrupt") from None

    def _get_decode_level(self, first_level: int) -> int:
        """Return the coarsest level up to `first_level` that the decoder produces directly.

        Its scale must divide the width and the height, or its texels would not align with the mip level's.
        """
        width, height = self.size
        if self._format in ("BMP", "TGA"):
            return 0
        level = first_level if self._format == "PNG" else min(first_level, _MAX_JPEG_DECODE_LEVEL)
        while width % 2**level or height % 2**level:
            level -= 1
        return level

    def _decode_level(self, level: int, destination: np.ndarray) -> None:
        top = 0
        for band in self._decode_bands(level):
            copy_texels(band, destination[top : top + band.height])
            top += band.height

    def _decode_bands(self, level: int) -> Iterator[Image.Image]:
        """Yield mip `level` as RGB bands of whole rows, from the top."""
        image = self._open_file()
        if not isinstance(image, PngImageFile):
            image.draft(None, get_level_size(self.size, level))
            yield convert_to_rgb(image)
            return
        scale = 2**level
        for band in decode_png_bands(image, self._encoded, max(scale, _MIN_PNG_BAND_HEIGHT)):
            rgb_band = convert_to_rgb(band)
            yield rgb_band.reduce(scale) if level else rgb_band


@contextmanager
def _override_pillow_pixel_limit() -> Iterator[None]:
    """Accept up to MAX_TEXTURE_SIZE² texels, which Pillow's process-wide default rejects."""
    previous_limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = MAX_TEXTURE_SIZE**2 // 2  # Pillow warns above this, and raises above twice this
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = previous_limit


def _generate_next_level(image: Image.Image) -> Image.Image:
    if image.width % 2 == image.height % 2 == 0:
        return image.reduce(2)
    return image.resize(get_level_size(image.size, 1), Image.Resampling.BOX)
