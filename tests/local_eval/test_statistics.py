"""Confidence intervals, checked by simulation and against SciPy."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from auxnav.local_eval.reporting.statistics import compute_interval, compute_mean_curve
from auxnav.local_eval.summary import summarize_scores
from auxnav.tasks.measures import SCORE_KEYS
from tests.helpers.episodes import make_pointnav_episode, write_gzipped_episodes

TRIAL_COUNT = 300
BASELINE_SUCCESS = 0.97
MEAN_EFFICIENCY = 0.9


def sample_scores(rng, score_type, scene_count, mean_success, correlation):
    """Return scores, their scene indices and their population mean. Success rates are beta-distributed."""
    concentration = 1 / correlation - 1
    rates = rng.beta(mean_success * concentration, (1 - mean_success) * concentration, scene_count)
    sizes = rng.integers(1, 100, scene_count) if score_type == "unequal_scenes" else 30
    scene_indices = np.repeat(np.arange(scene_count), sizes)
    difficulty = rng.random(len(scene_indices))
    success = (difficulty < rates[scene_indices]).astype(float)
    if score_type == "spl":
        return success * rng.beta(9, 1, len(success)), scene_indices, mean_success * MEAN_EFFICIENCY
    if score_type == "paired_difference":
        return success - (difficulty < BASELINE_SUCCESS), scene_indices, mean_success - BASELINE_SUCCESS
    return success, scene_indices, mean_success


@pytest.mark.parametrize("score_type", ["success", "spl", "paired_difference", "unequal_scenes"])
@pytest.mark.parametrize(("mean_success", "correlation"), [(0.6, 0.2), (0.95, 0.3)])
def test_compute_interval_covers_population_mean(score_type, mean_success, correlation):
    rng = np.random.default_rng(0)
    value_range = (-1, 1) if score_type == "paired_difference" else (0, 1)
    for scene_count in (2, 3, 8, 20):
        covered_count = 0
        for _ in range(TRIAL_COUNT):
            scores, scene_indices, mean = sample_scores(
                rng, score_type, scene_count, mean_success, correlation
            )
            lower, upper = compute_interval(scores, scene_indices, value_range)
            covered_count += lower <= mean <= upper
        assert covered_count / TRIAL_COUNT >= 0.93, scene_count


@pytest.mark.parametrize(("success_count", "episode_count"), [(12, 12), (0, 12), (45, 50), (200, 400)])
def test_compute_interval_approximates_clopper_pearson_for_independent_episodes(success_count, episode_count):
    scores = (np.arange(episode_count) < success_count).astype(float)
    expected = stats.binomtest(success_count, episode_count).proportion_ci()
    tolerance = 0.6 / episode_count
    assert compute_interval(scores, np.arange(episode_count)) == pytest.approx(tuple(expected), abs=tolerance)


def test_compute_interval_approximates_students_t_for_many_scenes():
    scene_means = np.random.default_rng(0).uniform(0.2, 0.8, 100)
    expected = stats.ttest_1samp(scene_means, 0).confidence_interval()
    interval = compute_interval(np.repeat(scene_means, 20), np.repeat(np.arange(100), 20))
    assert interval == pytest.approx(tuple(expected), abs=0.002)


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4)), min_size=1, max_size=40))
def test_compute_interval_contains_sample_mean_and_has_width(entries):
    scores, scenes = map(np.array, zip(*entries, strict=True))
    lower, upper = compute_interval(scores, np.unique(scenes, return_inverse=True)[1])
    assert 0 <= lower <= scores.mean() + 1e-12
    assert scores.mean() - 1e-12 <= upper <= 1
    assert upper - lower > 0.01


def test_compute_mean_curve_matches_scipy_and_ignores_missing_values():
    curve = compute_mean_curve(
        [[0.1, 0.5, np.nan, np.nan], [0.4, np.nan, 0.2, np.nan], [0.9, 0.6, np.nan, np.nan]]
    )
    np.testing.assert_allclose(curve.means, [1.4 / 3, 0.55, 0.2, np.nan])
    for point_index, samples in enumerate([[0.1, 0.4, 0.9], [0.5, 0.6]]):
        lower, upper = stats.ttest_1samp(samples, 0).confidence_interval()
        assert curve.margins[point_index] == pytest.approx((upper - lower) / 2)
    assert np.isnan(curve.margins[2:]).all()


def test_summarize_scores_merges_equivalent_scene_paths():
    scene_ids = ["houses/a.glb", "./houses/a.glb", "data/scene_datasets/houses/a.glb"]
    summary = summarize_scores(
        [{"scene_id": scene_id, **dict.fromkeys(SCORE_KEYS, 1)} for scene_id in scene_ids]
    )
    assert (summary["scene_count"], summary["resampled"]) == (1, "episodes")


def test_eval_and_report_merge_links_to_one_scene(run_cli, workspace, corridor_scene):
    Path("link").symlink_to(corridor_scene.parent)
    scene_ids = [corridor_scene.name, str(corridor_scene), str(workspace / "link" / corridor_scene.name)]
    write_gzipped_episodes(
        Path("e.json.gz"), *(make_pointnav_episode(scene_id=scene_id) for scene_id in scene_ids * 4)
    )
    stdout = run_cli(
        "eval", "oracle", "--episodes", "e.json.gz", "--scenes", corridor_scene.parent, "--out", "out"
    )
    assert json.loads(Path("out/summary.json").read_text())["scene_count"] == 1
    assert "0.690 to 1.000" in stdout
    run_cli("report", "out")
    assert "0.690 to 1.000" in Path("runs/comparison.html").read_text()
