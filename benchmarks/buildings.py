"""Measure the generation time, size and render speed of generated scenes, on one core.

python benchmarks/buildings.py --count 24
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numba
import numpy as np

from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.recipe import SimulatorSettings
from auxnav.simulator.backends import open_simulator
from auxnav.simulator.navmesh.occupancy_grid import get_walkable_triangles
from auxnav.simulator.navmesh.sampling import sample_navigable_points
from auxnav.simulator.procgen import BUILDING_TYPE_CYCLE, generate_house
from auxnav.simulator.render.scene_loader import load_rendered_triangles
from auxnav.simulator.scene_resolution import Scene
from auxnav.tasks.building_dataset import BuildingDataset

FRAME_COUNT = 1024
IMAGE_SIZE = 64


def measure_scene(path: Path, edition: Edition) -> dict[str, float]:
    """Return the scene's size, and its frames per CPU second at random poses."""
    row = {"triangles": len(load_rendered_triangles(Scene(path))), "MiB": path.stat().st_size / 2**20}
    camera = edition.camera.resize_to_width(IMAGE_SIZE)
    for sensors in (["depth"], ["rgb", "depth"]):
        with closing(open_simulator(SimulatorSettings(), edition, camera, sensors)) as simulator:
            scene_indices = simulator.scene_pool.register_scenes([Scene(path)]).repeat(FRAME_COUNT)
            navmesh = simulator.scene_pool.navmeshes.meshes[0]
            rng = np.random.default_rng(0)
            positions, _ = sample_navigable_points(navmesh, FRAME_COUNT, rng)
            yaws = rng.uniform(0, 2 * np.pi, FRAME_COUNT)
            simulator.render(scene_indices[:2], positions[:2], yaws[:2], None)
            start_seconds = time.process_time()
            simulator.render(scene_indices, positions, yaws, None)
            row[f"{','.join(sensors)} frames/s"] = FRAME_COUNT / (time.process_time() - start_seconds)
    a, b, c = get_walkable_triangles(navmesh).swapaxes(0, 1)
    return {"navigable m²": np.abs(np.cross(b - a, c - a)[:, 1]).sum() / 2, **row}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=24, help="train scenes of each preset")
    scene_count = parser.parse_args().count
    numba.set_num_threads(1)
    edition = load_edition("pointnav")
    rows_by_name = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        dataset = BuildingDataset.create(Path(directory))
        dataset.generate_train_shard(scene_count, edition)  # Imports the libraries and loads the kernels.
        for index in range(scene_count):
            start_seconds = time.process_time()
            dataset.generate_train_shard(index, edition)
            row = {"generation s": time.process_time() - start_seconds}
            row |= measure_scene(dataset.get_mesh_path("train", index), edition)
            rows_by_name[BUILDING_TYPE_CYCLE[index % len(BUILDING_TYPE_CYCLE)].name].append(row)
            rows_by_name["all buildings"].append(row)

            house_path = Path(directory, f"house-{index}.glb")
            start_seconds = time.process_time()
            house = generate_house((0, 0, index))
            house_path.write_bytes(house.export_glb())
            house_path.with_suffix(".navmesh").write_bytes(house.export_navmesh())
            row = {"generation s": time.process_time() - start_seconds}
            rows_by_name["houses"].append(row | measure_scene(house_path, edition))
    for name, rows in sorted(rows_by_name.items()):
        print(f"{name} ({len(rows)} scenes): mean, minimum and maximum")
        for key in rows[0]:
            values = [row[key] for row in rows]
            print(f"  {key:20}{np.mean(values):12,.2f}{min(values):12,.2f}{max(values):12,.2f}")


if __name__ == "__main__":
    main()
