"""Builds small objects, in the frame that `furniture.py` describes.

The material "goal color" is that of a MultiON cylinder. No object here also has a cylinder's shape, which is
0.2 m wide and stands 0.75 m above the navmesh, so an agent can always tell the two apart.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from auxnav.simulator.procgen.furniture import FurnitureBuilder, make_box, make_column, transform_prisms
from auxnav.simulator.procgen.types import Furniture, Prism

_SURFACE_MATERIALS = ("wood", "stone", "cabinet")
_SURFACE_HEIGHT_RANGE_M = (0.5, 1.3)
_MIN_SURFACE_WIDTH_M = 0.38


def _sample_material(rng: Generator) -> str:
    return "goal color" if rng.random() < 0.5 else "assorted"


def _build_lathe(profile: np.ndarray, material: str) -> list[Prism]:
    """Build an octagonal solid of revolution from (N, 2) radii and ascending heights."""
    angles = np.arange(8) * np.pi / 4
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    return [
        Prism(ring * radius + (0, profile[:, 0].max()), bottom, top, material, next_radius / radius)
        for (radius, bottom), (next_radius, top) in pairwise(profile)
    ]


def build_ball(rng: Generator) -> list[Prism]:
    latitudes = np.linspace(-1.3, 1.3, 6)
    profile = np.column_stack([np.cos(latitudes), np.sin(latitudes) - np.sin(latitudes[0])])
    return _build_lathe(rng.uniform(0.11, 0.35) * profile, _sample_material(rng))


def build_bin(rng: Generator) -> list[Prism]:
    radius = rng.uniform(0.16, 0.28)
    height = radius * rng.uniform(1.8, 3)
    body = _build_lathe(np.array([(0.8 * radius, 0), (radius, height)]), _sample_material(rng))
    return [*body, make_column(0.85 * radius, radius, height, height + 0.01, "dark")]


def build_vase(rng: Generator) -> list[Prism]:
    profile = np.array([(0.1, 0), (0.2, 0.25), (0.06, 0.5), (0.1, 0.6)]) * rng.uniform(0.7, 1.4, 2)
    return _build_lathe(profile, _sample_material(rng))


def build_cone(rng: Generator) -> list[Prism]:
    return _build_lathe(np.array([(0.18, 0), (0.03, rng.uniform(0.45, 0.75))]), _sample_material(rng))


def build_suitcase(rng: Generator) -> list[Prism]:
    height = rng.uniform(0.45, 0.8)
    body = make_box(rng.uniform(0.38, 0.55), 0, rng.uniform(0.18, 0.3), 0, height, _sample_material(rng))
    return [body, make_box(0.18, 0.05, 0.08, height, height + 0.06, "dark")]


def build_sign(rng: Generator) -> list[Prism]:
    material = "picture" if rng.random() < 0.4 else _sample_material(rng)
    panel = make_box(
        rng.uniform(0.35, 0.8), 0.13, 0.16, rng.uniform(0.1, 0.7), rng.uniform(1.1, 1.9), material
    )
    return [make_box(0.35, 0, 0.3, 0, 0.03, "metal"), make_column(0.02, 0.12, 0.03, 1.0, "metal"), panel]


def build_pile(rng: Generator) -> list[Prism]:
    """Build a stack of boxes, each smaller than the last and slightly rotated."""
    prisms = []
    size = rng.uniform(0.4, 0.8)
    bottom = 0.0
    for _ in range(rng.integers(1, 4)):
        top = bottom + rng.uniform(0.6, 0.9) * size + 0.2 * (bottom == 0)
        material = "cardboard" if rng.random() < 0.6 else _sample_material(rng)
        carton = make_box(size, -0.4 * size, 0.4 * size, bottom, top, material)
        prisms += transform_prisms([carton], 0, 0, rng.uniform(-0.3, 0.3))
        bottom = top
        size *= rng.uniform(0.6, 0.9)
    return prisms


def build_extinguisher(rng: Generator) -> list[Prism]:
    bottom = rng.uniform(0.5, 0.9)
    profile = np.array([(0.07, bottom), (0.07, bottom + 0.38), (0.02, bottom + 0.45)])
    return [
        *_build_lathe(profile, "goal color"),
        make_box(0.1, 0.05, 0.09, bottom + 0.45, bottom + 0.52, "dark"),
    ]


def build_banner(rng: Generator) -> list[Prism]:
    """Build a curtain, towel or banner that hangs on a wall."""
    bottom = rng.uniform(0.05, 1.0)
    return [make_box(rng.uniform(0.3, 1.0), 0, 0.03, bottom, rng.uniform(1.6, 2.2), _sample_material(rng))]


def add_tabletop_objects(rng: Generator, item: Furniture, objects_per_m2: float) -> None:
    """Append small objects to `item`, on its rectangular surfaces at table height."""
    for surface in list(item.prisms):
        is_at_table_height = _SURFACE_HEIGHT_RANGE_M[0] < surface.top < _SURFACE_HEIGHT_RANGE_M[1]
        if not is_at_table_height or surface.material not in _SURFACE_MATERIALS or len(surface.base) != 4:
            continue
        edges = surface.base[[1, 3]] - surface.base[0]
        lengths_m = np.hypot(*edges.T)
        if lengths_m.min() < _MIN_SURFACE_WIDTH_M:
            continue
        for _ in range(rng.poisson(objects_per_m2 * lengths_m.prod())):
            x, y = surface.base[0] + rng.uniform(0.15 / lengths_m, 1 - 0.15 / lengths_m) @ edges
            material = str(rng.choice(["goal color", "assorted", "assorted", "products", "ceramic"]))
            if rng.random() < 0.5:
                prism = make_column(rng.uniform(0.05, 0.08), 0, 0, rng.uniform(0.08, 0.3), material)
                prism.taper = rng.uniform(0.4, 1.3)
            else:
                prism = make_box(rng.uniform(0.12, 0.28), -0.08, 0.08, 0, rng.uniform(0.02, 0.22), material)
            prism = replace(prism, bottom=surface.top, top=surface.top + prism.top)
            item.prisms += transform_prisms([prism], x, y, rng.uniform(0, np.pi))


FLOOR_CLUTTER_BUILDERS: dict[str, FurnitureBuilder] = {
    "ball": build_ball,
    "bin": build_bin,
    "vase": build_vase,
    "cone": build_cone,
    "suitcase": build_suitcase,
    "sign": build_sign,
    "pile": build_pile,
}
WALL_CLUTTER_BUILDERS: dict[str, FurnitureBuilder] = {
    "extinguisher": build_extinguisher,
    "banner": build_banner,
}
