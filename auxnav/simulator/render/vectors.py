"""3D vectors and 3×3 matrices as tuples, whose components are scalars or SIMD vectors."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import inline_device_function
from auxnav.simulator.render.simd import Value, maximum, minimum

type Vector = tuple[Value, Value, Value]
type Matrix = tuple[Vector, Vector, Vector]  # Rows, unless stated otherwise.


@inline_device_function
def read_vector(array: np.ndarray, row: int) -> Vector:
    return array[row, 0], array[row, 1], array[row, 2]


@inline_device_function
def read_matrix(array: np.ndarray, first_row: int) -> Matrix:
    return read_vector(array, first_row), read_vector(array, first_row + 1), read_vector(array, first_row + 2)


@inline_device_function
def subtract_vectors(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline_device_function
def multiply_add(a: Vector, b: Vector, scale: Value) -> Vector:
    """Return `a + b * scale`, with the product rounded before the sum."""
    return a[0] + b[0] * scale, a[1] + b[1] * scale, a[2] + b[2] * scale


@inline_device_function
def interpolate_vectors(a: Vector, b: Vector, t: Value) -> Vector:
    return multiply_add(a, subtract_vectors(b, a), t)


@inline_device_function
def dot(a: Vector, b: Vector) -> Value:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline_device_function
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline_device_function
def transform_vector(matrix: Matrix, vector: Vector) -> Vector:
    return dot(matrix[0], vector), dot(matrix[1], vector), dot(matrix[2], vector)


@inline_device_function
def clamp_value(value: Value, low: Value, high: Value) -> Value:
    """Clamp `value` to [low, high]. NaN becomes `low`, so the result is always a valid index."""
    return minimum(maximum(value, low), high)
