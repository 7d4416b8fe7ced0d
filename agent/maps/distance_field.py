"""Distance transforms on batches of small square grids, computed with shifted minima and maxima.

A rule for one cell is applied to shifted slices of a whole batch, or compiled into the CPU loops of
`distance_kernels`, with equal results. The pooling implementations are for ONNX, where a slice is a copy.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

STRAIGHT_COST = 2
DIAGONAL_COST = 3
MIN_VALUE = DIAGONAL_COST  # Subtracting a cost from it cannot underflow uint8.
MAX_VALUE = 255
_DIAGONAL_EXTRA_COST = DIAGONAL_COST - STRAIGHT_COST
_MAX_KERNEL_THREAD_COUNT = 2  # With more threads, slicing outruns the serial eikonal kernels.


def propagate_values(seed_values: Tensor, is_passable: Tensor, move_count: int) -> Tensor:
    """Return each cell's maximum of (seed value - path cost) over all paths of up to `move_count` moves.

    Both tensors are (N, size, size). `is_passable` is 0 or 1, and must be 0 on each grid's border. The
    result is at least `MIN_VALUE`.
    """
    if seed_values.is_floating_point():
        return _propagate_by_pooling(seed_values, is_passable, move_count)
    size = int(seed_values.shape[2])
    values = seed_values.flatten(1).clamp(min=MIN_VALUE)
    limits = is_passable.flatten(1) * (MAX_VALUE - MIN_VALUE) + MIN_VALUE
    propagate = _propagate_by_kernel if values.is_cpu else propagate_by_slicing
    return propagate(values, limits, size, move_count).reshape(seed_values.shape)


def _propagate_by_kernel(values: Tensor, limits: Tensor, size: int, move_count: int) -> Tensor:
    from auxnav.agent.maps.distance_kernels import propagate_in_place  # It imports numba, and this module.

    propagate_in_place(values.numpy(), limits.numpy(), size, move_count)
    return values


def propagate_by_slicing(values: Tensor, limits: Tensor, size: int, move_count: int) -> Tensor:
    """The GPU schedule of `propagate_values`. `values` and their upper `limits` are (N, size²) uint8."""
    margin = size + 1  # Each move shortens the array by this much at both ends.
    padding = (move_count * margin,) * 2
    values = functional.pad(values.flatten(), padding, value=MIN_VALUE)
    limits = functional.pad(limits.flatten(), padding, value=MIN_VALUE)
    for _ in range(move_count):
        horizontal, row_maxima = move_horizontally(values[:-2], values[1:-1], values[2:], limits[1:-1])
        limits = limits[margin:-margin]
        values = move_vertically(
            row_maxima[: -2 * size],
            values[margin:-margin],
            row_maxima[2 * size :],
            horizontal[size:-size],
            limits,
        )
    return values.reshape(-1, size * size)


def move_horizontally(left: Tensor, center: Tensor, right: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best horizontal neighbor's value, and the value that the cell passes to adjacent rows."""
    # A diagonal move passes through the horizontal neighbor, so it cannot cross a diagonal wall.
    horizontal = torch.minimum(torch.maximum(left, right), limits)
    return horizontal, torch.maximum(center, horizontal - _DIAGONAL_EXTRA_COST)


def move_vertically(
    above: Tensor, center: Tensor, below: Tensor, horizontal: Tensor, limits: Tensor
) -> Tensor:
    """Return the value after a move. `above`, `below` and `horizontal` are from `move_horizontally`."""
    neighbors = torch.maximum(torch.maximum(above, below), horizontal)
    return torch.minimum(torch.maximum(center, neighbors - STRAIGHT_COST), limits)


def _propagate_by_pooling(seed_values: Tensor, is_passable: Tensor, move_count: int) -> Tensor:
    values = seed_values.clamp(min=MIN_VALUE)[:, None]
    obstacle_penalty = (is_passable[:, None] - 1) * MAX_VALUE
    diagonal_penalty = obstacle_penalty - _DIAGONAL_EXTRA_COST
    straight_penalty = obstacle_penalty - STRAIGHT_COST
    for _ in range(move_count):
        horizontal = functional.max_pool2d(values, (1, 3), 1, (0, 1))
        row_maxima = torch.maximum(values, horizontal + diagonal_penalty)
        vertical = functional.max_pool2d(row_maxima, (3, 1), 1, (1, 0))
        values = torch.maximum(values, torch.maximum(vertical, horizontal) + straight_penalty)
    return values[:, 0]


def compute_erosion_depth(region: Tensor, max_depth: int) -> Tensor:
    """Return the number of 3×3 erosions, up to `max_depth`, after which each cell is still in `region`.

    `region` is (N, size, size) and 0 or 1, and must be 0 on each grid's border.
    """
    if region.is_floating_point():
        outside = 1 - region[:, None]
        depths = torch.full_like(region[:, None], max_depth)
        for _ in range(max_depth):
            outside = functional.max_pool2d(outside, 3, 1, 1)
            depths = depths - outside
        return depths[:, 0]
    size = int(region.shape[2])
    margin = size + 1
    eroded = functional.pad(region.flatten(), (max_depth * margin,) * 2)
    depths = eroded
    for _ in range(max_depth):
        eroded = torch.minimum(torch.minimum(eroded[:-2], eroded[2:]), eroded[1:-1])
        eroded = torch.minimum(torch.minimum(eroded[: -2 * size], eroded[2 * size :]), eroded[size:-size])
        depths = depths[margin:-margin] + eroded
    return depths.reshape(region.shape) - region


def relax_eikonal(distances: Tensor, costs: Tensor, goal_distances: Tensor, iteration_count: int) -> Tensor:
    """Apply Jacobi iterations of the first-order upwind eikonal scheme, which converge from above or below.

    All tensors are (N, size²), in cells. `costs` are for crossing a cell. `distances` stay fixed on the
    border and at the goal, which is where the Euclidean `goal_distances` are 0.
    """
    size = math.isqrt(int(distances.shape[1]))
    interior = torch.ones(size - 2, size - 2, device=distances.device)
    is_interior = functional.pad(interior, (1, 1, 1, 1)).flatten() > 0
    is_variable = is_interior & (goal_distances > 0)
    is_exporting = torch.onnx.is_in_onnx_export()
    uses_kernel = (
        distances.is_cpu and not is_exporting and torch.get_num_threads() <= _MAX_KERNEL_THREAD_COUNT
    )
    relax = _relax_by_kernel if uses_kernel else relax_by_slicing
    return relax(distances, costs, is_variable, size, iteration_count)


def relax_by_slicing(
    distances: Tensor, costs: Tensor, is_variable: Tensor, size: int, iteration_count: int
) -> Tensor:
    """The schedule of `relax_eikonal` for a GPU and for ONNX. It updates all rows but the first and last."""
    is_variable = is_variable.float()[:, size:-size]
    costs = costs[:, size:-size]
    first_row = distances[:, :size]
    last_row = distances[:, -size:]
    fixed_distances = distances[:, size:-size] * (1 - is_variable)
    twice_squared_costs = 2 * costs * costs
    for _ in range(iteration_count):
        nearest, difference, radicand = compute_upwind_terms(
            distances[:, size - 1 : -size - 1],
            distances[:, size + 1 : 1 - size],
            distances[:, : -2 * size],
            distances[:, 2 * size :],
            costs,
            twice_squared_costs,
        )
        solution = sum_upwind_terms(nearest, difference, radicand.sqrt_())
        distances = torch.cat([first_row, torch.addcmul(fixed_distances, solution, is_variable), last_row], 1)
    return distances


def _relax_by_kernel(
    distances: Tensor, costs: Tensor, is_variable: Tensor, size: int, iteration_count: int
) -> Tensor:
    """The roots are torch's, which are not correctly rounded. Exact roots would change a few actions."""
    from auxnav.agent.maps.distance_kernels import apply_upwind_terms, store_upwind_terms

    distances = distances.detach().clone()
    terms = distances.new_empty(3, len(distances), size * (size - 2))
    for _ in range(iteration_count):
        store_upwind_terms(distances.numpy(), costs.detach().numpy(), size, terms.numpy())
        terms[2].sqrt_()
        apply_upwind_terms(distances.numpy(), is_variable.numpy(), size, terms.numpy())
    return distances


def compute_upwind_terms(
    left: Tensor, right: Tensor, above: Tensor, below: Tensor, costs: Tensor, twice_squared_costs: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return min(h, v), d = min(|h - v|, cost) and 2 cost² - d², for the minima h and v along the axes."""
    horizontal = torch.minimum(left, right)
    vertical = torch.minimum(above, below)
    difference = torch.minimum(abs(horizontal - vertical), costs)
    radicand = torch.addcmul(twice_squared_costs, difference, difference, value=-1)
    return torch.minimum(horizontal, vertical), difference, radicand


def sum_upwind_terms(nearest: Tensor, difference: Tensor, root: Tensor) -> Tensor:
    """Return a cell's distance from the terms of `compute_upwind_terms`, with the last one's square root."""
    return torch.add(nearest, root + difference, alpha=0.5)
