"""Validates a glTF document, and resolves its primitives and materials to byte ranges.

No binary chunk or external file is read here, so a scene is accepted or rejected in milliseconds.
"""

from __future__ import annotations

import base64
import operator
import os
import re
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from auxnav.common.errors import SceneError

MAX_PRIMITIVES = 100_000
MAX_TRIANGLES = 20_000_000
# Nodes can instance one mesh many times. Above this count, the limit is one triangle per byte of the file.
_BASE_TRIANGLE_LIMIT = 2_000_000

# The exception types that malformed content raises.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError, struct.error, SyntaxError)

# glTF's primitive modes.
TRIANGLES = 4
STRIP = 5
FAN = 6

Json = dict[str, Any]

_COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_MAX_STRIDE_BYTES = 252  # by the glTF standard
_BASIS_EXTENSIONS = ("GOOGLE_texture_basis", "KHR_texture_basisu")
_BASIS_TYPES = ("image/x-basis", "image/basis", "image/ktx2")
_BASIS_SUFFIXES = (".basis", ".ktx2")
_UNSUPPORTED_TEXTURE_FORMATS = {
    "EXT_texture_webp": "WebP",
    "MSFT_texture_dds": "DDS",
    "EXT_texture_avif": "AVIF",
}
_COMPRESSIONS = {
    "KHR_draco_mesh_compression": "Draco",
    "EXT_meshopt_compression": "meshopt",
    "KHR_meshopt_compression": "meshopt",
}
# Texture extensions are checked in `_read_texture`, since depth rendering needs no texture.
_ACCEPTED_EXTENSIONS = ("KHR_materials_", "KHR_lights_", "KHR_texture_transform", "KHR_mesh_quantization")


class Span(NamedTuple):
    """A byte range of a file, or of data in memory."""

    source: Path | bytes
    start: int
    length: int


class Accessor(NamedTuple):
    span: Span | None  # None for zeros
    dtype: np.dtype
    shape: tuple[int, int]
    stride: int
    is_normalized: bool
    sparse: tuple[Span, np.dtype, Span] | None = None  # row indices, their dtype, and replacement values


class Primitive(NamedTuple):
    """A mesh primitive, as instanced by one node."""

    description: Json
    node_index: int
    positions: Accessor
    indices: Accessor | None
    triangle_count: int


class Texture(NamedTuple):
    index_in_file: int
    image: Span
    sampler: Json
    is_basis: bool


class Material(NamedTuple):
    """The inputs of a primitive's unlit color."""

    factor: list[float]
    colors: Accessor | None
    texture: Texture | None = None
    uvs: Accessor | None = None
    uv_transform: Json | None = None


def make_unsupported_error(path: Path, feature: str) -> SceneError:
    reason = f"the scene uses {feature}, which the builtin renderer does not support"
    return SceneError(path, reason, "Use the habitat backend (--backend habitat).")


def require_file(path: Path, referrer: Path) -> Path:
    """Return `path`, which the file `referrer` names, or raise `SceneError` if it does not exist."""
    if not os.path.isfile(path):
        hint = "Add the file, or correct that reference."
        raise SceneError(path, f"no such file, which {referrer} refers to", hint)
    return path


class GltfDocument:
    """A glTF document whose spans are all bounds-checked. Malformed content raises one of `PARSE_ERRORS`."""

    def __init__(self, path: Path, document: Json, binary_chunk: Span) -> None:
        """`binary_chunk` is the data of buffer 0, if that has no URI."""
        self.path = path
        self._json = document
        self._binary_chunk = binary_chunk
        self._uri_spans: dict[str, Span] = {}
        for extension in self._json.get("extensionsRequired", []):
            self._reject_compression([extension])
            if not extension.startswith(
                (*_ACCEPTED_EXTENSIONS, *_BASIS_EXTENSIONS, *_UNSUPPORTED_TEXTURE_FORMATS)
            ):
                raise make_unsupported_error(path, f"the glTF extension {extension}")
        if not self._json.get("scenes"):  # habitat-sim then renders one primitive, without rotating it
            raise make_unsupported_error(path, "meshes without a scene graph")
        self.nodes: list[Json] = self._json.get("nodes", [])
        self.parents: dict[int, int | None] = {}  # by index of each rendered node, parents first
        self.primitives: list[Primitive] = []
        self.triangle_count = self._list_primitives()

    @cached_property
    def file_bytes(self) -> int:
        """The size of the file, with its external buffers and images."""
        files = {self.path, *self.list_external_files("buffers"), *self.list_external_files("images")}
        return sum(map(os.path.getsize, filter(os.path.isfile, files)))

    def list_external_files(self, array_name: str) -> list[Path]:
        """Return the files that the document's `buffers` or `images` name, whether or not they exist."""
        uris = [item["uri"] for item in self._json.get(array_name, []) if "uri" in item]
        return [self._resolve_uri(uri) for uri in dict.fromkeys(uris) if not uri.startswith("data:")]

    def read_material(self, primitive: Primitive) -> Material:
        attributes = primitive.description["attributes"]
        vertex_count = primitive.positions.shape[0]

        def read_attribute(name: str, *widths: int) -> Accessor | None:
            accessor = self._read_accessor(attributes[name], widths) if name in attributes else None
            if accessor and accessor.shape[0] != vertex_count:
                raise ValueError(f"a mesh's {name} and POSITION differ in length")
            return accessor

        colors = read_attribute("COLOR_0", 3, 4)
        if "material" not in primitive.description:
            return Material([1.0] * 3, colors)
        factor, texture_info = _get_base_color(self._get_item("materials", primitive.description["material"]))
        if texture_info is None:
            return Material(factor, colors)
        uv_transform = texture_info.get("extensions", {}).get("KHR_texture_transform")
        if (uv_transform or {}).get("texCoord", texture_info.get("texCoord", 0)):
            raise make_unsupported_error(self.path, "a second set of texture coordinates (UV set)")
        return Material(
            factor,
            colors,
            self._read_texture(texture_info["index"]),
            read_attribute("TEXCOORD_0", 2),
            uv_transform,
        )

    def _list_primitives(self) -> int:
        """Fill `primitives`, and return their total triangle count."""
        max_triangle_count = min(max(self.file_bytes, _BASE_TRIANGLE_LIMIT), MAX_TRIANGLES)
        max_vertex_count = 3 * max_triangle_count
        triangle_count = 0
        vertex_count = 0
        for node_index in self._traverse_nodes():
            if "mesh" not in self.nodes[node_index]:
                continue
            for description in self._get_item("meshes", self.nodes[node_index]["mesh"])["primitives"]:
                primitive = self._read_primitive(description, node_index)
                self.primitives.append(primitive)
                triangle_count += primitive.triangle_count
                vertex_count += primitive.positions.shape[0]
                if triangle_count > max_triangle_count or vertex_count > max_vertex_count:
                    limits = f"over {max_triangle_count:,} triangles or {max_vertex_count:,} vertices"
                    raise make_unsupported_error(
                        self.path, f"{limits} for a file of {self.file_bytes:,} bytes"
                    )
                if len(self.primitives) > MAX_PRIMITIVES:
                    raise make_unsupported_error(self.path, f"over {MAX_PRIMITIVES:,} mesh primitives")
        if not triangle_count:
            raise ValueError("the file has no triangles")
        return triangle_count

    def _traverse_nodes(self) -> Iterator[int]:
        """Yield the default scene's node indices in depth-first order, and fill `parents`."""
        roots = self._get_item("scenes", self._json.get("scene", 0)).get("nodes", [])
        pending: list[tuple[int, int | None]] = [(node, None) for node in reversed(roots)]
        while pending:
            node, parent = pending.pop()
            if node in self.parents:
                raise ValueError(f"node {node} has two parents")
            self.parents[node] = parent
            pending += [
                (child, node) for child in reversed(self._get_item("nodes", node).get("children", []))
            ]
            yield node

    def _read_primitive(self, description: Json, node_index: int) -> Primitive:
        mode = description.get("mode", TRIANGLES)
        if mode not in (TRIANGLES, STRIP, FAN):
            raise make_unsupported_error(self.path, "points or lines")
        if "bufferView" not in self._get_item("accessors", description["attributes"]["POSITION"]):
            self._reject_compression(description.get("extensions", {}))
        positions = self._read_accessor(description["attributes"]["POSITION"], (3,))
        indices = self._read_accessor(description["indices"], (1,)) if "indices" in description else None
        if indices and (indices.dtype.kind != "u" or indices.is_normalized):
            raise ValueError("a mesh's indices are not unsigned integers")
        index_count = (indices or positions).shape[0]
        triangle_count = index_count // 3 if mode == TRIANGLES else max(index_count - 2, 0)
        return Primitive(description, node_index, positions, indices, triangle_count)

    def _read_texture(self, index: int) -> Texture:
        texture = self._get_item("textures", index)
        extensions = texture.get("extensions", {})
        basis = next((extensions[name] for name in extensions if name in _BASIS_EXTENSIONS), None)
        for name in extensions:
            if name in _UNSUPPORTED_TEXTURE_FORMATS and not basis:
                raise make_unsupported_error(
                    self.path, f"{_UNSUPPORTED_TEXTURE_FORMATS[name]} textures ({name})"
                )
        image = self._get_item("images", (basis or texture)["source"])
        if image.get("mimeType") == "image/webp":
            raise make_unsupported_error(self.path, "WebP textures")
        sampler = self._get_item("samplers", texture["sampler"]) if "sampler" in texture else {}
        is_basis = bool(basis) or image.get("mimeType") in _BASIS_TYPES
        span = (
            self._read_buffer_view(image["bufferView"])[0]
            if "bufferView" in image
            else self._open_uri(image["uri"])
        )
        if isinstance(span.source, Path) and span.source.suffix.lower() in _BASIS_SUFFIXES:
            is_basis = True
        return Texture(index, span, sampler, is_basis)

    def _read_accessor(self, index: int, widths: tuple[int, ...]) -> Accessor:
        accessor = self._get_item("accessors", index)
        dtype = np.dtype(_COMPONENT_DTYPES[accessor["componentType"]])
        width = _COMPONENT_COUNTS[accessor["type"]]
        count = _check_non_negative(accessor["count"])
        if width not in widths:
            raise ValueError(f"accessor {index} has the wrong type, {accessor['type']}")
        row_bytes = width * dtype.itemsize
        span = None
        stride = row_bytes
        if "bufferView" in accessor:
            stride = self._read_buffer_view(accessor["bufferView"])[1] or row_bytes
            if not row_bytes <= stride <= _MAX_STRIDE_BYTES:
                raise ValueError(f"accessor {index} has the wrong stride, {stride}")
            span = self._slice_view(accessor, (count - 1) * stride + row_bytes if count else 0)
        elif count > self.file_bytes:
            raise ValueError(f"accessor {index} has no data, and more rows than the file has bytes")
        sparse = self._locate_sparse_rows(accessor["sparse"], row_bytes) if "sparse" in accessor else None
        is_normalized = bool(accessor.get("normalized")) and dtype.kind != "f"
        return Accessor(span, dtype, (count, width), stride, is_normalized, sparse)

    def _locate_sparse_rows(self, sparse: Json, row_bytes: int) -> tuple[Span, np.dtype, Span]:
        count = _check_non_negative(sparse["count"])
        index_dtype = np.dtype(_COMPONENT_DTYPES[sparse["indices"]["componentType"]])
        if index_dtype.kind != "u":
            raise ValueError("a sparse accessor's indices are not unsigned integers")
        indices = self._slice_view(sparse["indices"], count * index_dtype.itemsize)
        return indices, index_dtype, self._slice_view(sparse["values"], count * row_bytes)

    def _slice_view(self, reference: Json, length: int) -> Span:
        """Return `length` bytes at the `bufferView` and `byteOffset` of `reference`."""
        view = self._read_buffer_view(reference["bufferView"])[0]
        offset = _check_non_negative(reference.get("byteOffset", 0))
        if offset + length > view.length:
            raise ValueError(f"an accessor overruns buffer view {reference['bufferView']}")
        return Span(view.source, view.start + offset, length)

    def _read_buffer_view(self, index: int) -> tuple[Span, int]:
        """Return a buffer view's bytes and its stride, which is 0 for packed values."""
        view = self._get_item("bufferViews", index)
        buffer = self._get_item("buffers", view["buffer"])
        if "uri" in buffer:
            data = self._open_uri(buffer["uri"])
        elif view["buffer"] == 0 and self._binary_chunk.length:
            data = self._binary_chunk
        else:
            self._reject_compression(view.get("extensions", {}))
            raise ValueError(f"buffer {view['buffer']} has no URI, and is not a binary chunk")
        offset = _check_non_negative(view.get("byteOffset", 0))
        length = _check_non_negative(view["byteLength"])
        if offset + length > data.length:
            name = data.source.name if isinstance(data.source, Path) else "its buffer"
            raise ValueError(f"buffer view {index} overruns {name}, which may be truncated")
        return Span(data.source, data.start + offset, length), _check_non_negative(view.get("byteStride", 0))

    def _open_uri(self, uri: str) -> Span:
        """Return all the bytes of a data URI or of an external file."""
        if uri not in self._uri_spans:
            if uri.startswith("data:"):
                header, _, payload = uri.partition(",")
                if not header.endswith(";base64"):
                    raise ValueError("a data URI is not in base64")
                content = base64.b64decode(payload)
                self._uri_spans[uri] = Span(content, 0, len(content))
            elif re.match(r"[a-zA-Z]+://", uri):
                raise SceneError(
                    self.path, f"the file refers to {uri[:200]}", "Replace that URL with a relative path."
                )
            else:
                file = require_file(self._resolve_uri(uri), self.path)
                self._uri_spans[uri] = Span(file, 0, file.stat().st_size)
        return self._uri_spans[uri]

    def _resolve_uri(self, uri: str) -> Path:
        return self.path.parent / unquote(uri.replace("\\", "/"), errors="surrogateescape")

    def _reject_compression(self, extensions: Json | list[str]) -> None:
        for name in extensions:
            if name in _COMPRESSIONS:
                raise make_unsupported_error(self.path, f"{_COMPRESSIONS[name]} compression ({name})")

    def _get_item(self, array_name: str, index: int) -> Json:
        items = self._json.get(array_name, [])
        if _check_non_negative(index) >= len(items):
            raise ValueError(f"{array_name}[{index}] is referenced but not defined")
        return items[index]


def _check_non_negative(number: int) -> int:
    """Return `number`, a JSON value. Raise `TypeError` if it is no integer, and `ValueError` if negative."""
    if operator.index(number) < 0:
        raise ValueError(f"a count, offset or index is {number}")
    return number


def _get_base_color(material: Json) -> tuple[list[float], Json | None]:
    """Return the RGB factor and glTF `textureInfo`. A textured workflow takes precedence over the other."""
    metallic = material.get("pbrMetallicRoughness", {})
    glossy = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
    white = [1.0] * 3
    if "baseColorTexture" in metallic:
        return metallic.get("baseColorFactor", white)[:3], metallic["baseColorTexture"]
    if "diffuseTexture" in glossy:
        return glossy.get("diffuseFactor", white)[:3], glossy["diffuseTexture"]
    return metallic.get("baseColorFactor", glossy.get("diffuseFactor", white))[:3], None
