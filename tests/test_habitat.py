"""Compares auxnav's files, queries and agents with the real Habitat.

Habitat runs in the interpreter that AUXNAV_HABITAT_PYTHON names, by default this one. The tests that import
habitat-lab together with auxnav are skipped unless this interpreter has it.
"""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest

from auxnav.agent.agents import DepthAgent
from auxnav.simulator.habitat.client import RenderWorker
from auxnav.simulator.habitat.interpreter import (
    build_launch_command,
    find_installed_packages,
    find_selected_interpreter,
)
from auxnav.simulator.navmesh.query import NavmeshQuery
from auxnav.simulator.navmesh.sampling import sample_navigable_points
from auxnav.simulator.navmesh.serialization import read_navmesh
from auxnav.tasks.dataset_generation import generate_dataset
from tests.helpers.checkpoints import TINY_OVERRIDES, write_untrained_checkpoint
from tests.helpers.commands import list_child_pids, read_json_lines
from tests.helpers.markers import needs_habitat
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY, REPOSITORY_ROOT

pytestmark = needs_habitat
needs_habitat_lab = pytest.mark.skipif(
    "habitat-lab" not in find_installed_packages(), reason="habitat-lab is not installed"
)
needs_local_habitat_lab = pytest.mark.skipif(
    not find_spec("habitat"), reason="habitat-lab is not installed in this interpreter"
)

QUERY_COUNT = 3000
MAX_DEPTH_M = 10
BENCHMARK_CONFIG = """# @package _global_
defaults:
  - /habitat: habitat_config_base
  - /habitat/task: pointnav
  - /habitat/dataset/pointnav: gibson
  - /habitat/simulator/sensor_setups@habitat.simulator.agents.main_agent: depth_agent
  - _self_
habitat:
  environment: {max_episode_steps: 500}
  dataset: {data_path: selected.json.gz}
  simulator:
    habitat_sim_v0: {gpu_device_id: -1}
    agents: {main_agent: {sim_sensors: {depth_sensor: {width: 256, height: 256}}}}
"""


def run_habitat_python(*arguments):
    """Run Habitat's interpreter in a worker's environment, and return the exit status."""
    command = build_launch_command(find_selected_interpreter(), "serve")
    return subprocess.run([command.arguments[0], *arguments], env=command.environment).returncode


def run_habitat_script(name, *arguments):
    assert run_habitat_python(REPOSITORY_ROOT / "tests/helpers/habitat_scripts" / name, *arguments) == 0


@pytest.mark.parametrize(
    "navmesh_path",
    [
        Path("data/scene_datasets/houses/val-000.navmesh"),
        HABITAT_REFERENCE_DIRECTORY / "scenes/two-storey.navmesh",
    ],
    ids=["built by auxnav", "built by habitat-sim"],
)
def test_navmesh_queries_match_habitat_sim(workspace, navmesh_path):
    navmesh = read_navmesh(navmesh_path)
    query = NavmeshQuery([navmesh])
    scene_indices = np.zeros(QUERY_COUNT)
    rng = np.random.default_rng(0)
    navigable_points = sample_navigable_points(navmesh, QUERY_COUNT, rng)[0]
    points = (navigable_points + rng.normal(0, 0.5, (QUERY_COUNT, 3))).astype(np.float32)
    starts = query.snap_points(scene_indices, points)  # Many are exactly on a boundary edge.
    targets = (starts + rng.uniform(-0.25, 0.25, starts.shape) * (1, 0, 1)).astype(np.float32)
    goals = points[::-1]
    np.savez("queries.npz", points=points, starts=starts, targets=targets, goals=goals)
    run_habitat_script("query_navmesh.py", navmesh_path)
    expected = np.load("results.npz")
    np.testing.assert_allclose(starts, expected["snapped"], atol=1e-5)
    ends = query.try_step(scene_indices, starts, targets, sliding=True)
    np.testing.assert_allclose(ends, expected["ends"], atol=1e-5)
    paths = query.find_paths(scene_indices, starts, goals)
    np.testing.assert_allclose(paths.distances_m, expected["distances"], atol=1e-4)


@needs_habitat_lab
def test_generated_episodes_match_in_habitat_lab(run_cli, workspace):
    run_cli("eval", "oracle", "--limit", 4, "--observations", "--out", "out")
    run_habitat_script("replay_episodes.py")
    for index, record in enumerate(read_json_lines("out/episodes.jsonl")):
        actual = np.load(f"out/observations/{index}.npz")
        expected = np.load(f"replay-{index}.npz")
        assert expected["spl"] == pytest.approx(record["spl"], abs=1e-4)
        assert (np.abs(actual["depth"] - expected["depth"]) * MAX_DEPTH_M < 0.02).mean() > 0.999
        assert np.abs(actual["rgb"].astype(int) - expected["rgb"]).mean() < 1


@needs_habitat_lab
def test_exported_agent_scores_match_in_habitat_benchmark(run_cli, workspace):
    if run_habitat_python("-c", "import importlib.util as util; assert util.find_spec('onnxruntime')"):
        pytest.skip("onnxruntime is not installed with Habitat")
    dataset = json.loads(
        gzip.decompress(Path("data/datasets/pointnav/houses/v1/val/val.json.gz").read_bytes())
    )
    selection = {"episodes": [dataset["episodes"][0], dataset["episodes"][-1]]}
    Path("selected.json.gz").write_bytes(gzip.compress(json.dumps(selection).encode()))
    Path("benchmark.yaml").write_text(BENCHMARK_CONFIG)
    run_cli("export", "pretrained:pointnav", "--limit", 1)
    run_cli(
        "eval",
        "pretrained:pointnav",
        "--episodes",
        "selected.json.gz",
        "--backend",
        "habitat",
        "--out",
        "out",
    )
    run_habitat_script("run_benchmark.py")
    actual = json.loads(Path("metrics.json").read_text())
    expected = json.loads(Path("out/summary.json").read_text())
    assert actual["success"] == expected["success"] > 0
    assert actual["spl"] == pytest.approx(expected["spl"], abs=1e-4)


@needs_local_habitat_lab
def test_checkpoint_scores_match_in_habitat_benchmark(workspace):
    import habitat

    assert isinstance(DepthAgent(write_untrained_checkpoint(workspace / "agent.safetensors")), habitat.Agent)
    script = REPOSITORY_ROOT / "benchmarks/backend_parity.py"
    stdout = subprocess.check_output([sys.executable, script, "agent.safetensors", "--limit", "2"], text=True)
    scores = {line.split()[0]: line.split()[1:5] for line in stdout.splitlines() if "SPL" in line}
    assert scores["builtin"] == scores["habitat"] == scores["habitat.Benchmark"]


@needs_local_habitat_lab
def test_eval_runs_habitat_baselines_agent(run_cli, workspace):
    pytest.importorskip("habitat_baselines")
    Path("reference.py").write_text(
        "from habitat_baselines.agents.simple_agents import GoalFollower\n"
        "def make_agent(): return GoalFollower(0.2, 'pointgoal_with_gps_compass')"
    )
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 40")
    for agent, output_directory in (("python:reference:make_agent", "expected"), ("goal-follower", "actual")):
        run_cli("eval", agent, "--edition", "short.yaml", "--limit", 4, "--out", output_directory)
    assert read_json_lines("actual/episodes.jsonl") == read_json_lines("expected/episodes.jsonl")


@pytest.mark.parametrize(("recipe", "edition"), [("pointnav", "pointnav-2019"), ("multion", "multion-2022")])
def test_train_rotates_scenes_and_closes_workers(run_cli, tmp_path, monkeypatch, recipe, edition):
    monkeypatch.chdir(tmp_path)
    generate_dataset(Path("data"), scene_counts={"train": 3, "val": 1, "test": 1})
    Path("short.yaml").write_text(f"extends: {edition}\nmax_steps: 5")
    overrides = ("edition=short.yaml", "aids.max_steps=3", "simulator.workers=2", "simulator.swap_steps=16")
    flags = ("--steps", 160, "--backend", "habitat", "--out", "run")
    initial_pids = list_child_pids()
    run_cli("train", recipe, *TINY_OVERRIDES, *overrides, *flags)
    assert read_json_lines("run/metrics.jsonl")[-1]["data/scenes_opened"] >= 5
    assert list_child_pids() <= initial_pids


def test_train_fails_when_worker_is_killed(workspace):
    command = [sys.executable, "-m", "auxnav", "train", "pointnav", *TINY_OVERRIDES, "--backend", "habitat"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trainer:
        while trainer.poll() is None and not any(
            log.stat().st_size for log in workspace.glob("runs/*/metrics.jsonl")
        ):
            time.sleep(0.1)
        children = psutil.Process(trainer.pid).children()
        habitat_pids = [child.pid for child in children if child.cmdline()[-1:] == ["serve"]]
        os.kill(max(habitat_pids), signal.SIGKILL)
        _, stderr = trainer.communicate(timeout=60)
    error_line = stderr.splitlines()[-1]
    assert trainer.returncode == 1
    assert error_line.startswith("error: ")
    assert "habitat-sim was terminated by SIGKILL" in error_line
    # multiprocessing's resource tracker exits after its parent, and init reaps it later.
    _, alive_children = psutil.wait_procs(children, timeout=10)
    assert not alive_children


def test_eval_names_scene_that_habitat_cannot_load(
    run_cli_expecting_error, tiny_data_directory, tmp_path, monkeypatch
):
    shutil.copytree(tiny_data_directory, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    Path("data/scene_datasets/houses/val-001.glb").write_text("<html>404")
    checkpoint_path = write_untrained_checkpoint(Path("agent.safetensors"))
    initial_pids = list_child_pids()
    assert "val-001.glb: habitat-sim" in run_cli_expecting_error(
        "eval", checkpoint_path, "--backend", "habitat"
    )
    assert list_child_pids() <= initial_pids


@pytest.mark.parametrize("recipe", ["pointnav", "multion"])
def test_data_check_compares_backends_per_scene(run_cli, workspace, recipe):
    assert run_cli("data", "check", recipe, "--split", "val", "--against", "habitat").count("at worst") == 2


def test_data_check_reports_backend_difference(run_cli_expecting_error, workspace, monkeypatch, capsys):
    render_frames = RenderWorker.render_frames

    def render_with_yaw_error(worker, scene, positions, yaws, objects):
        return render_frames(worker, scene, positions, yaws + 0.1, objects)

    monkeypatch.setattr(RenderWorker, "render_frames", render_with_yaw_error)
    assert "1 error" in run_cli_expecting_error("data", "check", "--split", "test", "--against", "habitat")
    assert "test-000.glb: the backends differ" in capsys.readouterr().out
