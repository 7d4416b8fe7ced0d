"""Incremental PNG decoding. Pillow decodes only whole images, which takes 1 GiB at 16,384²."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Iterator

from PIL import Image
from PIL.PngImagePlugin import PngImageFile

_CHUNK_HEADER = struct.Struct(">I4s")  # data length, chunk type
_CHUNK_CRC_BYTES = 4
_INFLATE_STEP_BYTES = 1 << 18  # the most that one zlib call reads or writes
_NO_FILTER = b"\0"
_EIGHT_BIT_MODES = ("L", "LA", "P", "RGB", "RGBA")


def decode_png_bands(image: PngImageFile, encoded: bytes, band_height: int) -> Iterator[Image.Image]:
    """Yield the rows of `image`, whose file is `encoded`, from the top in bands of `band_height` rows.

    An interlaced image, or one with other than 8 bits per channel, is yielded as a single band.
    """
    if not image.tile:
        raise ValueError("a PNG texture has no image data")
    _, _, data_offset, raw_mode = image.tile[0]
    if image.info.get("interlace") or raw_mode not in _EIGHT_BIT_MODES:
        yield image
        return
    if image.mode == "P" and image.palette is None:
        raise ValueError("a PNG texture has indexed colors and no palette")

    width, height = image.size
    previous_row = bytes(width * Image.getmodebands(image.mode))
    scanline_bytes = len(_NO_FILTER) + len(previous_row)
    blocks = _inflate_blocks(_read_image_data(encoded, data_offset - _CHUNK_HEADER.size))
    scanlines = bytearray()
    for top in range(0, height, band_height):
        row_count = min(band_height, height - top)
        band_bytes = row_count * scanline_bytes
        while len(scanlines) < band_bytes:
            block = next(blocks, None)
            if block is None:
                raise ValueError(f"a PNG texture is truncated before row {top + row_count:,} of {height:,}")
            scanlines += block
        # A scanline's filter may refer to the row above, so that row is prepended with no filter. Pillow
        # then reverses the filters; its decoder takes a zlib stream, for which level 0 is a plain copy.
        stream = zlib.compress(_NO_FILTER + previous_row + scanlines[:band_bytes], level=0)
        del scanlines[:band_bytes]
        band = Image.frombytes(image.mode, (width, row_count + 1), stream, "zip", raw_mode)
        previous_row = band.crop((0, row_count, width, row_count + 1)).tobytes()
        if image.mode == "P" and image.palette is not None:
            band.putpalette(image.palette)
        yield band.crop((0, 1, width, row_count + 1))


def _read_image_data(encoded: bytes, chunk_offset: int) -> Iterator[memoryview]:
    """Yield the data of the consecutive IDAT chunks from `chunk_offset`, in slices of bounded length."""
    while chunk_offset + _CHUNK_HEADER.size <= len(encoded):
        length, chunk_type = _CHUNK_HEADER.unpack_from(encoded, chunk_offset)
        if chunk_type != b"IDAT":
            return
        data_offset = chunk_offset + _CHUNK_HEADER.size
        data = memoryview(encoded)[data_offset : data_offset + length]
        for start in range(0, len(data), _INFLATE_STEP_BYTES):
            yield data[start : start + _INFLATE_STEP_BYTES]
        chunk_offset = data_offset + length + _CHUNK_CRC_BYTES


def _inflate_blocks(compressed_blocks: Iterable[memoryview]) -> Iterator[bytes]:
    """Yield the content of a zlib stream in blocks of bounded length, whatever its compression ratio."""
    inflater = zlib.decompressobj()
    try:
        for compressed in compressed_blocks:
            block = inflater.decompress(compressed, _INFLATE_STEP_BYTES)
            while block:
                yield block
                block = inflater.decompress(inflater.unconsumed_tail, _INFLATE_STEP_BYTES)
            if inflater.eof:
                return
    except zlib.error as error:
        raise ValueError(f"a PNG texture's compressed data is corrupt: {error}") from None
