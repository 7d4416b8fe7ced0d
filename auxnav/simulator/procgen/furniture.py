"""Builds furniture with random proportions, in meters.

Each item is centered on x = 0, with its back at y = 0 and its front towards +y.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from auxnav.simulator.procgen.types import Prism, make_rectangle, make_rotation_matrix

type FurnitureBuilder = Callable[[Generator], list[Prism]]


def make_box(
    width: float, near: float, far: float, bottom: float, top: float, material: str, x: float = 0
) -> Prism:
    return Prism(make_rectangle(x - width / 2, x + width / 2, near, far), bottom, top, material)


def make_column(radius: float, y: float, bottom: float, top: float, material: str, taper: float = 1) -> Prism:
    side_count = 4 if radius < 0.05 else 6 if radius < 0.3 else 8
    angles = (np.arange(side_count) + 0.5) * 2 * np.pi / side_count
    base = np.column_stack([radius * np.cos(angles), y + radius * np.sin(angles)])
    return Prism(base, bottom, top, material, taper)


def make_legs(width: float, depth: float, height: float, material: str, size: float = 0.04) -> list[Prism]:
    leg_offset = width / 2 - size / 2 - 0.02
    return [
        replace(make_box(size, y, y + size, 0, height, material, x), is_top_hidden=True)
        for x in (-leg_offset, leg_offset)
        for y in (0.02, depth - size - 0.02)
    ]


def transform_prisms(prisms: list[Prism], x: float, y: float, angle: float = 0) -> list[Prism]:
    rotation = make_rotation_matrix(angle)
    return [replace(prism, base=prism.base @ rotation + (x, y)) for prism in prisms]


def build_table(rng: Generator, width: float, depth: float, height: float) -> list[Prism]:
    legs = make_legs(width, depth, height - 0.04, rng.choice(["wood", "metal"]), rng.uniform(0.03, 0.07))
    return [make_box(width, 0, depth, height - 0.04, height, "wood"), *legs]


def _build_upholstered_seat(rng: Generator, width: float) -> list[Prism]:
    depth = rng.uniform(0.78, 0.95)
    arm_width = rng.uniform(0.1, 0.2)
    leg_height = rng.choice([0, 0.12])
    arm_height = rng.uniform(0.52, 0.66)
    return [
        make_box(width, 0, 0.22, leg_height, rng.uniform(0.72, 0.98), "fabric"),
        make_box(width - 2 * arm_width, 0.22, depth - 0.02, leg_height, 0.43, "fabric"),
        *(
            make_box(arm_width, 0.22, depth, leg_height, arm_height, "fabric", sign * (width - arm_width) / 2)
            for sign in (-1, 1)
        ),
        *(make_legs(width, depth, leg_height, "dark") if leg_height else []),
    ]


def build_chair(rng: Generator) -> list[Prism]:
    return [
        make_box(0.42, 0, 0.44, 0.42, 0.47, rng.choice(["wood", "fabric"])),
        make_box(0.42, 0, 0.04, 0.47, rng.uniform(0.8, 1.05), "wood"),
        *make_legs(0.42, 0.44, 0.42, "wood", 0.035),
    ]


def build_armchair(rng: Generator) -> list[Prism]:
    return _build_upholstered_seat(rng, rng.uniform(0.75, 1.0))


def build_sofa(rng: Generator) -> list[Prism]:
    width = rng.uniform(1.5, 2.4)
    prisms = _build_upholstered_seat(rng, width)
    if width > 2 and rng.random() < 0.4:  # a chaise longue at one end
        return [
            *prisms,
            make_box(0.7, 0.96, 1.55, 0, 0.42, "fabric", rng.choice([-1, 1]) * (width / 2 - 0.35)),
        ]
    if rng.random() < 0.7:
        coffee_table = build_table(
            rng, rng.uniform(0.7, 1.2), rng.uniform(0.45, 0.65), rng.uniform(0.35, 0.48)
        )
        prisms += transform_prisms(coffee_table, 0, 1.45)
    return prisms


def build_bed(rng: Generator) -> list[Prism]:
    width = rng.choice([0.95, 1.4, 1.6, 1.85])
    length = rng.uniform(1.95, 2.15)
    top = rng.uniform(0.42, 0.65)
    leg_height = rng.choice([0, 0.18])
    prisms = [
        make_box(width, 0, 0.06, 0, rng.uniform(0.8, 1.3), "wood"),
        make_box(width, 0.06, length, leg_height, 0.3, "wood"),
        make_box(width - 0.02, 0.06, 0.65, 0.3, top - 0.02, "linen"),
        make_box(width, 0.65, length, 0.3, top, "fabric"),
        *(make_legs(width, length, leg_height, "wood") if leg_height else []),
    ]
    for x in [0] if width < 1 else [-width / 4, width / 4]:
        prisms.append(replace(make_box(0.58, 0.12, 0.5, top - 0.02, top + 0.1, "linen", x), taper=0.8))
    for sign in (-1, 1):
        if rng.random() < 0.55:
            prisms.append(make_box(0.42, 0, 0.4, 0, 0.52, "cabinet", sign * (width / 2 + 0.23)))
    return prisms


def build_dining_set(rng: Generator) -> list[Prism]:
    seat = build_chair(rng)
    if rng.random() < 0.3:
        radius = rng.uniform(0.5, 0.62)
        prisms = [make_column(radius, 0, 0.71, 0.75, "wood"), make_column(0.22, 0, 0, 0.71, "metal", 0.2)]
        for angle in np.linspace(0, 2 * np.pi, rng.integers(2, 5), endpoint=False):
            prisms += transform_prisms(
                transform_prisms(seat, 0, -radius - rng.uniform(0.16, 0.3)), 0, 0, angle
            )
        return prisms
    seats_per_side = int(rng.integers(1, 4))
    depth = rng.uniform(0.75, 1.0)
    prisms = transform_prisms(build_table(rng, 0.6 * seats_per_side + 0.25, depth, 0.75), 0, -depth / 2)
    for x in (np.arange(seats_per_side) - (seats_per_side - 1) / 2) * 0.6:
        for angle in (0, np.pi):
            chair_prisms = transform_prisms(
                seat, x, -depth / 2 - rng.uniform(0.15, 0.3), rng.uniform(-0.12, 0.12)
            )
            prisms += transform_prisms(chair_prisms, 0, 0, angle)
    return prisms


def build_desk(rng: Generator) -> list[Prism]:
    width = rng.uniform(1.0, 1.7)
    depth = rng.uniform(0.55, 0.75)
    return [
        *build_table(rng, width, depth, 0.74),
        make_column(0.08, 0.16, 0.74, 0.85, "metal", 0.2),
        make_box(0.55, 0.14, 0.18, 0.85, 1.18, "dark"),
        *transform_prisms(
            build_chair(rng), rng.uniform(-0.15, 0.15), depth + rng.uniform(0.2, 0.4), rng.uniform(2.8, 3.5)
        ),
    ]


def build_side_table(rng: Generator) -> list[Prism]:
    depth = rng.uniform(0.32, 0.45)
    height = rng.uniform(0.5, 0.85)
    prisms = build_table(rng, rng.uniform(0.4, 1.2), depth, height)
    if rng.random() < 0.5:
        prisms.append(make_column(0.07, depth / 2, height, height + 0.22, "ceramic", 0.4))
        prisms.append(make_column(0.14, depth / 2, height + 0.22, height + 0.42, "linen", 0.7))
    return prisms


def build_bar_table(rng: Generator) -> list[Prism]:
    """Build a table that is high enough for a 0.88 m agent to pass under."""
    return build_table(rng, rng.uniform(1.1, 1.6), rng.uniform(0.5, 0.7), rng.uniform(1.05, 1.15))


def build_counter(rng: Generator) -> list[Prism]:
    width = rng.uniform(1.2, 3.2)
    prisms = [
        make_box(width, 0, 0.52, 0, 0.1, "dark"),
        make_box(width, 0, 0.58, 0.1, 0.87, "cabinet"),
        make_box(width, 0, 0.62, 0.87, 0.91, "stone"),
        make_box(
            0.55, 0.08, 0.55, 0.91, 0.925, rng.choice(["dark", "metal"]), rng.uniform(-0.2, 0.2) * width
        ),
    ]
    if rng.random() < 0.7:
        prisms.append(make_box(width, 0, 0.34, rng.uniform(1.35, 1.5), 2.15, "cabinet"))
    return prisms


def build_island(rng: Generator) -> list[Prism]:
    width = rng.uniform(1.1, 2.0)
    top = make_box(width + 0.06, 0, rng.uniform(0.7, 1.0), 0.88, 0.92, "stone")
    return [replace(make_box(width, 0.03, 0.63, 0, 0.88, "cabinet"), is_top_hidden=True), top]


def build_fridge(rng: Generator) -> list[Prism]:
    width = rng.uniform(0.6, 0.9)
    material = rng.choice(["metal", "ceramic"])
    return [
        make_box(width, 0, 0.66, 0, 0.6, material),
        make_box(width - 0.02, 0, 0.63, 0.6, 0.62, "dark"),
        make_box(width, 0, 0.66, 0.62, rng.uniform(1.55, 1.95), material),
    ]


def build_washer(rng: Generator) -> list[Prism]:
    return [
        make_box(0.6, 0, 0.6, 0, rng.uniform(0.82, 0.95), "ceramic"),
        make_box(0.34, 0.6, 0.62, 0.3, 0.64, "dark"),
    ]


def build_wardrobe(rng: Generator) -> list[Prism]:
    return [make_box(rng.uniform(0.8, 2.0), 0, rng.uniform(0.5, 0.62), 0, rng.uniform(1.8, 2.25), "cabinet")]


def build_dresser(rng: Generator) -> list[Prism]:
    width = rng.uniform(0.6, 1.6)
    depth = rng.uniform(0.35, 0.5)
    leg_height = rng.choice([0, 0.15, 0.3])
    legs = make_legs(width, depth, leg_height, "wood") if leg_height else []
    return [make_box(width, 0, depth, leg_height, rng.uniform(0.7, 1.25), "cabinet"), *legs]


def build_television(rng: Generator) -> list[Prism]:
    width = rng.uniform(1.0, 1.8)
    top = rng.uniform(0.35, 0.6)
    return [
        make_box(width, 0, 0.42, 0, top, "cabinet"),
        make_box(0.25, 0.12, 0.26, top, top + 0.07, "metal"),
        make_box(0.75 * width, 0.16, 0.21, top + 0.07, top + 0.07 + 0.42 * width, "dark"),
    ]


def build_bookcase(rng: Generator) -> list[Prism]:
    width = rng.uniform(0.6, 1.4)
    depth = rng.uniform(0.28, 0.4)
    shelf_count = int(rng.integers(3, 6))
    height = 0.4 * shelf_count + 0.03
    prisms = [make_box(0.03, 0, depth, 0, height, "wood", sign * (width + 0.03) / 2) for sign in (-1, 1)]
    prisms += [
        make_box(width, 0, depth, 0.4 * shelf_index, 0.4 * shelf_index + 0.03, "wood")
        for shelf_index in range(shelf_count + 1)
    ]
    for shelf_index in range(shelf_count):
        row_width = rng.uniform(0.3, 0.95) * width
        x = rng.uniform(-0.5, 0.5) * (width - row_width)
        prisms.append(
            make_box(
                row_width, 0, depth - 0.06, 0.4 * shelf_index + 0.03, 0.4 * shelf_index + 0.3, "books", x
            )
        )
    return prisms


def build_wall_shelf(rng: Generator) -> list[Prism]:
    width = rng.uniform(0.6, 1.4)
    depth = rng.uniform(0.22, 0.35)
    height = rng.uniform(1.05, 1.7)
    books = make_box(0.6 * width, 0, depth - 0.05, height + 0.03, height + 0.26, "books")
    return [make_box(width, 0, depth, height, height + 0.03, "wood"), books]


def build_bathtub(rng: Generator) -> list[Prism]:
    length = rng.uniform(1.4, 1.75)
    return [
        *(make_box(length, y, y + 0.07, 0, 0.55, "ceramic") for y in (0, 0.66)),
        *(make_box(0.08, 0.07, 0.66, 0, 0.55, "ceramic", sign * (length / 2 - 0.04)) for sign in (-1, 1)),
        make_box(length - 0.16, 0.07, 0.66, 0, 0.22, "ceramic"),
    ]


def build_toilet(rng: Generator) -> list[Prism]:
    cistern = make_box(0.4, 0, 0.2, 0.3, rng.uniform(0.72, 0.85), "ceramic")
    return [
        cistern,
        make_box(0.22, 0.05, 0.55, 0, 0.3, "ceramic"),
        make_column(0.22, 0.41, 0.3, 0.42, "ceramic"),
    ]


def build_basin(rng: Generator) -> list[Prism]:
    width = rng.uniform(0.5, 1.1)
    stand = (
        make_column(0.1, 0.18, 0, 0.74, "ceramic")
        if width < 0.7
        else make_box(width, 0, 0.44, 0, 0.74, "cabinet")
    )
    return [
        stand,
        make_box(width, 0, 0.46, 0.74, 0.86, "ceramic"),
        make_column(0.02, 0.07, 0.86, 1.02, "metal"),
    ]


def build_floor_lamp(rng: Generator) -> list[Prism]:
    height = rng.uniform(1.15, 1.6)
    shade = make_column(rng.uniform(0.15, 0.2), 0.2, height, height + 0.27, "linen", 0.65)
    return [make_column(0.14, 0.2, 0, 0.03, "metal"), make_column(0.02, 0.2, 0.03, height, "metal"), shade]


def build_plant(rng: Generator) -> list[Prism]:
    radius = rng.uniform(0.18, 0.33)
    trunk_height = rng.uniform(0.45, 0.9)
    return [
        make_column(0.14, radius, 0, 0.3, "paint"),
        make_column(0.02, radius, 0.3, trunk_height, "wood"),
        make_column(radius, radius, trunk_height, trunk_height + 0.35, "leaves", 0.6),
        make_column(
            0.8 * radius, radius, trunk_height + 0.35, trunk_height + rng.uniform(0.55, 0.9), "leaves", 0.15
        ),
    ]


def build_boxes(rng: Generator) -> list[Prism]:
    width, depth, height = rng.uniform(0.28, 0.6, 3)
    prisms = [make_box(width, 0, depth, 0, height, rng.choice(["paint", "fabric"]))]
    if rng.random() < 0.35:
        prisms.append(make_box(0.7 * width, 0.1 * depth, 0.8 * depth, height, 1.7 * height, "paint"))
    return prisms


def build_pillar(rng: Generator) -> list[Prism]:
    """Build a pillar that is taller than any ceiling. Placement clips it to the room's height."""
    return [make_box(rng.uniform(0.25, 0.7), 0, rng.uniform(0.2, 0.4), 0, 10.0, "plaster")]


FURNITURE_BUILDERS: dict[str, FurnitureBuilder] = {
    "chair": build_chair,
    "armchair": build_armchair,
    "sofa": build_sofa,
    "bed": build_bed,
    "dining set": build_dining_set,
    "desk": build_desk,
    "side table": build_side_table,
    "bar table": build_bar_table,
    "counter": build_counter,
    "island": build_island,
    "fridge": build_fridge,
    "washer": build_washer,
    "wardrobe": build_wardrobe,
    "dresser": build_dresser,
    "television": build_television,
    "bookcase": build_bookcase,
    "wall shelf": build_wall_shelf,
    "bathtub": build_bathtub,
    "toilet": build_toilet,
    "basin": build_basin,
    "floor lamp": build_floor_lamp,
    "plant": build_plant,
    "boxes": build_boxes,
    "pillar": build_pillar,
}
