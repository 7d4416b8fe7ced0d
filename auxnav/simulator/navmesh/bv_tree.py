"""Builds a tile's bounding-volume (BV) tree over its polygons.

Nodes are in depth-first order. A leaf's `index` is a polygon index, and an inner node's is the negated size
of its subtree.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from auxnav.simulator.navmesh.file_format import BLOCKS, DEFAULT_CELL_SIZE_M

_MAX_QUANTIZED_COORDINATE = 0xFFFF


def create_bv_leaves(point_sets: Sequence[np.ndarray], origin: np.ndarray, scale: np.float32) -> np.ndarray:
    """Return one node per polygon, which bounds its points (N, 3) in units of 1 / `scale` from `origin`."""
    points = np.clip((np.concatenate(point_sets) - origin) * scale, 0, _MAX_QUANTIZED_COORDINATE)
    start_indices = np.cumsum([0, *map(len, point_sets[:-1])])
    leaves = np.zeros(len(point_sets), BLOCKS["nodes"])
    leaves["low"] = np.minimum.reduceat(points, start_indices)
    leaves["high"] = np.maximum.reduceat(points, start_indices)
    leaves["index"] = np.arange(len(point_sets))
    return leaves


def create_bv_tree(point_sets: Sequence[np.ndarray], origin: np.ndarray) -> np.ndarray:
    """Return the tree over each polygon's points (N, 3), split at the median of the longest axis."""
    leaves = create_bv_leaves(point_sets, origin, np.float32(1 / DEFAULT_CELL_SIZE_M))
    nodes = []
    stack = [
        list(zip(leaves["low"].tolist(), leaves["high"].tolist(), leaves["index"].tolist(), strict=True))
    ]
    while stack:
        group = stack.pop()
        if len(group) == 1:
            nodes += group
            continue
        lows, highs, _ = zip(*group, strict=True)
        box_low = list(map(min, zip(*lows, strict=True)))
        box_high = list(map(max, zip(*highs, strict=True)))
        subtree_size = 2 * len(group) - 1
        nodes.append((box_low, box_high, -subtree_size))

        extents = [high - low for low, high in zip(box_low, box_high, strict=True)]
        axis = extents.index(max(extents))
        group.sort(key=lambda leaf: leaf[0][axis])
        split_index = len(group) // 2
        stack += [group[split_index:], group[:split_index]]
    return np.array(nodes, BLOCKS["nodes"])
