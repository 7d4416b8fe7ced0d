"""Index arithmetic for a fixed square map of the episode frame."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor


class Grid(NamedTuple):
    """Rows increase forward and columns to the right. The origin is the center of the central cell.

    A cell index is `row * size + column`. Points outside the map are clamped to its border.
    """

    cell_size_m: float
    size: int  # Cells along each axis.

    def quantize_coordinates(self, coordinates_m: Tensor) -> Tensor:
        """Return the rows of forward coordinates, or the columns of right coordinates, as floats."""
        return (coordinates_m / self.cell_size_m + (self.size // 2 + 0.5)).floor().clamp(0, self.size - 1)

    def compute_cell_indices(self, forward_m: Tensor, right_m: Tensor) -> Tensor:
        return (self.quantize_coordinates(forward_m) * self.size + self.quantize_coordinates(right_m)).long()
