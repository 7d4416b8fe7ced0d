"""Box-shaped scenes and episode files for the tests of navmeshes, geometry checks and episode sampling."""

import json

import numpy as np
import trimesh

from auxnav.simulator.navmesh.serialization import encode_navmesh
from tests.helpers.episodes import make_pointnav_episode

ROOM_SIZE_M = (8, 2.5, 4)
WORLD_TO_Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])


def create_box(low, high, inward=False):
    """Return the (12, 3, 3) world-frame triangles of a solid box, or of a room if `inward`."""
    triangles = trimesh.creation.box(bounds=[low, high]).triangles
    return np.array(triangles[:, ::-1] if inward else triangles)


def create_room(offset=(0, 0, 0)):
    return create_box((0, 0, 0), ROOM_SIZE_M, inward=True) + offset


def write_mesh(path, triangles, up="z"):
    """Write world-frame triangles in a file whose vertical axis is `up`."""
    vertices = triangles.reshape(-1, 3) @ (WORLD_TO_Z_UP.T if up == "z" else np.eye(3))
    mesh = trimesh.Trimesh(vertices, np.arange(len(vertices)).reshape(-1, 3), process=False)
    if path.suffix == ".glb":
        material = trimesh.visual.material.PBRMaterial(baseColorFactor=[0.8, 0.7, 0.6])
        mesh.visual = trimesh.visual.TextureVisuals(material=material)
    path.parent.mkdir(parents=True, exist_ok=True)
    mesh.export(path)
    return path


def write_room_navmesh(path, offset=(0, 0, 0), height=1.5):
    width, _, depth = ROOM_SIZE_M
    vertices = np.array([(0, 0.1, 0), (0, 0.1, depth), (width, 0.1, depth), (width, 0.1, 0)]) + offset
    path.write_bytes(encode_navmesh(vertices, [[0, 1, 2, 3]], 0.1, height))
    return path


def write_room(directory, up="z"):
    """Write `room.glb` and `room.navmesh`, and return the path of the mesh."""
    mesh_path = write_mesh(directory / "room.glb", create_room(), up)
    write_room_navmesh(directory / "room.navmesh")
    return mesh_path


def create_room_episode(start=(1, 0.1, 1), goal=(6, 0.1, 3), **changes):
    return make_pointnav_episode(start, goal, **{"scene_id": "room.glb", **changes})


def write_episode_file(path, *episodes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"episodes": episodes}))
    return path


def read_summary(output_directory):
    return json.loads((output_directory / "summary.json").read_text())
