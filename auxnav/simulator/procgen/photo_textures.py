"""Tiling textures with the statistics of photographs, for buildings.

Surfaces are built on noise with a power-law spectrum, and pictures on the dead leaves model.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw
from scipy import fft

TEXTURE_SIZE = 256
SHELF_ROW_COUNT = 4  # in the textures of books and products

_V, _U = np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE].astype(np.float32) / TEXTURE_SIZE
_ROW_FREQUENCIES = np.fft.fftfreq(TEXTURE_SIZE, 1 / TEXTURE_SIZE).astype(np.float32)[:, None]
_COLUMN_FREQUENCIES = np.arange(TEXTURE_SIZE // 2 + 1, dtype=np.float32)
_PALETTE_SIZE = 256


def _sample_noise(rng: Generator, exponent: float, stretch: float = 1) -> np.ndarray:
    """Return (S, S) noise of unit variance and amplitude 1 / frequency^`exponent`, elongated along u."""
    squared_frequencies = _ROW_FREQUENCIES**2 + (stretch * _COLUMN_FREQUENCIES) ** 2 + 4 * stretch
    coefficients = (rng.random((*squared_frequencies.shape, 2), np.float32) - 0.5).view(np.complex64)[..., 0]
    noise = fft.irfft2(coefficients * squared_frequencies ** (-exponent / 2))
    return (noise - noise.mean()) / noise.std()


def _sample_colors(rng: Generator, count: int, saturation: float) -> np.ndarray:
    """Return (count, 3) colors. As in photographs, they vary most in brightness, then from warm to cool."""
    chroma = rng.normal((0.25, 0), (0.55, 0.25), (count, 2)) @ np.array([(1, 0, -1), (-0.5, 1, -0.5)])
    colors = np.exp(1.5 * saturation * (chroma - chroma.max(1, keepdims=True)))
    return (rng.uniform(0.2, 1.15, (count, 1)) * colors).astype(np.float32)


def _shade_cells(
    rng: Generator, cell_ids: np.ndarray, is_joint: np.ndarray, variation: float, joint_tone: float
) -> np.ndarray:
    """Return (S, S, 3) colors, with a random tone and hue for each cell."""
    tones = 1 - variation * (rng.random((_PALETTE_SIZE, 1)) + 0.25 * rng.random((_PALETTE_SIZE, 3)))
    palette = np.vstack([tones, np.full(3, joint_tone)]).astype(np.float32)
    return palette.take(np.where(is_joint, _PALETTE_SIZE, cell_ids.astype(int) % _PALETTE_SIZE), axis=0)


def _lay_slabs(column_count: int, row_shifts: np.ndarray, joint_px: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell ids and the joint mask of rows of slabs, each offset by its shift in slabs."""
    rows, v = np.divmod(_V[:, :1] * len(row_shifts), 1)
    columns, u = np.divmod(_U * column_count + row_shifts.astype(np.float32)[rows.astype(int)], 1)
    joint_width = joint_px / TEXTURE_SIZE
    is_joint = (u < joint_width * column_count) | (v < joint_width * len(row_shifts))
    return rows * column_count + columns % column_count, is_joint


def _lay_voronoi_cells(points: np.ndarray, joint_px: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell ids and the joint mask of (N, 2) `points` in the unit square, on a torus."""
    offsets = (_U[0, :, None, None] - points.astype(np.float32) + 0.5) % 1 - 0.5
    distances = np.hypot(offsets[None, :, :, 0], offsets[:, None, :, 1])
    nearest = np.partition(distances, 1, axis=2)
    return distances.argmin(2), nearest[..., 1] - nearest[..., 0] < joint_px / TEXTURE_SIZE


def _draw_dead_leaves(rng: Generator, colors: np.ndarray, min_radius: float, max_radius: float) -> np.ndarray:
    """Return (S, S, 3) overlapping shapes of (N, 3) `colors`, the largest first, with power-law radii."""
    image = Image.new("RGB", (TEXTURE_SIZE, TEXTURE_SIZE), tuple((255 * colors[0].clip(0, 1)).astype(int)))
    draw = ImageDraw.Draw(image)
    radii = np.sort(rng.uniform(1 / max_radius, 1 / min_radius, len(colors))) ** -1
    extents = radii[:, None] * rng.uniform(0.5, 1.5, (len(colors), 2))
    centers = rng.uniform(0, TEXTURE_SIZE, (len(colors), 2))
    boxes = np.hstack([centers - extents, centers + extents]).tolist()
    for index, color in enumerate((255 * colors.clip(0, 1)).astype(int).tolist()):
        (draw.ellipse if index % 3 else draw.rectangle)(boxes[index], tuple(color))
    return np.asarray(image, np.float32) / 255


def _add_mottling(rng: Generator, colors: np.ndarray, amplitude: float, exponent: float = 0.9) -> np.ndarray:
    return np.atleast_3d(colors) * (0.95 + amplitude * _sample_noise(rng, exponent))[..., None]


def _generate_plaster(rng: Generator) -> np.ndarray:
    return 0.97 + rng.uniform(0.004, 0.018) * _sample_noise(rng, 1.1)


def _generate_grain(rng: Generator) -> np.ndarray:
    rings = np.sin(rng.uniform(3, 8) * _sample_noise(rng, 2.4, 6))
    darkness = rng.uniform(0.02, 0.05) * rings + rng.uniform(0.02, 0.06) * _sample_noise(rng, 0.9, 14)
    return 0.9 + darkness[..., None] * np.array([0.8, 1, 1.25], np.float32)


def _generate_planks(rng: Generator) -> np.ndarray:
    cell_ids, is_joint = _lay_slabs(1, rng.random(rng.choice([8, 12, 16, 24])), 1)
    grain = _generate_grain(rng)
    shifted_grain = grain[
        (np.arange(TEXTURE_SIZE)[:, None] + 37 * cell_ids.astype(int)) % TEXTURE_SIZE, np.arange(TEXTURE_SIZE)
    ]
    return (
        shifted_grain
        * _shade_cells(rng, cell_ids, is_joint, rng.uniform(0.04, 0.28), rng.uniform(0.5, 0.8))
        * 1.1
    )


def _generate_paneling(rng: Generator) -> np.ndarray:
    return _generate_planks(rng).swapaxes(0, 1)


def _generate_tiles(rng: Generator) -> np.ndarray:
    row_count = int(rng.choice([4, 4, 8]))
    cell_ids, is_joint = _lay_slabs(4, np.arange(row_count) * rng.choice([0, 0, 0.5]), rng.uniform(1, 2.5))
    tiles = _shade_cells(rng, cell_ids, is_joint, rng.uniform(0.02, 0.18), rng.uniform(0.45, 0.85))
    checkerboard = (cell_ids + cell_ids // 4) % 2 * rng.choice([0, 0, 0, 0, 0.7])
    return _add_mottling(rng, tiles * (1 - checkerboard[..., None]), rng.uniform(0.01, 0.05), 1.2)


def _generate_bricks(rng: Generator) -> np.ndarray:
    cell_ids, is_joint = _lay_slabs(5, np.arange(16) / 2, rng.uniform(1.5, 3))
    return _add_mottling(
        rng, _shade_cells(rng, cell_ids, is_joint, rng.uniform(0.1, 0.4), rng.uniform(0.55, 1.1)), 0.07, 0.7
    )


def _generate_speckle(rng: Generator) -> np.ndarray:
    return 0.87 + rng.uniform(0.04, 0.09) * _sample_noise(rng, 0.6)


def _generate_concrete(rng: Generator) -> np.ndarray:
    stains = np.tanh(2 * _sample_noise(rng, 1.6))
    return 0.87 + rng.uniform(0.01, 0.05) * stains + rng.uniform(0.02, 0.05) * _sample_noise(rng, 0.9)


def _generate_marble(rng: Generator) -> np.ndarray:
    veins = np.exp(-np.abs(_sample_noise(rng, 1.9, 2)) * rng.uniform(5, 14))
    _, is_joint = _lay_slabs(2, np.zeros(2), 1)
    return _add_mottling(rng, 1.02 - rng.uniform(0.1, 0.35) * veins - 0.25 * is_joint, 0.025, 1.4)


def _generate_weave(rng: Generator) -> np.ndarray:
    warp, weft = (np.sin(2 * np.pi * int(rng.choice([4, 8, 32])) * axis) > 0 for axis in (_U, _V))
    folds = 0.05 * _sample_noise(rng, 2.2, 3)
    return _generate_speckle(rng) + folds + 0.08 - rng.uniform(0, 0.12) * warp - rng.uniform(0, 0.12) * weft


def _generate_stripes(rng: Generator) -> np.ndarray:
    colors = 1 - rng.uniform(0, 0.35, (4, 1)) * rng.uniform(0.3, 1, (4, 3))
    stripe_indices = np.digitize(_U * int(rng.choice([2, 4, 8])) % 1, np.sort(rng.random(3)))
    return _add_mottling(rng, colors[stripe_indices], 0.01)


def _sample_ornament(rng: Generator, repeat_count: int) -> np.ndarray:
    """Return (S, S) noise with mirror symmetry, which repeats `repeat_count` times along each axis."""
    quarter = _sample_noise(rng, 2.2)[: TEXTURE_SIZE // 2 : repeat_count, : TEXTURE_SIZE // 2 : repeat_count]
    half = np.hstack([quarter, quarter[:, ::-1]]) - quarter.mean()
    return np.tile(np.vstack([half, half[::-1]]), (repeat_count, repeat_count))


def _generate_wallpaper(rng: Generator) -> np.ndarray:
    motif = np.tanh(5 * _sample_ornament(rng, 4))[..., None] + 1
    return _add_mottling(rng, 1.04 - motif * rng.uniform(0.03, 0.13, 3), 0.01)


def _generate_rug(rng: Generator) -> np.ndarray:
    bands = np.digitize(_sample_ornament(rng, 2), [-1, -0.4, 0.4, 1])
    return _add_mottling(rng, 0.2 + 0.7 * _sample_colors(rng, 5, 0.6)[bands], 0.07, 0.5)


def _generate_ceiling_tiles(rng: Generator) -> np.ndarray:
    return _add_mottling(rng, _shade_cells(rng, *_lay_slabs(4, np.zeros(4), 2), 0.05, 0.7), 0.02, 0.4)


def _generate_panels(rng: Generator) -> np.ndarray:
    edge = np.minimum(0.25 - np.abs(_U % 0.5 - 0.25), 0.5 - np.abs(_V - 0.5))
    handle = (np.abs(np.abs(_U - 0.5) - 0.035) < 0.008) & (np.abs(_V - 0.3) < 0.06)
    lines = np.select([handle, edge < 0.005, np.abs(edge - 0.07) < 0.006], [0.3, 0.4, rng.uniform(0.7, 1)], 1)
    return lines[..., None] * (0.45 + 0.6 * _generate_grain(rng).swapaxes(0, 1))


def _draw_shelf_rows(rng: Generator, width_range_px: tuple[int, int], max_repeat_count: int) -> np.ndarray:
    """Return rows of upright, labeled items. Up to `max_repeat_count` neighbors are identical."""
    row_height = TEXTURE_SIZE // SHELF_ROW_COUNT
    labels = _generate_painting(rng)
    colors = _sample_colors(rng, _PALETTE_SIZE, rng.uniform(0.5, 1))
    pixels = np.full((TEXTURE_SIZE, TEXTURE_SIZE + max_repeat_count * width_range_px[1], 3), 0.12, np.float32)
    for bottom in range(row_height, TEXTURE_SIZE + 1, row_height):
        left = 0
        while left < TEXTURE_SIZE:
            width, height, color_index, label_start, repeat_count = rng.integers(
                (width_range_px[0], 42, 0, 0, 1),
                (width_range_px[1], row_height, _PALETTE_SIZE, 200, max_repeat_count + 1),
            )
            item = np.tile(colors[color_index], (height, width, 1))
            item[-30:-10, 1:-1] = labels[label_start : label_start + 20, color_index % 200 :][:, : width - 2]
            item[:, -1] *= 0.4
            pixels[bottom - height : bottom, left : left + repeat_count * width] = np.tile(
                item, (1, repeat_count, 1)
            )
            left += repeat_count * width
    return _add_mottling(rng, pixels[:, :TEXTURE_SIZE], 0.06)


def _generate_spines(rng: Generator) -> np.ndarray:
    return _draw_shelf_rows(rng, (4, 12), 3)


def _generate_products(rng: Generator) -> np.ndarray:
    return _draw_shelf_rows(rng, (12, 40), 4)


def _generate_foliage(rng: Generator) -> np.ndarray:
    return _draw_dead_leaves(rng, _sample_colors(rng, 900, 0.25), 5, 14)


def _generate_painting(rng: Generator) -> np.ndarray:
    palette = np.vstack([_sample_colors(rng, 5, rng.uniform(0.5, 1)), (1, 1, 1), (1, 0.8, 0.6)])
    colors = rng.choice(palette, 300) * rng.uniform(0.6, 1.5, (300, 1))
    return _add_mottling(rng, _draw_dead_leaves(rng, colors, 3, 120), 0.16, 1.4)


def _generate_outdoors(rng: Generator) -> np.ndarray:
    """Return an overexposed view through a window."""
    is_ground = np.tanh(8 * (_V - 0.55 + 0.1 * _sample_noise(rng, 1.5)))[..., None] / 2 + 0.5
    return _add_mottling(
        rng, 1.1 - is_ground * rng.uniform(0.1, 0.5) * np.array([1, 0.8, 1.3], np.float32), 0.06, 1.2
    )


def _generate_chevrons(rng: Generator) -> np.ndarray:
    columns, u = np.divmod(_U * 4, 1)
    rows, v = np.divmod(_V * 16 + 4 * np.where(columns % 2, u, 1 - u), 1)
    boards = _shade_cells(rng, rows % 16 * 4 + columns, (u < 0.02) | (v < 0.1), rng.uniform(0.12, 0.3), 0.6)
    return _add_mottling(rng, boards, 0.04)


def _generate_flagstones(rng: Generator) -> np.ndarray:
    points = (np.mgrid[:4, :5].reshape(2, -1).T + rng.random((20, 2))) / (4, 5)
    return _add_mottling(rng, _shade_cells(rng, *_lay_voronoi_cells(points, 4), 0.3, 0.5), 0.07)


def _generate_limewash(rng: Generator) -> np.ndarray:
    return 0.93 + 0.035 * np.tanh(_sample_noise(rng, 1.5, 3)) + 0.03 * np.tanh(_sample_noise(rng, 1.5, 3).T)


def _generate_trellis(rng: Generator) -> np.ndarray:
    is_line = np.minimum((_U + _V) * 4 % 1, (_U - _V) * 4 % 1) < rng.uniform(0.08, 0.25)
    return _add_mottling(rng, 1.03 - is_line[..., None] * rng.uniform(0.1, 0.35, 3), 0.015)


def _generate_parquet(rng: Generator) -> np.ndarray:
    blocks = (_U * 4).astype(int) + 5 * (_V * 4).astype(int)
    slats, offsets = np.divmod(np.where(blocks % 2, _U, _V) * 20, 1)
    boards = _shade_cells(rng, blocks * 5 + slats % 5, offsets < 0.08, rng.uniform(0.12, 0.3), 0.6)
    return _add_mottling(rng, boards, 0.04)


def _generate_hexagons(rng: Generator) -> np.ndarray:
    columns, rows = np.mgrid[:5, :6].reshape(2, -1)
    points = np.column_stack([(columns + rows % 2 / 2) / 5, rows / 6])
    tiles = _shade_cells(rng, *_lay_voronoi_cells(points, 2.5), rng.uniform(0.05, 0.4), 0.55)
    return _add_mottling(rng, tiles, 0.02)


def _generate_terrazzo(rng: Generator) -> np.ndarray:
    colors = 0.3 + 0.6 * _sample_colors(rng, 900, 0.4)
    colors[0] = 0.95
    return _add_mottling(rng, _draw_dead_leaves(rng, colors, 1, 5), 0.02)


def _generate_stucco(rng: Generator) -> np.ndarray:
    relief = np.tanh(2 * _sample_noise(rng, 1.3))
    return 0.93 + rng.uniform(0.02, 0.06) * (relief - np.roll(relief, 2, axis=0))


def _generate_dots(rng: Generator) -> np.ndarray:
    is_dot = np.hypot((_U * 6 + (_V * 6).astype(int) / 2) % 1 - 0.5, _V * 6 % 1 - 0.5) < rng.uniform(
        0.15, 0.4
    )
    return _add_mottling(rng, 1.03 - is_dot[..., None] * rng.uniform(0.1, 0.35, 3), 0.015)


# Each returns (S, S) intensities or (S, S, 3) colors from 0 to 1. The keys include a house's patterns.
PHOTO_PATTERNS: dict[str, Callable[[Generator], np.ndarray]] = {
    "plaster": _generate_plaster,
    "grain": _generate_grain,
    "planks": _generate_planks,
    "paneling": _generate_paneling,
    "tiles": _generate_tiles,
    "bricks": _generate_bricks,
    "speckle": _generate_speckle,
    "concrete": _generate_concrete,
    "marble": _generate_marble,
    "weave": _generate_weave,
    "stripes": _generate_stripes,
    "wallpaper": _generate_wallpaper,
    "rug": _generate_rug,
    "ceiling tiles": _generate_ceiling_tiles,
    "panels": _generate_panels,
    "spines": _generate_spines,
    "products": _generate_products,
    "foliage": _generate_foliage,
    "painting": _generate_painting,
    "outdoors": _generate_outdoors,
    "lamp": _generate_plaster,
    "chevrons": _generate_chevrons,
    "flagstones": _generate_flagstones,
    "limewash": _generate_limewash,
    "trellis": _generate_trellis,
    "parquet": _generate_parquet,
    "hexagons": _generate_hexagons,
    "terrazzo": _generate_terrazzo,
    "stucco": _generate_stucco,
    "dots": _generate_dots,
}
EMISSIVE_PATTERNS = frozenset({"outdoors", "lamp"})


def generate_photo_texture(rng: Generator, pattern: str) -> Image.Image:
    pixels = (255 * PHOTO_PATTERNS[pattern](rng).clip(0, 1)).astype(np.uint8)
    return Image.fromarray(pixels.squeeze()).convert("RGB")
