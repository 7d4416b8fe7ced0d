"""`auxnav data generate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from auxnav.cli.options import Preset


def run_data_generate(
    preset: Annotated[
        Preset, Option(help="Small one-storey houses, or large buildings with stairs that look like scans.")
    ] = Preset.houses,
    seed: Annotated[int, Option(min=0, help="The random seed. Equal seeds give equal files.")] = 0,
    output_directory: Annotated[Path, Option("--out", help="The data directory.")] = Path("data"),
    train_scene_count: Annotated[
        int | None,
        Option(
            "--train",
            min=1,
            max=100_000,
            help="The number of train scenes.  [default: 80 houses, 2000 buildings]",
        ),
    ] = None,
    val_scene_count: Annotated[
        int | None,
        Option("--val", min=1, help="The number of val scenes.  [default: 20 houses, 24 buildings]"),
    ] = None,
    test_scene_count: Annotated[
        int | None,
        Option("--test", min=1, help="The number of test scenes.  [default: 20 houses, 24 buildings]"),
    ] = None,
    is_eager: Annotated[
        bool, Option("--eager", help="Write the train buildings now, and not when training first needs them.")
    ] = False,
) -> None:
    """Generate scenes, navmeshes and episodes in Habitat's formats."""
    from auxnav.tasks.building_dataset import DEFAULT_BUILDING_COUNTS, BuildingDataset
    from auxnav.tasks.dataset_generation import DEFAULT_SCENE_COUNTS, generate_dataset

    requested_counts = {"train": train_scene_count, "val": val_scene_count, "test": test_scene_count}
    default_counts = DEFAULT_SCENE_COUNTS if preset is Preset.houses else DEFAULT_BUILDING_COUNTS
    scene_counts = {name: count or default_counts[name] for name, count in requested_counts.items()}
    summary = "{train} train, {val} val and {test} test {preset}".format(**scene_counts, preset=preset)
    if preset is Preset.buildings:
        BuildingDataset.create(output_directory, seed, scene_counts).generate_default_editions(is_eager)
        note = "" if is_eager else " Each train scene is generated on its first use."
        print(f"{output_directory} holds {summary}.{note}")
    elif generate_dataset(output_directory, seed, scene_counts):
        print(f"Wrote {summary} in {output_directory}")
    else:
        print(f"{output_directory} already holds these houses.")
