"""The plans, meshes and styles of generated buildings."""

from itertools import combinations

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from auxnav.simulator.procgen import BUILDING_TYPE_CYCLE, STYLES_BY_SPLIT
from auxnav.simulator.procgen.baked_lighting import Light, compute_vertex_lighting
from auxnav.simulator.procgen.building_plan import plan_storey, sample_frame
from auxnav.simulator.procgen.lattice import LATTICE_SPACING_M, LatticeWarp, cut_triangles
from auxnav.simulator.procgen.photo_textures import PHOTO_PATTERNS, generate_photo_texture
from auxnav.simulator.procgen.stairs import sample_stairs

SEEDS = st.integers(0, 2**32)


def compute_area_vectors(triangles):
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


@settings(max_examples=24)
@given(SEEDS, st.sampled_from(BUILDING_TYPE_CYCLE))
def test_plan_storey_connects_disjoint_rooms_around_clear_stairs(seed, building_type):
    rng = np.random.default_rng(seed)
    frame = sample_frame(rng, building_type)
    rooms, doors = plan_storey(rng, frame)
    assert 1 <= frame.storey_count <= 3
    assert bool(frame.staircases) == (frame.storey_count > 1)
    footprints = [room.footprint for room in rooms]
    assert shapely.union_all(footprints).area == pytest.approx(shapely.area(footprints).sum())
    edges = np.array([door.room_indices for door in doors], int).reshape(-1, 2).T
    assert connected_components(coo_array((np.ones(len(doors)), tuple(edges)), (len(rooms),) * 2))[0] == 1
    for stairs in frame.staircases:
        (footprint,) = [footprint for footprint in footprints if footprint.contains(stairs.footprint)]
        assert all(footprint.intersection(landing).area > 0.9 * landing.area for landing in stairs.landings)
        assert not any(stairs.footprint.dwithin(shapely.Polygon(door.threshold), 0.1) for door in doors)


@given(SEEDS, st.floats(2.6, 5.2), st.booleans())
def test_stairs_reach_next_storey_in_climbable_steps(seed, rise_m, is_u_shaped):
    stairs = sample_stairs(np.random.default_rng(seed), rise_m, 1.0, is_u_shaped)
    prisms = stairs.build_prisms(has_storey_below=False, has_storey_above=True)
    heights_m = np.sort([0, *(prism.top for prism in prisms if prism.material == "tread")])
    assert heights_m[-1] == pytest.approx(rise_m)
    assert np.diff(heights_m).max() < 0.19


def test_styles_share_no_wall_or_floor_pattern_between_splits():
    def list_patterns(styles):
        return {pattern for style in styles for pattern, _, _ in style.walls + style.floors}

    for first, second in combinations(STYLES_BY_SPLIT.values(), 2):
        assert not list_patterns(first) & list_patterns(second)
    train_options = [style.build_finish_options().values() for style in STYLES_BY_SPLIT["train"]]
    train_patterns = {option[0] for table in train_options for options in table for option in options}
    assert train_patterns.isdisjoint(list_patterns(STYLES_BY_SPLIT["val"] + STYLES_BY_SPLIT["test"]))


@pytest.mark.parametrize("pattern", PHOTO_PATTERNS)
def test_generate_photo_texture_varies_with_seed(pattern):
    first, second = (
        np.asarray(generate_photo_texture(np.random.default_rng(seed), pattern)) for seed in (0, 1)
    )
    assert first.shape == (256, 256, 3)
    assert first.std() > 0
    assert (first != second).mean() > 0.2


@given(SEEDS, st.booleans())
def test_cut_triangles_preserves_area_and_warp_stays_affine(seed, is_on_lattice):
    rng = np.random.default_rng(seed)
    triangles = rng.uniform(-2, 2, (5, 3, 3))
    if is_on_lattice:  # Faces in a lattice plane must be neither lost nor duplicated.
        triangles[..., 2] = rng.integers(-20, 20, (5, 1)) * LATTICE_SPACING_M
    pieces, source_indices = cut_triangles(triangles)
    area_vectors = np.zeros((5, 3))
    np.add.at(area_vectors, source_indices, compute_area_vectors(pieces))
    np.testing.assert_allclose(area_vectors, compute_area_vectors(triangles), atol=1e-5)

    warp = LatticeWarp(rng, amplitude_m=0.02)
    warped_corners = warp.displace_points(pieces.reshape(-1, 3)).reshape(pieces.shape)
    np.testing.assert_allclose(warp.displace_points(pieces.mean(1)), warped_corners.mean(1), atol=1e-9)
    assert 0 < np.abs(warped_corners - pieces).max() <= 0.02


def test_compute_vertex_lighting_casts_shadow_under_occluder():
    square = np.array([[(-1, -1, 0), (1, -1, 0), (1, 1, 0)], [(-1, -1, 0), (1, 1, 0), (-1, 1, 0)]], float)
    floor, _ = cut_triangles(3 * square)
    points = np.concatenate([floor, 0.5 * square + np.array([1, 0, 1.2])]).reshape(-1, 3)
    light = compute_vertex_lighting(
        points,
        np.arange(len(points)).reshape(-1, 3),
        np.tile([0.0, 0.0, 1.0], (len(points), 1)),
        np.zeros(len(points), int),
        [Light(0, (0, 0, 2.4), (2, 2, 2))],
        ambient=0.2,
    )
    shadowed, mirrored = (light[np.linalg.norm(points - (x, 0, 0), axis=1) < 0.1].mean() for x in (1.8, -1.8))
    assert shadowed < 0.5 * mirrored
