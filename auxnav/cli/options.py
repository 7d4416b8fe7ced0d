"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from auxnav.common.errors import ConfigError


class Backend(StrEnum):
    builtin = "builtin"
    habitat = "habitat"


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


class Preset(StrEnum):
    houses = "houses"
    buildings = "buildings"


def _select_habitat_python(context: Context, path: str | None) -> str | None:
    if path:
        from auxnav.simulator.habitat.interpreter import use_interpreter

        context.with_resource(use_interpreter(path))
    return path


# The callback applies the value for the duration of the command, which need not read its parameter.
HabitatPythonOption = Annotated[
    str | None,
    Option(
        "--habitat-python",
        metavar="PATH",
        callback=_select_habitat_python,
        help="The Python that has habitat-sim.  [default: AUXNAV_HABITAT_PYTHON, else this one]",
    ),
]
EpisodeFileOption = Annotated[
    Path | None, Option("--episodes", help="A Habitat episode file to use instead of a split.")
]
SceneDirectoryOption = Annotated[
    Path | None, Option("--scenes", help="The directory against which scene ids are resolved.")
]
PluginOption = Annotated[
    list[Path] | None,
    Option(
        "--plugin",
        metavar="FILE",
        help="A file with the agent's own encoder, recurrent core or map, or a task for videos. Repeatable.",
    ),
]
JobCountOption = Annotated[
    int | None,
    Option(
        "--jobs",
        min=1,
        max=1024,
        help="The number of runs that train concurrently.  [default: one per GPU, else one per core]",
    ),
]


def resolve_split_name(split: str | None, episode_file: Path | None) -> str | None:
    """Return `split`, or the name of `episode_file` without its suffixes."""
    if split and episode_file:
        raise ConfigError(
            "--split and --episodes", "both flags select the episodes", "Pass only one of them."
        )
    return episode_file.name.removesuffix(".gz").removesuffix(".json") if episode_file else split
