"""The noise models and the pitched camera, against habitat-sim's own."""

import subprocess

import numpy as np
import pytest
from scipy.stats import ks_2samp

from auxnav.configs.constants import FORWARD, LEFT, RIGHT
from auxnav.configs.recipe import SimulatorSettings
from auxnav.simulator.habitat.interpreter import build_launch_command, find_selected_interpreter
from auxnav.tasks.noise.redwood_table import TABLE_VARIABLE, load_redwood_table
from tests.helpers.environments import start_env
from tests.helpers.episodes import load_episodes
from tests.helpers.markers import BACKENDS, needs_habitat, needs_public_reference
from tests.helpers.noise import add_sensor_noise, make_noisy_edition, sample_motions
from tests.helpers.paths import PUBLIC_REFERENCE_DIRECTORY, REPOSITORY_ROOT

MIN_P_VALUE = 1e-3
FRAME_COUNT = 24
RGB_LEVELS = (0, 12, 128, 250)


def build_rgb_frames():
    """Return one frame with a horizontal band for each of RGB_LEVELS."""
    return np.broadcast_to(np.repeat(np.uint8(RGB_LEVELS), 90)[:, None, None], (1, 360, 640, 3)).copy()


def build_depth_frames():
    """Return a ramp from 0 to 11 m, with a checkerboard of 3-pixel squares that jitter and halving move."""
    rows, columns = np.mgrid[:360, :640]
    depth_m = (columns + 3 * rows) % 701 / 700 * 11 + 0.3 * ((rows // 3 + columns // 3) % 2)
    return np.broadcast_to(np.float32(depth_m), (FRAME_COUNT, 360, 640))


@pytest.fixture(scope="module")
def habitat_samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("noise")
    np.savez(directory / "inputs.npz", rgb=build_rgb_frames(), depth_m=build_depth_frames())
    command = build_launch_command(find_selected_interpreter(), "serve")
    script = REPOSITORY_ROOT / "tests/helpers/habitat_scripts/sample_noise.py"
    subprocess.run([command.arguments[0], script], env=command.environment, cwd=directory, check=True)
    return np.load(directory / "samples.npz")


@needs_habitat
@pytest.mark.parametrize(
    ("controller", "turn_angle_deg"), [("proportional", 30), ("ilqr", 10), ("movebase", 10)]
)
@pytest.mark.parametrize(("action", "action_name"), [(FORWARD, "forward"), (LEFT, "left"), (RIGHT, "right")])
def test_actuation_noise_matches_habitat_sim(
    habitat_samples, controller, turn_angle_deg, action, action_name
):
    expected = habitat_samples[f"{controller}/{action_name}"]
    actual = sample_motions(action, 20_000, controller, turn_angle_deg)
    # Rounding makes a component without variance equal in both.
    assert ks_2samp(actual.round(6), expected.round(6)).pvalue.min() > MIN_P_VALUE


@needs_habitat
def test_rgb_noise_matches_habitat_sim(habitat_samples):
    actual = add_sensor_noise(make_noisy_edition(rgb="gaussian"), "rgb", build_rgb_frames())
    bands = actual.reshape(len(RGB_LEVELS), -1)
    expected_bands = habitat_samples["rgb"].reshape(len(RGB_LEVELS), -1)
    assert ks_2samp(bands, expected_bands, axis=1).pvalue.min() > MIN_P_VALUE


@needs_habitat
@pytest.mark.parametrize("model_name", ["redwood", "redwood-2020"])
def test_depth_noise_matches_habitat_sim(habitat_samples, monkeypatch, model_name):
    monkeypatch.delenv(TABLE_VARIABLE, raising=False)
    assert load_redwood_table().name == "redwood"
    actual = add_sensor_noise(make_noisy_edition(depth=model_name), "depth", build_depth_frames())
    expected = habitat_samples[model_name]
    expected = np.where(expected > 0.1, expected.clip(max=10), 0)

    # Each sample is compared with a held-out frame of habitat-sim, so that an error in one pixel's
    # distribution is not hidden by the other pixels. Disparities are integers, or 0 without a reading.
    def compute_disparities(depth_m):
        return np.rint(281.04 / np.where(depth_m > 0, depth_m, np.inf))

    half = FRAME_COUNT // 2
    references = compute_disparities(expected[:half])
    errors = compute_disparities(actual[half:]) - references
    expected_errors = compute_disparities(expected[half:]) - references
    assert ks_2samp(errors.ravel(), expected_errors.ravel()).pvalue > MIN_P_VALUE
    assert (np.abs(np.median(actual, 0) - np.median(expected, 0)) < 1e-4).mean() > 0.85


@needs_public_reference
@pytest.mark.parametrize("backend", BACKENDS)
def test_pitched_frames_match_habitat(backend):
    case_directory = PUBLIC_REFERENCE_DIRECTORY / "cases/pitched-two-storey"
    episodes = load_episodes(case_directory / "episodes.json.gz", PUBLIC_REFERENCE_DIRECTORY / "scenes")
    settings = SimulatorSettings(backend=backend)
    env = start_env(make_noisy_edition(), episodes, ("rgb", "depth"), simulation=settings)
    observations = env.get_observations(env.env_indices)
    env.close()
    expected = np.load(case_directory / "frames.npz")
    for index in range(3):
        assert np.abs(observations["rgb"][index].astype(int) - expected[f"{index}/rgb"]).mean() < 1
        depth_errors_m = np.abs(observations["depth"][index] - expected[f"{index}/depth"]) * 9.9
        assert (depth_errors_m < 0.02).mean() > 0.998
