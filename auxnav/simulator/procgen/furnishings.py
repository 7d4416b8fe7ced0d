"""The furniture that each category of room may contain."""

from __future__ import annotations

from typing import NamedTuple


class FurnitureOption(NamedTuple):
    category: str  # a key of `FURNITURE_BUILDERS`
    probability: float  # that the room contains this furniture
    freestanding_probability: float  # that it is placed away from the walls


_LOUNGE: list[FurnitureOption] = [
    FurnitureOption("sofa", 1, 0.3),
    FurnitureOption("television", 0.8, 0),
    FurnitureOption("sofa", 0.3, 0.4),
    FurnitureOption("armchair", 0.8, 0.6),
    FurnitureOption("armchair", 0.4, 0.5),
    FurnitureOption("bookcase", 0.6, 0),
    FurnitureOption("side table", 0.6, 0.1),
    FurnitureOption("floor lamp", 0.7, 0.1),
    FurnitureOption("plant", 0.7, 0.1),
    FurnitureOption("pillar", 0.3, 0.4),
    FurnitureOption("boxes", 0.4, 0.6),
    FurnitureOption("wall shelf", 0.3, 0),
]
_COOKING: list[FurnitureOption] = [
    FurnitureOption("counter", 1, 0),
    FurnitureOption("fridge", 1, 0),
    FurnitureOption("counter", 0.7, 0),
    FurnitureOption("island", 0.45, 1),
]
# By room category, in order of placement.
FURNITURE_OPTIONS: dict[str, list[FurnitureOption]] = {
    "hall": [
        FurnitureOption("side table", 0.5, 0),
        FurnitureOption("dresser", 0.3, 0),
        FurnitureOption("plant", 0.4, 0),
        FurnitureOption("boxes", 0.3, 0),
        FurnitureOption("wall shelf", 0.25, 0),
    ],
    "living room": [*_LOUNGE, FurnitureOption("dining set", 0.3, 1), FurnitureOption("dresser", 0.4, 0)],
    "open plan": [
        *_COOKING,
        _LOUNGE[0],
        FurnitureOption("dining set", 0.9, 1),
        *_LOUNGE[1:],
        FurnitureOption("bar table", 0.3, 0.7),
    ],
    "kitchen": [
        *_COOKING,
        FurnitureOption("dining set", 0.6, 1),
        FurnitureOption("bar table", 0.35, 0.4),
        FurnitureOption("boxes", 0.5, 0),
        FurnitureOption("wall shelf", 0.4, 0),
    ],
    "dining room": [
        FurnitureOption("dining set", 1, 1),
        FurnitureOption("dresser", 0.8, 0),
        FurnitureOption("bookcase", 0.4, 0),
        FurnitureOption("plant", 0.6, 0),
        FurnitureOption("floor lamp", 0.4, 0),
        FurnitureOption("chair", 0.4, 0),
        FurnitureOption("bar table", 0.2, 0),
    ],
    "bedroom": [
        FurnitureOption("bed", 1, 0),
        FurnitureOption("wardrobe", 0.8, 0),
        FurnitureOption("dresser", 0.6, 0),
        FurnitureOption("desk", 0.4, 0),
        FurnitureOption("armchair", 0.3, 0.4),
        FurnitureOption("chair", 0.3, 0.5),
        FurnitureOption("floor lamp", 0.3, 0),
        FurnitureOption("boxes", 0.5, 0.4),
        FurnitureOption("wall shelf", 0.35, 0),
        FurnitureOption("pillar", 0.15, 0),
    ],
    "office": [
        FurnitureOption("desk", 1, 0.25),
        FurnitureOption("bookcase", 0.9, 0),
        FurnitureOption("bookcase", 0.4, 0),
        FurnitureOption("dresser", 0.5, 0),
        FurnitureOption("armchair", 0.5, 0.4),
        FurnitureOption("plant", 0.5, 0),
        FurnitureOption("floor lamp", 0.4, 0),
        FurnitureOption("boxes", 0.6, 0.4),
        FurnitureOption("wall shelf", 0.5, 0),
    ],
    "bathroom": [
        FurnitureOption("bathtub", 0.75, 0),
        FurnitureOption("toilet", 1, 0),
        FurnitureOption("basin", 1, 0),
        FurnitureOption("washer", 0.2, 0),
        FurnitureOption("boxes", 0.3, 0),
    ],
    "utility room": [
        FurnitureOption("washer", 1, 0),
        FurnitureOption("washer", 0.5, 0),
        FurnitureOption("wall shelf", 0.7, 0),
        FurnitureOption("boxes", 0.8, 0.2),
    ],
    "closet": [
        FurnitureOption("wardrobe", 1, 0),
        FurnitureOption("bookcase", 0.5, 0),
        FurnitureOption("wall shelf", 0.7, 0),
        FurnitureOption("boxes", 0.8, 0.2),
    ],
}
# Additional furniture for large rooms, sampled uniformly from this list.
EXTRA_CATEGORIES = (
    "armchair",
    "armchair",
    "chair",
    "side table",
    "dresser",
    "bookcase",
    "plant",
    "boxes",
    "floor lamp",
)
