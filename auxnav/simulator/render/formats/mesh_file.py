"""Opens a mesh file of any supported format."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auxnav.common.errors import SceneError, translate_read_errors
from auxnav.simulator.render.basis import require_transcoder
from auxnav.simulator.render.formats.gltf import read_glb, read_gltf
from auxnav.simulator.render.formats.obj import inspect_obj, read_obj
from auxnav.simulator.render.formats.ply import read_ply, read_ply_header
from auxnav.simulator.render.gltf_document import PARSE_ERRORS, GltfDocument
from auxnav.simulator.scene_resolution import SEMANTIC_PLY_SUFFIX

_HINT = "Restore the complete file, or pass the scenes directory with --scenes."


class MeshFile(NamedTuple):
    """A mesh whose header has been checked. Nothing has been decoded."""

    geometry_files: list[Path]
    material_files: list[Path]  # listed only when `needs_rgb`. Some may be unused and missing
    has_materials: bool  # whether every triangle has one. Known only when `needs_rgb`
    read_document: Callable[[], GltfDocument]


@contextmanager
def report_mesh_errors(path: Path) -> Iterator[None]:
    """Translate parse errors into `SceneError`. Non-finite values are rejected later, or are harmless."""
    with (
        translate_read_errors(path, "scene", _HINT, *PARSE_ERRORS, error_type=SceneError),
        np.errstate(all="ignore"),
    ):
        yield


def inspect_mesh(path: Path, needs_rgb: bool) -> MeshFile:
    """Raise if the file, or one that it refers to, is missing, truncated or uses an unsupported feature."""
    suffix = path.suffix.lower()
    with report_mesh_errors(path):
        if suffix == ".obj":
            materials = inspect_obj(path, needs_rgb)
            return MeshFile(
                [path], materials.files, materials.is_complete, partial(read_obj, path, materials.colors)
            )
        if suffix == ".ply":
            read_ply_header(path)
            has_materials = path.name.endswith(SEMANTIC_PLY_SUFFIX)  # habitat-sim assigns an unlit one
            return MeshFile([path], [], has_materials, partial(read_ply, path))
        if suffix in (".glb", ".gltf"):
            return _inspect_gltf(read_glb(path) if suffix == ".glb" else read_gltf(path), needs_rgb)
        path.stat()
    raise SceneError(
        path,
        f"auxnav cannot read the {path.suffix} format" if path.suffix else "the file name has no extension",
        "Convert the mesh to .glb, or supply its navmesh and use the habitat backend (--backend habitat).",
    )


def _inspect_gltf(document: GltfDocument, needs_rgb: bool) -> MeshFile:
    if needs_rgb:
        textures = [document.read_material(primitive).texture for primitive in document.primitives]
        if any(texture and texture.is_basis for texture in textures):
            require_transcoder(document.path)
    return MeshFile(
        geometry_files=[document.path, *document.list_external_files("buffers")],
        material_files=document.list_external_files("images") if needs_rgb else [],
        has_materials=all("material" in primitive.description for primitive in document.primitives),
        read_document=lambda: document,
    )
