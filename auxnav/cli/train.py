"""`auxnav train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auxnav.api.training import train
from auxnav.cli.lighting import LightingOption
from auxnav.cli.options import Backend, HabitatPythonOption


def run_train(
    recipe_name: Annotated[
        str, Argument(metavar="RECIPE", help="A built-in recipe, such as pointnav, or a YAML file.")
    ],
    overrides: Annotated[
        list[str] | None, Argument(metavar="KEY=VALUE", help="Recipe overrides, such as ppo.epochs=2.")
    ] = None,
    steps: Annotated[
        str | None, Option(metavar="N", help="The minimum total of environment steps, such as 5e6.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="The seed of the weights, episodes and actions.")] = None,
    backend: Annotated[Backend | None, Option(help="The simulator.  [default: the recipe's]")] = None,
    lighting: LightingOption = None,
    output_directory: Annotated[
        Path | None, Option("--out", help="The run directory.  [default: runs/RECIPE]")
    ] = None,
    habitat_python: HabitatPythonOption = None,
) -> None:
    """Train an agent. The same command resumes an unfinished run."""
    flag_values = {"steps": steps, "seed": seed, "simulator.backend": backend, "simulator.lighting": lighting}
    flag_overrides = [f"{key}={value}" for key, value in flag_values.items() if value is not None]
    train(recipe_name, [*(overrides or []), *flag_overrides], output_directory)
