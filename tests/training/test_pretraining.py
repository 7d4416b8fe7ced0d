import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.common.errors import OutputError
from auxnav.configs.constants import LEFT, RIGHT
from auxnav.training.analysis import offline_training
from auxnav.training.analysis.offline_training import (
    compute_task_losses,
    find_next_rows,
    fit_encoder,
    record_frames,
)
from auxnav.training.analysis.pretraining import PRETRAINING_TASKS, read_final_losses
from auxnav.training.auxiliary.quantised_depth import quantize_depth
from auxnav.training.model import TrainingModel
from auxnav.training.studies.results import read_result
from tests.helpers.studies import (
    STUDY_DIRECTORY,
    TINY_STUDY_SETTINGS,
    find_single_run,
    update_stored_task,
    write_short_edition,
    write_study,
    write_untrained_run,
)

pytestmark = pytest.mark.usefixtures("workspace")

ARMS = {
    "none": {"tasks": {"teacher": 1}},
    "depth": {"tasks": {"teacher": 1, "quantised_depth": 1}},
    "inverse": {"tasks": {"teacher": 1, "inverse_dynamics": 1}},
    "path": {"tasks": {"teacher": 1, "path_length": 1}},
    "pair": {"tasks": {"teacher": 1, "path_length": 1, "quantised_depth": 1}},
}


def list_pretrained_modules(result):
    """Return the policy's submodules whose initial checkpoint differs from their random initialization."""
    random_weights = TrainingModel(result.recipe, result.edition).policy.state_dict()
    pretrained_weights = load_checkpoint(Path(result.recipe.initial_checkpoint)).get_tensors("policy.")
    return {
        name.split(".")[0]
        for name, tensor in random_weights.items()
        if not tensor.equal(pretrained_weights[name])
    }


def test_analyses_accept_trained_study_and_pretraining_resumes(run_cli, inline_study_workers, monkeypatch):
    run_cli(*write_study(settings={**TINY_STUDY_SETTINGS, "tasks": {}}, arms=ARMS, steps=[32], seeds=1))
    monkeypatch.setattr(offline_training, "_MAX_EPOCH_COUNT", 2)
    options = ("--limit", 3, "--out", "out")
    stdout = run_cli("analyse", "position", *STUDY_DIRECTORY.glob("runs/[nd]*"), *options)
    assert all(
        f"| {arm}: {predictor} " in stdout for arm in ("none", "depth") for predictor in ("probe", "origin")
    )
    stdout = run_cli("analyse", "openness", STUDY_DIRECTORY, *options)
    assert "| path " in stdout
    assert "without that head are omitted: none and depth and inverse" in stdout

    command = ("analyse", "pretraining", STUDY_DIRECTORY, *options)
    stdout = run_cli(*command)
    assert stdout.count("Recording") == 1
    assert "pretrained-pair" not in stdout
    for arm in ("depth", "inverse", "path"):
        result = read_result(Path(f"out/pretraining/results/pretrained-{arm}-seed0.json"))
        assert result.is_finished
        assert list(result.recipe.tasks) == ["teacher"]
        assert f"| {result.arm} " in stdout
        assert list_pretrained_modules(result) == {"encoder"}
    tables = Path("out/pretraining.md").read_text()
    assert "generated houses" in tables
    assert " steps: " not in run_cli(*command)
    assert Path("out/pretraining.md").read_text() == tables

    # A run that was interrupted after pretraining reuses its encoder.
    shutil.rmtree("out/pretraining/runs")
    Path("out/pretraining/results/pretrained-path-seed0.json").unlink()
    stdout = run_cli(*command)
    assert "Pretraining" not in stdout
    assert stdout.count(" steps: ") == 1
    assert len(list(Path("out").glob("*.png"))) == 3


def test_analyze_pretraining_accepts_single_run_and_rejects_stale_encoder(
    run_cli, run_cli_expecting_error, inline_study_workers, monkeypatch
):
    write_short_edition()
    monkeypatch.setattr(offline_training, "_MAX_EPOCH_COUNT", 1)
    overrides = (
        "edition=short.yaml",
        "ppo={environments: 4, rollout_steps: 8, minibatches: 2}",
        "validation.episodes=1",
        "agent.hidden_size=16",
    )
    run_cli("train", "pointnav", *overrides, "--steps", 60, "--out", "a")
    command = ("analyse", "pretraining", "a", "--limit", 2)
    expected_evaluations = [("a-seed0", "64"), ("pretrained-a-seed0", "64")]
    assert re.findall(r"(\S+) at (\d+) steps", run_cli(*command)) == expected_evaluations
    update_stored_task("a", "path_length", weight=0.123)
    assert "pretrained for another run: `tasks.path_length.weight`" in run_cli_expecting_error(*command)


def test_read_final_losses_averages_last_updates_before_checkpoint():
    write_untrained_run("a", "pointnav", "tasks={}", "tasks.path_length=1", step=40)
    lines = [
        json.dumps({"step": step, "seconds": 1, "loss/path_length": 100 - step}) for step in range(1, 45)
    ]
    Path("a/metrics.jsonl").write_text("\n".join([*lines, '{"step": 45, "lo']))
    assert read_final_losses(find_single_run("a")) == {"path_length": 60.5}


def test_find_next_rows_follows_interleaved_episodes():
    assert find_next_rows(np.array([5, 2, 5, 5, 2, 9])).tolist() == [2, 4, 3, -1, -1, -1]


def test_record_frames_aligns_actions_and_fit_encoder_reaches_targets(workspace):
    run = find_single_run(write_untrained_run("a"))
    frames = record_frames(run, 70, 10, workspace)
    rows = np.flatnonzero(frames["next_row"] >= 0)
    next_rows = frames["next_row"][rows]
    assert (len(frames["next_row"]), len(rows)) == (70, 60)
    bearings_deg = np.degrees(np.arctan2(frames["goal"][:, 2], frames["goal"][:, 1]))
    turns_deg = (bearings_deg[rows] - bearings_deg[next_rows] + 180) % 360 - 180
    for action, expected_turn_deg in ((LEFT, 10), (RIGHT, -10)):
        np.testing.assert_allclose(turns_deg[frames["actions"][rows] == action], expected_turn_deg, atol=0.01)
    depth = torch.tensor(frames["depth"])
    assert quantize_depth(torch.tensor(frames["coarse_depth"])).equal(quantize_depth(depth[..., 0]))

    model = TrainingModel(run.recipe, run.edition)
    initial_losses = compute_task_losses(model, frames, np.arange(70), PRETRAINING_TASKS)
    goals = torch.tensor(frames["goal"])
    embeddings = model.policy.encoder(model.policy.preprocessor.normalize_images({"depth": depth})).embedding
    logits = model.tasks["inverse_dynamics"].head(
        torch.cat([embeddings[rows], goals[rows], goals[next_rows]], 1)
    )
    expected_loss = functional.cross_entropy(logits, torch.tensor(frames["actions"][rows]))
    torch.testing.assert_close(initial_losses["inverse_dynamics"], expected_loss)

    target_losses = {name: 0.95 * loss.item() for name, loss in initial_losses.items()}
    epoch_count, losses = fit_encoder(model, frames, dict.fromkeys(target_losses, 1), target_losses, 3e-3, 0)
    assert 1 < epoch_count < 50
    assert all(losses[name] <= target_losses[name] for name in PRETRAINING_TASKS)


def test_record_frames_rejects_insufficient_disk_space(workspace, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OutputError, match="more than the free disk space"):
        record_frames(find_single_run(write_untrained_run("a")), 70, 10, workspace)
