"""`auxnav data navmesh`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from auxnav.cli.scene_arguments import (
    DEFAULT_SCENE_DIRECTORY,
    ScenePathsArgument,
    UpAxisOption,
    prepare_scenes,
)


def run_data_navmesh(
    paths: ScenePathsArgument = None,
    edition_name: Annotated[
        str,
        Option("--edition", help="A built-in edition or a YAML file, for the embodiment and headroom rule."),
    ] = "multion-2021",
    scene_directory: Annotated[
        Path, Option("--scenes", help="The directory of scenes.")
    ] = DEFAULT_SCENE_DIRECTORY,
    up_axis: UpAxisOption = None,
) -> None:
    """Build the navmeshes that are missing for an edition. A navmesh that you supplied is kept."""
    from auxnav.configs.edition import load_edition
    from auxnav.tasks.scene_episodes import load_checked_navmesh

    edition = load_edition(edition_name)
    scenes = prepare_scenes(paths or [scene_directory], up_axis)
    for scene in scenes:
        load_checked_navmesh(scene, edition)
    subject = "The scene has a navmesh" if len(scenes) == 1 else f"All {len(scenes)} scenes have navmeshes"
    print(f"{subject} for radius {edition.embodiment.radius:g} m and height {edition.embodiment.height:g} m.")
