"""PPO improves a policy from rewards alone."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.helpers.commands import read_json_lines
from tests.helpers.episodes import make_pointnav_episode, write_gzipped_episodes

RECIPE = """
edition: short.yaml
data: {episodes: "{split}.json.gz", allow_seen_scenes: true}
device: cpu
precision: float32
steps: 20_480
agent: {sensors: [], hidden_size: 32}
ppo: {environments: 128, rollout_steps: 8, minibatches: 2, epochs: 2, learning_rate: 1e-2, gamma: 0.9}
validation: {every_steps: 1, episodes: 40}
"""


def write_corridor_split(split_name, seed):
    """The goal is 0.5 to 1.5 m straight ahead, so stopping there requires the goal distance."""
    rng = np.random.default_rng(seed)
    episodes = [
        make_pointnav_episode(start=(x, 0, -0.5), goal=(x, 0, -0.5 - distance), episode_id=str(index))
        for index, (x, distance) in enumerate(rng.uniform(0.5, 1.5, (100, 2)).tolist())
    ]
    write_gzipped_episodes(Path(f"{split_name}.json.gz"), *episodes)


def test_ppo_improves_held_out_spl_without_teacher(run_cli, corridor_scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corridor_split("train", seed=0)
    write_corridor_split("val", seed=1)
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 12")
    Path("corridor.yaml").write_text(RECIPE)
    run_cli("train", "corridor.yaml", f"data.scenes={corridor_scene.parent}", "--out", "run")
    scores = [record["val/spl"] for record in read_json_lines("run/metrics.jsonl")]
    assert scores[0] < 0.4
    assert scores[-1] > 0.8

    run_cli("eval", "run", "--limit", 40, "--out", "evaluation")
    assert json.loads(Path("evaluation/summary.json").read_text())["spl"] == pytest.approx(max(scores))
