"""A scene's textures, decoded into one array of texels with a table that indexes them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from auxnav.simulator.render.basis import BasisImage, is_basis, require_transcoder
from auxnav.simulator.render.bitmaps import BitmapImage, is_bitmap
from auxnav.simulator.render.gltf_document import Span, Texture, make_unsupported_error
from auxnav.simulator.render.gltf_mesh import GltfMesh
from auxnav.simulator.render.mip_selection import MipSelector
from auxnav.simulator.render.texels import MAX_TEXTURE_SIZE, ImageSize, get_level_size

MAX_TEXEL_COUNT = 1 << 30
# Guards against decompression bombs: a file may hold BASE_TEXEL_COUNT texels, and more for each of its bytes.
BASE_TEXEL_COUNT = 1 << 26
TEXELS_PER_FILE_BYTE = 1024

# Columns of the table. Sizes and level indices are relative to a texture's first retained level.
SIZE = 0  # width, height
WRAP = 2  # wrapS, wrapT
MAGNIFY = 4  # magFilter
MINIFY = 5  # minFilter
LAST_LEVEL = 6
LEVEL_STARTS = 7  # each level's offset in the texel array
TEXTURE_COLUMNS = 32

# glTF's sampler codes.
REPEAT = 10497
MIRROR = 33648
_LINEAR = 9729
_TRILINEAR = 9987
# Bits of a filter's code.
BLENDS_TEXELS = 1
BLENDS_LEVELS = 2
_USES_LEVELS = 256

_WHITE = 0xFFFFFF


class _MipChain(NamedTuple):
    """The retained levels of one image."""

    first_level: int
    sizes: list[ImageSize]
    offsets: list[int]  # into the texel array


def pack_textures(
    mesh: GltfMesh, textures: Sequence[Texture], mip_selector: MipSelector
) -> tuple[np.ndarray, np.ndarray]:
    """Return the int32 table and texel array. Row 0 of the table is plain white, and `textures` follow it.

    `mip_selector` holds the triangles of each `Texture.image`. Every header is read first, so the limits
    apply before anything is decoded, and levels are decoded directly into the texel array.
    """
    chains, texel_count = _allocate_mip_chains(mesh, textures, mip_selector)
    table = np.zeros((1 + len(textures), TEXTURE_COLUMNS), np.int32)
    table[0, :LEVEL_STARTS] = 1, 1, REPEAT, REPEAT, _LINEAR, _LINEAR, 0
    for row, texture in zip(table[1:], textures, strict=True):
        _write_table_row(row, texture, chains[texture.image])

    texels = np.empty(texel_count, np.int32)
    texels[0] = _WHITE
    for source, chain in chains.items():
        destinations = [
            texels[offset : offset + width * height].reshape(height, width)
            for offset, (width, height) in zip(chain.offsets, chain.sizes, strict=True)
        ]
        _open_image(mesh, source).decode_levels(chain.first_level, destinations)
    return table, texels


def _allocate_mip_chains(
    mesh: GltfMesh, textures: Sequence[Texture], mip_selector: MipSelector
) -> tuple[dict[Span, _MipChain], int]:
    """Return the layout of each image in the texel array, and that array's length.

    The limit counts dropped levels too, so that a scene that trains is never rejected when it is evaluated.
    """
    max_texel_count = min(BASE_TEXEL_COUNT + TEXELS_PER_FILE_BYTE * mesh.document.file_bytes, MAX_TEXEL_COUNT)
    sampled_with_mipmaps = {texture.image for texture in textures if _is_mipmapped(texture)}
    sampled_without_mipmaps = {texture.image for texture in textures if not _is_mipmapped(texture)}
    chains = {}
    full_texel_count = 1  # texel 0 is white
    retained_texel_count = 1
    for source in dict.fromkeys(texture.image for texture in textures):
        image = _open_image(mesh, source)
        level_count = image.level_count if source in sampled_with_mipmaps else 1
        sizes = [get_level_size(image.size, level) for level in range(level_count)]
        full_texel_count += sum(width * height for width, height in sizes)
        if full_texel_count > max_texel_count:
            raise make_unsupported_error(
                mesh.document.path, f"over {max_texel_count:,} texels for a file of its size"
            )

        first_level = 0
        if source not in sampled_without_mipmaps:
            first_level = min(mip_selector.select_first_level(source, image.size), level_count - 1)
        offsets = []
        for width, height in sizes[first_level:]:
            offsets.append(retained_texel_count)
            retained_texel_count += width * height
        chains[source] = _MipChain(first_level, sizes[first_level:], offsets)
    return chains, retained_texel_count


def _write_table_row(row: np.ndarray, texture: Texture, chain: _MipChain) -> None:
    sampler = texture.sampler
    min_filter = sampler.get("minFilter", _TRILINEAR)
    offsets = chain.offsets if _is_mipmapped(texture) else chain.offsets[:1]
    row[SIZE:WRAP] = chain.sizes[0]
    row[WRAP:MAGNIFY] = sampler.get("wrapS", REPEAT), sampler.get("wrapT", REPEAT)
    # Where the first retained level is magnified, OpenGL would mostly still be minifying level 0.
    row[MAGNIFY] = min_filter if chain.first_level else sampler.get("magFilter", _LINEAR)
    row[MINIFY] = min_filter
    row[LAST_LEVEL] = len(offsets) - 1
    row[LEVEL_STARTS : LEVEL_STARTS + len(offsets)] = offsets


def _is_mipmapped(texture: Texture) -> bool:
    return bool(texture.sampler.get("minFilter", _TRILINEAR) & _USES_LEVELS)


def _open_image(mesh: GltfMesh, source: Span) -> BitmapImage | BasisImage:
    """Parse an image's header. As in habitat-sim, its content decides the format, not its MIME type."""
    encoded = mesh.read_span(source)
    path = mesh.document.path
    if encoded[8:12] == b"WEBP":
        raise make_unsupported_error(path, "WebP textures")
    if is_basis(encoded):
        require_transcoder(path)
    elif not is_bitmap(encoded):
        raise make_unsupported_error(path, "an image that is not PNG, JPEG, BMP, TGA, Basis or KTX2")
    with suppress(Image.DecompressionBombError):
        image = BasisImage(encoded) if is_basis(encoded) else BitmapImage(encoded)
        if max(image.size) <= MAX_TEXTURE_SIZE:
            return image
    raise make_unsupported_error(path, f"a texture of over {MAX_TEXTURE_SIZE:,} texels a side")
