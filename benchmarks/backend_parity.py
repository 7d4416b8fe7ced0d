"""Evaluate one agent on the same episodes with each backend and, for PointNav, in `habitat.Benchmark`.

AUXNAV_HABITAT_PYTHON names an interpreter with habitat-sim, habitat-lab and onnxruntime, unless this one
has them.
"""

from __future__ import annotations

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from auxnav.agent.checkpoint import Checkpoint, load_checkpoint
from auxnav.configs.task_spec import POINTNAV_SPEC
from auxnav.simulator.habitat import is_installed
from auxnav.simulator.habitat.interpreter import find_selected_interpreter
from auxnav.tasks.episode_io import read_document

AUXNAV_COMMAND = sys.executable, "-m", "auxnav"


def find_habitat_python() -> str | None:
    """Return the selected interpreter if it has habitat-sim."""
    return (find_selected_interpreter() or sys.executable) if is_installed() else None


def evaluate_with_backend(
    agent: Path, backend: str, episode_count: int, output_directory: Path
) -> dict[str, float]:
    options = f"--backend={backend}", f"--limit={episode_count}", f"--out={output_directory}"
    subprocess.run([*AUXNAV_COMMAND, "eval", agent, *options], check=True, stdout=subprocess.DEVNULL)
    return json.loads((output_directory / "summary.json").read_text())


def prepare_benchmark_command(habitat_python: str, agent: Path, evaluation_directory: Path) -> list[str]:
    """Return a command that runs `habitat.Benchmark` on the episodes of a finished evaluation.

    An interpreter other than this one has no auxnav, so it is given the exported agent.
    """
    config_path = evaluation_directory / "benchmark.yaml"
    config = _build_benchmark_config(load_checkpoint(agent), _write_episode_file(evaluation_directory))
    config_path.write_text("# @package _global_\n" + yaml.safe_dump(config))
    agent_option = f"--checkpoint={agent}"
    if habitat_python != sys.executable:
        export_directory = evaluation_directory / "export"
        export_command = [*AUXNAV_COMMAND, "export", agent, "--limit=1", f"--out={export_directory}"]
        subprocess.run(export_command, check=True, stdout=subprocess.DEVNULL)
        agent_option = f"--export={export_directory}"
    script = Path(__file__).with_name("habitat_baseline.py")
    return [habitat_python, str(script), "evaluate", str(config_path), agent_option]


def _write_episode_file(evaluation_directory: Path) -> Path:
    """Write the episodes that the evaluation ran as a Habitat episode file, and return its path."""
    records = map(json.loads, (evaluation_directory / "episodes.jsonl").read_text().splitlines())
    evaluated_ids = {(record["scene_id"], record["episode_id"]) for record in records}
    summary = json.loads((evaluation_directory / "summary.json").read_text())
    entries = read_document(Path(summary["episode_file"]))["episodes"]
    episodes = [entry for entry in entries if (entry["scene_id"], str(entry["episode_id"])) in evaluated_ids]
    path = evaluation_directory / "selected.json.gz"
    path.write_bytes(gzip.compress(json.dumps({"episodes": episodes}).encode()))
    return path


def _build_benchmark_config(checkpoint: Checkpoint, episode_file: Path) -> dict[str, object]:
    """Return habitat-lab's PointNav config with only the agent's cameras, which is what auxnav renders."""
    sensors = checkpoint.recipe.agent.sensors or ("depth",)
    camera = checkpoint.edition.camera
    cameras = {f"{sensor}_sensor": {"width": camera.width, "height": camera.height} for sensor in sensors}
    sensor_setup = "rgbd" if len(sensors) == 2 else sensors[0]
    defaults = [
        {"/habitat": "habitat_config_base"},
        {"/habitat/task": "pointnav"},
        {"/habitat/dataset/pointnav": "gibson"},
        {"/habitat/simulator/sensor_setups@habitat.simulator.agents.main_agent": f"{sensor_setup}_agent"},
        "_self_",
    ]
    settings = {
        "environment": {"max_episode_steps": checkpoint.edition.max_steps},
        "dataset": {"data_path": str(episode_file), "scenes_dir": checkpoint.recipe.data.scenes},
        "simulator": {
            "habitat_sim_v0": {"gpu_device_id": 0 if Path("/dev/nvidiactl").exists() else -1},
            "agents": {"main_agent": {"sim_sensors": cameras}},
        },
    }
    return {"defaults": defaults, "habitat": settings}


def print_scores(title: str, scores: dict[str, float], metric: str, start_time: float) -> None:
    figures = f"Success {scores['success']:.3f}, {metric.upper()} {scores[metric]:.4f}"
    print(f"{title:<18} {figures}, in {time.perf_counter() - start_time:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", type=Path, help="a checkpoint or run directory")
    parser.add_argument("--limit", type=int, default=200, help="the number of val episodes")
    args = parser.parse_args()
    habitat_python = find_habitat_python() or sys.exit("error: set AUXNAV_HABITAT_PYTHON.")
    edition = load_checkpoint(args.agent).edition
    with tempfile.TemporaryDirectory() as directory:
        for backend in ("builtin", "habitat"):
            start_time = time.perf_counter()
            scores = evaluate_with_backend(args.agent, backend, args.limit, Path(directory, backend))
            print_scores(backend, scores, edition.primary_metric, start_time)
        if edition.task_spec is POINTNAV_SPEC:  # habitat-lab has no MultiON task
            command = prepare_benchmark_command(habitat_python, args.agent, Path(directory, "builtin"))
            start_time = time.perf_counter()
            last_line = subprocess.check_output(command, text=True).splitlines()[-1]
            print_scores("habitat.Benchmark", json.loads(last_line), edition.primary_metric, start_time)


if __name__ == "__main__":
    main()
