"""Basis Universal images, `.basis` and KTX2, with the texels that habitat-sim samples."""

from __future__ import annotations

import binascii
import struct
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from auxnav.common.errors import DependencyError
from auxnav.simulator.render.texels import ImageSize, copy_texels

_BASIS_MAGIC = b"sB"
_KTX2_MAGIC = b"\xabKTX 20\xbb\r\n\x1a\n"
_BLOCK_SIZE = 4  # texels along each side
_BLOCK_BYTES = 16
_BAND_HEIGHT = 64  # rows decoded at a time; a multiple of _BLOCK_SIZE

_SRGB_VALUES = np.arange(256) / 255
_LINEAR_VALUES = np.where(
    _SRGB_VALUES <= 0.04045, _SRGB_VALUES / 12.92, ((_SRGB_VALUES + 0.055) / 1.055) ** 2.4
)
_SRGB_TO_LINEAR = np.rint(_LINEAR_VALUES * 255).astype(int).tolist() * 3 + list(range(256))


def is_basis(encoded: bytes) -> bool:
    return encoded.startswith((_BASIS_MAGIC, _KTX2_MAGIC))


def require_transcoder(scene: Path) -> None:
    if not find_spec("opengl_basisu"):
        reason = "the scene's Basis textures need a transcoder, which is not installed"
        hint = "Run `pip install 'opengl-basisu>=0.1.0a2'`, or use the habitat backend (--backend habitat)."
        raise DependencyError(scene, reason, hint)


class BasisImage:
    """A `.basis` or KTX2 file. Malformed content raises `ValueError` or `struct.error`."""

    def __init__(self, encoded: bytes) -> None:
        import opengl_basisu

        if encoded.startswith(_BASIS_MAGIC):
            _check_basis(encoded)
        else:
            _check_ktx2(encoded)
        texture = opengl_basisu.open(encoded)
        self._texture = texture
        self.size: ImageSize = texture.width, texture.height
        self.level_count: int = texture.levels
        if texture.faces > 1 or texture.layers > 1 or texture.levels > max(self.size).bit_length():
            raise ValueError("a Basis texture is not a single 2D image with its mip levels")
        self._is_bottom_up = (
            texture.y_flipped if encoded.startswith(_BASIS_MAGIC) else _is_ktx2_bottom_up(encoded)
        )

    def decode_levels(self, first_level: int, destinations: Sequence[np.ndarray]) -> None:
        """Write consecutive mip levels, from `first_level`, into (height, width) int32 `destinations`.

        They must be stored in the file: OpenGL generates no levels for a compressed texture.
        """
        for level, destination in enumerate(destinations, first_level):
            self._decode_level(level, destination[::-1] if self._is_bottom_up else destination)

    def _decode_level(self, level: int, destination: np.ndarray) -> None:
        """Write the rows in stored order. Only the BC3 blocks, 1 byte per texel, are fully in memory."""
        height, width = destination.shape
        blocks = self._texture.transcode("bc3", level)  # as in habitat-sim, whose colors are those of BC3
        if (blocks.width, blocks.height) != (width, height):
            raise ValueError(f"a Basis texture's mip level {level} is not {width} by {height} texels")
        padded_height, padded_width = (count * _BLOCK_SIZE for count in blocks.data.shape[:2])
        # habitat-sim flips whole blocks, so the padding of a top-down image displaces its first rows.
        skipped_row_count = 0 if self._is_bottom_up else padded_height - height
        for top in range(0, padded_height, _BAND_HEIGHT):
            band_blocks = blocks.data[top // _BLOCK_SIZE : (top + _BAND_HEIGHT) // _BLOCK_SIZE]
            band = Image.frombytes(
                "RGBA", (padded_width, len(band_blocks) * _BLOCK_SIZE), band_blocks, "bcn", 3
            )
            if self._texture.srgb:  # OpenGL converts to linear light, and the unlit shader never re-encodes
                band = band.point(_SRGB_TO_LINEAR)
            band_top = top - skipped_row_count  # in the rows of `destination`
            start = max(band_top, 0)
            stop = min(band_top + band.height, height)
            copy_texels(band.crop((0, start - band_top, width, stop - band_top)), destination[start:stop])


def _check_basis(encoded: bytes) -> None:
    """Verify the checksums. The transcoder skips them, and would allocate by a corrupt size."""
    header_bytes, header_checksum, data_bytes, data_checksum = struct.unpack_from("<HHIH", encoded, 4)
    sections = (
        (encoded[8:header_bytes], header_checksum),
        (encoded[header_bytes:][:data_bytes], data_checksum),
    )
    if any(binascii.crc_hqx(section, 0xFFFF) ^ 0xFFFF != expected for section, expected in sections):
        raise ValueError("a Basis texture fails its checksum")


def _check_ktx2(encoded: bytes) -> None:
    """Check the header's sizes, which the transcoder allocates before it reads the data."""
    width, height, depth, layers, faces, levels = struct.unpack_from("<6I", encoded, 20)
    if depth or layers > 1 or faces != 1 or levels > max(width, height).bit_length():
        raise ValueError("a KTX2 texture is not a single 2D image with its mip levels")
    max_level_bytes = -(-width // _BLOCK_SIZE) * -(-height // _BLOCK_SIZE) * _BLOCK_BYTES
    for level in range(levels):
        start, length, unpacked_bytes = struct.unpack_from("<3Q", encoded, 80 + 24 * level)
        if start + length > len(encoded) or unpacked_bytes > max_level_bytes:
            raise ValueError("a KTX2 texture's mip level overruns its data")
    for start, length in (*struct.iter_unpack("<II", encoded[48:64]), struct.unpack_from("<QQ", encoded, 64)):
        if start + length > len(encoded):
            raise ValueError("a KTX2 texture's tables overrun its data")


def _is_ktx2_bottom_up(encoded: bytes) -> bool:
    start, length = struct.unpack_from("<II", encoded, 56)
    return encoded[start : start + length].partition(b"KTXorientation\0")[2][1:2] == b"u"
