import math

import numpy as np
import pytest
import torch

from auxnav import make_env
from auxnav.configs.edition import Camera, load_edition
from auxnav.configs.sensors import CameraProjection, build_sensor_specs, denormalize_depth, normalize_depth

# A 90 degree field of view makes the focal length half of the width: 4 pixels.
CAMERA = Camera(width=8, height=6, hfov=90, mount_height_m=1.25, min_depth=0.5, max_depth=4.5)

for_both_array_libraries = pytest.mark.parametrize("make_array", [np.array, torch.tensor])


@for_both_array_libraries
def test_depth_encoding_matches_hand_computed_values(make_array):
    depth = normalize_depth(make_array([0.0, 0.25, 1.5, 9.0]), CAMERA)
    assert depth.tolist() == [0, 0, 0.25, 1]
    assert denormalize_depth(depth, CAMERA).tolist() == [0, 0, 1.5, 4.5]
    assert denormalize_depth(depth, CAMERA, keep_zero=False).tolist() == [0.5, 0.5, 1.5, 4.5]


@for_both_array_libraries
def test_camera_projection_matches_hand_computed_points_and_inverts(make_array):
    projection = CameraProjection(CAMERA)
    columns = make_array([0.0, 4.0, 6.0])
    rows = make_array([0.0, 3.0, 5.0])
    depth_m = make_array([1.0, 3.0, 2.0])
    right_m, height_m = projection.unproject_pixels(columns, rows, depth_m)
    np.testing.assert_allclose(right_m, [-1, 0, 1], atol=1e-6)
    np.testing.assert_allclose(height_m, [2, 1.25, 0.25], atol=1e-6)

    scale = projection.compute_pixels_per_meter(depth_m)
    np.testing.assert_allclose(projection.project_columns(right_m, scale), columns, atol=1e-6)
    np.testing.assert_allclose(projection.project_rows(1.25 - height_m, scale), rows, atol=1e-6)
    np.testing.assert_allclose(projection.compute_rows(projection.compute_down_slopes(rows)), rows, atol=1e-6)
    assert float(projection.compute_right_slopes(columns)[0]) == pytest.approx(-math.tan(math.radians(45)))


@pytest.mark.parametrize("edition_name", ["pointnav-2019", "multion-2021"])
def test_build_sensor_specs_describes_actual_observations(workspace, edition_name):
    edition = load_edition(edition_name)
    specs = build_sensor_specs(edition, edition.camera.resize_to_width(16))
    env = make_env(edition_name, size=16)
    observations, _ = env.reset(seed=0)
    env.close()
    assert set(observations) == set(specs)
    for key, spec in specs.items():
        value = observations[key][0]
        assert (value.shape, value.dtype.name) == (spec.shape, spec.dtype)
        assert np.all(value >= spec.low)
        assert np.all(value <= spec.high)
