"""A third task is one module: `example_task/round_trip.py` is added to the package, and nothing else."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import auxnav.tasks
from auxnav.configs import task_spec
from auxnav.configs.constants import FORWARD, LEFT, STOP
from auxnav.configs.edition import load_edition
from auxnav.tasks import task
from auxnav.tasks.labels import find_tasks_with_label, get_labels
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.commands import read_json_lines
from tests.helpers.episodes import load_episodes, make_pointnav_episode, write_gzipped_episodes

EDITION = "round-trip.yaml"
AUXILIARY_TASK_SOURCE = """
from auxnav.training.auxiliary import AuxiliaryTask, mlp


class IsReturning(AuxiliaryTask):
    labels = ("is_returning",)

    def __init__(self, sizes, options):
        super().__init__(sizes, options)
        self.head = mlp(sizes.belief, 8, 1)

    def loss(self, batch):
        return (self.head(batch.belief)[..., 0] - batch.labels["is_returning"].float()).square().mean()
"""


@pytest.fixture
def round_trip_task(tmp_path, monkeypatch):
    """Makes the module importable as `auxnav.tasks.round_trip`, and writes its edition."""
    task.list_tasks()  # The built-in tasks register only once, so they must do so in the original registry.
    monkeypatch.setattr(task, "_TASKS", dict(task._TASKS))
    monkeypatch.setattr(task_spec, "_TASK_SPECS", dict(task_spec._TASK_SPECS))
    example_directory = Path(__file__).parent / "example_task"
    monkeypatch.setattr(auxnav.tasks, "__path__", [*auxnav.tasks.__path__, str(example_directory)])
    monkeypatch.chdir(tmp_path)
    Path(EDITION).write_text("extends: pointnav\ntask: round_trip\ngoals: 2\n")
    yield
    sys.modules.pop("auxnav.tasks.round_trip", None)


def test_third_task_samples_and_evaluates_episodes(round_trip_task, run_cli, corridor_scene):
    data_flags = ("--edition", EDITION, "--scenes", corridor_scene.parent)
    run_cli("data", "episodes", *data_flags, "--all-surfaces", "--count", 5, "--out", "episodes.json")
    episodes = load_episodes(Path("episodes.json"), corridor_scene.parent, "round_trip")
    assert episodes.goal_counts.tolist() == [2] * 5
    np.testing.assert_array_equal(episodes.object_positions[:, 1], episodes.start_positions)

    stdout = run_cli("eval", "oracle", *data_flags, "--episodes", "episodes.json", "--out", "out")
    assert "PPL" in stdout
    records = read_json_lines("out/episodes.jsonl")
    assert [(record["success"], record["actions"].count("S")) for record in records] == [(1, 2)] * 5
    shortest_paths_m = [record["shortest_path"] for record in records]
    np.testing.assert_allclose(shortest_paths_m, episodes.stored_distances_m, atol=1e-3)


def test_third_task_trains_on_generated_data(round_trip_task, run_cli, tiny_data_directory):
    shutil.copytree(tiny_data_directory, "data")
    Path(EDITION).write_text(Path(EDITION).read_text() + "max_steps: 8\n")
    Path("is_returning.py").write_text(AUXILIARY_TASK_SOURCE)
    overrides = (f"edition={EDITION}", "tasks.is_returning={weight: 1, file: is_returning.py}")
    run_cli("train", "pointnav", *TINY_OVERRIDES, *overrides, "--steps", 64, "--out", "run")
    metric_keys = {key for line in read_json_lines("run/metrics.jsonl") for key in line}
    assert {"loss/is_returning", "val/ppl"} <= metric_keys
    run_cli("eval", "run", "--limit", 2, "--out", "out")
    summary = json.loads(Path("out/summary.json").read_text())
    assert (summary["task"], summary["episodes"]) == ("round_trip", 2)


def test_third_task_runs_in_make_env(round_trip_task, corridor_scene):
    entry = make_pointnav_episode(goals=[{"position": [1, 0, -1.5]}, {"position": [1, 0, -1]}])
    path = write_gzipped_episodes(Path("episodes.json.gz"), entry)
    env = auxnav.make_env(EDITION, path, corridor_scene.parent, sensors=())
    env.reset(seed=0)
    for action in (FORWARD, FORWARD, STOP):
        observations, _, terminated, _, _ = env.step([action])
    assert not terminated[0]
    np.testing.assert_allclose(abs(observations["pointgoal_with_gps_compass"]), [(0.5, np.pi)], atol=1e-6)
    for action in (*[LEFT] * 18, FORWARD, FORWARD, STOP):
        _, _, terminated, _, info = env.step([action])
    assert terminated[0]
    assert info["spl"][0] == pytest.approx(1)


def test_episode_reader_names_task_of_mismatched_episode(round_trip_task, corridor_scene):
    path = write_gzipped_episodes(Path("episodes.json.gz"), make_pointnav_episode())
    with pytest.raises(auxnav.InputError, match="is a PointNav episode, and the edition is RoundTrip"):
        load_episodes(path, corridor_scene.parent, load_edition(EDITION).task)


def test_get_labels_adds_only_own_task_labels():
    assert get_labels("multion").keys() - get_labels("pointnav").keys() == {"goal_seen", "cylinders"}
    assert [spec.name for spec in find_tasks_with_label("cylinders")] == ["multion"]


def test_task_modules_import_neither_numba_nor_torch():
    """The episode-loading worker imports them, and would otherwise start a second later."""
    source = (
        "import sys, auxnav.tasks.dataset, auxnav.tasks.multion, auxnav.tasks.pointnav; "
        "assert not {'numba', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", source], check=True)
