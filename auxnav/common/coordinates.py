"""Conversions between Habitat's world frame and an agent's frame, for NumPy arrays and torch tensors.

The world frame is Y-up. An agent with a yaw of 0 faces -Z, and angles are positive to the left.
"""

from __future__ import annotations

import math

from auxnav.common.array_namespace import Array, get_array_namespace


def compute_forward_vectors(yaws: Array) -> Array:
    """Return the (..., 3) world-frame unit vectors along the headings `yaws`."""
    xp = get_array_namespace(yaws)
    return xp.stack([-xp.sin(yaws), xp.zeros_like(yaws), -xp.cos(yaws)], -1)


def rotate_to_agent_frame(
    forward: Array, right: Array, cos_yaw: Array, sin_yaw: Array
) -> tuple[Array, Array]:
    """Return the forward and right components of an offset, as seen after a left turn by the yaw."""
    return forward * cos_yaw - right * sin_yaw, forward * sin_yaw + right * cos_yaw


def project_to_agent_frame(world_offsets: Array, yaws: Array) -> tuple[Array, Array]:
    """Return the forward and right components of the (..., 3) `world_offsets` for agents with `yaws`."""
    xp = get_array_namespace(yaws)
    return rotate_to_agent_frame(-world_offsets[..., 2], world_offsets[..., 0], xp.cos(yaws), xp.sin(yaws))


def compute_distance_and_bearing(world_offsets: Array, yaws: Array) -> tuple[Array, Array]:
    """Return the length in the XZ plane of `world_offsets`, and their angle from the heading in radians."""
    xp = get_array_namespace(yaws)
    forward, right = project_to_agent_frame(world_offsets, yaws)
    return xp.hypot(forward, right), -xp.arctan2(right, forward)


def wrap_angle(angles_rad: Array) -> Array:
    """Return the equivalent angles in [-π, π)."""
    return (angles_rad + math.pi) % math.tau - math.pi


def compute_vector_norms(vectors: Array) -> Array:
    """Return the Euclidean norms along the last axis."""
    return get_array_namespace(vectors).sqrt((vectors * vectors).sum(-1))
