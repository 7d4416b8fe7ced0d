"""Decodes a glTF document's meshes into the inputs of Habitat's unlit renderer.

trimesh is not used for this: it drops samplers and texture transforms, which affect the image.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from auxnav.simulator.frame_rotation import convert_quaternion
from auxnav.simulator.render.gltf_document import (
    FAN,
    STRIP,
    Accessor,
    GltfDocument,
    Json,
    Material,
    Primitive,
    Span,
)

_MAX_POSITION_M = 1e6
# habitat-sim normalizes a rotation only if its squared length differs from 1 by at least this much.
_UNIT_QUATERNION_TOLERANCE = 2e-5


class JoinedMesh(NamedTuple):
    triangles: np.ndarray  # (T, 3, 3)
    bounds: np.ndarray  # (2, 3) minimum and maximum of all vertices, including those of no triangle


class GltfMesh:
    """Decodes arrays on demand. `transform` (3, 3) maps the file's coordinates to the world frame."""

    def __init__(self, document: GltfDocument, transform: np.ndarray) -> None:
        self.document = document
        self._root = np.eye(4)
        self._root[:3, :3] = transform

    @cached_property
    def triangles(self) -> np.ndarray:
        """(T, 3, 3) world-frame vertices, counterclockwise on the front face."""
        triangles = np.empty((self.document.triangle_count, 3, 3), np.float32)
        for primitive, vertex_indices, rows in self.iter_primitives():
            transform = self._transforms[primitive.node_index]
            # einsum, unlike a matrix product, wakes no BLAS threads to compete with training.
            rotated = np.einsum("vj,ij->vi", self._read_values(primitive.positions), transform[:3, :3])
            world_positions = (rotated + transform[:3, 3]).astype(np.float32)
            if not (np.abs(world_positions) < _MAX_POSITION_M).all():
                raise ValueError("a vertex position is huge or not a number")
            triangles[rows] = world_positions.take(vertex_indices, axis=0)
        return triangles

    def join_mesh(self) -> JoinedMesh:
        """Return the triangles as habitat-sim joins them: in float32, with the stored winding."""
        transforms: dict[int | None, np.ndarray] = {None: self._root.astype(np.float32)}
        for node, parent in self.document.parents.items():
            local = _get_local_transform(self.document.nodes[node], np.float32)
            transforms[node] = np.sum([transforms[parent][:, k, None] * local[k] for k in range(4)], axis=0)
        chunks = []
        extremes = []
        for primitive in self.document.primitives:
            transform = transforms[primitive.node_index]
            positions = self._read_values(primitive.positions).astype(np.float32)
            world_positions = (
                sum(positions[:, k, None] * transform[:3, k] for k in range(3)) + transform[:3, 3]
            )
            if not (np.abs(world_positions) < _MAX_POSITION_M).all():
                raise ValueError("a vertex position is huge or not a number")
            chunks.append(world_positions.take(self._read_triangle_indices(primitive), axis=0))
            if len(world_positions):
                extremes += [world_positions.min(axis=0), world_positions.max(axis=0)]
        return JoinedMesh(np.concatenate(chunks), np.array([np.min(extremes, 0), np.max(extremes, 0)]))

    def compute_box_center(self) -> np.ndarray:
        """Return the center of habitat-sim's bounding box, in which each node bounds its children's boxes."""
        points: dict[int | None, list[np.ndarray]] = defaultdict(list)  # to be bounded, in a node's frame
        for primitive in self.document.primitives:
            if len(positions := self._read_values(primitive.positions)):
                points[primitive.node_index] += [positions.min(axis=0), positions.max(axis=0)]
        for node, parent in reversed(self.document.parents.items()):
            if points[node]:
                transform = _get_local_transform(self.document.nodes[node])
                points[parent] += transform_box(transform, np.min(points[node], 0), np.max(points[node], 0))
        return np.mean(transform_box(self._root, np.min(points[None], 0), np.max(points[None], 0)), axis=0)

    def iter_primitives(self) -> Iterator[tuple[Primitive, np.ndarray, slice]]:
        """Yield each primitive, its (T, 3) vertex indices, and its slice of `triangles`."""
        start = 0
        for primitive in self.document.primitives:
            triangles = self._read_triangle_indices(primitive)
            is_mirrored = np.linalg.det(self._transforms[primitive.node_index][:3, :3]) < 0
            yield (
                primitive,
                triangles[:, ::-1] if is_mirrored else triangles,
                slice(start, start + len(triangles)),
            )
            start += len(triangles)

    def read_base_colors(self, material: Material) -> np.ndarray:
        """Return the base color factor times the vertex colors: (V, 3), or (1, 3) without vertex colors."""
        factor = np.array(material.factor, np.float32).reshape(1, 3)
        return factor * self._read_values(material.colors)[:, :3] if material.colors else factor

    def read_uvs(self, material: Material) -> np.ndarray:
        """Return the transformed texture coordinates: (V, 2), or (1, 2) if the primitive has none."""
        # OpenGL gives zeros for a missing attribute, with the origin at the image's bottom.
        uvs = self._read_values(material.uvs) if material.uvs else np.array([[0.0, 1.0]])
        if uv_transform := material.uv_transform:
            angle = float(uv_transform.get("rotation", 0))
            scale = np.array(uv_transform.get("scale", (1, 1)), float).reshape(2)
            offset = np.array(uv_transform.get("offset", (0, 0)), float).reshape(2)
            cos = np.cos(angle)
            sin = np.sin(angle)
            uvs = np.einsum("vi,ij->vj", uvs * scale, [[cos, -sin], [sin, cos]]) + offset
        return uvs

    def read_span(self, span: Span) -> bytes:
        if isinstance(span.source, bytes):
            return span.source[span.start : span.start + span.length]
        with span.source.open("rb") as file:
            file.seek(span.start)
            return file.read(span.length)

    @cached_property
    def _transforms(self) -> dict[int | None, np.ndarray]:
        transforms: dict[int | None, np.ndarray] = {None: self._root}
        for node, parent in self.document.parents.items():
            transforms[node] = transforms[parent] @ _get_local_transform(self.document.nodes[node])
        return transforms

    def _read_triangle_indices(self, primitive: Primitive) -> np.ndarray:
        """Return (T, 3) vertex indices, with strips and fans expanded."""
        vertex_count = primitive.positions.shape[0]
        indices = self._read_values(primitive.indices)[:, 0] if primitive.indices else np.arange(vertex_count)
        if len(indices) and indices.max() >= vertex_count:
            raise ValueError(f"a triangle refers to vertex {indices.max()} of {vertex_count}")
        mode = primitive.description.get("mode")
        if mode not in (STRIP, FAN):
            return indices[: 3 * primitive.triangle_count].reshape(-1, 3)
        k = np.arange(primitive.triangle_count)
        offsets = [k, k + 1 + k % 2, k + 2 - k % 2] if mode == STRIP else [0 * k, k + 1, k + 2]
        return indices[np.stack(offsets, axis=1)]

    def _read_values(self, accessor: Accessor) -> np.ndarray:
        dtype = accessor.dtype
        values: np.ndarray
        if accessor.span is None:
            values = np.zeros(accessor.shape, dtype)
        else:
            strides = accessor.stride, dtype.itemsize
            values = np.ndarray(accessor.shape, dtype, self.read_span(accessor.span), 0, strides)
        if accessor.sparse:
            index_span, index_dtype, value_span = accessor.sparse
            rows = np.frombuffer(self.read_span(index_span), index_dtype)
            if len(rows) and rows.max() >= len(values):
                raise ValueError(f"a sparse accessor replaces row {rows.max()} of {len(values)}")
            values = values.copy()
            values[rows] = np.frombuffer(self.read_span(value_span), dtype).reshape(
                len(rows), accessor.shape[1]
            )
        return np.maximum(values / np.iinfo(dtype).max, -1) if accessor.is_normalized else values


def transform_box(transform: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum of an axis-aligned box after an affine `transform`, (3, 4) or (4, 4)."""
    half_size = (high.astype(float) - low) / 2
    center = transform[:3, :3] @ (low + half_size) + transform[:3, 3]
    extent = np.abs(transform[:3, :3]) @ half_size
    return center - extent, center + extent


def _get_local_transform(node: Json, dtype: type[np.floating] = np.float64) -> np.ndarray:
    """Return the node's (4, 4) matrix. In float32 it has habitat-sim's rounding errors."""
    if "matrix" in node:
        return np.array(node["matrix"], dtype).reshape(4, 4).T
    rotation = np.array(node.get("rotation", (0, 0, 0, 1)), dtype).reshape(4)
    squared_length = (rotation * rotation).sum()
    if not squared_length > 0:
        raise ValueError(f"a node's rotation must be a unit quaternion, got {node['rotation']}")
    if abs(squared_length - 1) >= _UNIT_QUATERNION_TOLERANCE:
        rotation /= np.sqrt(squared_length)
    transform = np.eye(4, dtype=dtype)
    scale = np.array(node.get("scale", (1, 1, 1)), dtype).reshape(3)
    transform[:3, :3] = convert_quaternion(rotation) * scale
    transform[:3, 3] = node.get("translation", 0)
    return transform
