import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from auxnav.agent.checkpoint import LAST_CHECKPOINT_NAME, load_checkpoint
from auxnav.cli.analyze import AnalysisName
from auxnav.configs.constants import ACTION_LETTERS
from auxnav.configs.recipe import SimulatorSettings
from auxnav.local_eval.runners.policy import PolicyRunner
from auxnav.tasks.task import FOG_OF_WAR_SENSOR
from auxnav.training.analysis.activations import record_activations, sample_val_episodes, subsample_rows
from auxnav.training.analysis.detour_prediction import compute_detour_metrics
from auxnav.training.analysis.goal_memory import GoalReader, compute_bin_accuracies, compute_majority_classes
from auxnav.training.analysis.position_probe import compute_fractions_within, read_position
from auxnav.training.analysis.probes import fit_probe
from auxnav.training.analysis.run_groups import find_arms
from auxnav.training.analysis.runner import ANALYSES
from tests.helpers.checkpoints import replace_scores, write_untrained_checkpoint
from tests.helpers.commands import read_json_lines
from tests.helpers.episodes import (
    load_episodes,
    make_multion_episode,
    make_pointnav_episode,
    write_gzipped_episodes,
)
from tests.helpers.studies import (
    STUDY_DIRECTORY,
    collapse_spaces,
    find_single_run,
    open_study_results,
    update_stored_task,
    write_study,
    write_untrained_run,
)

pytestmark = pytest.mark.usefixtures("workspace")


@pytest.fixture
def record_scripted_episode(monkeypatch, corridor_scene):
    """A function that forces `action_letters` in the corridor scene, and returns the recorded samples."""

    def record_episode(recipe_name, action_letters, episode, read_samples, extra_sensors=()):
        run_directory = write_untrained_run("scripted", recipe_name, max_steps=len(action_letters))
        policy = load_checkpoint(run_directory).build_policy()
        original_act = PolicyRunner.act

        def select_scripted_actions(runner, env, env_indices, observations):
            actions = original_act(runner, env, env_indices, observations)
            return np.full_like(actions, ACTION_LETTERS.index(action_letters[env.step_count[0]]))

        monkeypatch.setattr(PolicyRunner, "act", select_scripted_actions)
        episode_path = write_gzipped_episodes(Path("episodes.json.gz"), episode)
        episodes = load_episodes(episode_path, corridor_scene.parent, policy.edition.task)
        batches = list(record_activations(policy, episodes, SimulatorSettings(), read_samples, extra_sensors))
        return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}

    return record_episode


def test_analyses_table_matches_command_choices():
    assert set(ANALYSES) == {name.value for name in AnalysisName}


def test_find_arms_groups_only_distinct_seeds_of_one_recipe():
    paths = [write_untrained_run(f"a-seed{seed}", "pointnav", f"seed={seed}") for seed in (0, 1)]
    paths += [
        write_untrained_run(f"{parent}/b", "pointnav", "ppo.epochs=2") for parent in "xy"
    ]  # equal seeds
    arms = find_arms([*paths, Path("a-seed0", LAST_CHECKPOINT_NAME)])
    assert [(arm.name, len(arm.runs)) for arm in arms] == [("a", 2), ("x-b", 1), ("y-b", 1)]


def test_find_arms_separates_seeds_at_different_steps():
    paths = [
        write_untrained_run(f"a-seed{seed}", "pointnav", f"seed={seed}", step=10 + seed) for seed in (0, 1)
    ]
    assert [arm.step for arm in find_arms(paths)] == [10, 11]


def test_load_policy_and_tasks_omits_annealed_task():
    write_untrained_run("a", "pointnav", "tasks.path_length.fade_steps=10", step=10)
    _, tasks = find_single_run("a").load_policy_and_tasks()
    assert set(tasks) == {"quantised_depth", "inverse_dynamics", "teacher"}


def test_record_activations_matches_policy_and_preserves_actions(run_cli):
    path = write_untrained_checkpoint(Path("a.safetensors"), "pointnav", "agent.hidden_size=16")
    checkpoint = load_checkpoint(path)
    camera = checkpoint.edition.camera.resize_to_width(64)
    edition = checkpoint.edition.model_copy(update={"max_steps": 12, "camera": camera})
    checkpoint = replace(checkpoint, edition=edition)
    checkpoint.write_file(path)
    reference_policy = checkpoint.build_policy()

    def compare_with_reference(record):
        observations = {key: torch.from_numpy(values) for key, values in record.observations.items()}
        initial_state = reference_policy.create_initial_state(len(record.env_indices))
        inputs, outputs, _ = reference_policy.step(observations, initial_state)
        is_first_step = record.env.step_count[record.env_indices] == 0
        np.testing.assert_allclose(record.goal, inputs.goal, atol=1e-5)
        np.testing.assert_allclose(record.visual_embedding, outputs.visual_embedding[0], atol=1e-4)
        np.testing.assert_allclose(record.belief[is_first_step], outputs.belief[0, is_first_step], atol=1e-4)
        return {"episode_index": record.episode_indices, "action": record.actions}

    episodes = sample_val_episodes(checkpoint.recipe.data, edition, 40)
    action_letters = [""] * 40
    with torch.no_grad():
        for batch in record_activations(
            checkpoint.build_policy(), episodes, SimulatorSettings(), compare_with_reference
        ):
            for episode_index, action in zip(batch["episode_index"], batch["action"], strict=True):
                action_letters[episode_index] += ACTION_LETTERS[action]
    run_cli("eval", path, "--limit", 40, "--out", "out")
    assert action_letters == [record["actions"] for record in read_json_lines("out/episodes.jsonl")]


def test_subsample_rows_is_uniform():
    batches = ({"row": np.arange(start, start + 50)} for start in range(0, 20_000, 50))
    rows = subsample_rows(batches, 1000)["row"]
    assert len(set(rows)) == 1000
    assert abs(np.bincount(rows // 5000) - 250).max() < 50


def test_fit_probe_recovers_signal_without_overfitting():
    def build_linear(feature_count):
        return nn.Linear(feature_count, 1)

    rng = np.random.default_rng(0)
    episode_indices = np.arange(4000) // 100
    features = rng.normal(size=(4000, 3)).astype("f4")
    targets = features @ np.float32([[0.5], [-0.3], [0]]) + 0.2
    probe = fit_probe(build_linear, functional.mse_loss, features, targets, episode_indices)
    np.testing.assert_allclose(probe(np.float32([[1, 1, 1], [2, 0, 0]])), [[0.4], [1.2]], atol=0.02)

    # Features and targets are constant in an episode and independent between episodes.
    features = rng.normal(size=(40, 64)).astype("f4")[episode_indices]
    targets = rng.normal(size=(40, 1)).astype("f4")[episode_indices]
    probe = fit_probe(build_linear, functional.mse_loss, features, targets, episode_indices)
    assert np.mean((probe(features) - targets)[episode_indices % 5 == 0] ** 2) > 0.3


def test_read_position_uses_start_frame(record_scripted_episode):
    facing_x = [0, -(0.5**0.5), 0, 0.5**0.5]
    episode = make_pointnav_episode((0.5, 0, -1), (1, 0, -3), start_rotation=facing_x)
    samples = record_scripted_episode("pointnav", "FF" + "L" * 9 + "FF", episode, read_position)
    np.testing.assert_allclose(
        samples["position"][[0, 2, -1]], [[0, 0, 0], [0.5, 0, 0], [0.5, -0.25, 0]], atol=1e-4
    )


def test_compute_fractions_within_uses_euclidean_norm():
    errors_m = np.array([[0, 0, 0.5], [1, 1, 1], [3, 0, 2], [3, 4, 0]])
    assert compute_fractions_within(errors_m, np.array([4, 2, 1])).tolist() == [0.75, 0.5, 0.25]


def test_compute_detour_metrics_matches_hand_computation():
    """Rows 0 to 2 have similar distances. Only the detours of rows (1, 0) and (2, 0) differ by 1 m."""
    straight_m = np.array([6, 6.2, 6.1, 2])
    geodesic_m = straight_m + np.array([0, 4, 3.5, 0.5])
    predicted_m = straight_m + np.array([1, 3, 0.5, 0.5])
    samples = {"straight_m": straight_m, "geodesic_m": geodesic_m, "predicted_m": predicted_m}
    assert compute_detour_metrics(samples) == pytest.approx([4 / (12.5 * 4.25) ** 0.5, 0.5, 1.25, 2])
    assert compute_detour_metrics({**samples, "predicted_m": geodesic_m})[:3] == pytest.approx([1, 1, 0])


def test_goal_reader_counts_steps_since_goal_was_visible(record_scripted_episode):
    """The goal is 3 m behind the agent, which turns left by 30° per step. The field of view is ±40°."""
    episode = make_multion_episode((1, 0, -3.5), red=(1, 0, -0.5), blue=(3, 0, -3))
    samples = record_scripted_episode(
        "multion-nomap", "L" * 19, episode, GoalReader(), (FOG_OF_WAR_SENSOR, "depth")
    )
    assert samples["age"].tolist() == [0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 0]
    assert samples["direction"].tolist() == [1, 0, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]
    assert set(samples["distance"]) == {3}


def test_goal_memory_bins_accuracy_and_majority_by_age():
    repeat_counts = [8, 2, 10, 9, 10]
    ages = np.repeat([0, 0, 4, 5, 65], repeat_counts)
    targets = np.repeat([0, 3, 7, 2, 3], repeat_counts)
    accuracies = compute_bin_accuracies(np.full_like(targets, 3), targets, ages)
    np.testing.assert_equal(accuracies, [0.2, 0, np.nan, np.nan, 1])
    assert compute_majority_classes(targets, ages).tolist() == [0, 7, 2, 3, 3]


def test_analyze_collisions_needs_only_result_files(run_cli, run_cli_expecting_error):
    write_study(arms={"none": None}, seeds=3)
    for result in open_study_results():
        seed = result.recipe.seed
        replace_scores(result, collisions=(10 + seed, 40), success=(0.5, 0.1 * seed)).write_file(
            STUDY_DIRECTORY
        )
    stdout = collapse_spaces(run_cli("analyse", "collisions", STUDY_DIRECTORY))
    assert "| none | 11.0 ± 2.5 | 40.0 ± 0.0 | 3 |" in stdout
    assert "| none | 50.0 ± 0.0 | 10.0 ± 24.8 | 3 |" in stdout
    assert "made-up scenes" in stdout
    assert Image.open("runs/analyses/mine/collisions.png").width > 1000
    assert "checkpoint is missing" in run_cli_expecting_error("analyse", "position", STUDY_DIRECTORY)


def test_analyze_collisions_matches_eval(run_cli):
    write_untrained_run("a", step=5, max_steps=30)
    run_cli("eval", "a", "--limit", 6, "--out", "out")
    expected_mean = np.mean([record["collisions"] for record in read_json_lines("out/episodes.jsonl")])
    assert expected_mean > 0
    stdout = run_cli("analyse", "collisions", "a", "--limit", 6)
    assert f"| a | {expected_mean:.1f} | 1 |" in collapse_spaces(stdout)


def test_analyze_detour_prediction_uses_stored_head(run_cli):
    """A head that always predicts 100 m has an error of 100 m minus the geodesic distance."""
    checkpoint = load_checkpoint(write_untrained_run("a", max_steps=1))
    head_tensors = {
        "task_path_length.head.2.bias": torch.tensor([100.0]),
        "task_path_length.head.2.weight": torch.zeros(1, 64),
    }
    replace(checkpoint, tensors={**checkpoint.tensors, **head_tensors}).write_file(checkpoint.path)
    run_cli("eval", "a", "--limit", 5, "--out", "out")
    geodesic_m = np.mean([record["shortest_path"] for record in read_json_lines("out/episodes.jsonl")])
    assert f"| {100 - geodesic_m:.2f} |" in collapse_spaces(run_cli("analyse", "openness", "a", "--limit", 5))


def test_analyze_goal_memory_handles_agents_with_and_without_heads(
    run_cli, run_cli_expecting_error, corridor_scene
):
    write_untrained_run("one-step", "multion-nomap", max_steps=1)
    message = run_cli_expecting_error("analyse", "goal-memory", "one-step", "--limit", 1)
    assert "saw its goal in too few episodes" in message

    episodes = [
        make_multion_episode((1, 0, -index / 10), red=(1, 0, -3.5), blue=(3, 0, -3)) for index in range(2, 10)
    ]
    for split in ("train", "val"):
        write_gzipped_episodes(Path(f"{split}.json.gz"), *episodes)
    data_overrides = ("data.episodes='{split}.json.gz'", f"data.scenes={corridor_scene.parent}")
    write_untrained_run("with", "multion-nomap", *data_overrides)
    write_untrained_run("without", "multion-nomap", "tasks={}", *data_overrides)
    stdout = run_cli("analyse", "goal-memory", "with", "without", "--limit", 16, "--out", "out")
    expected_labels = ["with: head", "with: probe", "with: majority", "without: probe", "without: majority"]
    assert re.findall(r"^\| (\w+: \w+)", stdout, re.MULTILINE) == expected_labels * 2
    assert "val of val.json.gz" in Path("out/goal-memory.md").read_text()
    assert Image.open("out/goal-memory.png").width > 1000


def test_analyses_never_import_user_task_file(run_cli, run_cli_expecting_error, workspace):
    Path("mine.py").write_text("open('imported', 'w')")
    update_stored_task(write_untrained_run("a"), "path_length", file=str(workspace / "mine.py"))
    assert "no trained `path_length` head" in run_cli_expecting_error("analyse", "openness", "a")
    assert "which an analysis never runs" in run_cli_expecting_error("analyse", "pretraining", "a")
    assert "| a: probe" in run_cli("analyse", "position", "a", "--limit", 1)
    assert not Path("imported").exists()


def test_analyze_rejects_invalid_input_without_writing(run_cli_expecting_error):
    write_untrained_run("a")
    write_untrained_run("no-tasks", "pointnav", "tasks={}")
    write_untrained_run("multion", "multion-nomap")
    write_untrained_checkpoint(Path("policy-only.safetensors"))
    Path("position.md").write_text("notes")
    expected_messages = {
        "position missing": "no such checkpoint",
        "position data": "neither a checkpoint nor a study's results",
        "collisions a multion": "both PointNav and MultiON",
        "goal-memory a": "is a PointNav agent",
        "openness a no-tasks": "no trained `path_length` head",
        "openness policy-only.safetensors": "without its `path_length` head",
        "pretraining no-tasks": "trains with none of",
        "pretraining a --limit 1": "still has its metrics",
        "position a --out .": "position.md: the file exists, and was not written by auxnav analyse",
        "openness a --out position.md": "expected a directory",
        "probe a": "goal-memory",
    }
    for arguments, expected in expected_messages.items():
        assert expected in run_cli_expecting_error("analyse", *arguments.split())
        assert not Path("runs").exists(), arguments
        assert Path("position.md").read_text() == "notes", arguments
