"""`auxnav data episodes`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from auxnav.cli.scene_arguments import (
    DEFAULT_SCENE_DIRECTORY,
    ScenePathsArgument,
    UpAxisOption,
    prepare_scenes,
)
from auxnav.common.text import format_quantity


def run_data_episodes(
    paths: ScenePathsArgument = None,
    edition_name: Annotated[
        str, Option("--edition", help="A built-in edition or a YAML file, for the task and the embodiment.")
    ] = "pointnav",
    scene_directory: Annotated[
        Path, Option("--scenes", help="Scene ids are written relative to this directory.")
    ] = DEFAULT_SCENE_DIRECTORY,
    episodes_per_scene: Annotated[
        int, Option("--count", min=1, max=1_000_000, help="The number of episodes per scene.")
    ] = 100,
    goal_count: Annotated[
        int | None,
        Option("--goals", min=1, help="The number of goals per MultiON episode.  [default: the edition's]"),
    ] = None,
    cross_floor_fraction: Annotated[
        float,
        Option(
            "--cross-floor",
            min=0,
            max=1,
            metavar="FRACTION",
            help="The fraction of PointNav episodes whose goal is on another floor.",
        ),
    ] = 0.0,
    uses_all_surfaces: Annotated[
        bool, Option("--all-surfaces", help="Also sample on roofs, outdoor ground and furniture.")
    ] = False,
    up_axis: UpAxisOption = None,
    seed: Annotated[int, Option(min=0, help="The random seed. Equal seeds give equal episodes.")] = 0,
    output_file: Annotated[Path, Option("--out", help="The episode file, .json.gz or .json.")] = Path(
        "episodes.json.gz"
    ),
) -> None:
    """Sample episodes on the indoor floors of your own scenes. A missing navmesh is built."""
    from auxnav.configs.edition import load_edition
    from auxnav.tasks.scene_episodes import check_episode_options, write_episodes

    edition = load_edition(edition_name)
    if goal_count:
        edition = edition.replace_goal_count(goal_count)
    check_episode_options(output_file, edition, cross_floor_fraction)  # before --up writes a stage config
    scenes = prepare_scenes(paths or [scene_directory], up_axis)
    cross_floor_count = write_episodes(
        scenes,
        scene_directory,
        edition,
        episodes_per_scene,
        seed,
        output_file,
        indoor_only=not uses_all_surfaces,
        cross_floor_fraction=cross_floor_fraction,
    )
    episode_count = episodes_per_scene * len(scenes)
    cross_floor_note = f"; {cross_floor_count:,} of them change floor" if cross_floor_fraction else ""
    description = f"{format_quantity(episode_count, 'episode')} in {format_quantity(len(scenes), 'scene')}"
    print(f"Wrote {description} to {output_file}{cross_floor_note}")
