"""The scene paths and the --up option of `auxnav data episodes` and `auxnav data navmesh`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from auxnav.simulator.scene_resolution import Scene

DEFAULT_SCENE_DIRECTORY = Path("data/scene_datasets")


class UpAxis(StrEnum):
    y = "y"
    z = "z"


ScenePathsArgument = Annotated[
    list[Path] | None,
    Argument(
        metavar="PATHS",
        help="Meshes, stage configs, scene instances, scene dataset configs, or directories of them.  "
        "[default: --scenes]",
    ),
]
UpAxisOption = Annotated[
    UpAxis | None,
    Option(
        "--up", help="The up axis of bare meshes, saved in a stage config.  [default: z for .glb, else y]"
    ),
]


def prepare_scenes(paths: list[Path], up_axis: UpAxis | None) -> list[Scene]:
    """Find the scenes in `paths`, and write the stage configs that declare `up_axis` for bare meshes."""
    from auxnav.simulator.scene_discovery import declare_up_axis, find_scenes

    scenes = find_scenes(paths)
    if up_axis:
        for scene in scenes:
            if config_path := declare_up_axis(scene, up_axis.value):
                print(f"Wrote {config_path}, so auxnav and Habitat load the mesh {up_axis.value.upper()}-up.")
    return scenes
