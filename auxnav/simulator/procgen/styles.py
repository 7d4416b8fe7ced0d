"""The interior styles of buildings. No wall or floor pattern occurs in the styles of two splits."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

from numpy.random import Generator

from auxnav.configs.constants import CYLINDER_COLORS
from auxnav.simulator.procgen.textures import FINISH_OPTIONS, Finish, FinishOptions, sample_finish

type _Options = list[tuple[str, str, float]]

_PERIODS_M = {
    "planks": 2.2, "paneling": 2.0, "bricks": 1.2, "speckle": 1.5, "concrete": 3.5, "stripes": 1.2,
    "wallpaper": 1.4, "weave": 1.0, "painting": 4.0, "trellis": 0.9, "dots": 0.9, "hexagons": 1.2,
}  # fmt: skip
_DEFAULT_PERIOD_M = 1.8


def _combine_options(patterns: str, *tints: str) -> _Options:
    """Return every combination of the space-separated `patterns` with `tints`."""
    return [
        (pattern, tint, _PERIODS_M.get(pattern, _DEFAULT_PERIOD_M))
        for pattern, tint in product(patterns.split(), tints)
    ]


class Style(NamedTuple):
    name: str
    walls: _Options
    floors: _Options
    wood_tints: tuple[str, ...]

    def build_finish_options(self) -> FinishOptions:
        wood = [("grain", tint, 1.2) for tint in self.wood_tints]
        paint = [("plaster", tint, 1.0) for tint in ("white", "white", "black", "gray")]
        return {
            **FINISH_OPTIONS,
            "wall": self.walls,
            "floor": self.floors,
            "wood": wood,
            "trim": wood + paint,
            "railing": wood + paint,
            "tread": wood + self.floors,
            "cabinet": [("panels", tint, 0.9) for tint in (*self.wood_tints, "white", "pastel", "gray")],
            "ceiling": [
                ("plaster", "white", 3.0),
                ("plaster", "white", 3.0),
                ("ceiling tiles", "white", 2.4),
                ("concrete", "gray", 4.0),
            ],
            "fabric": _combine_options("weave speckle", "bold", "gray", "neutral", "white", "vivid", "black"),
            "stone": _combine_options("speckle marble", "gray", "white", "neutral", "black"),
            "rug": _combine_options("rug speckle", "white", "bold")
            + _combine_options("weave", "neutral", "dark timber"),
            "assorted": _combine_options("plaster weave", "vivid", "bold", "pastel", "gray"),
            "cardboard": [("concrete", "timber", 1.0)],
            "books": [("spines", "white", 1.3)],
            "products": [("products", "white", 1.3)],
            "glass": [("outdoors", "sky", 2.6), ("outdoors", "white", 2.6)],
            "lamp": [("lamp", "white", 1.0)],
        }


_WALL_TINTS = ("white", "pastel", "bold", "neutral")
_TRAIN_FLOORS = "planks tiles speckle concrete marble weave"
# Each count is coprime with the length of `BUILDING_TYPE_CYCLE`, so every type occurs in every style.
STYLES_BY_SPLIT = {
    "train": (
        Style(
            "nordic",
            _combine_options("plaster plaster plaster paneling bricks", "white"),
            _combine_options("planks", "pale timber", "pale timber", "gray"),
            ("pale timber", "white"),
        ),
        Style(
            "suburban",
            _combine_options("plaster plaster stripes", "neutral", "pastel", "white"),
            _combine_options("speckle tiles", "neutral")
            + _combine_options("planks", "timber", "pale timber"),
            ("timber", "pale timber"),
        ),
        Style(
            "traditional",
            _combine_options("wallpaper stripes plaster", "pastel", "neutral")
            + _combine_options("paneling", "timber"),
            _combine_options("planks", "timber", "dark timber") + _combine_options("marble", "neutral"),
            ("dark timber", "timber"),
        ),
        Style(
            "industrial",
            _combine_options("bricks", "terracotta", "white")
            + _combine_options("concrete plaster", "gray", "white"),
            _combine_options("concrete", "gray", "neutral") + _combine_options("planks", "dark timber"),
            ("timber", "black"),
        ),
        Style(
            "corporate",
            _combine_options("plaster", "white", "white", "white", "gray", "bold"),
            _combine_options("speckle weave", "gray", "bold") + _combine_options("tiles marble", "white"),
            ("white", "pale timber", "gray"),
        ),
        Style(
            "retail",
            _combine_options("plaster plaster stripes stripes tiles", "white", "white", "pastel")
            + _combine_options("painting", "white"),
            _combine_options("tiles marble", "white", "neutral")
            + _combine_options("planks", "pale timber", "timber"),
            ("pale timber", "white", "black"),
        ),
        Style(
            "eclectic",
            _combine_options(
                f"plaster plaster paneling bricks stripes wallpaper {_TRAIN_FLOORS}", *_WALL_TINTS
            ),
            _combine_options(f"rug {_TRAIN_FLOORS}", "white", "bold", "timber", "gray", "pastel"),
            ("timber", "bold", "white", "pastel"),
        ),
    ),
    "val": (
        Style(
            "rustic",
            _combine_options("limewash", "white", "neutral") + _combine_options("flagstones", "neutral"),
            _combine_options("flagstones", "gray", "terracotta", "neutral"),
            ("dark timber", "timber"),
        ),
        Style(
            "parisian",
            _combine_options("limewash trellis", "white", "pastel"),
            _combine_options("chevrons", "timber", "pale timber"),
            ("white", "timber"),
        ),
        Style(
            "boutique",
            _combine_options("limewash trellis", "pastel", "bold", "white"),
            _combine_options("chevrons", "gray", "dark timber", "white"),
            ("black", "pale timber"),
        ),
    ),
    "test": (
        Style(
            "mediterranean",
            _combine_options("stucco", "white", "neutral", "pastel"),
            _combine_options("hexagons", "terracotta", "neutral"),
            ("timber", "dark timber"),
        ),
        Style(
            "mid-century",
            _combine_options("stucco dots", "neutral", "pastel", "white"),
            _combine_options("parquet", "timber", "pale timber", "dark timber"),
            ("timber", "pale timber"),
        ),
        Style(
            "civic",
            _combine_options("stucco", "white", "gray", "bold") + _combine_options("hexagons", "white"),
            _combine_options("terrazzo", "white", "gray", "pastel"),
            ("gray", "white", "pale timber"),
        ),
    ),
}


def sample_style_finish(rng: Generator, finish_options: FinishOptions, material: str) -> Finish:
    """Sample a finish from a style's options, or a MultiON cylinder's color for the material "goal color"."""
    if material == "goal color":
        return Finish("plaster", CYLINDER_COLORS[rng.integers(len(CYLINDER_COLORS))], 1.0)
    return sample_finish(rng, material, finish_options)
