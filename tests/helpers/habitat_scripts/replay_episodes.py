"""Replays the actions of out/episodes.jsonl in `habitat.Env`, and writes each episode to replay-INDEX.npz."""

import json
from pathlib import Path

import habitat
import numpy as np

config = habitat.get_config("benchmark/nav/pointnav/pointnav_gibson.yaml")
with habitat.config.read_write(config):
    config.habitat.simulator.habitat_sim_v0.gpu_device_id = -1
    config.habitat.dataset.data_path = "data/datasets/pointnav/houses/v1/{split}/{split}.json.gz"
    assert len(habitat.make_dataset("PointNav-v1", config=config.habitat.dataset).episodes) == 2000
    config.habitat.dataset.split = "val"

with habitat.Env(config) as env:
    episodes = {(episode.scene_id, episode.episode_id): episode for episode in env.episodes}
    for index, record in enumerate(map(json.loads, Path("out/episodes.jsonl").read_text().splitlines())):
        env.current_episode = episodes[record["scene_id"], record["episode_id"]]
        steps = [env.reset()] + [env.step("SFLR".index(letter)) for letter in record["actions"]]
        observations = {key: np.stack([step[key] for step in steps]) for key in steps[0]}
        np.savez(f"replay-{index}.npz", spl=env.get_metrics()["spl"], **observations)
