"""Builds the furniture of shops, offices and halls, in the frame that `furniture.py` describes."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from auxnav.simulator.procgen.furniture import (
    FurnitureBuilder,
    build_chair,
    build_table,
    make_box,
    make_column,
    make_legs,
    transform_prisms,
)
from auxnav.simulator.procgen.types import Prism


def _build_shelving(
    rng: Generator, width: float, depth: float, shelf_count: int, contents: str, is_two_sided: bool
) -> list[Prism]:
    pitch = rng.uniform(0.32, 0.42)
    top = 0.12 + pitch * shelf_count
    material = str(rng.choice(["wood", "wood", "metal", "ceramic"]))
    bay_count = max(round(width / 1.2), 1)
    bay_width = width / bay_count
    back = depth / 2 - 0.01 if is_two_sided else 0
    prisms = [
        make_box(width, back, back + 0.02, 0, top, material),
        make_box(width, 0, depth, 0, 0.09, material),
    ]
    for x in np.linspace(-width / 2, width / 2, bay_count + 1):
        prisms.append(make_box(0.04, -0.005, depth + 0.005, 0, top + 0.01, material, x))
    for bottom in 0.12 + pitch * np.arange(shelf_count + 1):
        prisms.append(make_box(width, 0, depth, bottom - 0.03, bottom, material))
        if bottom > top - pitch / 2:
            break
        for x in (np.arange(bay_count) + 0.5) * bay_width - width / 2:
            fill = min(rng.uniform(0.5, 1.5), 0.95)
            height = pitch * rng.uniform(0.6, 0.85)
            prisms.append(
                make_box(fill * bay_width, 0.04, depth - 0.04, bottom, bottom + height, contents, x)
            )
    return prisms


def build_wall_shelving(rng: Generator) -> list[Prism]:
    contents = str(rng.choice(["products", "books"]))
    return _build_shelving(rng, rng.uniform(1.5, 4.5), 0.4, int(rng.integers(4, 7)), contents, False)


def build_product_shelving(rng: Generator) -> list[Prism]:
    shelf_count = int(rng.integers(2, 6))
    return _build_shelving(rng, rng.uniform(1.2, 5), rng.uniform(0.6, 1), shelf_count, "products", True)


def build_book_shelving(rng: Generator) -> list[Prism]:
    shelf_count = int(rng.integers(3, 6))
    return _build_shelving(rng, rng.uniform(1.2, 5), rng.uniform(0.5, 0.7), shelf_count, "books", True)


def build_display_table(rng: Generator) -> list[Prism]:
    width = rng.uniform(1.0, 2.4)
    depth = rng.uniform(0.7, 1.2)
    height = rng.uniform(0.55, 0.9)
    is_solid = rng.random() < 0.5
    stand = (
        [make_box(width, 0, depth, 0, height, "wood")] if is_solid else build_table(rng, width, depth, height)
    )
    return [*stand, make_box(0.7 * width, 0.2 * depth, 0.8 * depth, height, height + 0.2, "products")]


def build_clothes_rack(rng: Generator) -> list[Prism]:
    width = rng.uniform(1.0, 1.8)
    height = rng.uniform(1.3, 1.7)
    prisms = [
        *make_legs(width, 0.5, height, "metal", 0.03),
        make_box(width, 0.23, 0.27, height, height + 0.03, "metal"),
    ]
    for x in np.arange(0.2, width - 0.1, 0.2) - width / 2:
        prisms.append(make_box(0.14, 0.02, 0.48, rng.uniform(0.35, 0.8), height - 0.05, "assorted", x))
    return prisms


def build_service_counter(rng: Generator) -> list[Prism]:
    width = rng.uniform(1.6, 3.6)
    height = rng.uniform(0.9, 1.15)
    return [
        make_box(width, 0.05, 0.65, 0, height - 0.05, str(rng.choice(["wood", "paint", "cabinet"]))),
        make_box(width + 0.1, 0, 0.75, height - 0.05, height, "stone"),
        make_box(0.4, 0.3, 0.35, height, height + 0.35, "dark", rng.uniform(-0.3, 0.3) * width),
    ]


def build_office_chair(rng: Generator) -> list[Prism]:
    return [
        make_column(0.27, 0.25, 0, 0.1, "dark", 0.2),
        make_column(0.03, 0.25, 0.1, 0.42, "metal"),
        make_box(0.48, 0.02, 0.5, 0.42, 0.51, "fabric"),
        make_box(0.44, 0, 0.07, 0.55, rng.uniform(0.9, 1.2), "fabric"),
    ]


def build_workstations(rng: Generator) -> list[Prism]:
    """Build two facing rows of desks, with a partition between them."""
    desk_count = int(rng.integers(1, 4))
    width = 1.4 * desk_count
    prisms = transform_prisms(build_table(rng, width, 1.5, 0.74), 0, -0.75)
    prisms.append(make_box(width, -0.03, 0.03, rng.choice([0, 0.74]), rng.uniform(1.05, 1.6), "fabric"))
    chair = build_office_chair(rng)
    for x in (np.arange(desk_count) + 0.5) * 1.4 - width / 2:
        for angle in (0, np.pi):
            seat = transform_prisms(chair, x, rng.uniform(1.0, 1.2), rng.uniform(2.7, 3.6))
            prisms += transform_prisms([make_box(0.55, 0.2, 0.24, 0.8, 1.16, "dark", x), *seat], 0, 0, angle)
    return prisms


def build_meeting_table(rng: Generator) -> list[Prism]:
    seat_count = int(rng.integers(2, 5))
    prisms = transform_prisms(build_table(rng, 0.7 * seat_count + 0.2, 1.1, 0.74), 0, -0.55)
    chair = build_office_chair(rng)
    for x in (np.arange(seat_count) - (seat_count - 1) / 2) * 0.7:
        for angle in (0, np.pi):
            prisms += transform_prisms(transform_prisms(chair, x, -0.9, rng.uniform(-0.2, 0.2)), 0, 0, angle)
    return prisms


def build_seat_row(rng: Generator) -> list[Prism]:
    chair = build_chair(rng)
    seat_count = int(rng.integers(4, 8))
    offsets = (np.arange(seat_count) - (seat_count - 1) / 2) * 0.5
    return [prism for x in offsets for prism in transform_prisms(chair, x, 0)]


def build_bench(rng: Generator) -> list[Prism]:
    width = rng.uniform(1.4, 4.0)
    prisms = [make_box(width, 0, 0.45, 0.4, 0.47, "wood")]
    prisms += [make_box(0.06, 0.02, 0.43, 0, 0.4, "wood", sign * (width / 2 - 0.1)) for sign in (-1, 1)]
    return prisms + [make_box(width, 0, 0.05, 0.47, 0.92, "wood")] * int(rng.integers(2))


def build_stool(rng: Generator) -> list[Prism]:
    height = rng.uniform(0.45, 0.8)
    return [
        *make_legs(0.36, 0.36, height, "dark", 0.025),
        make_column(0.2, 0.18, height, height + 0.05, "paint"),
    ]


def build_pallet_rack(rng: Generator) -> list[Prism]:
    width = rng.uniform(2.0, 5.5)
    prisms = make_legs(width, 1.0, 2.6, "paint", 0.08)
    for bottom in (0.1, 1.0, 1.9):
        prisms.append(make_box(width, 0, 1.0, bottom - 0.1, bottom, "metal"))
        for x in np.arange(0.55, width - 0.45, 0.9) - width / 2:
            if rng.random() < 0.75:
                top = bottom + rng.uniform(0.3, 0.7)
                prisms.append(make_box(rng.uniform(0.5, 0.8), 0.1, 0.9, bottom, top, "cardboard", x))
    return prisms


def build_exhibit(rng: Generator) -> list[Prism]:
    """Build a sculpture on a plinth."""
    size = rng.uniform(0.5, 1.1)
    bottom = rng.uniform(0.45, 1.0)
    prisms = [make_box(size, 0, size, 0, bottom, "plaster")]
    for radius, next_radius in rng.uniform(0.1, 0.45, (3, 2)) * size:
        top = bottom + rng.uniform(0.15, 0.35)
        prisms.append(make_column(radius, size / 2, bottom, top, "stone", next_radius / radius))
        bottom = top
    return prisms


def build_display_wall(rng: Generator) -> list[Prism]:
    width = rng.uniform(1.5, 4.5)
    picture = make_box(width * rng.uniform(0.3, 0.8), -0.02, 0.17, rng.uniform(0.5, 1.1), 1.9, "picture")
    return [make_box(width, 0, 0.15, 0, rng.uniform(2.0, 2.5), "wall"), picture]


def build_grille(rng: Generator) -> list[Prism]:
    """Build a room divider of posts and rails, which blocks the agent but not its view."""
    width = rng.uniform(1.2, 3.2)
    height = rng.uniform(1.0, 2.3)
    material = str(rng.choice(["dark", "wood", "metal"]))
    offsets = np.linspace(-width / 2, width / 2, int(width / rng.uniform(0.15, 0.6)) + 2)
    prisms = [make_box(0.04, 0, 0.05, 0, height, material, x) for x in offsets]
    rail_heights = np.linspace(0.05, height - 0.05, rng.integers(3, 6))
    return prisms + [make_box(width, 0.01, 0.04, z, z + 0.04, material) for z in rail_heights]


def build_lockers(rng: Generator) -> list[Prism]:
    return [make_box(rng.uniform(0.5, 3.0), 0, 0.5, 0, rng.uniform(1.1, 2.0), "cabinet")]


def build_vending_machine(rng: Generator) -> list[Prism]:
    return [
        make_box(0.9, 0, 0.75, 0, rng.uniform(1.75, 1.9), "assorted"),
        make_box(0.6, 0.75, 0.76, 0.55, 1.65, "products", -0.08),
    ]


def build_column(rng: Generator) -> list[Prism]:
    """Build a column that is taller than any ceiling. Placement clips it to the room's height."""
    radius = rng.uniform(0.18, 0.4)
    if rng.random() < 0.5:
        return [make_column(radius, radius, 0, 10.0, "wall")]
    return [make_box(2 * radius, 0, 2 * radius, 0, 10.0, "wall")]


PUBLIC_FURNITURE_BUILDERS: dict[str, FurnitureBuilder] = {
    "wall shelving": build_wall_shelving,
    "product shelving": build_product_shelving,
    "book shelving": build_book_shelving,
    "display table": build_display_table,
    "clothes rack": build_clothes_rack,
    "service counter": build_service_counter,
    "office chair": build_office_chair,
    "workstations": build_workstations,
    "meeting table": build_meeting_table,
    "seat row": build_seat_row,
    "bench": build_bench,
    "stool": build_stool,
    "pallet rack": build_pallet_rack,
    "exhibit": build_exhibit,
    "display wall": build_display_wall,
    "grille": build_grille,
    "lockers": build_lockers,
    "vending machine": build_vending_machine,
    "column": build_column,
}
