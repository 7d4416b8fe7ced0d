"""The evaluator's records, their stored formats, and their independence from batching."""

import json
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter

from auxnav.configs.validation import get_fields_by_key
from auxnav.local_eval.evaluate import evaluate
from auxnav.local_eval.runners.baselines import OracleRunner
from auxnav.local_eval.schemas import EpisodeRecord, EvaluationSummary, StoredEpisode, StoredSummary
from auxnav.local_eval.writers import write_observations, write_results
from auxnav.tasks.episode_io import read_document
from tests.helpers.checkpoints import write_untrained_checkpoint
from tests.helpers.commands import read_json_lines
from tests.helpers.episodes import load_episodes, make_pointnav_episode, write_gzipped_episodes

# Format 1. Changing either list requires a new format and a migration.
EPISODE_KEYS = (
    "scene_id episode_id success progress spl ppl steps collisions path_length shortest_path "
    "final_position actions"
)
REQUIRED_SUMMARY_KEYS = (
    "format edition task episodes success progress spl ppl intervals resampled scene_count scene_aliases "
    "notes privileged edition_settings data episode_file digests backend lighting versions device "
    "off_navmesh_episodes"
)


@pytest.fixture
def episodes(corridor_scene, tmp_path):
    """Six episodes whose goals are straight ahead, at decreasing distances."""
    entries = [
        make_pointnav_episode(goal=(1, 0, -3 + index / 4), episode_id=str(index)) for index in range(6)
    ]
    return load_episodes(write_gzipped_episodes(tmp_path / "e.json.gz", *entries), corridor_scene.parent)


def test_evaluate_returns_records_in_order_without_writing_files(edition, episodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = evaluate(OracleRunner(), edition, episodes, metadata={"agent": "oracle"})
    assert [path.name for path in tmp_path.iterdir()] == ["e.json.gz"]
    assert [record["actions"] for record in result.episodes] == ["F" * (8 - i) + "S" for i in range(6)]
    assert (result.summary["agent"], result.summary["episodes"], result.summary["spl"]) == ("oracle", 6, 1)


def test_write_results_stores_format_1(edition, episodes, tmp_path):
    result = evaluate(OracleRunner(), edition, episodes)
    write_results(tmp_path, result)
    summary = json.loads((tmp_path / "summary.json").read_text())
    records = read_json_lines(tmp_path / "episodes.jsonl")
    assert (summary, records) == (result.summary, result.episodes)
    assert list(summary) == REQUIRED_SUMMARY_KEYS.split()
    assert summary["format"] == 1
    assert list(records[0]) == EPISODE_KEYS.split()
    # Validation drops undeclared keys, so equality shows that the schemas are complete.
    assert TypeAdapter(EvaluationSummary).validate_python(summary, strict=True) == summary
    assert TypeAdapter(list[EpisodeRecord]).validate_python(records, strict=True) == records


def test_stored_models_read_only_keys_that_evaluate_writes():
    assert set(get_fields_by_key(StoredSummary)) <= set(EvaluationSummary.__annotations__)
    assert set(get_fields_by_key(StoredEpisode)) <= set(EpisodeRecord.__annotations__)


def test_evaluate_releases_observations_after_callback(edition, episodes):
    references = []

    def check_previous_episodes_are_released(episode_index, observations):
        assert all(reference() is None for reference in references)
        references.extend(weakref.ref(observation["rgb"]) for observation in observations)

    result = evaluate(
        OracleRunner(), edition, episodes, observation_callback=check_previous_episodes_are_released
    )
    assert len(references) == sum(record["steps"] + 1 for record in result.episodes)
    assert all(reference() is None for reference in references)


def test_write_observations_stores_reset_and_each_step(edition, episodes, tmp_path):
    selected = episodes.select_rows(np.array([4, 5]))
    evaluate(OracleRunner(), edition, selected, observation_callback=partial(write_observations, tmp_path))
    with np.load(tmp_path / "observations/1.npz") as observations:
        assert observations["rgb"].shape == (5, 256, 256, 3)
        assert observations["position"][:, 2] == pytest.approx([-1, -1.25, -1.5, -1.75, -1.75])


@pytest.mark.parametrize("agent", ["agent.safetensors", "random"])
def test_eval_result_is_independent_of_batch_order_and_other_episodes(run_cli, workspace, agent):
    write_untrained_checkpoint(workspace / "agent.safetensors")
    (workspace / "short.yaml").write_text("extends: pointnav\nmax_steps: 30")
    entries = read_document(workspace / "data/datasets/pointnav/houses/v1/val/val.json.gz")["episodes"][30:70]

    def evaluate_entries(entries, *flags):
        path = write_gzipped_episodes(workspace / "e.json.gz", *entries)
        run_cli("eval", agent, "--edition", "short.yaml", "--episodes", path, "--out", "out", *flags)
        return read_json_lines("out/episodes.jsonl")

    records = evaluate_entries(entries)
    assert len({record["actions"] for record in records}) > 10
    assert evaluate_entries(entries[::-1], "--batch", 7) == records[::-1]
    assert evaluate_entries(entries[5:8], "--batch", 1) == records[5:8]
    assert evaluate_entries(entries[5:15], "--seed", 1) != records[5:15]


@pytest.mark.parametrize("recipe", ["multion", "multion-projneuralmap"])
def test_eval_resets_map_between_episodes(run_cli, workspace, recipe):
    write_untrained_checkpoint(workspace / "agent.safetensors", recipe)
    (workspace / "short.yaml").write_text("extends: multion-2021\nmax_steps: 12")
    arguments = ("eval", "agent.safetensors", "--edition", "short.yaml", "--limit", 4)
    run_cli(*arguments, "--batch", 1, "--out", "sequential")
    run_cli(*arguments, "--batch", 4, "--out", "batched")
    assert read_json_lines("sequential/episodes.jsonl") == read_json_lines("batched/episodes.jsonl")


def test_eval_stores_and_prints_mean_scores(run_cli, workspace):
    stdout = run_cli("eval", "oracle", "--split", "test", "--limit", 10)
    directory = Path("runs/oracle/eval/test-limit10")
    summary = json.loads((directory / "summary.json").read_text())
    records = read_json_lines(directory / "episodes.jsonl")
    assert (summary["edition"], summary["episodes"], summary["privileged"]) == ("pointnav", 10, True)
    assert summary["spl"] == summary["ppl"] == pytest.approx(np.mean([record["spl"] for record in records]))
    for expected_text in ("generated houses", "privileged", f"{summary['spl']:.3f}"):
        assert expected_text in stdout


def test_replay_reproduces_evaluation(run_cli, workspace):
    run_cli("eval", "goal-follower", "--limit", 6, "--out", "original")
    run_cli("eval", "replay:original/episodes.jsonl", "--limit", 6, "--out", "replayed")
    assert read_json_lines("original/episodes.jsonl") == read_json_lines("replayed/episodes.jsonl")


def test_replay_consumes_recordings_of_repeated_id_in_order(run_cli, corridor_scene, tmp_path):
    scene_id = corridor_scene.name
    recordings = [{"scene_id": scene_id, "episode_id": 7, "actions": actions} for actions in ("FFFFS", "S")]
    replay_path = tmp_path / "replay.jsonl"
    replay_path.write_text("\r\n".join(map(json.dumps, recordings)) + "\r\n\r\n", "utf-8-sig")
    path = write_gzipped_episodes(tmp_path / "e.json.gz", make_pointnav_episode(), make_pointnav_episode())
    run_cli(
        "eval",
        f"replay:{replay_path}",
        "--episodes",
        path,
        "--scenes",
        corridor_scene.parent,
        "--out",
        tmp_path,
    )
    assert [record["success"] for record in read_json_lines(tmp_path / "episodes.jsonl")] == [1, 0]
