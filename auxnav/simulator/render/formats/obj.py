"""Reads Wavefront OBJ files with trimesh.

trimesh is given a normalized copy of the geometry. On the original it would resolve relative indices against
the end of the file, triangulate concave faces as fans, and lose the order of the faces.
"""

from __future__ import annotations

import io
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from auxnav.simulator.render.formats.builder import BaseColor, TriangleMesh, build_document
from auxnav.simulator.render.formats.mtl import find_libraries, read_materials
from auxnav.simulator.render.formats.polygons import triangulate_polygons
from auxnav.simulator.render.formats.text import read_statements
from auxnav.simulator.render.gltf_document import MAX_TRIANGLES, GltfDocument, require_file

_STATEMENT = re.compile(r"\n(v|vt|f|o|g|usemtl)(?: +(.*))?$", re.MULTILINE)
_NORMAL_INDEX = re.compile(r"(/-?\d*)/-?\d*")
_INDEX = r"-?[1-9]\d{0,9}"
_FACE_VERTEX = re.compile(f"{_INDEX}(?:/{_INDEX})?")
_WHITE = ["1", "1", "1"]


class ObjMaterials(NamedTuple):
    files: list[Path]  # the libraries and their textures
    colors: dict[str, BaseColor]  # by material name
    is_complete: bool  # whether every face has a material


class _Geometry(NamedTuple):
    """The statements for trimesh, with faces batched by vertex count and by whether they have UVs."""

    vertices: list[str]
    uvs: list[str]
    faces: dict[tuple[int, bool], list[str]]
    face_indices: dict[tuple[int, bool], list[int]]  # in the file, of each batch's faces
    face_primitives: list[int]  # for each face of the file
    material_names: list[str]  # for each primitive


def inspect_obj(path: Path, needs_rgb: bool) -> ObjMaterials:
    """Find the materials without parsing the geometry. Depth needs none of their files."""
    text = read_statements(path)
    if (first_face := text.find("\nf ")) < 0:
        raise ValueError("the file has no faces")
    if not needs_rgb:
        return ObjMaterials([], {}, is_complete=False)
    used_names = set(re.findall(r"\nusemtl +(\S(?:.*\S)?)", text))
    libraries = find_libraries(path, text)
    colors: dict[str, BaseColor] = {}
    for library in filter(os.path.isfile, libraries):
        colors.update(read_materials(library))
    if not used_names <= colors.keys():
        for library in libraries:
            require_file(library, path)
    colors = {name: color for name, color in colors.items() if name in used_names}
    textures = [require_file(color.texture, path) for color in colors.values() if color.texture]
    return ObjMaterials([*libraries, *textures], colors, 0 <= text.find("\nusemtl ") < first_face)


def read_obj(path: Path, colors: Mapping[str, BaseColor]) -> GltfDocument:
    """Faces are ordered as in habitat-sim: by object or group, then by material, then as in the file."""
    geometry = _normalize_geometry(read_statements(path))
    batches = [
        _triangulate_batch(mesh, key, np.array(geometry.face_indices[key]))
        for key, mesh in _parse_batches(geometry).items()
    ]
    face_indices, positions, vertex_colors, uvs = map(np.concatenate, zip(*batches, strict=True))
    primitives = np.array(geometry.face_primitives)[face_indices]
    order = np.lexsort((face_indices, primitives))
    has_colors = bool((vertex_colors != 1).any())
    meshes = []
    rows_by_primitive = np.split(order, np.cumsum(np.bincount(primitives))[:-1])
    for name, rows in zip(geometry.material_names, rows_by_primitive, strict=True):
        color = colors.get(name, BaseColor())
        meshes.append(
            TriangleMesh(
                positions[rows].reshape(-1, 3),
                colors=vertex_colors[rows].reshape(-1, 3) if has_colors else None,
                uvs=uvs[rows].reshape(-1, 2) if color.texture else None,
                base_color=color,
            )
        )
    return build_document(path, meshes)


def _normalize_geometry(text: str) -> _Geometry:
    geometry = _Geometry([], [], defaultdict(list), defaultdict(list), [], [])
    primitive_indices: dict[str, int] = {}  # by material name, within the current object or group
    material_name = ""
    triangle_count = 0
    for match in _STATEMENT.finditer(text):
        keyword, argument = match.groups("")
        if keyword == "v":
            numbers = argument.split()
            if len(numbers) < 3:
                raise ValueError(f"`v {argument[:60]}` has fewer than 3 coordinates")
            geometry.vertices.append(
                " ".join(["v", *(numbers[:6] if len(numbers) >= 6 else numbers[:3] + _WHITE)])
            )
        elif keyword == "vt":
            geometry.uvs.append(" ".join(["vt", *[*argument.split(), "0", "0"][:2]]))
        elif keyword == "usemtl":
            material_name = argument.strip()
        elif keyword != "f":
            primitive_indices = {}
        elif len(references := _normalize_face(argument, len(geometry.vertices), len(geometry.uvs))) >= 3:
            triangle_count += len(references) - 2
            if triangle_count > MAX_TRIANGLES:
                raise ValueError(f"the file has over {MAX_TRIANGLES:,} triangles")
            if material_name not in primitive_indices:
                primitive_indices[material_name] = len(geometry.material_names)
                geometry.material_names.append(material_name)
            key = len(references), "/" in references[0]
            geometry.faces[key].append(" ".join(["f", *references]))
            geometry.face_indices[key].append(len(geometry.face_primitives))
            geometry.face_primitives.append(primitive_indices[material_name])
    if not geometry.faces or not geometry.vertices:
        raise ValueError("the file has no faces or no vertices")
    return geometry


def _normalize_face(argument: str, vertex_count: int, uv_count: int) -> list[str]:
    """Return the face's references with absolute indices, either all as `v` or all as `v/vt`."""
    references = [reference.rstrip("/") for reference in _NORMAL_INDEX.sub(r"\1", argument).split()]
    if not all(map(_FACE_VERTEX.fullmatch, references)):
        raise ValueError(f"`f {argument[:60]}` has an index that is zero or not an integer")
    if not all("/" in reference for reference in references):
        references = [reference.partition("/")[0] for reference in references]
    if "-" not in argument:
        return references
    return [
        "/".join(map(_resolve_index, reference.split("/"), (vertex_count, uv_count)))
        for reference in references
    ]


def _resolve_index(index: str, count: int) -> str:
    if int(index) < -count:
        raise ValueError(f"a face has the relative index {index} after only {count} vertices")
    return index if int(index) > 0 else str(count + 1 + int(index))


def _parse_batches(geometry: _Geometry) -> dict[tuple[int, bool], dict[str, Any]]:
    """trimesh keeps a material's faces as polygons if all have one layout, so each batch is a material."""
    from trimesh.exchange.obj import load_obj  # slow to import

    lines = [*geometry.vertices, *geometry.uvs]
    for index, faces in enumerate(geometry.faces.values()):
        lines += [f"usemtl {index}", *faces]
    try:
        meshes = load_obj(io.StringIO("\n".join(lines)), skip_materials=True)["geometry"].values()
    except IndexError:
        raise ValueError(f"a face has an index past the {len(geometry.vertices):,} vertices") from None
    batches = {}
    for mesh in meshes:
        has_uvs = mesh["visual"] is not None and mesh["visual"].uv is not None
        batches[mesh["faces"].shape[1], has_uvs] = mesh
    if batches.keys() != geometry.faces.keys():
        raise ValueError(f"a face has an index past the {len(geometry.uvs):,} texture coordinates")
    return batches


def _triangulate_batch(
    mesh: dict[str, Any], key: tuple[int, bool], face_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each triangle's face index, (T, 3, 3) positions and colors, and (T, 3, 2) glTF UVs."""
    vertex_count, has_uvs = key
    faces = mesh["faces"]
    indices = triangulate_polygons(mesh["vertices"][faces], split_short_diagonal=True)
    triangles = np.take_along_axis(faces, indices.reshape(len(faces), -1), axis=1).reshape(-1, 3)
    uvs = mesh["visual"].uv if has_uvs else np.zeros((len(mesh["vertices"]), 2))
    attributes = mesh["vertices"], mesh["vertex_colors"], uvs * (1, -1) + (0, 1)
    positions, colors, uvs = (values.astype(np.float32)[triangles] for values in attributes)
    return face_indices.repeat(vertex_count - 2), positions, colors, uvs
