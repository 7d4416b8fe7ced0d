"""Reads the diffuse colors and textures of an OBJ's material libraries.

trimesh's reader is not used: it takes a texture's options for its file name, and ignores missing files.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from auxnav.simulator.render.formats.builder import BaseColor
from auxnav.simulator.render.formats.text import read_statements

# An option of `map_Kd`, such as `-s 2 2 1`. habitat-sim applies none of them.
_TEXTURE_OPTION = re.compile(r"-(?:imfchan|type) +\S+ +|-[a-z_]+ +(?:(?:[-+.\de]+|on|off) +)*")


def find_libraries(obj_path: Path, obj_text: str) -> list[Path]:
    """Return the files that the `mtllib` statements name. They need not exist."""
    libraries = []
    for argument in dict.fromkeys(re.findall(r"\nmtllib +(\S(?:.*\S)?)", obj_text)):
        # A statement names either one file, perhaps with spaces, or several.
        is_list = all(name.lower().endswith(".mtl") for name in argument.split())
        libraries += [
            _resolve_path(name, obj_path.parent) for name in (argument.split() if is_list else [argument])
        ]
    return list(dict.fromkeys(libraries))


def read_materials(path: Path) -> dict[str, BaseColor]:
    materials: dict[str, BaseColor] = {}
    name = None
    for keyword, argument in re.findall(
        r"\n(newmtl|Kd|map_Kd) +(\S(?:.*\S)?)", read_statements(path), re.IGNORECASE
    ):
        if keyword.lower() == "newmtl":
            name = argument
            materials[name] = BaseColor()
        elif name is None:
            raise ValueError(f"{path.name} has `{keyword}` before any `newmtl`")
        elif keyword.lower() == "kd":
            materials[name] = materials[name]._replace(factor=_parse_color(argument, path))
        else:
            start = 0
            while option := _TEXTURE_OPTION.match(argument, start):
                start = option.end()
            materials[name] = materials[name]._replace(texture=_resolve_path(argument[start:], path.parent))
    return materials


def _parse_color(argument: str, path: Path) -> tuple[float, ...]:
    channels = argument.split()
    try:
        red, green, blue = map(float, channels * 3 if len(channels) == 1 else channels[:3])
    except ValueError:
        raise ValueError(f"`Kd {argument[:60]}` in {path.name} is not an RGB color") from None
    return red, green, blue


def _resolve_path(name: str, directory: Path) -> Path:
    """Exporters write Windows separators, and absolute paths of files that are now beside the OBJ."""
    path = Path(name.strip('"').replace("\\", "/"))
    candidates = directory / path, directory / path.name
    return next(filter(os.path.isfile, candidates), candidates[0])
