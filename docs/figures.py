"""Renders the figures of the docs: `python docs/figures.py runs/multion`."""

from __future__ import annotations

import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageOps

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import DataSettings, SimulatorSettings
from auxnav.local_eval.episode_loop import run_episodes
from auxnav.local_eval.runners.policy import PolicyRunner
from auxnav.local_eval.video.recorder import VideoRecorder
from auxnav.tasks.dataset_loading import load_split
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.training.policy_visualizer import PolicyVisualizer

DOCS_DIRECTORY = Path(__file__).parent


def render_houses(house_count: int = 8, size: int = 160) -> None:
    """Write a column for each house: its navmesh, an RGB image and a depth image."""
    edition = load_edition("pointnav")
    env = BatchedNavigationEnv(
        edition,
        load_split(DataSettings(), "val", edition).sample_evenly(house_count),
        house_count,
        ("rgb", "depth"),
        size,
    )
    env.start_episodes(env.env_indices, env.env_indices)
    views = []
    for _ in range(30):
        views.append(env.get_observations(env.env_indices))
        env.step(env.env_indices, np.maximum(env.compute_label("oracle_action", {}), 1))
    columns = []
    for env_index in env.env_indices:
        observations = max(views, key=lambda view: view["depth"][env_index].mean())
        grid_image = Image.fromarray(
            env.simulator.build_occupancy_grid(
                env.get_scene_indices(env.env_indices)[env_index], 0, 0.04
            ).is_navigable
        )
        grid_image = ImageOps.pad(grid_image.convert("RGB"), (size, size))
        depth = colormaps["magma"](np.sqrt(observations["depth"][env_index, ..., 0]), bytes=True)[..., :3]
        columns.append(np.vstack([grid_image, observations["rgb"][env_index], depth]))
    Image.fromarray(np.hstack(columns)).save(DOCS_DIRECTORY / "houses.jpg", quality=85)


def render_buildings(building_count: int = 8, size: int = 160) -> None:
    """Write a column for each building: the navmesh of one floor, and the three most open of some views."""
    edition = load_edition("pointnav")
    episodes = load_split(DataSettings(preset="buildings"), "val", edition)
    columns = []
    for scene_index in range(building_count):
        rows = np.flatnonzero(episodes.scene_indices == scene_index)[:8]
        env = BatchedNavigationEnv(edition, episodes.select_rows(rows), len(rows), ("rgb", "depth"), size)
        env.start_episodes(env.env_indices, env.env_indices)
        observations = env.get_observations(env.env_indices)
        view_indices = np.argsort(-observations["depth"].mean((1, 2, 3)))[:3]
        grid = env.simulator.build_occupancy_grid(0, 0, 0.05)
        grid_image = ImageOps.pad(Image.fromarray(grid.is_navigable).convert("RGB"), (size, size))
        columns.append(np.vstack([grid_image, *observations["rgb"][view_indices]]))
    Image.fromarray(np.hstack(columns)).save(DOCS_DIRECTORY / "buildings.jpg", quality=85)


def render_episode_animation(
    run_directory: Path, episode_index: int = 144, width: int = 830, max_frame_count: int = 48
) -> None:
    """Write a GIF of one episode, subsampled to stay under 1 MB."""
    checkpoint = load_checkpoint(run_directory)
    edition = checkpoint.edition
    runner = PolicyRunner(checkpoint.build_policy())
    episodes = load_split(DataSettings(), "val", edition).select_rows(np.array([episode_index]))
    with closing(BatchedNavigationEnv(edition, episodes, 1, runner.sensors)) as env:
        runner.attach_environment(env)
        (result,) = run_episodes(runner, env)
    selected_steps = np.linspace(0, len(result.path) - 1, max_frame_count).round()
    overlay = PolicyVisualizer(checkpoint, edition)
    with closing(VideoRecorder(edition, episodes, SimulatorSettings(), overlay, runner.sensors)) as recorder:
        frames = [
            ImageOps.contain(frame, (width, width), Image.Resampling.HAMMING)
            for step, frame in enumerate(recorder.render_frames(result, "The default MultiON agent"))
            if step in selected_steps
        ]
    # One palette and no dither, so that each frame stores only the changed pixels.
    palette = Image.fromarray(np.vstack(frames[::4])).quantize(192, Image.Quantize.FASTOCTREE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    durations = [220] * len(rest) + [2000]
    first.save(
        DOCS_DIRECTORY / "at-work.gif",
        save_all=True,
        append_images=rest,
        duration=durations,
        loop=0,
        optimize=True,
    )


if __name__ == "__main__":
    render_houses()
    render_buildings()
    render_episode_animation(Path(sys.argv[1]))
