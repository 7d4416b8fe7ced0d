import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest, truncnorm

from auxnav import InputError
from auxnav.configs.constants import FORWARD, LEFT, RIGHT, STOP
from auxnav.configs.noise import compute_mean_motions
from auxnav.tasks.noise.random_keys import derive_keys
from auxnav.tasks.noise.redwood_table import TABLE_VARIABLE, load_redwood_table, synthesize_table
from tests.helpers.markers import needs_public_reference
from tests.helpers.noise import add_sensor_noise, make_noisy_edition, sample_motions
from tests.helpers.paths import PUBLIC_REFERENCE_DIRECTORY

REDWOOD_TABLE_PATH = PUBLIC_REFERENCE_DIRECTORY / "public/redwood-depth-dist-model.npy"
# The mean, standard deviation, minimum and maximum of the challenge's forward, rightward and yaw errors.
FORWARD_ERRORS = (
    (0.0085, 0.0413, -0.1170, 0.1340),
    (0.0210, 0.0748, -0.2065, 0.2485),
    (0.0155, 0.0795, -0.2264, 0.2574),
)
TURN_ERRORS = (
    (0.0005, 0.0156, -0.0469, 0.0479),
    (0.0025, 0.0312, -0.0924, 0.0974),
    (0.0215, 0.0643, -0.1741, 0.2171),
)


@pytest.fixture(autouse=True)
def select_synthetic_table(monkeypatch):
    monkeypatch.setenv(TABLE_VARIABLE, "synthetic")


@given(st.integers(-(2**63), 2**63 - 1), st.integers(0, 2**40))
def test_derive_keys_equals_unsigned_splitmix64_in_numpy_and_torch(key, counter):
    bits = (key ^ (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    for xp in (np, torch):
        assert derive_keys(xp.asarray([key]), xp.asarray([counter])).item() % 2**64 == bits ^ bits >> 31


@pytest.mark.parametrize(
    ("action", "command", "yaw_sign", "expected"),
    [
        (FORWARD, (0.25, 0, 0), 1, FORWARD_ERRORS),
        (LEFT, (0, 0, np.pi / 6), 1, TURN_ERRORS),
        (RIGHT, (0, 0, -np.pi / 6), -1, TURN_ERRORS),
    ],
)
def test_noisy_actuation_has_challenge_moments(action, command, yaw_sign, expected):
    errors = (sample_motions(action, 200_000) - command) * (1, 1, yaw_sign)
    actual = np.column_stack([errors.mean(0), errors.std(0), errors.min(0), errors.max(0)])
    np.testing.assert_allclose(actual, expected, atol=5e-4)
    np.testing.assert_allclose(np.corrcoef(errors.T), np.eye(3), atol=0.01)


def test_noisy_actuation_truncates_undershoot_of_small_turn():
    errors_rad = (sample_motions(LEFT, 50_000, turn_angle_deg=10)[:, 2] - np.radians(10)) / 0.5
    deviation = np.sqrt(0.017)
    expected = truncnorm((-0.95 * np.radians(10) - 0.043) / deviation, 3, 0.043, deviation)
    assert kstest(errors_rad, expected.cdf).pvalue > 0.01
    edition = make_noisy_edition("pointnav", actuation="proportional")
    mean_turn_rad = compute_mean_motions(edition.embodiment, edition.noise)[LEFT][2]
    assert mean_turn_rad == pytest.approx(np.radians(10) + 0.5 * expected.mean())


def test_noisy_actuation_does_not_move_on_stop():
    assert not sample_motions(STOP, 100).any()


def test_rgb_noise_is_independent_between_channels_pixels_and_frames():
    frames = add_sensor_noise(
        make_noisy_edition(rgb="gaussian"), "rgb", np.full((2, 360, 640, 3), 128, np.uint8)
    )
    assert frames.mean() == pytest.approx(127.5, abs=0.1)  # The result is rounded down.
    assert frames.std() == pytest.approx(25.5, abs=0.1)
    neighbors = [frames[0, 1:, 1:, 0], frames[0, 1:, 1:, 1], frames[0, 1:, 1:, 2], frames[1, 1:, 1:, 0]]
    neighbors += [frames[0, :-1, 1:, 0], frames[0, 1:, :-1, 0]]
    np.testing.assert_allclose(np.corrcoef(np.reshape(neighbors, (6, -1))), np.eye(6), atol=0.01)


@pytest.mark.parametrize("level", [0, 20, 128, 255])
def test_rgb_noise_of_small_frame_matches_averaged_full_frame(level):
    edition = make_noisy_edition(rgb="gaussian")
    full_frame = add_sensor_noise(edition, "rgb", np.full((1, 360, 640, 3), level, np.uint8))
    expected = full_frame.reshape(90, 4, 160, 4, 3).mean((1, 3))
    actual = add_sensor_noise(edition, "rgb", np.full((1, 90, 160, 3), level, np.uint8))
    assert actual.mean() == pytest.approx(expected.mean(), abs=0.15)
    assert actual.std() == pytest.approx(expected.std(), rel=0.03)


def test_depth_noise_of_small_frame_equals_sampled_full_frame():
    edition = make_noisy_edition(depth="redwood-2020")
    depth_m = np.random.default_rng(0).uniform(0, 11, (2, 36, 64))
    expected = add_sensor_noise(edition, "depth", depth_m.repeat(10, 1).repeat(10, 2))[:, 5::10, 5::10]
    np.testing.assert_array_equal(add_sensor_noise(edition, "depth", depth_m), expected)


@pytest.mark.parametrize(
    "table", ["synthetic", pytest.param(str(REDWOOD_TABLE_PATH), marks=needs_public_reference, id="redwood")]
)
@pytest.mark.parametrize(
    ("model_name", "right_border_px", "relative_error"), [("redwood", 32, 0.003), ("redwood-2020", 0, 0.02)]
)
def test_depth_noise_has_borders_spread_and_levels(
    monkeypatch, table, model_name, right_border_px, relative_error
):
    monkeypatch.setenv(TABLE_VARIABLE, table)
    true_depths_m = np.float32([1.001, 5, 10, 0])
    frames = np.broadcast_to(true_depths_m[:, None, None], (4, 360, 640))
    near, far, out_of_range, background = add_sensor_noise(
        make_noisy_edition(depth=model_name), "depth", frames
    )
    has_reading = far > 0
    assert np.flatnonzero(has_reading.mean(1) > 0.5)[[0, -1]].tolist() == [9, 350]
    assert np.flatnonzero(has_reading.mean(0) > 0.5)[[0, -1]].tolist() == [8, 639 - right_border_px]
    assert near[20:340, 20:600].std() == pytest.approx(relative_error, rel=0.3)
    disparities = 281.04 / far[20:340, 20:600]
    np.testing.assert_allclose(disparities, disparities.round(), atol=1e-3)
    assert not out_of_range.any()
    assert not background.any()


def test_depth_noise_precedes_clipping_to_a_shorter_range():
    frames = np.broadcast_to(np.float32([0.3, 7, 10.5])[:, None, None], (3, 256, 256))
    depths_m = add_sensor_noise(make_noisy_edition("multion-2020", depth="redwood"), "depth", frames)
    assert depths_m[:, 128, 128].tolist() == [0, 5, 0]


@needs_public_reference
def test_load_redwood_table_names_its_source(monkeypatch, tmp_path, without_habitat):
    monkeypatch.setenv(TABLE_VARIABLE, str(REDWOOD_TABLE_PATH))
    assert load_redwood_table().name == "redwood"
    np.save(tmp_path / "custom.npy", synthesize_table().rows)
    monkeypatch.setenv(TABLE_VARIABLE, str(tmp_path / "custom.npy"))
    assert load_redwood_table().name.startswith("custom-")
    monkeypatch.delenv(TABLE_VARIABLE)
    assert load_redwood_table().name == "synthetic"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "no such depth calibration table"),
        (b"", "not a valid"),
        (np.ones((80, 80)), r"expected \(80, 400\) floats"),
        (np.full((80, 400), np.nan), "not between 0 and 100"),
        (np.array([{}]), "not a valid"),
    ],
)
def test_load_redwood_table_rejects_invalid_file(monkeypatch, tmp_path, content, reason):
    path = tmp_path / "table.npy"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    monkeypatch.setenv(TABLE_VARIABLE, str(path))
    with pytest.raises(InputError, match=reason):
        load_redwood_table()
