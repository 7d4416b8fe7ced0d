"""Every command continues from the files that a release wrote.

`workspace-1.tar.xz` is a working directory of commit 2a53908, and must never be regenerated. It contains
generated data, a run that was interrupted at step 64 of 128, two evaluations (one with a video and
observations), a comparison page, a study with one of two arms finished, an analysis and an export.
"""

import json
import tarfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.helpers.commands import read_json_lines
from tests.helpers.paths import REPOSITORY_ROOT

ARCHIVE = REPOSITORY_ROOT / "tests/data/format_compatibility/workspace-1.tar.xz"
CHECKPOINT = "runs/tiny/last.safetensors"
ORACLE_EVALUATION = "eval", "oracle", "--limit", 1, "--edition", "pointnav-small", "--out", "runs/oracle"
# Logged at step 96 when commit 2a53908 resumed the interrupted run itself.
RESUMED_METRICS = {
    "loss/value": 0.028430309146642685,
    "loss/entropy": 1.2279534339904785,
    "loss/inverse_dynamics": 1.3927987813949585,
    "loss/path_length": 168.1417236328125,
    "loss/quantised_depth": 2.0624146461486816,
    "loss/teacher": 1.1343271732330322,
    "gradient/total": 0.7277098298072815,
}
# Logged at step 128. It depends on the optimizer state that the resume restored.
FINAL_VALUE_LOSS = 0.07588624209165573


@pytest.fixture(autouse=True)
def stored_workspace(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


def test_train_resumes_interrupted_run_with_released_losses(run_cli):
    stored_data = read_files("data")
    assert "from step 64" in run_cli("train", "tiny.yaml")

    updates = read_json_lines("runs/tiny/metrics.jsonl")
    assert [update["step"] for update in updates] == [32, 64, 96, 128]
    # The tolerance allows for other CPUs' matrix kernels.
    assert {key: updates[2][key] for key in RESUMED_METRICS} == pytest.approx(RESUMED_METRICS, rel=1e-4)
    assert updates[3]["loss/value"] == pytest.approx(FINAL_VALUE_LOSS, rel=1e-4)
    assert read_files("data") == stored_data


def test_eval_replaces_stored_evaluation_with_equal_results(run_cli):
    directory = Path("runs/tiny/eval/val")
    stored_episodes = read_json_lines(directory / "episodes.jsonl")
    stored_summary = read_summary(directory)
    run_cli("eval", CHECKPOINT, "--limit", 2, "--out", directory)

    assert read_json_lines(directory / "episodes.jsonl") == stored_episodes
    summary = read_summary(directory)
    assert set(stored_summary) <= set(summary)
    for key in ("edition", "episodes", "spl", "trained_steps", "data", "episode_file"):
        assert summary[key] == stored_summary[key]
    assert stored_summary["digests"].items() <= summary["digests"].items()


def test_eval_removes_stored_media_and_keeps_user_files(run_cli):
    Path("runs/oracle/videos/notes.txt").write_text("user's notes")
    run_cli(*ORACLE_EVALUATION)

    assert not Path("runs/oracle/videos/0.mp4").exists()
    assert not Path("runs/oracle/observations/0.npz").exists()
    assert Path("runs/oracle/videos/notes.txt").read_text() == "user's notes"


def test_eval_replays_stored_episodes(run_cli):
    agent = "replay:runs/oracle/episodes.jsonl"
    run_cli("eval", agent, "--limit", 1, "--edition", "pointnav-small", "--out", "replayed")

    assert read_json_lines("replayed/episodes.jsonl") == read_json_lines("runs/oracle/episodes.jsonl")


def test_report_pairs_stored_and_new_evaluations(run_cli):
    run_cli("eval", "oracle", "--limit", 2, "--out", "new")
    stdout = run_cli("report", "runs/tiny", "new")

    assert stdout.count("2 episodes") == 1
    assert "new" in Path("runs/comparison.html").read_text()


def test_study_keeps_stored_result_and_trains_missing_arm(run_cli, inline_study_workers):
    directory = Path("runs/studies/study")
    stored_result = (directory / "results/plain-seed0.json").read_bytes()
    run_cli("study", "study.yaml", "--jobs", 1)

    assert (directory / "results/plain-seed0.json").read_bytes() == stored_result
    tables = (directory / "tables.md").read_text()
    assert "plain" in tables
    assert "slow" in tables


def test_analyse_replaces_stored_analysis(run_cli):
    path = Path("runs/analyses/study/collisions.md")
    stored_rows = [line for line in path.read_text().splitlines() if line.startswith("| plain")]
    run_cli("analyse", "collisions", "runs/studies/study", "--jobs", 1)

    assert len(stored_rows) == 2
    assert [line for line in path.read_text().splitlines() if line.startswith("| plain")] == stored_rows


@pytest.mark.skipif(not find_spec("onnxruntime"), reason="onnxruntime is not installed")
def test_export_replaces_stored_export(run_cli):
    path = Path("build/submission/agent/agent.json")
    stored_manifest = json.loads(path.read_text())
    run_cli("export", CHECKPOINT, "--limit", 1)

    assert stored_manifest.items() <= json.loads(path.read_text()).items()
    assert not Path("build/submission/runtime/graph.py").exists()


def test_data_generate_keeps_stored_dataset(run_cli):
    stored_data = read_files("data")
    run_cli("data", "generate", "--train", 1, "--val", 1, "--test", 1)

    assert stored_data.items() <= read_files("data").items()
