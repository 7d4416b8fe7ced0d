import numpy as np
import pytest
import torch

from auxnav.configs.constants import FORWARD, LEFT, RIGHT, STOP
from auxnav.tasks.actuation import NoiselessActuation


@pytest.mark.parametrize("xp", [np, torch])
def test_noiseless_actuation_moves_by_step_size_and_turn_angle(edition, xp):
    actions = xp.asarray([FORWARD, FORWARD, LEFT, RIGHT, STOP])
    yaws = xp.asarray([0, np.pi / 2, 1, 1, 1], dtype=xp.float64)
    motion = NoiselessActuation(edition.embodiment).compute_motion(actions, yaws)
    assert motion.translation_m.dtype == xp.float32
    expected_translations_m = [(0, 0, -0.25), (-0.25, 0, 0), *[(0, 0, 0)] * 3]
    np.testing.assert_allclose(motion.translation_m, expected_translations_m, atol=1e-7)
    np.testing.assert_allclose(motion.rotation_rad, np.radians([0, 0, 10, -10, 0]))
