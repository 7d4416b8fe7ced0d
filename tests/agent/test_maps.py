"""The projected, occupancy and visitation maps, and the distance transforms."""

import heapq

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn import functional

from auxnav import make_env
from auxnav.agent.maps import distance_field, occupancy, projected
from auxnav.agent.maps.visitation import VisitationMap
from auxnav.agent.policy import Policy
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.configs.recipe import load_recipe

NULL_INPUTS = PolicyInputs(*[None] * len(PolicyInputs._fields))


def build_policy(recipe_name, edition):
    return Policy(load_recipe(recipe_name).agent, edition)


def generate_poses_facing(landmark_m, distance_m):
    """Return 12 poses on a circle, each with the (forward, right) point `landmark_m` straight ahead."""
    headings_rad = np.radians(np.arange(12) * 30)
    forward_m = landmark_m[0] - distance_m * np.cos(headings_rad)
    right_m = landmark_m[1] + distance_m * np.sin(headings_rad)
    return torch.tensor(np.column_stack([forward_m, right_m, headings_rad]), dtype=torch.float32)


def find_maximum_cell(grid):
    return divmod(int(grid.argmax()), grid.shape[1])


@pytest.mark.parametrize(
    ("name", "map_feature_count", "rnn_sizes"),
    [
        ("nomap", None, (576, 512)),
        ("projneuralmap", 1152, (832, 512)),
        ("oraclemap", 14112, (832, 768)),
        ("oracleegomap", 14112, (832, 768)),
    ],
)
def test_policy_has_published_multion_architecture(multion_edition, name, map_feature_count, rnn_sizes):
    policy = build_policy(f"multion-paper-{name}", multion_edition)
    assert (policy.rnn.input_projection.in_features, policy.sizes.belief) == rnn_sizes
    if map_feature_count:
        assert policy.map.encoder.projection[0].in_features == map_feature_count


def test_projected_map_stores_landmark_in_same_cell_from_every_heading(multion_edition):
    """The landmark is 4 m forward and 2.4 m right of the start: five rows and three columns."""
    projected_map = build_policy("multion-paper-projneuralmap", multion_edition).map
    depth = torch.zeros(1, 256, 256, 1)
    depth[0, 128, 128] = 0.32
    features = torch.zeros(1, 32, 28, 28)
    features[0, 5, 14, 14] = 1
    for pose in generate_poses_facing((4, 2.4), 3.2):
        initial_state = projected_map.create_initial_state(1)
        _, window, state = projected_map.update_state(
            {"depth": depth}, None, features, pose[None], initial_state
        )
        assert find_maximum_cell(state["map"][0, ..., 5]) == (132, 140)
        assert find_maximum_cell(window[0, ..., 5]) == (25 - 4, 25), "the landmark is ahead"
        pose[2] += np.pi / 2
        _, window, _ = projected_map.update_state({"depth": depth * 0}, None, features, pose[None], state)
        assert find_maximum_cell(window[0, ..., 5]) == (25, 25 + 4), "after a left turn it is to the right"


def test_occupancy_map_stores_landmark_in_same_cell_from_every_heading(multion_edition):
    policy = build_policy("multion", multion_edition)
    poses = generate_poses_facing((4, 2.5), 2)
    depth = torch.zeros(12, 64, 64, 1)
    depth[:, 35:45, 32] = 0.2
    observations = {
        "rgb": torch.zeros(12, 64, 64, 3),
        "depth": depth,
        "multiobjectgoal": torch.zeros(12, 1),
        "gps": poses[:, :2],
        "compass": poses[:, 2:],
    }
    _, _, state = policy.step(observations, policy.create_initial_state(12))
    center = occupancy.GRID.size // 2
    expected = [[env_index, center + 16, center + 10] for env_index in range(12)]
    assert (state["map"] == occupancy.OCCUPIED).nonzero().tolist() == expected


def test_sample_bilinear_matches_grid_sample():
    grids = torch.rand(2, 7, 7, 3)
    points = torch.rand(2, 50, 2) * 10 - 2
    expected = functional.grid_sample(
        grids.permute(0, 3, 1, 2), points[:, None].flip(3) / 3 - 1, align_corners=True
    )
    actual = projected._sample_bilinear(grids, *points.unbind(2))
    torch.testing.assert_close(actual, expected[:, :, 0].transpose(1, 2))


def test_projected_map_trains_encoder_without_global_map(workspace, multion_edition):
    policy = build_policy("multion-projneuralmap", multion_edition)
    observations, _ = make_env("multion-2021", num_envs=4).reset(seed=0)
    tensors = {key: torch.from_numpy(value) for key, value in observations.items()}
    with torch.no_grad():
        inputs, _, state = policy.step(tensors, policy.create_initial_state(4))
    assert inputs.map_readout.numel() < state["map"].numel() / 30
    policy.map(inputs, policy.encoder(inputs.image).feature_grid).sum().backward()
    assert policy.encoder.stem[0].weight.grad.abs().max() > 0


def test_projected_map_gradient_matches_autograd(multion_edition):
    torch.manual_seed(0)
    projected_map = build_policy("multion-paper-projneuralmap", multion_edition).map
    feature_grid = torch.rand(2, 32, 28, 28, requires_grad=True)
    cell_indices = torch.randint(-1, 169, (2, 784))
    inputs = NULL_INPUTS._replace(map_inputs=cell_indices, map_readout=torch.rand(2, 51, 51, 32))
    is_in_cell = cell_indices[:, None, :, None] == torch.arange(169)[:, None, None]
    local_map = (is_in_cell * feature_grid.flatten(2).transpose(1, 2)[:, None]).amax(2).view(2, 13, 13, 32)
    window = torch.maximum(functional.pad(local_map, (0, 0, 19, 19, 19, 19)), inputs.map_readout)
    expected = projected_map.encoder(window).embedding
    actual = projected_map(inputs, feature_grid)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.sum(), feature_grid), torch.autograd.grad(expected.sum(), feature_grid)
    )


def run_dijkstra(seed_values, is_passable):
    values = np.full(seed_values.shape, distance_field.MIN_VALUE)
    heap = sorted((-int(seed_values[cell]), cell) for cell in map(tuple, np.argwhere(seed_values)))
    while heap:
        negated_value, cell = heapq.heappop(heap)
        if not is_passable[cell] or -negated_value <= values[cell]:
            continue
        values[cell] = -negated_value
        grid_index, row, column = cell
        for row_offset, column_offset in np.argwhere(np.ones((3, 3))) - 1:
            if is_passable[grid_index, row, column + column_offset]:
                cost = 3 if row_offset and column_offset else 2
                heapq.heappush(
                    heap, (negated_value + cost, (grid_index, row + row_offset, column + column_offset))
                )
    return values


@given(st.integers(0, 2**32))
def test_propagate_values_matches_dijkstra(seed):
    rng = np.random.default_rng(seed)
    is_passable = np.zeros((2, 10, 10), np.uint8)
    is_passable[:, 1:-1, 1:-1] = rng.random((2, 8, 8)) < 0.7
    is_seed = is_passable * (rng.random(is_passable.shape) < 0.05)
    seed_values = (is_seed * rng.integers(100, 256, is_passable.shape)).astype(np.uint8)
    expected = run_dijkstra(seed_values, is_passable)
    for dtype in (torch.uint8, torch.float32):  # The float32 implementation is the exported one.
        grids = (torch.from_numpy(grid).to(dtype) for grid in (seed_values, is_passable))
        np.testing.assert_array_equal(distance_field.propagate_values(*grids, 64), expected)


@given(st.integers(0, 2**32), st.integers(3, 40), st.integers(0, 12))
def test_propagate_by_slicing_matches_cpu_kernel_before_convergence(seed, size, move_count):
    rng = np.random.default_rng(seed)
    is_passable = np.pad(rng.random((3, size - 2, size - 2)) < 0.8, ((0, 0), (1, 1), (1, 1)))
    seed_values = (rng.random(is_passable.shape) < 0.05) * rng.integers(256, size=is_passable.shape)
    seed_values, is_passable = (torch.from_numpy(grid).byte() for grid in (seed_values, is_passable))
    limits = torch.where(is_passable > 0, distance_field.MAX_VALUE, distance_field.MIN_VALUE).byte()
    values = seed_values.clamp(min=distance_field.MIN_VALUE)
    actual = distance_field.propagate_by_slicing(values.flatten(1), limits.flatten(1), size, move_count)
    assert torch.equal(
        actual, distance_field.propagate_values(seed_values, is_passable, move_count).flatten(1)
    )


@given(st.integers(0, 2**32))
def test_compute_erosion_depth_matches_chessboard_distance_transform(seed):
    region = np.pad(np.random.default_rng(seed).random((14, 14)) < 0.97, 1)
    expected = (ndimage.distance_transform_cdt(region) - 1).clip(0, 4)
    for dtype in (torch.uint8, torch.float32):
        actual = distance_field.compute_erosion_depth(torch.tensor(region, dtype=dtype)[None], 4)
        np.testing.assert_array_equal(actual[0], expected)


def test_visitation_map_reads_counts_at_previous_positions():
    visitation_map = VisitationMap()
    state = visitation_map.create_initial_state(1)
    for pose in ([0.3, 0.3, 0], [0.3, 0.3, 1], [1.9, 0.3, 0]):
        _, readout, state = visitation_map.update_state({}, NULL_INPUTS, None, torch.tensor([pose]), state)
    counts = (readout * 2).exp().round() - 1
    assert counts[0, 0] == 0
    assert counts[0, 1:].view(12, 3).nonzero().tolist() == [[6, 1]], "1.6 m behind the agent"
    assert counts.max() == 2
