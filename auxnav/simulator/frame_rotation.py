"""The rotation that takes an asset's `up` to +Y and its `front` to -Z.

It is composed from quaternions, so that in float32 it has habitat-sim's rounding errors. They decide the
navmesh cell of a surface that is exactly on a cell boundary.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

AXIS_TOLERANCE = 1e-5  # habitat-sim's, for dot products of unit vectors


def compute_frame_rotation(up: Sequence[float], front: Sequence[float]) -> np.ndarray:
    """Return the (3, 3) float32 matrix. habitat-sim ignores an `up` and `front` that are not orthogonal."""
    if abs(np.dot(up, front)) >= AXIS_TOLERANCE:
        return np.eye(3, dtype=np.float32)
    align_up = _find_shortest_rotation(
        np.array([0, 1, 0], np.float32), _normalize_vector(np.array(up, np.float32))
    )
    rotated_front = _rotate_vector(align_up, np.array([0, 0, -1], np.float32))
    align_front = _find_shortest_rotation(rotated_front, _normalize_vector(np.array(front, np.float32)))
    return convert_quaternion(_normalize_vector(_multiply_quaternions(align_front, align_up))).T


def compute_exact_frame_rotation(up: Sequence[float], front: Sequence[float]) -> np.ndarray:
    """Return the same rotation in float64, composed from half turns so that axis permutations are exact."""
    if abs(np.dot(up, front)) >= AXIS_TOLERANCE:
        return np.eye(3)
    align_up = _compute_rotation_matrix(np.array([0.0, 1, 0]), up)
    return (_compute_rotation_matrix(-align_up[:, 2], front) @ align_up).T


def convert_quaternion(quaternion: np.ndarray) -> np.ndarray:
    """Return the (3, 3) matrix of a unit quaternion (x, y, z, w), in the quaternion's dtype."""
    x, y, z, w = quaternion
    rows = [
        [1 - 2 * y * y - 2 * z * z, 2 * x * y - 2 * z * w, 2 * x * z + 2 * y * w],
        [2 * x * y + 2 * z * w, 1 - 2 * x * x - 2 * z * z, 2 * y * z - 2 * x * w],
        [2 * x * z - 2 * y * w, 2 * y * z + 2 * x * w, 1 - 2 * x * x - 2 * y * y],
    ]
    return np.array(rows, quaternion.dtype)


def _normalize_vector(vector: np.ndarray) -> np.ndarray:
    return vector / np.sqrt((vector * vector).sum())


def _find_shortest_rotation(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the quaternion between two unit vectors. For opposite vectors, the axis is habitat-sim's."""
    cosine = (source * target).sum()
    if cosine > 1 - AXIS_TOLERANCE:
        return np.array([0, 0, 0, 1], np.float32)
    if cosine < AXIS_TOLERANCE - 1:
        axis = np.cross((0, 1, 0), source)
        if axis @ axis < AXIS_TOLERANCE:
            axis = np.cross((1, 0, 0), source)
        return np.array([*_normalize_vector(axis.astype(np.float32)), 0], np.float32)
    double_w = np.sqrt((1 + cosine) * 2)
    return np.array([*(np.cross(source, target) / double_w), double_w / 2], np.float32)


def _compute_rotation_matrix(source: np.ndarray, target: Sequence[float]) -> np.ndarray:
    """Return the (3, 3) float64 equivalent of `_find_shortest_rotation`. `target` need not be normalized."""
    bisector = source + np.divide(target, np.linalg.norm(target))
    if bisector @ bisector < 2 * AXIS_TOLERANCE:
        axis = np.cross((0, 1, 0), source)
        return _compute_half_turn(axis if axis @ axis >= AXIS_TOLERANCE else np.cross((1, 0, 0), source))
    return _compute_half_turn(bisector) @ _compute_half_turn(source)


def _compute_half_turn(axis: np.ndarray) -> np.ndarray:
    return 2 * np.outer(axis, axis) / (axis @ axis) - np.eye(3)


def _multiply_quaternions(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    vector = left[3] * right[:3] + right[3] * left[:3] + np.cross(left[:3], right[:3])
    return np.array([*vector, left[3] * right[3] - (left[:3] * right[:3]).sum()], np.float32)


def _rotate_vector(quaternion: np.ndarray, vector: np.ndarray) -> np.ndarray:
    doubled_cross = 2 * np.cross(quaternion[:3], vector)
    return vector + quaternion[3] * doubled_cross + np.cross(quaternion[:3], doubled_cross)
