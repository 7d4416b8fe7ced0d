"""Episodes and a corridor scene for tests."""

import gzip
import json

import numpy as np
import trimesh

from auxnav.simulator.navmesh.serialization import encode_navmesh
from auxnav.tasks.dataset import DatasetSplit


def load_episodes(index_path, scenes_directory, task_name="pointnav"):
    return DatasetSplit(index_path, scenes_directory, task_name).read_all_episodes()


def write_corridor_scene(directory):
    """Write `hall.glb` and its navmeshes for agents 1.5 m and 0.88 m high, and return the mesh's path.

    The corridor is an L of three 2 m squares, from (x, z) = (0, 0) along -z to (0, -4), then along +x to
    (4, -4). Its inner corner is at (2, -2). A fourth square, from x = 10, is an island. The only wall is at
    z = -4, and the floor is 0.1 m below the navmesh.
    """
    corridor_xz = [(0, 0), (2, 0), (2, -2), (0, -2), (2, -4), (0, -4), (4, -2), (4, -4)]
    island_xz = [(10, 0), (12, 0), (12, -2), (10, -2)]
    vertices = [(x, 0, z) for x, z in corridor_xz + island_xz]
    squares = [[0, 1, 2, 3], [3, 2, 4, 5], [2, 6, 7, 4], [8, 9, 10, 11]]
    (directory / "hall.navmesh").write_bytes(encode_navmesh(vertices, squares, 0.1, 1.5))
    (directory / "hall.r0.10-h0.88.navmesh").write_bytes(encode_navmesh(vertices, squares, 0.1, 0.88))

    # The mesh is Z-up.
    wall = [(-20, 4, -20), (20, 4, -20), (20, 4, 20), (-20, 4, 20)]
    floor = [(0, 0, -0.1), (12, 0, -0.1), (12, 4, -0.1), (0, 4, -0.1)]
    faces = [[0, 1, 2], [0, 2, 3], [4, 5, 6], [4, 6, 7]]
    gray_material = trimesh.visual.material.PBRMaterial(baseColorFactor=[0.1] * 3)
    visual = trimesh.visual.TextureVisuals(material=gray_material)
    trimesh.Trimesh(np.array(wall + floor, float), faces, visual=visual).export(directory / "hall.glb")
    return directory / "hall.glb"


def make_pointnav_episode(start=(1, 0, -1), goal=(1, 0, -2), **overrides):
    """Return an episode file's entry in the corridor scene, with the agent facing -z."""
    return {
        "episode_id": "7",
        "scene_id": "hall.glb",
        "start_rotation": [0, 0, 0, 1],
        "start_position": list(start),
        "goals": [{"position": list(goal)}],
        **overrides,
    }


def make_multion_episode(start=(1, 0, -1), distractors=None, **goals):
    """Return an entry whose goals, in order, are the keyword arguments `color=position`."""

    def build_entries(position_by_color):
        return [
            {"position": list(position), "object_category": f"cylinder_{color}"}
            for color, position in position_by_color.items()
        ]

    return make_pointnav_episode(
        start, goals=build_entries(goals), distractors=build_entries(distractors or {})
    )


def write_gzipped_episodes(path, *episodes):
    path.write_bytes(gzip.compress(json.dumps({"episodes": episodes}).encode()))
    return path
