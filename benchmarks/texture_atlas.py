"""Bakes a generated house into texture atlases, in which no texel is used twice, as in a scan."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh
from PIL import Image

CHART_PADDING = 8  # texels around each triangle
NOISE_SIZE = 2048
NOISE_CONTRAST = 0.2  # standard deviation of the brightness factor
MAX_CHART_EDGE_M = 3.0  # so that a chart fits a 2048² page
_DENSITY_DECAY = 0.98  # per packing attempt
_ATTRIBUTE_SCALE = 1e-6  # keeps attributes out of the edge lengths that trimesh measures


class SourceTriangles(NamedTuple):
    """Each triangle's longest edge joins its vertices 0 and 1."""

    positions: np.ndarray  # (T, 3, 3) meters
    uvs: np.ndarray  # (T, 3, 2) into `images`, with v pointing up
    tints: np.ndarray  # (T, 3, 3) from 0 to 1
    images: list[np.ndarray]  # T references to (height, width, 3) arrays


class AtlasPage(NamedTuple):
    image: Image.Image
    positions: np.ndarray  # (T, 3, 3) meters
    uvs: np.ndarray  # (T, 3, 2) with v pointing down, as in glTF


def subdivide_mesh(
    positions: np.ndarray, attributes: np.ndarray, faces: np.ndarray, max_edge_m: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (V, 3) `positions`, (V, N) `attributes` and (T, 3) `faces` with no edge over `max_edge_m`."""
    vertices = np.hstack([positions, attributes * _ATTRIBUTE_SCALE])
    vertices, faces = trimesh.remesh.subdivide_to_size(vertices, faces, max_edge_m, max_iter=20)
    return vertices[:, :3], vertices[:, 3:] / _ATTRIBUTE_SCALE, faces


def bake_atlas(house: Path, page_size: int, page_count: int, seed: int) -> Iterator[AtlasPage]:
    """Yield up to `page_count` pages of `page_size`² texels, at the highest uniform density that fits.

    Each triangle is one chart. Its colors are multiplied by noise with equal contrast in every octave, so
    that the loss of any mip level changes the rendered image.
    """
    triangles = _load_triangles(house)
    charts, origins, pages = _pack_charts(triangles.positions, page_size, page_count)
    noise = _generate_pink_noise(np.random.default_rng(seed))
    for page in np.unique(pages):
        indices = np.flatnonzero(pages == page)
        image = Image.new("RGB", (page_size, page_size), "gray")
        for index in indices:
            chart_image = _bake_chart(triangles, index, charts[index], origins[index], noise)
            image.paste(chart_image, tuple(origins[index].tolist()))
        uvs = (charts[indices] + origins[indices, None]) / page_size
        yield AtlasPage(image, triangles.positions[indices], uvs)


def _load_triangles(house: Path) -> SourceTriangles:
    vertex_blocks = []
    images = []
    for mesh in trimesh.load_scene(house).dump():
        tints = trimesh.visual.color.to_float(mesh.visual.vertex_attributes["color"])[:, :3]
        attributes = np.hstack([mesh.visual.uv, tints])
        positions, attributes, faces = subdivide_mesh(mesh.vertices, attributes, mesh.faces, MAX_CHART_EDGE_M)
        vertex_blocks.append(np.hstack([positions, attributes])[faces])
        images += [np.asarray(mesh.visual.material.baseColorTexture.convert("RGB"))] * len(faces)
    vertices = np.concatenate(vertex_blocks)
    edge_lengths = np.linalg.norm(np.roll(vertices[..., :3], -1, axis=1) - vertices[..., :3], axis=2)
    vertex_order = (edge_lengths.argmax(axis=1)[:, None] + np.arange(3)) % 3
    vertices = np.take_along_axis(vertices, vertex_order[..., None], axis=1)
    return SourceTriangles(*np.split(vertices, [3, 5], axis=2), images)


def _pack_charts(
    positions: np.ndarray, page_size: int, page_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (T, 3, 2) vertices inside each chart, its (T, 2) origin, both in texels, and its page."""
    bases = positions[:, 1] - positions[:, 0]
    sides = positions[:, 2] - positions[:, 0]
    base_lengths = np.linalg.norm(bases, axis=1)
    charts_m = np.zeros((len(positions), 3, 2))
    charts_m[:, 1, 0] = base_lengths
    charts_m[:, 2, 0] = np.einsum("ti,ti->t", bases, sides) / base_lengths
    charts_m[:, 2, 1] = np.linalg.norm(np.cross(bases, sides), axis=1) / base_lengths
    texels_per_meter = page_size * np.sqrt(page_count / charts_m.max(axis=1).prod(axis=1).sum())
    while True:
        charts = charts_m * texels_per_meter + CHART_PADDING
        sizes = _get_chart_size(charts)
        origins, pages = _pack_shelves(sizes, page_size)
        if pages.max() < page_count and sizes.max() <= page_size:
            return charts, origins, pages
        texels_per_meter *= _DENSITY_DECAY


def _get_chart_size(charts: np.ndarray) -> np.ndarray:
    """Return the (..., 2) width and height of the padded rectangles around (..., 3, 2) `charts`."""
    return np.ceil(charts.max(axis=-2)).astype(int) + CHART_PADDING


def _pack_shelves(sizes: np.ndarray, page_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the origin and the page of each rectangle, placed in rows by decreasing height."""
    origins = np.zeros_like(sizes)
    pages = np.zeros(len(sizes), int)
    page = 0
    left = 0
    top = 0
    bottom = 0
    for index in np.argsort(-sizes[:, 1], kind="stable"):
        width, height = sizes[index]
        if left + width > page_size:
            left = 0
            top = bottom
        if top + height > page_size:
            page += 1
            left = 0
            top = 0
            bottom = 0
        origins[index] = left, top
        pages[index] = page
        left += width
        bottom = max(bottom, top + height)
    return origins, pages


def _generate_pink_noise(rng: np.random.Generator) -> np.ndarray:
    """Return a tileable NOISE_SIZE² brightness factor with mean 1 and a 1/f amplitude spectrum."""
    frequencies = np.hypot(np.fft.fftfreq(NOISE_SIZE)[:, None], np.fft.rfftfreq(NOISE_SIZE))
    frequencies[0, 0] = np.inf
    noise = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(NOISE_SIZE, NOISE_SIZE))) / frequencies)
    return (1 + NOISE_CONTRAST * noise / noise.std()).astype(np.float32)


def _bake_chart(
    triangles: SourceTriangles, index: int, chart: np.ndarray, origin: np.ndarray, noise: np.ndarray
) -> Image.Image:
    """Fill the whole rectangle around triangle `index`, by extrapolating its attributes."""
    width, height = _get_chart_size(chart)
    columns = np.arange(width, dtype=np.float32)
    rows = np.arange(height, dtype=np.float32)[:, None]
    attributes = np.hstack([triangles.uvs[index], triangles.tints[index]])
    planes = np.linalg.lstsq(np.column_stack([chart - 0.5, np.ones(3)]), attributes, rcond=None)[0]
    u, v, *tints = (a * columns + (b * rows + c) for a, b, c in planes.T.astype(np.float32))
    source = triangles.images[index]
    source_height, source_width, _ = source.shape
    source_rows = np.floor(-v * source_height).astype(np.int32) % source_height
    source_columns = np.floor(u * source_width).astype(np.int32) % source_width
    colors = source.reshape(-1, 3).take(source_rows * source_width + source_columns, axis=0)
    noise_rows = noise.take(origin[1] + np.arange(height), axis=0, mode="wrap")
    brightness = noise_rows.take(origin[0] + np.arange(width), axis=1, mode="wrap")
    channels = [(colors[..., k] * tint * brightness).clip(0, 255) for k, tint in enumerate(tints)]
    return Image.merge("RGB", [Image.fromarray(channel.astype(np.uint8)) for channel in channels])
