"""Formats `--plugin` flags. The Makefile runs this module with a recipe, to get the flags of its agent."""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from auxnav.common.errors import InputError


def format_plugin_flags(paths: Iterable[Path]) -> str:
    """Return shell-quoted flags, each preceded by a space."""
    return "".join(f" --plugin {shlex.quote(str(path))}" for path in dict.fromkeys(paths))


if __name__ == "__main__":
    from auxnav.configs.recipe import load_recipe

    try:
        print(format_plugin_flags(load_recipe(sys.argv[1]).agent.plugin_files.values()))
    except InputError as error:
        sys.exit(f"error: {error}")
