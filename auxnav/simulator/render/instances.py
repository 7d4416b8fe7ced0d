"""The top level of a two-level BVH: instances of meshes that are each stored once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from auxnav.simulator.jit import LANE_COUNT
from auxnav.simulator.render.bvh import BOX_ROW_COUNT, HALF_SIZE_ROW, Bvh, build_bvh
from auxnav.simulator.render.gltf_mesh import transform_box
from auxnav.simulator.render.materials import TEXTURE_INDEX, ShadingData
from auxnav.simulator.render.textures import LEVEL_STARTS

# Rows of `MeshInstances.transforms`.
TO_WORLD_COLUMNS = 0  # The three columns of the linear part.
TO_OBJECT_ROWS = 3  # The three rows of its inverse.
TRANSLATION = 6
TRANSFORM_ROW_COUNT = 7

# Columns of `MeshInstances.meshes`.
ROOT_NODE, FIRST_TRIANGLE, IS_MIRRORED = range(3)
MESH_COLUMN_COUNT = 3

_BOX_PADDING_M = 1e-3  # Covers the rounding differences between the world frame and an object's frame.


class MeshInstances(NamedTuple):
    """The static objects of a scene. Every array is empty in a scene without objects."""

    boxes: np.ndarray  # (nodes, BOX_ROW_COUNT, 16) float32, in the world frame, with the layout of `Bvh`
    children: np.ndarray  # (nodes, 16) int32: a node index, or `~instance_index`. Node 0 is the root.
    transforms: np.ndarray  # (instances, TRANSFORM_ROW_COUNT, 3) float32
    meshes: np.ndarray  # (instances, MESH_COLUMN_COUNT) int32, indexing the scene's `Bvh` and `ShadingData`


class PreparedMesh(NamedTuple):
    bvh: Bvh
    shading_data: ShadingData


class PreparedScene(NamedTuple):
    bvh: Bvh  # Node 0 is the stage's root. Each object's mesh follows, in its own frame.
    shading_data: ShadingData
    instances: MeshInstances


def create_empty_instances() -> MeshInstances:
    return MeshInstances(
        np.zeros((0, BOX_ROW_COUNT, LANE_COUNT), np.float32),
        np.zeros((0, LANE_COUNT), np.int32),
        np.zeros((0, TRANSFORM_ROW_COUNT, 3), np.float32),
        np.zeros((0, MESH_COLUMN_COUNT), np.int32),
    )


def assemble_scene(
    meshes: Sequence[PreparedMesh], mesh_indices: Sequence[int], transforms: np.ndarray
) -> PreparedScene:
    """Concatenate `meshes`, of which the first is the stage, and build the top level over the instances.

    Instance `i` shows `meshes[mesh_indices[i]]` under the (3, 4) object-to-world matrix `transforms[i]`.
    """
    if not mesh_indices:
        return PreparedScene(*meshes[0], create_empty_instances())
    bvhs = [mesh.bvh for mesh in meshes]
    node_offsets = _compute_offsets([len(bvh.boxes) for bvh in bvhs])
    triangle_offsets = _compute_offsets([int(bvh.triangle_indices.max()) + 1 for bvh in bvhs])
    mesh_bounds = [_compute_root_bounds(bvh) for bvh in bvhs]
    instance_bounds = [
        transform_box(transform, *mesh_bounds[mesh_index])
        for mesh_index, transform in zip(mesh_indices, transforms, strict=True)
    ]
    linear = transforms[:, :, :3]
    transform_rows = linear.swapaxes(1, 2), np.linalg.inv(linear), transforms[:, None, :, 3]
    is_mirrored = np.linalg.det(linear) < 0
    mesh_columns = node_offsets.take(mesh_indices), triangle_offsets.take(mesh_indices), is_mirrored
    instances = MeshInstances(
        *_build_top_level(np.array(instance_bounds, np.float32)),
        np.concatenate(transform_rows, axis=1).astype(np.float32),
        np.column_stack(mesh_columns).astype(np.int32),
    )
    shading_data = _concatenate_shading_data([mesh.shading_data for mesh in meshes])
    return PreparedScene(_concatenate_bvhs(bvhs, node_offsets, triangle_offsets), shading_data, instances)


def _compute_offsets(lengths: Sequence[int]) -> np.ndarray:
    """Return the exclusive prefix sums of `lengths`."""
    return np.cumsum([0, *lengths[:-1]]).astype(np.int32)


def _compute_root_bounds(bvh: Bvh) -> tuple[np.ndarray, np.ndarray]:
    is_used = bvh.boxes[0, HALF_SIZE_ROW] >= 0
    centers, half_sizes = np.split(bvh.boxes[0][:, is_used], [HALF_SIZE_ROW])
    return (centers - half_sizes).min(axis=1), (centers + half_sizes).max(axis=1)


def _concatenate_bvhs(bvhs: Sequence[Bvh], node_offsets: np.ndarray, triangle_offsets: np.ndarray) -> Bvh:
    leaf_offsets = _compute_offsets([len(bvh.vertices) for bvh in bvhs])
    children = []
    for bvh, node_offset, leaf_offset in zip(bvhs, node_offsets, leaf_offsets, strict=True):
        node_children = np.where(bvh.children > 0, bvh.children + node_offset, 0)  # 0 marks an unused child.
        children.append(np.where(bvh.children < 0, bvh.children - leaf_offset, node_children))
    triangle_indices = [
        bvh.triangle_indices + offset for bvh, offset in zip(bvhs, triangle_offsets, strict=True)
    ]
    return Bvh(
        np.concatenate([bvh.boxes for bvh in bvhs]),
        np.concatenate(children),
        np.concatenate([bvh.vertices for bvh in bvhs]),
        np.concatenate(triangle_indices),
    )


def _concatenate_shading_data(mesh_data: Sequence[ShadingData]) -> ShadingData:
    scene_data = ShadingData(*map(np.concatenate, zip(*mesh_data, strict=True)))
    triangle_counts = [len(shading_data.material_table) for shading_data in mesh_data]
    texture_counts = [len(shading_data.textures) for shading_data in mesh_data]
    texel_offsets = _compute_offsets([len(shading_data.texels) for shading_data in mesh_data])
    scene_data.material_table[:, TEXTURE_INDEX] += _compute_offsets(texture_counts).repeat(triangle_counts)
    scene_data.textures[:, LEVEL_STARTS:] += texel_offsets.repeat(texture_counts)[:, None]
    return scene_data


def _build_top_level(bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes and children of a BVH over (N, 2, 3) minima and maxima.

    Each box is passed to `build_bvh` as a degenerate triangle with the same bounds. Each leaf of the result
    then becomes a node whose children are instances.
    """
    bvh = build_bvh(bounds[:, [0, 1, 1]])
    low = bvh.vertices[:, :3]
    high = bvh.vertices[:, 3:6]
    is_used = np.arange(bvh.triangle_indices.size).reshape(bvh.triangle_indices.shape) < len(bounds)
    leaf_boxes = np.concatenate([(low + high) / 2, (high - low) / 2 + np.float32(_BOX_PADDING_M)], axis=1)
    boxes = np.concatenate([bvh.boxes, np.where(is_used[:, None], leaf_boxes, np.float32(-1))])
    inner_children = np.where(bvh.children < 0, len(bvh.boxes) + ~bvh.children, bvh.children)
    leaf_children = np.where(is_used, ~bvh.triangle_indices, 0)
    return boxes, np.concatenate([inner_children, leaf_children]).astype(np.int32)
