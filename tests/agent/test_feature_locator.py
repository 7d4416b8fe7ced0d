"""The cells of a projected map that image features are assigned to."""

import numpy as np
import pytest
import torch

from auxnav.agent.maps.projected import FeatureLocator
from auxnav.agent.policy import Policy
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import load_recipe

CELL_SIZE_M = 0.8
FRAME_COUNT = 200


def render_cylinder(edition, camera, forward_m, right_m):
    """Return the normalized depth of a cylinder on an endless floor, and the mask of its pixels."""
    right_slopes = (np.arange(camera.width) + 0.5 - camera.width / 2) / camera.focal_length
    down_slopes = (np.arange(camera.height)[:, None] + 0.5 - camera.height / 2) / camera.focal_length
    squared_norms = 1 + right_slopes**2
    closest_m = (forward_m + right_m * right_slopes) / squared_norms
    squared_half_chords = (
        closest_m**2 - (forward_m**2 + right_m**2 - edition.cylinder_radius**2) / squared_norms
    )
    hits_m = closest_m - np.sqrt(squared_half_chords.clip(0))
    heights_m = camera.mount_height_m - hits_m * down_slopes
    mask = (squared_half_chords > 0) & (heights_m > 0) & (heights_m < 0.75)  # Its center is on the floor.
    floor_m = camera.mount_height_m / down_slopes.clip(1e-3)
    return torch.tensor(np.where(mask, hits_m, floor_m) / camera.max_depth).float().clamp(max=1), mask


def measure_mapped_share(edition, recipe, min_distance_m):
    """Return the share of frames in which a feature that shows a cylinder is mapped to a cell at it."""
    policy = Policy(recipe.agent, edition)
    camera = policy.preprocessor.camera
    rng = np.random.default_rng(0)
    distances_m = rng.uniform(min_distance_m, min_distance_m + 1, FRAME_COUNT)
    bearings_rad = rng.uniform(-0.6, 0.6, FRAME_COUNT)
    centers_m = np.column_stack([np.cos(bearings_rad), np.sin(bearings_rad)]) * distances_m[:, None]
    depths, masks = zip(*(render_cylinder(edition, camera, *center) for center in centers_m), strict=True)
    cell_indices = policy.map.locator(torch.stack(depths)).numpy()
    cell_centers_m = np.stack([6 - cell_indices // 13, cell_indices % 13 - 6], 2) * CELL_SIZE_M
    is_at_cylinder = (
        abs(cell_centers_m - centers_m[:, None]).max(2) <= CELL_SIZE_M / 2 + edition.cylinder_radius
    )
    shows_cylinder = np.reshape(masks, (FRAME_COUNT, 8, 8, 8, 8)).any((2, 4)).reshape(FRAME_COUNT, -1)
    return (shows_cylinder & is_at_cylinder & (cell_indices >= 0)).any(1).mean()


@pytest.mark.parametrize("edition_name", ["multion-2021", "multion-small"])
@pytest.mark.parametrize("min_distance_m", [1, 2, 3, 4])
def test_small_projected_map_locates_cylinder_at_every_distance(edition_name, min_distance_m):
    recipe = load_recipe("multion-plain", ["agent.map=projected"])
    assert measure_mapped_share(load_edition(edition_name), recipe, min_distance_m) > 0.95


def test_released_recipe_keeps_corner_pixels(multion_edition):
    recipe = load_recipe("multion-projneuralmap", revision=1)
    assert "feature_depth" not in recipe.agent.model_dump()
    assert measure_mapped_share(multion_edition, recipe, 3) < 0.05


@pytest.mark.parametrize("feature_depth", ["corner", "center", "nearest"])
@pytest.mark.parametrize(("image_size", "grid_size"), [(64, 8), (36, 5), (256, 28)])
def test_feature_locator_matches_pixel_loop(multion_edition, feature_depth, image_size, grid_size):
    camera = multion_edition.camera.resize_to_width(image_size)
    depth = torch.rand(image_size, image_size) * (torch.rand(image_size, image_size) > 0.1)
    depth_m = depth.numpy() * camera.max_depth
    edges = [index * image_size // grid_size for index in range(grid_size + 1)]
    pixels_by_region = {
        "corner": [[first] for first in edges[:-1]],
        "center": [[(edges[index] + edges[index + 1]) // 2] for index in range(grid_size)],
        "nearest": [range(edges[index], edges[index + 1]) for index in range(grid_size)],
    }[feature_depth]
    pixel_offset = 0 if feature_depth == "corner" else 0.5
    slopes = (np.arange(image_size) + pixel_offset - image_size / 2) / camera.focal_length

    expected = []
    for rows in pixels_by_region:
        for columns in pixels_by_region:
            points = [
                (depth_m[row, column], depth_m[row, column] * slopes[column])
                for row in rows
                for column in columns
                if depth_m[row, column] > 0 and -0.5 < -depth_m[row, column] * slopes[row] < 1
            ]
            forward_m, right_m = min(points, default=(100, 0))
            cell = round(6 - forward_m / CELL_SIZE_M), round(6 + right_m / CELL_SIZE_M)
            expected.append(cell[0] * 13 + cell[1] if min(cell) >= 0 and max(cell) < 13 else -1)
    locator = FeatureLocator(camera, (grid_size, grid_size), feature_depth)
    assert locator(depth[None])[0].tolist() == expected
