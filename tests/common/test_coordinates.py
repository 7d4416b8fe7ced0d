import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from auxnav.common.coordinates import (
    compute_distance_and_bearing,
    compute_forward_vectors,
    project_to_agent_frame,
    wrap_angle,
)


@pytest.mark.parametrize("xp", [np, torch])
def test_agent_frame_matches_rotation_about_y(xp):
    rng = np.random.default_rng(0)
    offsets = rng.normal(size=(20, 3))
    yaws = rng.uniform(-7, 7, 20)
    rotations = Rotation.from_rotvec(np.outer(yaws, [0, 1, 0]))
    right, _, backward = rotations.inv().apply(offsets).T
    arguments = (xp.asarray(offsets), xp.asarray(yaws))
    np.testing.assert_allclose(xp.stack(project_to_agent_frame(*arguments)), [-backward, right])
    expected_polar = [np.hypot(right, backward), np.arctan2(-right, -backward)]
    np.testing.assert_allclose(xp.stack(compute_distance_and_bearing(*arguments)), expected_polar)
    expected_forward = rotations.apply([0, 0, -1])
    np.testing.assert_allclose(compute_forward_vectors(xp.asarray(yaws)), expected_forward, atol=1e-12)


def test_wrap_angle_returns_principal_value():
    angles_rad = np.linspace(-20, 20, 50)
    np.testing.assert_allclose(wrap_angle(angles_rad), np.angle(np.exp(1j * angles_rad)))
