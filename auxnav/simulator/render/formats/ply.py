"""Reads Stanford PLY files with trimesh.

trimesh is given one element at a time, after its size has been checked against the header. It cannot read a
binary element whose lists vary in length, such as a mix of triangles and quads, so that is unpacked here.
"""

from __future__ import annotations

import io
import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from auxnav.simulator.render.formats.builder import TriangleMesh, build_document
from auxnav.simulator.render.formats.polygons import triangulate_polygons
from auxnav.simulator.render.formats.text import MAX_TEXT_BYTES
from auxnav.simulator.render.gltf_document import MAX_TRIANGLES, GltfDocument

MAX_BINARY_BYTES = 2 << 30
MAX_HEADER_BYTES = 1 << 16

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
# The `struct` code of each type, which has two names.
_TYPE_CODES = {
    **dict(
        zip(["char", "uchar", "short", "ushort", "int", "uint", "float", "double"], "bBhHiIfd", strict=True)
    ),
    **dict(
        zip(
            ["int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64"],
            "bBhHiIfd",
            strict=True,
        )
    ),
}
_INDEX_NAMES = ("vertex_indices", "vertex_index")
_CHANNEL_NAMES = ("red", "green", "blue")

Columns = dict[str, Any]  # by property name: an array, or a sequence of lists that vary in length


class _Property(NamedTuple):
    name: str
    value_type: str
    length_type: str = ""  # of a list


class _Element(NamedTuple):
    name: str
    row_count: int
    properties: list[_Property]


class PlyHeader(NamedTuple):
    encoding: str
    elements: list[_Element]
    size_bytes: int


def read_ply_header(path: Path) -> PlyHeader:
    """Raise if the header is invalid or has no faces, or if the file is too short for it."""
    with path.open("rb") as file:
        start = file.read(MAX_HEADER_BYTES)
    end = re.search(rb"\n[ \t]*end_header[ \t\r]*\n", start)
    if not end or not re.match(rb"(\xef\xbb\xbf)?ply\s", start):
        raise ValueError("the file does not start with a PLY header")
    encoding = ""
    elements: list[_Element] = []
    for line in start[: end.start()].decode("latin-1").split("\n")[1:]:
        keyword, *words = line.split() or [""]
        if keyword == "format" and words:
            encoding = words[0]
        elif keyword == "element" and len(words) == 2 and words[1].isdecimal():
            elements.append(_Element(words[0], int(words[1]), []))
        elif keyword == "property" and elements and len(words) == 2 and words[0] in _TYPE_CODES:
            elements[-1].properties.append(_Property(words[1], words[0]))
        elif keyword == "property" and elements and len(words) == 4 and set(words[1:3]) <= _TYPE_CODES.keys():
            elements[-1].properties.append(_Property(words[3], words[2], words[1]))
        elif keyword in ("element", "property"):
            raise ValueError(f"the header has the invalid line {line[:60]!r}")
    if encoding not in _BYTE_ORDERS:
        raise ValueError(f"the format is {encoding!r}, not one of {', '.join(_BYTE_ORDERS)}")
    header = PlyHeader(encoding, [element for element in elements if element.row_count], end.end())
    _check_sizes(header, path.stat().st_size)
    return header


def read_ply(path: Path) -> GltfDocument:
    return build_document(path, [_read_mesh(path)])


def convert_ply_to_glb(path: Path) -> bytes:
    """Return a GLB file with the same coordinates, triangle order and colors, and likewise no material."""
    import trimesh  # slow to import

    positions, triangles, colors, *_ = _read_mesh(path)
    faces = np.arange(len(positions)).reshape(-1, 3) if triangles is None else triangles
    vertex_colors = None if colors is None else np.rint(colors.clip(0, 1) * 255).astype(np.uint8)
    mesh = trimesh.Trimesh(positions, faces, vertex_colors=vertex_colors, process=False)
    return trimesh.exchange.gltf.export_glb(trimesh.Scene(mesh))


def _read_mesh(path: Path) -> TriangleMesh:
    header = read_ply_header(path)
    with path.open("rb") as file:
        file.seek(header.size_bytes)
        read_elements = _read_ascii_elements if header.encoding == "ascii" else _read_binary_elements
        elements = read_elements(header, file.read())
    vertices = elements["vertex"]
    faces = elements["face"]
    positions = np.column_stack([vertices[axis] for axis in "xyz"])
    polygons = next(faces[name] for name in _INDEX_NAMES if name in faces)
    triangles, face_indices = _triangulate_faces(polygons, positions)
    colors = _get_colors(vertices)
    if colors is None and (face_colors := _get_colors(faces)) is not None:
        return TriangleMesh(positions[triangles.reshape(-1)], colors=face_colors[face_indices.repeat(3)])
    return TriangleMesh(positions, triangles, colors)


def _check_sizes(header: PlyHeader, file_bytes: int) -> None:
    names = {element.name: {column.name for column in element.properties} for element in header.elements}
    if not set("xyz") <= names.get("vertex", set()):
        raise ValueError("the file has no vertices with x, y and z")
    if names.get("face", set()).isdisjoint(_INDEX_NAMES):
        raise ValueError("the file has no faces: a point cloud must be meshed first")
    max_bytes = MAX_TEXT_BYTES if header.encoding == "ascii" else MAX_BINARY_BYTES
    if file_bytes > max_bytes:
        raise ValueError(f"the file is larger than {max_bytes >> 20:,} MiB")
    if sum(element.row_count * max(len(element.properties), 1) for element in header.elements) > file_bytes:
        raise ValueError(
            f"the file is truncated: its {file_bytes:,} bytes are too few for its header's counts"
        )
    if any(element.row_count > 3 * MAX_TRIANGLES for element in header.elements):
        raise ValueError(f"an element has over {3 * MAX_TRIANGLES:,} rows")


def _read_ascii_elements(header: PlyHeader, body: bytes) -> dict[str, Columns]:
    lines = re.findall(rb"\S[^\r\n]*", body)
    elements = {}
    start = 0
    for element in header.elements:
        rows = lines[start : start + element.row_count]
        if len(rows) < element.row_count:
            raise ValueError(
                f"the file is truncated, at {len(rows):,} of {element.row_count:,} {element.name} rows"
            )
        if element.name in ("vertex", "face"):
            for row in rows:
                _check_ascii_row(element, row)
            elements[element.name] = _parse_element(element, header.encoding, b"\n".join(rows))
        start += element.row_count
    return elements


def _check_ascii_row(element: _Element, row: bytes) -> None:
    """trimesh would pad or shift the values of a row that has too few."""
    words = row.split()
    expected_count = 0
    for column in element.properties:
        if column.length_type and expected_count < len(words):
            expected_count += abs(int(words[expected_count]))
        expected_count += 1
    if len(words) != expected_count:
        raise ValueError(f"a {element.name} row has {len(words)} values, not {expected_count}")


def _read_binary_elements(header: PlyHeader, body: bytes) -> dict[str, Columns]:
    byte_order = _BYTE_ORDERS[header.encoding]
    elements: dict[str, Columns] = {}
    offset = 0
    for element in header.elements:
        if elements.keys() >= {"vertex", "face"}:
            break
        row_bytes = _find_uniform_row_size(element, byte_order, body, offset)
        if row_bytes is None:
            elements[element.name], offset = _unpack_rows(element, byte_order, body, offset)
        elif row_bytes:
            end = offset + row_bytes * element.row_count
            elements[element.name] = _parse_element(element, header.encoding, body[offset:end])
            offset = end
    return elements


def _find_uniform_row_size(element: _Element, byte_order: str, body: bytes, offset: int) -> int | None:
    """Return the bytes of a row, if all rows are in `body` and have the list lengths of the first."""
    first_row, end = _unpack_rows(element._replace(row_count=1), byte_order, body, offset)
    row_bytes = end - offset
    if offset + row_bytes * element.row_count > len(body):
        return None
    for column in element.properties:
        value_count = 1
        if column.length_type:
            value_count = len(first_row[column.name][0])
            dtype = np.dtype(byte_order + _TYPE_CODES[column.length_type])
            if (
                not value_count
                or (np.ndarray(element.row_count, dtype, body, offset, row_bytes) != value_count).any()
            ):
                return None
            offset += dtype.itemsize
        offset += value_count * struct.calcsize(byte_order + _TYPE_CODES[column.value_type])
    return row_bytes


def _unpack_rows(element: _Element, byte_order: str, body: bytes, offset: int) -> tuple[Columns, int]:
    """Return the element's columns and the offset of its end."""
    columns: Columns = defaultdict(list)
    try:
        for _ in range(element.row_count):
            for name, value_type, length_type in element.properties:
                length = 1
                if length_type:
                    (length,) = struct.unpack_from(byte_order + _TYPE_CODES[length_type], body, offset)
                    offset += struct.calcsize(byte_order + _TYPE_CODES[length_type])
                layout = f"{byte_order}{length}{_TYPE_CODES[value_type]}"
                values = struct.unpack_from(layout, body, offset)
                offset += struct.calcsize(layout)
                columns[name].append(values if length_type else values[0])
    except struct.error:
        raise ValueError(f"the file is truncated or corrupt, in the {element.name} element") from None
    for name, value_type, length_type in element.properties:
        if not length_type:
            columns[name] = np.array(columns[name], _TYPE_CODES[value_type])
    return dict(columns), offset


def _parse_element(element: _Element, encoding: str, content: bytes) -> Columns:
    from trimesh.exchange.ply import load_ply  # slow to import

    # Under neutral names, trimesh parses the element and derives no mesh from it.
    lines = ["ply", f"format {encoding} 1.0", f"element rows {element.row_count}"]
    for index, (_, value_type, length_type) in enumerate(element.properties):
        declaration = f"list {length_type} {value_type}" if length_type else value_type
        lines.append(f"property {declaration} column{index}")
    file = io.BytesIO("\n".join([*lines, "end_header\n"]).encode() + content)
    table = load_ply(file, skip_materials=True)["metadata"]["_ply_raw"]["rows"]["data"]
    columns = {}
    for index, column in enumerate(element.properties):
        values = table[f"column{index}"]
        if column.length_type and encoding != "ascii":
            values = values["f1"]
        if values.dtype != object:
            values = values.reshape((element.row_count, -1) if column.length_type else element.row_count)
        columns[column.name] = values
    return columns


def _triangulate_faces(
    polygons: np.ndarray | Sequence[Sequence[int]], positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (T, 3) vertex indices in the order of the faces, and each triangle's face index."""
    is_uniform = isinstance(polygons, np.ndarray) and polygons.ndim == 2
    lengths = np.full(len(polygons), len(polygons[0])) if is_uniform else np.array(list(map(len, polygons)))
    if not 0 < np.maximum(lengths - 2, 0).sum() <= MAX_TRIANGLES:
        raise ValueError(f"the file has no triangles, or over {MAX_TRIANGLES:,}")
    triangles = []
    face_indices = []
    for length in np.unique(lengths[lengths >= 3]):
        rows = np.flatnonzero(lengths == length)
        faces = np.array(polygons if is_uniform else [polygons[row] for row in rows.tolist()], np.int64)
        if faces.min() < 0 or faces.max() >= len(positions):
            raise ValueError(f"a face has an index outside the {len(positions):,} vertices")
        indices = triangulate_polygons(positions[faces], split_short_diagonal=False)
        triangles.append(np.take_along_axis(faces, indices.reshape(len(faces), -1), axis=1).reshape(-1, 3))
        face_indices.append(rows.repeat(length - 2))
    order = np.argsort(np.concatenate(face_indices), kind="stable")
    return np.concatenate(triangles)[order], np.concatenate(face_indices)[order]


def _get_colors(columns: Columns) -> np.ndarray | None:
    """Return (N, 3) colors from 0 to 1. 16-bit channels run to 65,535, and other integers to 255."""
    for prefix in ("", "diffuse_"):
        if all(prefix + name in columns for name in _CHANNEL_NAMES):
            colors = np.column_stack([columns[prefix + name] for name in _CHANNEL_NAMES])
            max_value = 1 if colors.dtype.kind == "f" else 65535 if colors.dtype.char == "H" else 255
            return colors.astype(np.float32) / max_value
    return None
