"""`auxnav.load_scene`."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from auxnav.api.arguments import PathLike, check_integer
from auxnav.common.errors import SceneError
from auxnav.common.paths import expand_user_path
from auxnav.common.threads import limit_threads
from auxnav.tasks.env_factory import check_sensors

if TYPE_CHECKING:
    from auxnav.api.navigable_scene import NavigableScene


def load_scene(
    path: PathLike,
    edition: PathLike = "pointnav",
    *,
    sensors: Collection[str] = ("rgb", "depth"),
    size: int | None = None,
    lighting: Literal["scene", "flat"] = "scene",
) -> NavigableScene:
    """Load one scene for rendering and navmesh queries. A missing navmesh is built.

    Args:
        path: A mesh, a stage config or a scene instance config.
        edition: A built-in edition's name, or a YAML file. It sets the agent's size and the camera.
        sensors: The images to render: "rgb", "depth", both or neither.
        size: The image width in pixels. None keeps the resolution of the edition's camera.
        lighting: "scene", or "flat" to render a lit scene unlit.

    Raises:
        InputError: If an argument or the scene is invalid.
    """
    check_integer("load_scene", "size", size, minimum=1)
    limit_threads()
    from auxnav.api.navigable_scene import NavigableScene
    from auxnav.configs.edition import load_edition
    from auxnav.configs.recipe import SimulatorSettings
    from auxnav.configs.validation import validate_settings
    from auxnav.simulator.scene_discovery import find_scenes

    check_sensors("load_scene", sensors)
    settings = validate_settings(SimulatorSettings, {"lighting": lighting}, "load_scene")
    edition_config = load_edition(os.fspath(edition))
    scenes = find_scenes([expand_user_path(Path(path))])
    if len(scenes) > 1:
        raise SceneError(path, f"the path has {len(scenes):,} scenes", f"Pass one, such as {scenes[0].path}.")
    camera = edition_config.camera.resize_to_width(size)
    return NavigableScene(scenes[0], edition_config, camera, sensors, settings)
