"""The --lighting option of the commands that render."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    pass


class Lighting(StrEnum):
    scene = "scene"
    flat = "flat"


LightingOption = Annotated[
    Lighting | None,
    Option(
        "--lighting",
        help="`flat` renders a lit scene, or a mesh without a material, unlit.  [default: the recipe's]",
    ),
]
