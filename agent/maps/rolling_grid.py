"""Index arithmetic for a map that follows the agent, and for its window around the agent."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

_EXPIRED_BAND_WIDTH = 3  # In cells. It must exceed the agent's step, or stale cells would remain.


class RollingGrid(NamedTuple):
    """A two-dimensional ring buffer of the `size` × `size` cells around the agent.

    Rows increase forward and columns to the right, without bounds, and the episode frame's origin is the
    center of cell (size // 2, size // 2). A cell's index is `row % size * size + column % size`. Following
    the agent therefore copies nothing: the owner only clears `list_expired_cells` at each step.
    """

    cell_size_m: float
    size: int  # Cells along each axis of the map.
    window_size: int  # Cells along each axis of the window.

    def quantize_coordinates(self, coordinates_m: Tensor) -> Tensor:
        """Return the rows of forward coordinates, or the columns of right coordinates, as floats."""
        return (coordinates_m / self.cell_size_m + (self.size // 2 + 0.5)).floor()

    def round_to_cell_centers(self, coordinates_m: Tensor) -> Tensor:
        return (self.quantize_coordinates(coordinates_m) - self.size // 2) * self.cell_size_m

    def compute_cell_indices(self, forward_m: Tensor, right_m: Tensor) -> Tensor:
        rows = self._wrap(self.quantize_coordinates(forward_m))
        return (rows * self.size + self._wrap(self.quantize_coordinates(right_m))).long()

    def is_stored(self, forward_m: Tensor, right_m: Tensor, pose: Tensor) -> Tensor:
        """Return whether (N, P) points are near enough to the (N, 3) `pose` for the map to contain them."""
        offsets_m = torch.maximum((forward_m - pose[:, :1]).abs(), (right_m - pose[:, 1:2]).abs())
        return offsets_m < self.cell_size_m * self.size / 2

    def list_expired_cells(self, pose: Tensor) -> Tensor:
        """Return the (N, P) indices of the rows and columns that are farthest from each (N, 3) `pose`."""
        offsets = (
            torch.arange(_EXPIRED_BAND_WIDTH, device=pose.device) + (self.size - _EXPIRED_BAND_WIDTH + 1) // 2
        )
        lines = self._wrap(self.quantize_coordinates(pose[:, :2])[..., None] + offsets).long()[..., None]
        cells = torch.arange(self.size, device=pose.device)
        return torch.cat([lines[:, 0] * self.size + cells, lines[:, 1] + cells * self.size], 1).flatten(1)

    def compute_window_origin(self, pose: Tensor) -> Tensor:
        """Return the (N, 2) first row and column of the window around each (N, 3) `pose`, as floats."""
        return self.quantize_coordinates(pose[:, :2]) - self.window_size // 2

    def compute_window_indices(self, forward_m: Tensor, right_m: Tensor, window_origin: Tensor) -> Tensor:
        """Return the indices of (N, P) points within the window, clamped to exclude its border cells."""
        rows = self.quantize_coordinates(forward_m) - window_origin[:, :1]
        columns = self.quantize_coordinates(right_m) - window_origin[:, 1:]
        last_interior = self.window_size - 2
        return (rows.clamp(1, last_interior) * self.window_size + columns.clamp(1, last_interior)).long()

    def list_window_lines(self, window_origin: Tensor) -> tuple[Tensor, ...]:
        """Return the window's stored rows and its stored columns, each (N, window_size)."""
        offsets = torch.arange(self.window_size, device=window_origin.device)
        return self._wrap(window_origin[..., None] + offsets).long().unbind(1)

    def list_window_cells(self, window_origin: Tensor) -> Tensor:
        """Return the (N, window_size²) map indices of the window's cells."""
        rows, columns = self.list_window_lines(window_origin)
        return (rows[:, :, None] * self.size + columns[:, None]).flatten(1)

    def compute_origin_distances(self, window_origin: Tensor) -> Tensor:
        """Return the (N, window_size²) distances, in cells, from the window to the episode frame's origin."""
        offsets = torch.arange(self.window_size, device=window_origin.device) - self.size // 2
        squares = (window_origin[..., None] + offsets) ** 2
        return (squares[:, 0, :, None] + squares[:, 1, None]).sqrt().flatten(1)

    def _wrap(self, lines: Tensor) -> Tensor:
        """Return whole-numbered float `lines` modulo `size`. Adding 0.5 makes `floor` robust."""
        return lines - ((lines + 0.5) / self.size).floor() * self.size
