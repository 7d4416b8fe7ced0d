"""A dataset of copies of the corridor scene, in the working directory."""

import shutil
from pathlib import Path

from tests.helpers.episodes import make_pointnav_episode, write_gzipped_episodes


def write_split(name, scene_name, goal_z):
    write_gzipped_episodes(
        Path(f"{name}.json.gz"), make_pointnav_episode(scene_id=f"{scene_name}.glb", goal=(1, 0, goal_z))
    )


def edit_mesh(path):
    """Change the file's digest, and keep the mesh valid."""
    path.write_bytes(path.read_bytes().replace(b"geometry_0", b"geometry_" + path.stem[:1].encode()))


def write_corridor_dataset(corridor_scene):
    """Scenes `a` and `b` differ, and `copy` equals `a`. Train uses `a`, and val uses `b`."""
    Path("scenes").mkdir()
    for name in ("a", "b", "copy"):
        for file in corridor_scene.parent.glob("hall.*"):
            shutil.copy(file, Path("scenes", file.name.replace("hall", name)))
    edit_mesh(Path("scenes/b.glb"))
    write_split("train", "a", -2)
    write_split("val", "b", -2)
