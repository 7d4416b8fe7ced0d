"""The goal objects' meshes. They are built here because Habitat's interpreter need not have trimesh."""

from __future__ import annotations

from functools import cache

import numpy as np

from auxnav.simulator.interface import ObjectModel

_CYLINDER_SIDE_COUNT = 32
_CYLINDER_ROUGHNESS = 0.4


@cache
def build_object_glb(model: ObjectModel) -> bytes:
    """Return a GLB file of `model`: an upright cylinder that is centered on the origin."""
    import trimesh

    z_to_y_axis = trimesh.transformations.rotation_matrix(np.pi / 2, (1, 0, 0))
    mesh = trimesh.creation.cylinder(
        model.radius_m, model.height_m, sections=_CYLINDER_SIDE_COUNT, transform=z_to_y_axis
    )
    mesh.unmerge_vertices()  # Flat shading, like the challenge's cylinders.
    material = trimesh.visual.material.PBRMaterial(
        baseColorFactor=np.array([*model.color, 1], float),
        metallicFactor=0,
        roughnessFactor=_CYLINDER_ROUGHNESS,
    )
    mesh.visual = trimesh.visual.TextureVisuals(material=material)
    return trimesh.exchange.gltf.export_glb(trimesh.Scene(mesh), include_normals=True)
