"""`auxnav data check`."""

from __future__ import annotations

from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from auxnav.api.lighting import resolve_lighting
from auxnav.cli.lighting import LightingOption
from auxnav.cli.options import (
    Backend,
    EpisodeFileOption,
    HabitatPythonOption,
    SceneDirectoryOption,
    resolve_split_name,
)
from auxnav.common.errors import DatasetError, InputError, SceneError
from auxnav.common.text import format_quantity

if TYPE_CHECKING:
    from auxnav.configs.edition import Edition
    from auxnav.configs.recipe import DataSettings
    from auxnav.simulator.scene_resolution import Scene
    from auxnav.tasks.backend_parity import BackendParity


class ReferenceBackend(StrEnum):
    habitat = "habitat"


class _ErrorPrinter:
    """Prints and counts errors, so that the check continues after the first."""

    def __init__(self) -> None:
        self.error_count = 0

    def print_error(self, error: InputError) -> None:
        self.error_count += 1
        print(error, flush=True)

    def print_parity(self, scene: Scene, parity: BackendParity) -> None:
        if parity.is_within_tolerance:
            print(f"{scene.path}: {parity}", flush=True)
        else:
            hint = "Evaluate this scene with --backend habitat."
            self.print_error(SceneError(scene.path, f"the backends differ: {parity}", hint))


def run_data_check(
    recipe_name: Annotated[
        str,
        Argument(
            metavar="RECIPE", help="A built-in recipe or a YAML file, for the edition, data and sensors."
        ),
    ] = "pointnav",
    edition_name: Annotated[
        str | None, Option("--edition", help="A built-in edition or a YAML file.  [default: the recipe's]")
    ] = None,
    split: Annotated[str | None, Option(help="The split to check.  [default: train and val]")] = None,
    episode_file: EpisodeFileOption = None,
    scene_directory: SceneDirectoryOption = None,
    backend: Annotated[Backend, Option(help="The simulator that must load the scenes.")] = Backend.builtin,
    lighting: LightingOption = None,
    reference_backend: Annotated[
        ReferenceBackend | None,
        Option("--against", help="Also compare each scene's frames and distances with habitat-sim's."),
    ] = None,
    habitat_python: HabitatPythonOption = None,
) -> None:
    """List every scene that is missing or unusable, and every episode that is invalid or repeated."""
    from auxnav.configs.edition import load_edition
    from auxnav.configs.recipe import SimulatorSettings, load_recipe
    from auxnav.configs.sensors import IMAGE_SENSOR_KEYS
    from auxnav.configs.validation import validate_settings
    from auxnav.simulator.backends import open_simulator
    from auxnav.simulator.habitat import require_habitat
    from auxnav.tasks.backend_parity import compare_backends
    from auxnav.tasks.dataset_inputs import TRAINING_SPLITS
    from auxnav.tasks.dataset_loading import generate_building_sample
    from auxnav.tasks.dataset_validation import check_split

    recipe = load_recipe(recipe_name)
    selected_split = resolve_split_name(split, episode_file)
    edition = load_edition(edition_name or recipe.edition)
    data = recipe.data.replace_paths(episode_file, scene_directory)
    if reference_backend:
        require_habitat()
    lighting_name = resolve_lighting(lighting, recipe, backend.value)
    simulator_settings = validate_settings(
        SimulatorSettings, {"backend": backend.value, "lighting": lighting_name}, "data check"
    )
    sensors = IMAGE_SENSOR_KEYS if edition.task_spec.has_object_goals else recipe.agent.sensors
    printer = _ErrorPrinter()
    with closing(open_simulator(simulator_settings, edition, edition.camera, sensors)) as simulator:
        for split_name in [selected_split] if selected_split else TRAINING_SPLITS:
            generate_building_sample(data, split_name, edition)
            path = data.get_split_file(split_name, edition)
            checked = check_split(path, Path(data.scenes), edition, simulator, printer.print_error)
            episode_text = format_quantity(checked.valid_episode_count, "episode")
            verb = "is" if checked.valid_episode_count == 1 else "are"
            print(f"{path}: {episode_text} in {format_quantity(len(checked.samples), 'scene')} {verb} valid.")
            if reference_backend:
                compare_backends(
                    edition,
                    checked.samples,
                    printer.print_parity,
                    printer.print_error,
                    compares_rgb=lighting_name != "flat",
                )
    if not selected_split and not printer.error_count:
        try:
            _check_held_out_scenes(data, edition, recipe.data.allow_seen_scenes)
        except InputError as error:
            printer.print_error(error)
    if printer.error_count:
        noun = "error" if printer.error_count == 1 else "errors"
        hint = "Each line above gives the correction."
        raise DatasetError("data check", f"found {printer.error_count:,} {noun}", hint)


def _check_held_out_scenes(data: DataSettings, edition: Edition, allow_seen_scenes: bool) -> None:
    from auxnav.tasks.dataset_inputs import TRAINING_SPLITS, DatasetInputs
    from auxnav.tasks.matterport_splits import check_multion_val_scenes

    dataset = DatasetInputs(data, edition, TRAINING_SPLITS, is_required=True)
    dataset.check_leakage(allow_seen_scenes)
    if edition.task_spec.has_object_goals:
        check_multion_val_scenes(dataset.splits["val"].file, dataset.splits["val"].scene_digests)
