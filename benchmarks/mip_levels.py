"""Measure what dropping mip levels saves and changes, in a dataset from `synthetic_scans.py gibson`."""

from __future__ import annotations

import argparse
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from synthetic_scans import LAYOUTS

from auxnav.configs.constants import FORWARD, LEFT, RIGHT
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.sensors import denormalize_depth
from auxnav.simulator.render.mip_selection import get_min_pixel_size
from auxnav.simulator.render.renderer import Renderer
from auxnav.simulator.render.scene_loader import prepare_scene
from auxnav.simulator.render.textures import SIZE
from auxnav.tasks.dataset import DatasetSplit
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.episodes import Episodes

STEP_COUNT = 50


def sample_poses(edition: Edition, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and yaws of a random walk from each start. It often ends up facing a wall."""
    rng = np.random.default_rng(0)
    positions = []
    yaws = []
    with closing(BatchedNavigationEnv(edition, episodes, len(episodes))) as environment:
        environment.start_episodes(environment.env_indices, environment.env_indices)
        for _ in range(STEP_COUNT):
            environment.step(environment.env_indices, rng.choice([FORWARD, LEFT, RIGHT], len(episodes)))
            positions.append(environment.position.copy())
            yaws.append(environment.yaw.copy())
    return np.concatenate(positions), np.concatenate(yaws)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--image-size", type=int, default=64)
    args = parser.parse_args()
    edition = load_edition(LAYOUTS["gibson"].edition)
    episode_file = args.data_directory / "datasets" / LAYOUTS["gibson"].episode_directory / "val/val.json.gz"
    episodes = DatasetSplit(
        episode_file, args.data_directory / "scene_datasets", edition.task
    ).read_all_episodes()
    positions, yaws = sample_poses(edition, episodes.select_rows(np.flatnonzero(episodes.scene_indices == 0)))
    camera = edition.camera.resize_to_width(args.image_size)
    renderer = Renderer(camera, ("rgb", "depth"))
    frames = []
    for is_downscaled in (True, False):
        start_seconds = time.process_time()
        min_pixel_size_m = get_min_pixel_size(edition.embodiment, camera, is_downscaled)
        scene = prepare_scene(episodes.scene_list[0], True, min_pixel_size_m)
        print(
            f"First level {scene.shading_data.textures[1, SIZE]:,}²: "
            f"{scene.shading_data.texels.nbytes >> 20:,} MiB",
            f"of texels, prepared in {time.process_time() - start_seconds:.1f} s of CPU time",
        )
        renderer.add_scene(0, *scene)
        frames.append(renderer.render(np.zeros(len(yaws), int), positions, yaws))
    actual, expected = frames
    errors = np.abs(actual["rgb"].astype(int) - expected["rgb"]).mean(axis=3)
    depths_m = denormalize_depth(expected["depth"][..., 0], camera, keep_zero=False)
    is_distant = depths_m >= edition.embodiment.radius + edition.embodiment.forward_step_m
    print(
        f"Mean color difference, of 255: {errors.mean():.2f} over {len(errors)} frames,",
        f"{errors.mean(axis=(1, 2)).max():.2f} in the worst frame,",
        f"{errors[is_distant].mean():.2f} beyond the minimum distance",
    )


if __name__ == "__main__":
    main()
