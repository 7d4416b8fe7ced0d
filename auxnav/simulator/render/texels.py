"""Mip levels as (height, width) int32 arrays, with red in the lowest byte of each texel."""

from __future__ import annotations

import numpy as np
from PIL import Image

ImageSize = tuple[int, int]  # width, height

MAX_TEXTURE_SIZE = 16_384  # texels along each side

_BAND_TEXEL_COUNT = 1 << 16  # copied at a time, so that the temporary buffers stay in the CPU cache


def get_level_size(size: ImageSize, level: int) -> ImageSize:
    """Return the size of mip `level` of an image whose level 0 has `size`."""
    width, height = size
    return max(width >> level, 1), max(height >> level, 1)


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Return `image` as 8-bit RGB. Alpha is dropped, because the renderer never blends."""
    if image.mode.startswith("I"):  # 16-bit grayscale, which `convert` would clip instead of scaling
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode == "RGB":
        return image
    image.info.pop("transparency", None)
    return image.convert("RGB")


def copy_texels(image: Image.Image, destination: np.ndarray) -> None:
    """Copy an RGB, RGBX or RGBA `image` into `destination`, which has the same size."""
    width, height = image.size
    band_height = max(_BAND_TEXEL_COUNT // width, 1)
    raw_mode = "RGBA" if image.mode == "RGBA" else "RGBX"
    for top in range(0, height, band_height):
        bottom = min(top + band_height, height)
        band_bytes = image.crop((0, top, width, bottom)).tobytes("raw", raw_mode)
        destination[top:bottom] = np.frombuffer(band_bytes, "<i4").reshape(-1, width)
