"""Reference frames from habitat-sim."""

from contextlib import closing

import numpy as np

from auxnav.simulator.habitat.client import RenderWorker, resolve_scene_files


def render_in_habitat(scene, camera, sensors, poses):
    """Return an image batch for each sensor, and under "navmesh" the loaded navmesh's maximum x, or 0.

    Each call starts a worker in the working directory, where habitat-sim looks for its default configs.
    """
    scene_files = resolve_scene_files(scene)
    with closing(RenderWorker(camera, sensors)) as worker:
        navmesh_bounds = worker.load_scene(scene_files).result()
        images = worker.render_frames(scene_files, *map(np.asarray, poses)).result()
    return {"navmesh": np.array(0 if navmesh_bounds is None else navmesh_bounds[1, 0]), **images}
