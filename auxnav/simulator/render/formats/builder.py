"""Builds an in-memory glTF document from arrays."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from auxnav.simulator.render.gltf_document import GltfDocument, Json, Span

# glTF's component types.
_FLOAT = 5126
_UNSIGNED_INT = 5125


class BaseColor(NamedTuple):
    factor: tuple[float, ...] = (1.0, 1.0, 1.0)
    texture: Path | None = None


class TriangleMesh(NamedTuple):
    positions: np.ndarray  # (V, 3)
    triangles: np.ndarray | None = None  # (T, 3) vertex indices. None means consecutive triples
    colors: np.ndarray | None = None  # (V, 3), from 0 to 1
    uvs: np.ndarray | None = None  # (V, 2), from the image's top left
    base_color: BaseColor = BaseColor()


def build_document(path: Path, meshes: Sequence[TriangleMesh]) -> GltfDocument:
    """Return the document of a single node that has a primitive for each of `meshes`."""
    buffer = bytearray()
    views: list[Json] = []
    accessors: list[Json] = []

    def add_accessor(values: np.ndarray, component_type: int) -> int:
        content = values.astype("<f4" if component_type == _FLOAT else "<u4").tobytes()
        views.append({"buffer": 0, "byteOffset": len(buffer), "byteLength": len(content)})
        buffer.extend(content)
        shape = {"type": "SCALAR" if values.ndim == 1 else f"VEC{values.shape[1]}", "count": len(values)}
        accessors.append({"bufferView": len(views) - 1, "componentType": component_type, **shape})
        return len(accessors) - 1

    primitives: list[Json] = []
    materials: list[Json] = []
    texture_indices: dict[Path, int] = {}
    for mesh in meshes:
        arrays = {"POSITION": mesh.positions, "COLOR_0": mesh.colors, "TEXCOORD_0": mesh.uvs}
        attributes = {
            name: add_accessor(array, _FLOAT) for name, array in arrays.items() if array is not None
        }
        primitives.append({"attributes": attributes, "material": len(materials)})
        if mesh.triangles is not None:
            primitives[-1]["indices"] = add_accessor(mesh.triangles.reshape(-1), _UNSIGNED_INT)
        material: Json = {"baseColorFactor": mesh.base_color.factor}
        if texture := mesh.base_color.texture:
            material["baseColorTexture"] = {
                "index": texture_indices.setdefault(texture, len(texture_indices))
            }
        materials.append({"pbrMetallicRoughness": material})
    document = {
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": primitives}],
        "materials": materials,
        "textures": [{"source": index} for index in texture_indices.values()],
        "images": [{"uri": quote(os.fsencode(texture.absolute()))} for texture in texture_indices],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": len(buffer)}],
    }
    return GltfDocument(path, document, Span(bytes(buffer), 0, len(buffer)))
