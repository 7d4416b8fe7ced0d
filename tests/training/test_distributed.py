"""Multi-process training, with gloo on the loopback interface."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.configs.recipe import load_recipe
from auxnav.training.model import TrainingModel
from auxnav.training.ppo import PpoUpdater
from auxnav.training.storage import Rollout
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.commands import read_json_lines

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
OVERRIDES = [*TINY_OVERRIDES, "ppo.minibatches=1", "aids.max_steps=5", "precision=float32", "device=cpu"]

# Runs the command line, and saves each rank's first rollout and gradients, final weights and scene ids.
INSTRUMENTED_MAIN = """
import os, torch
from auxnav.cli.main import main
from auxnav.training.ppo import PpoUpdater
from auxnav.training.rollout import RolloutCollector

update_policy = PpoUpdater.update_policy
collect_rollout = RolloutCollector.collect_rollout
prefix = "rank" + os.environ["RANK"]

def record_update(updater, rollout, step):
    metrics = update_policy(updater, rollout, step)
    if step == 0:
        torch.save(rollout, prefix + "-rollout.pt")
        torch.save([parameter.grad for parameter in updater._parameters], prefix + "-gradients.pt")
    torch.save(updater._model.state_dict(), prefix + "-weights.pt")
    return metrics

def record_scene_ids(collector, step_count):
    torch.save(set(collector._env.episodes.scene_ids), prefix + "-scenes.pt")
    return collect_rollout(collector, step_count)

PpoUpdater.update_policy = record_update
RolloutCollector.collect_rollout = record_scene_ids
main()
"""


@pytest.fixture(autouse=True)
def loopback_workspace(workspace, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")


def run_two_ranks(*arguments):
    """Run the instrumented command line under torchrun, and return its stdout."""
    Path("instrumented.py").write_text(INSTRUMENTED_MAIN)
    process = subprocess.run([*TORCHRUN, "instrumented.py", *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def load_rank_records(name):
    return [torch.load(f"rank{rank}-{name}.pt", weights_only=False) for rank in (0, 1)]


def concatenate_rollouts(first, second):
    def concatenate_envs(first_tensor, second_tensor):
        return torch.cat([first_tensor, second_tensor], 1)

    return Rollout(
        PolicyInputs(*map(concatenate_envs, first.inputs, second.inputs)),
        {name: concatenate_envs(first.labels[name], second.labels[name]) for name in first.labels},
        torch.cat([first.initial_belief, second.initial_belief]),
        *map(concatenate_envs, first[3:], second[3:]),
    )


def test_train_averages_batch_norm_statistics_across_ranks():
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 5")  # Shortens the final validation.
    run_two_ranks("train", "pointnav-rgb-best", *OVERRIDES, "edition=short.yaml", "--steps", "32")
    torch.testing.assert_close(*load_rank_records("weights"), rtol=0, atol=0)


def test_train_on_two_ranks_matches_one_process_and_resumes_in_one(run_cli, edition):
    command = ["train", "pointnav", *OVERRIDES, "--out", "run"]
    assert run_two_ranks(*command, "--steps", "96").count("Trained into") == 1
    torch.testing.assert_close(*load_rank_records("weights"), rtol=0, atol=0)
    first_scenes, second_scenes = load_rank_records("scenes")
    assert len(first_scenes) == len(second_scenes) == 1
    assert first_scenes != second_scenes

    recipe = load_recipe("pointnav", [*OVERRIDES, "steps=96"])
    model = TrainingModel(recipe, edition)
    updater = PpoUpdater(model, recipe, torch.float32, np.random.default_rng(0))
    updater.update_policy(concatenate_rollouts(*load_rank_records("rollout")), 0)
    for parameter, gradient in zip(model.parameters(), load_rank_records("gradients")[0], strict=True):
        torch.testing.assert_close(parameter.grad, gradient, atol=1e-6, rtol=1e-3)

    assert "from step 96" in run_cli(*command, "--steps", 128)
    assert [record["step"] for record in read_json_lines("run/metrics.jsonl")] == [32, 64, 96, 128]


@pytest.mark.parametrize("launcher", [[sys.executable], TORCHRUN], ids=["single_process", "torchrun"])
def test_train_saves_every_step_on_sigterm(launcher):
    metrics_path = Path("run/metrics.jsonl")
    command = [*launcher, "-m", "auxnav", "train", "pointnav", *OVERRIDES, "--out", "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        while process.poll() is None and not (metrics_path.exists() and metrics_path.stat().st_size):
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        stdout, _ = process.communicate(timeout=120)
    assert stdout.count("Stopped by SIGTERM") == 1
    assert process.returncode != 0
    assert load_checkpoint(Path("run/last.safetensors")).step == read_json_lines(metrics_path)[-1]["step"] > 0
