"""Checks a scene's files, and decodes them into the arrays that the renderer reads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from auxnav.common.errors import SceneError
from auxnav.simulator.render.bvh import Bvh, build_bvh
from auxnav.simulator.render.cache import CacheEntry
from auxnav.simulator.render.formats.mesh_file import inspect_mesh, report_mesh_errors
from auxnav.simulator.render.gltf_document import MAX_TRIANGLES, make_unsupported_error
from auxnav.simulator.render.gltf_mesh import GltfMesh, JoinedMesh
from auxnav.simulator.render.instances import PreparedMesh, PreparedScene, assemble_scene
from auxnav.simulator.render.materials import ShadingData, build_shading_data, create_empty_shading_data
from auxnav.simulator.render.textures import MAX_TEXEL_COUNT
from auxnav.simulator.scene_objects import MeshAsset, SceneObject, read_objects
from auxnav.simulator.scene_resolution import Scene, read_stage

_LIGHTING_HINT = (
    "Render it unlit with --lighting flat (recipe key simulator.lighting), "
    "or use the habitat backend (--backend habitat)."
)


class _MeshLoader:
    """Checks a mesh file when it is constructed, and decodes it only if the disk cache misses."""

    def __init__(self, asset: MeshAsset, needs_rgb: bool) -> None:
        self.asset = asset
        self.file = inspect_mesh(asset.path, needs_rgb)
        self._needs_rgb = needs_rgb

    @cached_property
    def decoder(self) -> GltfMesh:
        return GltfMesh(self.file.read_document(), np.array(self.asset.transform))

    def prepare_mesh(self, min_pixel_size: float) -> PreparedMesh:
        """Load or build the BVH and the shading data. `min_pixel_size` is in the asset's units."""
        with report_mesh_errors(self.asset.path):
            # The BVH is built first, so that its scratch arrays are freed before the texels are allocated.
            bvh_entry = CacheEntry(self.file.geometry_files, Bvh, f"{self.asset.transform}")
            bvh = bvh_entry.load_or_build_arrays(lambda: build_bvh(self.decoder.triangles))
            if not self._needs_rgb:
                return PreparedMesh(bvh, create_empty_shading_data())
            source_paths = self.file.geometry_files + self.file.material_files
            variant = f"{self.asset.transform} min_pixel_size={min_pixel_size}"
            shading_entry = CacheEntry(source_paths, ShadingData, variant)
            shading_data = shading_entry.load_or_build_arrays(
                lambda: build_shading_data(self.decoder, min_pixel_size)
            )
            return PreparedMesh(bvh, shading_data)


def check_scene(scene: Scene, needs_rgb: bool, flat_lighting: bool = False) -> None:
    """Raise `SceneError` if a file of `scene` is missing, truncated or unsupported. Nothing is decoded."""
    _open_scene(scene, needs_rgb, flat_lighting)


def prepare_scene(
    scene: Scene, needs_rgb: bool, min_pixel_size_m: float = 0.0, flat_lighting: bool = False
) -> PreparedScene:
    """Decode the stage and the objects of `scene`.

    Textures are decoded only if `needs_rgb` is true, with the mip levels that pixels of at least
    `min_pixel_size_m` sample. `flat_lighting` accepts a scene that habitat-sim lights, and renders it unlit.
    """
    stage_loader, object_loaders, objects = _open_scene(scene, needs_rgb, flat_lighting)
    meshes = [stage_loader.prepare_mesh(min_pixel_size_m)]
    del stage_loader  # Frees the decoded triangles.
    instances_by_asset: dict[MeshAsset, list[SceneObject]] = {asset: [] for asset in object_loaders}
    for instance in objects:
        instances_by_asset[instance.asset].append(instance)
    mesh_indices: list[int] = []
    transforms: list[np.ndarray] = []
    for asset, instances in instances_by_asset.items():
        loader = object_loaders.pop(asset)
        max_scale = max(float(np.linalg.norm(instance.linear, axis=0).max()) for instance in instances)
        rounded_scale = float(f"{max_scale:.6g}")  # A rotation's rounding must not change the cache key.
        mesh_indices += [len(meshes)] * len(instances)
        meshes.append(loader.prepare_mesh(min_pixel_size_m / rounded_scale))
        transforms += _compute_transforms(instances, loader)
        _check_total_size(scene.path, meshes)
    return assemble_scene(meshes, mesh_indices, np.array(transforms))


def load_stage_mesh(scene: Scene) -> JoinedMesh:
    """Return the float32 world-frame triangles from which habitat-sim builds the scene's navmesh.

    As in habitat-sim, they are in file order and exclude objects, the stage's `scale` is not applied, and a
    mirroring transform does not correct the winding. No texture is decoded.
    """
    stage = read_stage(scene)
    loader = _MeshLoader(MeshAsset(stage.mesh, stage.navmesh_rotation), needs_rgb=False)
    with report_mesh_errors(stage.mesh):
        return loader.decoder.join_mesh()


def load_rendered_triangles(scene: Scene) -> np.ndarray:
    """Return the stage's (T, 3, 3) float32 world-frame triangles as rendered: scaled, and without objects."""
    stage = read_stage(scene)
    loader = _MeshLoader(MeshAsset(stage.mesh, stage.transform), needs_rgb=False)
    with report_mesh_errors(stage.mesh):
        return loader.decoder.triangles


def _open_scene(
    scene: Scene, needs_rgb: bool, flat_lighting: bool
) -> tuple[_MeshLoader, dict[MeshAsset, _MeshLoader], list[SceneObject]]:
    """Return the stage's loader, a loader for each distinct object mesh, and the object instances."""
    stage = read_stage(scene)
    objects = read_objects(scene, stage)
    stage_loader = _MeshLoader(MeshAsset(stage.mesh, stage.transform), needs_rgb)
    assets = dict.fromkeys(instance.asset for instance in objects)
    object_loaders = {asset: _MeshLoader(asset, needs_rgb) for asset in assets}
    if needs_rgb and not flat_lighting:
        if stage.is_lit or any(instance.is_lit for instance in objects):
            reason = "habitat-sim lights this scene, and the builtin renderer has no lighting"
            raise SceneError(stage.source, reason, _LIGHTING_HINT)
        for loader in (stage_loader, *object_loaders.values()):
            if not loader.file.has_materials:
                reason = "the file has a mesh without a material, which habitat-sim lights"
                raise SceneError(loader.asset.path, reason, _LIGHTING_HINT)
    return stage_loader, object_loaders, objects


def _compute_transforms(instances: Sequence[SceneObject], loader: _MeshLoader) -> list[np.ndarray]:
    """Return the (3, 4) transform from the asset's frame to the world's, for each instance of one asset."""
    box_center = np.zeros(3)
    if any(instance.pivot is None for instance in instances):
        with report_mesh_errors(loader.asset.path):
            box_center = loader.decoder.compute_box_center()
            if not np.isfinite(box_center).all():
                raise ValueError("the mesh's bounding box is not finite")
    transforms = []
    for instance in instances:
        pivot = box_center if instance.pivot is None else instance.pivot
        transforms.append(np.column_stack([instance.linear, instance.translation - instance.linear @ pivot]))
    return transforms


def _check_total_size(path: Path, meshes: Sequence[PreparedMesh]) -> None:
    """Apply the limits of one file to the sum over `meshes`, because a scene's indices are int32."""
    if sum(mesh.bvh.triangle_indices.size for mesh in meshes) > MAX_TRIANGLES:
        raise make_unsupported_error(path, f"over {MAX_TRIANGLES:,} triangles in its distinct meshes")
    if sum(len(mesh.shading_data.texels) for mesh in meshes) > MAX_TEXEL_COUNT:
        raise make_unsupported_error(path, f"over {MAX_TEXEL_COUNT:,} texels in its distinct meshes")
