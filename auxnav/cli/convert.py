"""`auxnav convert`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auxnav.common.errors import ConfigError


def run_convert(
    source_path: Annotated[
        Path, Argument(metavar="FILE.pth", help="A checkpoint of habitat-baselines or multiON.")
    ],
    output_path: Annotated[
        Path, Option("--out", metavar="FILE.safetensors", help="The checkpoint to write.")
    ],
    edition_name: Annotated[
        str | None,
        Option("--edition", help="A built-in edition or a YAML file.  [default: from the file's config]"),
    ] = None,
) -> None:
    """Convert another trainer's checkpoint, without running code from it."""
    if output_path.suffix != ".safetensors":
        hint = f"Pass a name such as {source_path.stem}.safetensors."
        raise ConfigError("--out", f"{output_path} does not end in .safetensors", hint)
    from auxnav.agent.conversion.converter import convert_checkpoint
    from auxnav.configs.edition import load_edition

    conversion = convert_checkpoint(source_path, load_edition(edition_name) if edition_name else None)
    _, recipe_path, *edition_paths = conversion.write_files(output_path)
    edition = edition_paths[0] if edition_paths else conversion.checkpoint.edition.name
    agent = conversion.checkpoint.recipe.agent
    print(
        f"Wrote {output_path}: network {agent.network}, sensors {' and '.join(agent.sensors) or 'none'}, "
        f"map {agent.map}, edition {edition}."
    )
    for note in conversion.notes:
        print(f"note: {note}")
    print(f"Evaluate:  auxnav eval {shlex.quote(str(output_path))}")
    print(f"Fine-tune: auxnav train {shlex.quote(str(recipe_path))}")
