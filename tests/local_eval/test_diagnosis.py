"""The notes on low scores, and the `key=value` overrides that they refer to."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.local_eval.diagnosis import diagnose_scores
from auxnav.local_eval.episode_loop import EpisodeResult
from auxnav.local_eval.runners.policy import PolicyRunner
from tests.helpers.checkpoints import write_untrained_checkpoint
from tests.helpers.commands import read_json_lines
from tests.helpers.episodes import (
    load_episodes,
    make_multion_episode,
    make_pointnav_episode,
    write_gzipped_episodes,
)


@pytest.fixture
def build_flags(workspace, corridor_scene):
    """A function that writes episodes, and returns the flags that evaluate them into `output_directory`."""

    def write_episodes(output_directory, *entries):
        entries = entries or [make_pointnav_episode()]
        path = write_gzipped_episodes(Path(f"{output_directory}.json.gz"), *entries)
        return "--episodes", path, "--scenes", corridor_scene.parent, "--out", output_directory

    return write_episodes


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


def test_eval_applies_stop_confidence_and_reports_suppressed_stop(run_cli, build_flags):
    checkpoint = load_checkpoint(write_untrained_checkpoint(Path("agent.safetensors"), "pointnav-blind"))
    checkpoint.tensors["policy.actor.weight"].zero_()
    checkpoint.tensors["policy.actor.bias"].zero_()  # Every action has probability 0.25.
    checkpoint.write_file(checkpoint.path)
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 40")
    arguments = "eval", "agent.safetensors", "--edition", "short.yaml", *build_flags("out")
    assert "stop_confidence" not in run_cli(*arguments)
    assert read_json_lines("out/episodes.jsonl")[0]["actions"].endswith("S")

    stdout = run_cli(*arguments, "agent.stop_confidence=0.7")
    assert "S" not in read_json_lines("out/episodes.jsonl")[0]["actions"]
    assert "agent.safetensors agent.stop_confidence=0.7, edition" in stdout
    assert read_summary("out")["overrides"] == {"agent.stop_confidence": 0.7}
    for output in (stdout, Path("out/report.html").read_text(), run_cli("report", "out")):
        assert "never called STOP in 1 of 1 episode." in output


@pytest.mark.parametrize(
    ("agent", "override", "message"),
    [
        ("pretrained:pointnav", "agent.stop_confidence=1", "suppresses STOP"),
        ("pretrained:pointnav", "agent.stop_confidence=7", "`agent.stop_confidence` must be less"),
        ("pretrained:pointnav", "agent.hidden_size=8", "can are: agent.stop_confidence"),
        ("pretrained:pointnav", "val", "not a valid override"),
        ("oracle", "agent.stop_confidence=0.7", "oracle has no settings"),
    ],
)
def test_eval_rejects_invalid_override(run_cli_expecting_error, workspace, agent, override, message):
    assert message in run_cli_expecting_error("eval", agent, override)


def test_eval_names_stricter_edition_in_notes(run_cli, build_flags):
    Path("strict.yaml").write_text("extends: multion-2022\nmax_steps: 1")
    flags = build_flags("out", make_multion_episode(red=(3, 0, -3)))
    stdout = run_cli("eval", "pretrained:multion", "--edition", "strict.yaml", *flags)
    assert "`distractors` was 0 and is now 3" in stdout
    assert "within 1.5 m of a goal, and must now be within 1 m" in stdout


def test_diagnose_scores_counts_goals_on_other_floors(edition, corridor_scene, tmp_path):
    goals = [(1, 0, -2), (1, 0, -46), (1, 0, -47), (1, 3, -2)]
    path = write_gzipped_episodes(
        tmp_path / "e.json.gz", *(make_pointnav_episode(goal=goal) for goal in goals)
    )
    results = [
        EpisodeResult(index, {"success": success, "actions": "S"}, [], np.zeros((2, 3)))
        for index, success in enumerate([1, 1, 0, 0])
    ]
    checkpoint = load_checkpoint(write_untrained_checkpoint(tmp_path / "agent.safetensors", "pointnav-best"))
    episodes = load_episodes(path, corridor_scene.parent)
    assert PolicyRunner(checkpoint.build_policy()).plans_on_one_floor
    assert diagnose_scores(results, edition, episodes, checkpoint, plans_on_one_floor=False) == []
    (floor_note,) = diagnose_scores(results, edition, episodes, checkpoint, plans_on_one_floor=True)
    assert "1 of 4 episodes a goal is on another floor" in floor_note


@pytest.mark.parametrize("is_released_format", [False, True])
@pytest.mark.parametrize(
    ("recorded_edition", "entry"),
    [("multion-2021", make_multion_episode(red=(3, 0, -3))), ("pointnav-small", make_pointnav_episode())],
)
def test_replay_rejects_recording_with_other_motion(
    run_cli, run_cli_expecting_error, build_flags, recorded_edition, entry, is_released_format
):
    run_cli("eval", "oracle", "--edition", recorded_edition, *build_flags("recorded", entry))
    if is_released_format:
        summary = read_summary("recorded")
        del summary["edition_settings"]
        Path("recorded/summary.json").write_text(json.dumps(summary))
    assert f"--edition {recorded_edition}" in run_cli_expecting_error(
        "eval", "replay:recorded/episodes.jsonl", *build_flags("out")
    )


def test_replay_reports_divergence_from_recording(run_cli, build_flags):
    entry = make_multion_episode(red=(3, 0, -3))
    run_cli("eval", "oracle", "--edition", "multion-2021", *build_flags("recorded", entry))
    flags = build_flags("out", entry)
    run_cli("eval", "replay:recorded/episodes.jsonl", "--edition", "multion-2021", *flags)
    assert read_summary("out")["notes"] == []
    stdout = run_cli("eval", "replay:recorded/episodes.jsonl", "--edition", "multion-2022", *flags)
    assert "recorded under multion-2021: `success_distance` was 1.5 and is now 1.0" in stdout
    shutil.copy("recorded/episodes.jsonl", "copy.jsonl")
    stdout = run_cli("eval", "replay:copy.jsonl", "--edition", "multion-2022", *flags)
    assert "1 of 1 episode ended differently from the recording" in stdout


def test_eval_lists_checkpoints_of_directory(run_cli_expecting_error, workspace):
    Path("saved").mkdir()
    for name in ("step-100", "step-200"):
        Path(f"saved/{name}.safetensors").touch()
    assert "step-100.safetensors, step-200.safetensors" in run_cli_expecting_error("eval", "saved")
