"""Each mesh format and object placement, against what habitat-sim rendered for the same files."""

import numpy as np
import pytest

from tests.helpers.mesh_cases import CAMERA, CASES, POSES, RECORDING
from tests.helpers.scene_files import make_renderer


@pytest.mark.parametrize("name", CASES)
def test_render_matches_the_habitat_sim_recording(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with np.load(RECORDING) as recording:
        sensors = [key for key in ("depth", "rgb") if f"{name}/{key}" in recording]
        expected = {key: recording[f"{name}/{key}"] for key in sensors}
    actual = make_renderer([CASES[name]()], CAMERA, sensors).render([0] * len(POSES[0]), *POSES)
    assert (expected["depth"] > 0).mean() > 0.05
    depth_errors_m = np.abs(actual["depth"] - expected["depth"]) * CAMERA.max_depth
    assert (depth_errors_m < 0.02).mean(axis=(1, 2, 3)).min() >= 0.995
    if "rgb" in expected:
        assert np.abs(actual["rgb"].astype(int) - expected["rgb"]).mean(axis=(1, 2, 3)).max() <= 1
