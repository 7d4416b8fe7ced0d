"""Small tiling textures, and the finishes (a texture, a tint and a scale) made from them."""

from __future__ import annotations

import colorsys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image

type FinishOptions = Mapping[str, Sequence[tuple[str, str, float]]]

TEXTURE_SIZE = 128
_V, _U = np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE] / TEXTURE_SIZE


def _sample_noise(rng: Generator, column_count: int, row_count: int) -> np.ndarray:
    """Return (S, S) tiling value noise in [-1, 1], interpolated from a random lattice of this size."""

    def compute_weights(count: int) -> np.ndarray:
        offset = np.arange(TEXTURE_SIZE)[:, None] * count / TEXTURE_SIZE - np.arange(count)
        weights = (1 - np.abs((offset + count / 2) % count - count / 2)).clip(0)
        return weights**2 * (3 - 2 * weights)

    return (
        compute_weights(row_count)
        @ rng.uniform(-1, 1, (row_count, column_count))
        @ compute_weights(column_count).T
    )


def _sample_slabs(
    rng: Generator, column_count: int, row_count: int, shift: float, tone_range: float, joint_tone: float
) -> np.ndarray:
    """Return (S, S) rows of slabs with random tones, each row offset by `shift` slabs from the last."""
    row = (_V * row_count).astype(int)
    column = (_U * column_count + row * shift) % column_count
    tones = 1 - tone_range * rng.random((row_count, column_count))[row, column.astype(int)]
    return np.where(
        (column % 1 < column_count / TEXTURE_SIZE) | (_V * row_count % 1 < row_count / TEXTURE_SIZE),
        joint_tone,
        tones,
    )


def _generate_plaster(rng: Generator) -> np.ndarray:
    return 0.94 + 0.025 * _sample_noise(rng, 4, 4) + rng.uniform(0.01, 0.035) * _sample_noise(rng, 32, 32)


def _generate_grain(rng: Generator) -> np.ndarray:
    return 0.85 + 0.09 * _sample_noise(rng, 3, 32) + 0.06 * _sample_noise(rng, 2, 8)


def _generate_planks(rng: Generator) -> np.ndarray:
    return _generate_grain(rng) * _sample_slabs(
        rng, 1, rng.choice([8, 16]), rng.uniform(0.3, 0.7), rng.uniform(0.1, 0.35), 0.6
    )


def _generate_tiles(rng: Generator) -> np.ndarray:
    tiles = _sample_slabs(rng, 4, 4, rng.choice([0, 0, 0.5]), 0.12, rng.uniform(0.4, 0.7))
    checkerboard = ((_U * 4).astype(int) + (_V * 4).astype(int)) % 2 * rng.choice([0, 0, 0, 0.5])
    return tiles * (1 - checkerboard) * (0.95 + 0.05 * _sample_noise(rng, 16, 16))


def _generate_bricks(rng: Generator) -> np.ndarray:
    return _sample_slabs(rng, 4, 16, 0.5, 0.3, 1.15) * (0.8 + 0.07 * _sample_noise(rng, 32, 32))


def _generate_speckle(rng: Generator) -> np.ndarray:
    return 0.82 + rng.uniform(0.06, 0.14) * _sample_noise(rng, 64, 64) + 0.04 * _sample_noise(rng, 8, 8)


def _generate_weave(rng: Generator) -> np.ndarray:
    warp, weft = (np.sin(2 * np.pi * rng.choice([4, 8, 16]) * axis) > 0 for axis in (_U, _V))
    return _generate_speckle(rng) + 0.1 - rng.uniform(0, 0.15) * warp - rng.uniform(0, 0.15) * weft


def _sample_motif(rng: Generator) -> np.ndarray:
    """Return an (S, S) symmetric pattern in [-1, 1], such as stripes, dots or diamonds."""
    waves = [
        np.cos(2 * np.pi * a * _U) * np.cos(2 * np.pi * b * _V) for a, b in 2 * rng.integers(0, 5, (2, 2))
    ]
    return np.tanh(4 * (waves[0] + rng.random() * waves[1] + 0.5 * np.cos(8 * np.pi * _U)))


def _generate_wallpaper(rng: Generator) -> np.ndarray:
    return _generate_plaster(rng)[..., None] * (
        1 - (_sample_motif(rng)[..., None] + 1) * rng.uniform(0.04, 0.14, 3)
    )


def _generate_rug(rng: Generator) -> np.ndarray:
    colors = rng.uniform(0.25, 0.9, (3, 1)) * rng.uniform(0.6, 1.2, (3, 3))
    return colors[np.digitize(_sample_motif(rng), [-0.8, 0.8])] * _generate_speckle(rng)[..., None]


def _generate_panels(rng: Generator) -> np.ndarray:
    edge = np.minimum(0.25 - np.abs(_U % 0.5 - 0.25), 0.5 - np.abs(_V - 0.5))
    handle = (np.abs(np.abs(_U - 0.5) - 0.035) < 0.01) & (np.abs(_V - 0.3) < 0.06)
    lines = np.select([handle, edge < 0.008, np.abs(edge - 0.07) < 0.008], [0.3, 0.5, rng.uniform(0.7, 1)], 1)
    return lines * (0.5 + 0.5 * _generate_grain(rng).T)


def _generate_spines(rng: Generator) -> np.ndarray:
    book = np.cumsum(rng.random(TEXTURE_SIZE) < 0.22)
    colors = rng.uniform(0.2, 1, (TEXTURE_SIZE + 1, 1)) * rng.uniform(0.45, 1, (TEXTURE_SIZE + 1, 3))
    return colors[book] * _generate_plaster(rng)[..., None]


def _generate_foliage(rng: Generator) -> np.ndarray:
    return 0.65 + 0.35 * np.tanh(3 * _sample_noise(rng, 16, 16))


def _generate_painting(rng: Generator) -> np.ndarray:
    shapes = _sample_noise(rng, 4, 6) + 0.3 * _sample_noise(rng, 16, 16)
    colors = rng.uniform(0.15, 1, (6, 3))
    return colors[np.digitize(shapes, np.linspace(-0.6, 0.6, 5))] * _generate_speckle(rng)[..., None]


# Each returns (S, S) intensities or (S, S, 3) colors from 0 to 1. The keys name the GLB's materials.
PATTERNS: dict[str, Callable[[Generator], np.ndarray]] = {
    "plaster": _generate_plaster,
    "grain": _generate_grain,
    "planks": _generate_planks,
    "tiles": _generate_tiles,
    "bricks": _generate_bricks,
    "speckle": _generate_speckle,
    "weave": _generate_weave,
    "wallpaper": _generate_wallpaper,
    "rug": _generate_rug,
    "panels": _generate_panels,
    "spines": _generate_spines,
    "foliage": _generate_foliage,
    "painting": _generate_painting,
}


def generate_texture(rng: Generator, pattern: str) -> Image.Image:
    pixels = np.broadcast_to(np.atleast_3d(PATTERNS[pattern](rng)), (TEXTURE_SIZE, TEXTURE_SIZE, 3))
    return Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8))


# Ranges of hue, saturation and value.
_HSV_RANGES = {
    "white": ((0.05, 0.2), (0, 0.07), (0.92, 1)),
    "neutral": ((0.05, 0.15), (0.02, 0.28), (0.65, 1)),
    "pastel": ((0, 1), (0.06, 0.3), (0.75, 1)),
    "bold": ((0, 1), (0.15, 0.6), (0.35, 0.85)),
    "timber": ((0.05, 0.1), (0.3, 0.62), (0.4, 0.95)),
    "gray": ((0.5, 0.65), (0, 0.08), (0.45, 0.85)),
    "black": ((0, 1), (0, 0.2), (0.08, 0.18)),
    "green": ((0.22, 0.38), (0.5, 0.8), (0.4, 0.7)),
    "pale timber": ((0.07, 0.13), (0.1, 0.38), (0.8, 1)),
    "dark timber": ((0.02, 0.08), (0.4, 0.7), (0.25, 0.55)),
    "terracotta": ((0.01, 0.07), (0.35, 0.65), (0.6, 0.9)),
    "vivid": ((0, 1), (0.5, 0.95), (0.55, 1)),
    "sky": ((0.53, 0.62), (0.08, 0.25), (0.85, 1)),
}
# For each material, equally likely (pattern, tint, period in meters).
FINISH_OPTIONS: FinishOptions = {
    "wall": [
        ("plaster", "white", 1.5), ("plaster", "white", 1.5), ("plaster", "neutral", 1.5),
        ("plaster", "neutral", 1.5), ("plaster", "pastel", 1.5), ("plaster", "pastel", 1.5),
        ("wallpaper", "pastel", 0.9), ("wallpaper", "neutral", 0.7), ("bricks", "neutral", 1.1),
        ("planks", "neutral", 2.0),
    ],
    "wet wall": [("tiles", "white", 0.8), ("tiles", "pastel", 0.7), ("plaster", "pastel", 1.5)],
    "floor": [
        ("planks", "timber", 1.8), ("planks", "timber", 1.4), ("planks", "gray", 1.8),
        ("speckle", "neutral", 0.8), ("speckle", "bold", 0.8), ("tiles", "neutral", 1.8),
    ],
    "wet floor": [("tiles", "neutral", 1.3), ("tiles", "gray", 1.6), ("tiles", "white", 1.0)],
    "plaster": [("plaster", "white", 2.0)],
    "trim": [("plaster", "white", 1.0), ("plaster", "white", 1.0), ("grain", "timber", 1.0)],
    "door": [("panels", "white", 1.3), ("grain", "timber", 1.5)],
    "wood": [("grain", "timber", 0.9)],
    "cabinet": [("panels", "timber", 0.9), ("panels", "white", 0.9), ("panels", "pastel", 0.9)],
    "fabric": [("weave", "bold", 0.6), ("speckle", "gray", 0.5), ("weave", "neutral", 0.5)],
    "linen": [("weave", "white", 0.3)],
    "stone": [("speckle", "gray", 0.6), ("speckle", "white", 0.6), ("speckle", "black", 0.6)],
    "ceramic": [("plaster", "white", 3.0)],
    "metal": [("plaster", "gray", 1.0)],
    "dark": [("plaster", "black", 1.0)],
    "paint": [("plaster", "bold", 1.0), ("plaster", "timber", 1.0)],
    "glass": [("plaster", "sky", 3.0)],
    "books": [("spines", "white", 0.9)],
    "leaves": [("foliage", "green", 0.7)],
    "rug": [("rug", "white", 1.2), ("rug", "pastel", 0.8), ("speckle", "bold", 0.6)],
    "picture": [("painting", "white", 1.5), ("painting", "pastel", 2.5)],
}  # fmt: skip


@dataclass(frozen=True)
class Finish:
    pattern: str
    tint: tuple[float, float, float]
    period_m: float  # the size of one repetition of the pattern


def sample_finish(rng: Generator, material: str, finish_options: FinishOptions = FINISH_OPTIONS) -> Finish:
    options = finish_options[material]
    pattern, tint, period_m = options[int(rng.integers(len(options)))]
    color = colorsys.hsv_to_rgb(*(rng.uniform(*limits) for limits in _HSV_RANGES[tint]))
    return Finish(pattern, color, period_m * rng.uniform(0.85, 1.2))
