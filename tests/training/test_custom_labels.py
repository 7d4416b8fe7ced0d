"""Tasks that declare a `CustomLabel`, and the task `occupancy` in videos."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import auxnav
from auxnav.agent.checkpoint import Checkpoint, load_checkpoint
from auxnav.common.plugins import import_file
from auxnav.configs.constants import FORWARD
from auxnav.configs.recipe import load_recipe
from auxnav.local_eval.video.prediction_panels import PredictionPanels
from auxnav.tasks.dataset_loading import load_split
from auxnav.training.model import TrainingModel
from auxnav.training.policy_visualizer import PolicyVisualizer
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.commands import read_json_lines
from tests.helpers.environments import start_env
from tests.helpers.episodes import make_pointnav_episode, write_gzipped_episodes
from tests.helpers.paths import REPOSITORY_ROOT

EXAMPLE_FILE = REPOSITORY_ROOT / "examples/lookahead.py"
TASK_SOURCE = """
from auxnav.agent.predictions import DistancePrediction
from auxnav.training.auxiliary import AuxiliaryTask, CustomLabel

class Heading(AuxiliaryTask):
    labels = {labels}

    def loss(self, batch):
        return (batch.belief[..., 0] - batch.labels["heading"]).square().mean()

    def get_visualization(self, batch):
        return DistancePrediction("Heading", 0.0, float(batch.labels["heading"][-1, 0]))
"""
STUDY_SOURCE = """
recipe: lookahead.yaml
settings:
  edition: short.yaml
  ppo: {environments: 4, rollout_steps: 8, minibatches: 2}
steps: [32]
seeds: 1
episodes: 2
arms:
  lookahead: {}
  baseline: {tasks: {lookahead: null}}
"""


def write_task(name, labels):
    """Write NAME.py, and return the override that adds it to a recipe."""
    Path(f"{name}.py").write_text(TASK_SOURCE.format(labels=labels))
    return f"tasks.{name}={{weight: 1, file: {name}.py}}"


def test_example_label_matches_corridor_geometry(corridor_scene, tmp_path):
    (label,) = import_file("lookahead_example", EXAMPLE_FILE).Lookahead.labels
    path = write_gzipped_episodes(tmp_path / "episodes.json.gz", make_pointnav_episode(goal=(1.5, 0, -3)))
    with closing(auxnav.make_env("pointnav", path, corridor_scene.parent, sensors=(), labels=[label])) as env:
        _, info = env.reset()
    angles_rad = np.arange(8) * np.pi / 4
    distances_m = np.hypot(2 - 0.5 * np.cos(angles_rad), 0.5 - 0.5 * np.sin(angles_rad))
    np.testing.assert_allclose(info["move_progress"][0], np.hypot(2, 0.5) - distances_m, atol=1e-5)


def test_example_trains_evaluates_and_joins_study(workspace, run_cli, inline_study_workers):
    assert len(EXAMPLE_FILE.read_text().splitlines()) < 60
    for path in (EXAMPLE_FILE, EXAMPLE_FILE.with_suffix(".yaml")):
        shutil.copy(path, workspace)
    Path("short.yaml").write_text("extends: pointnav-small\nmax_steps: 10")
    run_cli("train", "lookahead.yaml", *TINY_OVERRIDES, "edition=short.yaml", "--steps", 32, "--out", "run")
    (metrics,) = [line for line in read_json_lines(Path("run/metrics.jsonl")) if "loss/lookahead" in line]
    assert metrics["loss/lookahead"] > 0
    assert metrics["gradient/lookahead"] > 0

    Path("study.yaml").write_text(STUDY_SOURCE)
    run_cli("study", "study.yaml", "--jobs", 1, "--out", "study")
    assert "loss/lookahead" in Path("study/runs/lookahead-seed0/metrics.jsonl").read_text()
    assert "lookahead" in Path("study/tables.md").read_text()

    Path("lookahead.py").unlink()
    run_cli("eval", "run", "--limit", 2, "--videos", 0, "--out", "evaluation")
    assert len(read_json_lines(Path("evaluation/episodes.jsonl"))) == 2


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("(CustomLabel('pose', lambda state: state.yaw),)", "the label name `pose` is taken by auxnav"),
        ("CustomLabel('heading', lambda state: state.yaw)", "Set `labels` to a tuple"),
        ("(CustomLabel('heading', lambda state: state.yaw, 3),)", "must be a tuple of integers: 3"),
        ("(CustomLabel('a b', lambda state: state.yaw),)", "must be an identifier"),
    ],
)
def test_train_rejects_invalid_label_declaration(workspace, run_cli_expecting_error, labels, message):
    error = run_cli_expecting_error("train", "pointnav", write_task("mine", labels))
    assert "mine.py: " in error
    assert message in error


def test_corrected_label_trains_and_reaches_videos_only_as_plugin(
    workspace, run_cli, run_cli_expecting_error
):
    Path("short.yaml").write_text("extends: pointnav-small\nmax_steps: 10")
    override = write_task("mine", "(CustomLabel('heading', lambda state: state.position),)")
    arguments = (
        "train",
        "pointnav",
        override,
        *TINY_OVERRIDES,
        "edition=short.yaml",
        "--steps",
        32,
        "--out",
        "run",
    )
    assert "mine.py: the label `heading` has the shape (4, 3), not (4,)" in run_cli_expecting_error(
        *arguments
    )
    write_task("mine", "(CustomLabel('heading', lambda state: state.yaw),)")
    run_cli(*arguments)

    def list_predictions(plugins):
        checkpoint = load_checkpoint(Path("run"), plugins)
        visualizer = PolicyVisualizer(checkpoint, checkpoint.edition)
        episodes = load_split(checkpoint.recipe.data, "val", checkpoint.edition).sample_evenly(1)
        env = start_env(checkpoint.edition, episodes, visualizer.sensors)
        predictions = visualizer.update_predictions(env, env.get_observations(env.env_indices), FORWARD)
        return [(entry.target_m, episodes.start_yaws[0]) for entry in predictions if entry.title == "Heading"]

    ((actual_rad, expected_rad),) = list_predictions(["mine.py"])
    assert np.exp(1j * actual_rad) == pytest.approx(np.exp(1j * expected_rad), abs=1e-5)
    Path("mine.py").write_text("raise AssertionError('A changed file must not be imported.')")
    assert list_predictions([]) == list_predictions(["mine.py"]) == []


def test_model_rejects_one_label_name_in_two_files(workspace, edition):
    first = write_task("first", "(CustomLabel('heading', lambda state: state.yaw),)")
    second = write_task("second", "(CustomLabel('heading', lambda state: -state.yaw),)")
    with pytest.raises(auxnav.InputError, match=r"second\.py: .*`heading` is also defined in .*first\.py"):
        TrainingModel(load_recipe("pointnav", [first, second]), edition)
    same_file = "tasks.copy={weight: 1, file: first.py}"
    assert "heading" in TrainingModel(load_recipe("pointnav", [first, same_file]), edition).labels


def test_visualizer_shows_occupancy_prediction_beside_label(workspace, edition):
    recipe = load_recipe("pointnav", ["tasks={}", "tasks.occupancy=1"])
    model = TrainingModel(recipe, edition)
    torch.nn.init.constant_(model.tasks["occupancy"].head[-1].bias, 20)
    visualizer = PolicyVisualizer(Checkpoint(recipe, edition, 0, model.state_dict()), edition)
    env = start_env(edition, load_split(recipe.data, "val", edition).sample_evenly(1), visualizer.sensors)
    _, prediction = visualizer.update_predictions(env, env.get_observations(env.env_indices), FORWARD)
    np.testing.assert_array_equal(prediction.target, env.compute_label("occupancy", {})[0])

    panel = np.asarray(PredictionPanels().render_panel(prediction))
    is_free = (panel == 255).all(-1)
    predicted_count, target_count = (half.sum() for half in np.hsplit(is_free, 2))
    assert predicted_count == 0
    assert target_count == pytest.approx((1 - prediction.target.mean()) * 82**2, rel=0.1)
