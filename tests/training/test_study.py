import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from auxnav.common.atomic_write import write_atomically
from auxnav.configs.edition import load_edition
from auxnav.configs.study import load_study
from auxnav.local_eval.reporting.statistics import compute_mean_curve
from auxnav.training.studies import scheduler
from auxnav.training.studies.report import build_report, interpolate_steps_to_target
from auxnav.training.studies.results import read_result, resume_results
from auxnav.training.studies.scheduler import train_to_next_evaluation
from tests.helpers.checkpoints import replace_scores
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.studies import (
    STUDY_DIRECTORY,
    TINY_STUDY_SETTINGS,
    collapse_spaces,
    open_study_results,
    write_short_edition,
    write_study,
)

pytestmark = pytest.mark.usefixtures("workspace", "small_inference_batch")


def raise_simulated_crash(*arguments, **options):
    raise RuntimeError("simulated crash")


def test_compute_mean_curve_uses_students_t_across_seeds():
    means, margins = compute_mean_curve(np.array([[0.1, 0.5], [0.2, 0.5], [0.3, 0.5]]))
    np.testing.assert_allclose([means, margins], [[0.2, 0.5], [4.303 * 0.1 / 3**0.5, 0]], atol=1e-4)
    means, margins = compute_mean_curve([[0.1, 0.5, np.nan], [0.3, np.nan, np.nan]])
    np.testing.assert_allclose([means, margins], [[0.2, 0.5, np.nan], [1.2706, np.nan, np.nan]], atol=1e-4)


@pytest.mark.parametrize(("target", "expected_steps"), [(0.1, 10), (0.5, 17.5), (0.8, 40), (0.9, None)])
def test_interpolate_steps_to_target_finds_first_crossing(target, expected_steps):
    assert (
        interpolate_steps_to_target((10, 20, 30, 40), np.array([0.2, 0.6, 0.5, 0.8]), target)
        == expected_steps
    )


def test_study_resumes_from_result_files_without_runs(run_cli, run_cli_expecting_error):
    command = write_study(seeds=1)
    train_to_next_evaluation(open_study_results()[0], STUDY_DIRECTORY)
    stdout = run_cli(*command, "--jobs", 1)
    expected_evaluations = [("none-seed0", "64"), ("taught-seed0", "32"), ("taught-seed0", "64")]
    assert re.findall(r"(\S+) at (\d+) steps", stdout) == expected_evaluations
    assert "generated houses" in stdout
    stored = json.loads((STUDY_DIRECTORY / "results/none-seed0.json").read_text())
    assert [point["trained_steps"] for point in stored["points"]] == [32, 64]
    assert stored["recipe"]["ppo"]["decay_steps"] == 64
    assert (STUDY_DIRECTORY / "runs/none-seed0/eval/val-64/summary.json").exists()

    shutil.rmtree(STUDY_DIRECTORY / "runs")
    spl_curves = {
        ("none", 0): (0.2, 0.4),
        ("taught", 0): (0.3, 0.7),
        ("none", 1): (0.2, 0.6),
        ("taught", 1): (0.5, 0.9),
    }
    for (arm, seed), spl_curve in spl_curves.items():
        stored = json.loads((STUDY_DIRECTORY / f"results/{arm}-seed0.json").read_text())
        stored["recipe"]["seed"] = seed
        stored["points"] = [
            {**point, "spl": spl} for point, spl in zip(stored["points"], spl_curve, strict=True)
        ]
        (STUDY_DIRECTORY / f"results/{arm}-seed{seed}.json").write_text(json.dumps(stored))
    assert "0 still to finish" in run_cli(*write_study())
    assert not (STUDY_DIRECTORY / "runs").exists()
    tables = collapse_spaces((STUDY_DIRECTORY / "tables.md").read_text())
    assert "| none | 20.0 ± 0.0 | 50.0 ± 127.1 |" in tables
    assert "| taught | 40 | 1.6× |" in tables
    assert Image.open(STUDY_DIRECTORY / "curves.png").width > 1000
    assert "`episodes` was 2 and is now 3" in run_cli_expecting_error(*write_study(episodes=3))


def test_train_to_next_evaluation_restarts_run_without_checkpoint(monkeypatch):
    write_study()
    result = train_to_next_evaluation(open_study_results()[0], STUDY_DIRECTORY)
    assert not list(STUDY_DIRECTORY.glob("runs/*/best.safetensors"))
    shutil.rmtree(STUDY_DIRECTORY / "runs")
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="simulated crash"):
        patch.setattr(scheduler, "evaluate", raise_simulated_crash)
        train_to_next_evaluation(result, STUDY_DIRECTORY)
    resumed_result = open_study_results()[0]
    assert not resumed_result.evaluations
    assert [
        point.step for point in train_to_next_evaluation(resumed_result, STUDY_DIRECTORY).evaluations
    ] == [32]


def test_load_study_resolves_paths_relative_to_defining_file():
    Path("recipe.yaml").write_text("extends: pointnav\nagent: {map: none}")
    write_study(recipe="recipe.yaml")
    Path("nested").mkdir()
    Path("nested/study.yaml").write_text("extends: ../mine.yaml")
    _, recipes = load_study("nested/study.yaml")
    assert recipes["none"].agent.map == "none"
    assert load_edition(recipes["none"].edition).max_steps == 6


def test_study_reports_partial_results(run_cli, run_cli_expecting_error):
    command = write_study(arms=dict.fromkeys("abcd"), seeds=3)
    assert "no scores" in run_cli_expecting_error(*command, "--report-only")
    spl_curves = {
        "a-seed0": (0.2, 0.4),
        "a-seed1": (0.2, 0.6),
        "a-seed2": (0.9,),
        "b-seed0": (0.3, 0.7),
        "c-seed1": (0.1,),
    }
    for result in open_study_results():
        if result.name in spl_curves:
            replace_scores(result, spl=spl_curves[result.name]).write_file(STUDY_DIRECTORY)
    tables = collapse_spaces(run_cli(*command, "--report-only"))
    assert "Only 3 of 12 runs are finished. There are no scores yet for d." in tables
    assert (
        "| a | 20.0 ± 0.0 | 50.0 ± 127.1 | 2 |\n| b | 30.0 | 70.0 | 1 |\n| c | 10.0 | | 1, unfinished |"
        in tables
    )
    assert "| b | 48 | 1.3× |\n| c | not reached yet |" in tables
    assert not (STUDY_DIRECTORY / "runs").exists()
    command = write_study(arms=dict.fromkeys("abc"), baseline="c")
    assert "c has no finished run" in run_cli(*command, "--report-only")


@pytest.mark.parametrize(
    ("baseline_curve", "arm_curve", "expected_cells"),
    [
        ((0.2, 0.4), (0.5, 0.6), "≤ 32 | ≥ 2.0×"),
        ((0.4, 0.4), (0.2, 0.6), "48 | ≤ 0.7×"),
        ((0.4, 0.4), (0.5, 0.6), "≤ 32 |"),
        ((0.2, 0.4), (0.1, 0.3), "not reached |"),
    ],
)
def test_build_report_marks_bounds_on_steps(baseline_curve, arm_curve, expected_cells):
    write_study(seeds=1)
    baseline_result, arm_result = open_study_results()
    results = [replace_scores(baseline_result, spl=baseline_curve), replace_scores(arm_result, spl=arm_curve)]
    assert collapse_spaces(build_report(results, "none").paragraphs[-1]).endswith(
        f"| taught | {expected_cells} |"
    )


def test_study_trains_selected_arms_and_reports_each_finished_run(
    run_cli_expecting_error, inline_study_workers, monkeypatch
):
    def crash_on_second_seed(result, study_directory):
        if result.recipe.seed:
            raise_simulated_crash()
        return train_to_next_evaluation(result, study_directory)

    command = write_study(steps=[32])
    message = run_cli_expecting_error(*command, "--arms", "none,tought")
    assert "has no arm `tought`. Name some of: none,taught" in message
    monkeypatch.setattr(scheduler, "train_to_next_evaluation", crash_on_second_seed)
    assert "simulated crash" in run_cli_expecting_error(*command, "--arms", "taught", "--jobs", 1)
    assert [path.name for path in STUDY_DIRECTORY.glob("runs/*")] == ["taught-seed0"]
    assert "Only 1 of 4 runs are finished" in (STUDY_DIRECTORY / "tables.md").read_text()


@pytest.mark.parametrize(
    ("relative_path", "expected"),
    [
        ("results/other-seed0.json", "belongs to the arm other"),
        ("runs/other-seed1/last.safetensors", "belongs to the arm other"),
        ("tables.md", "not written by auxnav study"),
    ],
)
def test_study_rejects_directory_with_foreign_file(run_cli_expecting_error, relative_path, expected):
    write_atomically(STUDY_DIRECTORY / relative_path, b"foreign")
    assert expected in run_cli_expecting_error(*write_study())
    files = [path for path in STUDY_DIRECTORY.rglob("*") if path.is_file() and path.suffix != ".lock"]
    assert files == [STUDY_DIRECTORY / relative_path]


def test_resume_results_accepts_format_1_file(tmp_path):
    fixture_path = REPOSITORY_ROOT / "tests/data/format_compatibility/results-1/taught-seed0.json"
    result = read_result(fixture_path)
    assert result.name == "taught-seed0"
    assert result.is_finished
    assert result.edition == load_edition("pointnav")
    assert [(point.step, point.collisions) for point in result.evaluations] == [(32, 1), (64, 1)]
    write_atomically(result.get_result_path(tmp_path), fixture_path.read_bytes())
    assert resume_results([result.model_copy(update={"evaluations": ()})], tmp_path) == [result]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"steps": [64, 32]}, "must be strictly increasing"),
        ({"baseline": "plain"}, "must be one of `arms`"),
        ({"arms": {"../a": None}}, "../a"),
        ({"arms": {"a": {"ppo": {"epoch": 2}}}}, "arm a: unknown key `ppo.epoch`"),
        ({"arms": {"a": {"seed": 2}}}, "sets `seed`"),
        ({"arms": {"a": None, "b": {"tasks": {"direction": 1}}}}, "needs MultiON"),
        ({"arms": {"a": {"reward.coverage": 0.1}}}, "`reward.coverage` has no effect on PointNav"),
        ({"arms": {"a": {"ppo.decay_steps": 32}}}, "the learning rate is zero"),
        ({"seed": 3}, "Did you mean `seeds`"),
    ],
)
def test_study_rejects_invalid_settings_before_training(run_cli_expecting_error, changes, expected):
    assert expected in run_cli_expecting_error(*write_study(**changes))
    assert not Path("runs").exists()


def test_study_runs_documented_task_from_another_directory(run_cli):
    directory = Path("ideas")
    directory.mkdir()
    page = (REPOSITORY_ROOT / "docs/adding-a-task.md").read_text()
    (directory / "bump.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    content = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    content |= {"settings": TINY_STUDY_SETTINGS, "steps": [32], "seeds": 1, "episodes": 1}
    write_short_edition(directory)
    (directory / "study.yaml").write_text(yaml.safe_dump(content))
    run_cli("study", directory / "study.yaml", "--out", "out", "--jobs", 2)
    assert "loss/bump" in Path("out/runs/bump-seed0/metrics.jsonl").read_text()
    assert Path("out/curves.png").exists()


def test_study_plots_dataset_name_with_dollar_signs(run_cli):
    command = write_study(seeds=1)
    dataset_name = r"scans $\unknown^$ of $HOME"
    for result in open_study_results():
        evaluated_result = replace_scores(result, spl=(0.2, 0.4))
        evaluated_result.model_copy(update={"dataset_name": dataset_name}).write_file(STUDY_DIRECTORY)
    assert dataset_name in run_cli(*command, "--report-only")
    assert Image.open(STUDY_DIRECTORY / "curves.png").width > 1000
