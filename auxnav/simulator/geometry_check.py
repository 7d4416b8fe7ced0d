"""Rejects scenes whose geometry would give wrong scores without any other error."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from auxnav.common.cache_directory import get_cache_directory
from auxnav.common.digests import digest_bytes, digest_file
from auxnav.common.errors import InputError, SceneError
from auxnav.configs.edition import Embodiment
from auxnav.configs.task_spec import NavmeshBuilder
from auxnav.simulator.navmesh.occupancy_grid import get_walkable_triangles
from auxnav.simulator.navmesh.sampling import sample_navigable_points
from auxnav.simulator.navmesh.serialization import MAX_FILE_BYTES, Navmesh, decode_navmesh
from auxnav.simulator.navmesh.vertical_rays import cast_vertical_rays
from auxnav.simulator.render.formats.mesh_file import inspect_mesh
from auxnav.simulator.render.scene_loader import load_rendered_triangles, load_stage_mesh
from auxnav.simulator.scene_resolution import Scene, Stage, read_stage
from auxnav.simulator.up_axis import (
    OTHER_AXIS,
    format_up_axis_hint,
    get_up_axis,
    is_up_axis_ambiguous,
    is_up_axis_declared,
    rotate_to_other_axis,
)

# habitat-lab updates the distance to the goal only after a coordinate has changed by 1e-5 of its magnitude.
# That is 2 cm at this limit, and PointNav's whole success distance at 20 km.
MAX_COORDINATE_M = 2000
MIN_FLOOR_FRACTION = 0.5

_NAVMESH_SAMPLE_COUNT = 256
# Recast rounds heights up to 0.2 m cells, and simplifies stairs into ramps.
_MAX_FLOOR_ABOVE_M = 0.4
_MAX_FLOOR_BELOW_M = 0.6
# A wall under part of the navmesh must not be accepted as its floor if the other up axis fits better.
_MIN_OTHER_AXIS_GAIN = 0.2

_log = logging.getLogger(__name__)


def check_coordinates(source: Path, points: np.ndarray) -> None:
    """Raise `SceneError` if a world-frame point is beyond `MAX_COORDINATE_M` along an axis."""
    if (distance_m := np.abs(points).max(initial=0)) > MAX_COORDINATE_M:
        raise SceneError(
            source,
            f"a coordinate is {distance_m:,.0f} m from the origin, and beyond {MAX_COORDINATE_M:,} m "
            "float32 rounding changes scores",
            "Translate the scene and its episodes to the origin, and check that the units are meters.",
        )


def check_navmesh(navmesh_path: Path, navmesh: Navmesh) -> None:
    """Raise `SceneError` if the navmesh has no walkable area, or is too far from the origin."""
    if not len(triangles := get_walkable_triangles(navmesh)):
        raise SceneError(navmesh_path, "the navmesh has no walkable polygon", "Delete it to have it rebuilt.")
    check_coordinates(navmesh_path, triangles)


def measure_floor_fraction(navmesh: Navmesh, triangles: np.ndarray) -> float:
    """Return the fraction of the navmesh's area that is supported by upward-facing (T, 3, 3) `triangles`."""
    if not len(get_walkable_triangles(navmesh)):
        return 0.0
    origins, _ = sample_navigable_points(navmesh, _NAVMESH_SAMPLE_COUNT, np.random.default_rng(0))
    origins[:, 1] += _MAX_FLOOR_ABOVE_M
    first_edges = triangles[:, 1] - triangles[:, 0]
    second_edges = triangles[:, 2] - triangles[:, 0]
    faces_up = first_edges[:, 2] * second_edges[:, 0] > first_edges[:, 0] * second_edges[:, 2]
    distances = cast_vertical_rays(triangles[faces_up], origins, upward=False)
    return float(np.mean(distances <= _MAX_FLOOR_ABOVE_M + _MAX_FLOOR_BELOW_M))


def check_up_axis(stage: Stage, triangles: np.ndarray, navmesh_path: Path, navmesh: Navmesh) -> float:
    """Raise `SceneError` if the navmesh fits the mesh with the other axis up; return the floor fraction."""
    fraction = measure_floor_fraction(navmesh, triangles)
    axis = get_up_axis(stage)
    if axis and fraction <= 1 - _MIN_OTHER_AXIS_GAIN:
        other_fraction = measure_floor_fraction(navmesh, rotate_to_other_axis(triangles, axis))
        if other_fraction >= max(fraction + _MIN_OTHER_AXIS_GAIN, MIN_FLOOR_FRACTION):
            raise SceneError(
                stage.mesh,
                f"the mesh has no floor under {1 - fraction:.0%} of {navmesh_path.name} when read as "
                f"{axis.upper()}-up, and has one when read as {OTHER_AXIS[axis].upper()}-up",
                format_up_axis_hint(stage, OTHER_AXIS[axis]),
            )
    return fraction


def check_floor(scene: Scene, navmesh_path: Path, navmesh: Navmesh) -> None:
    """Raise `SceneError` unless the scene's mesh has a floor under its navmesh.

    A successful check is cached until either file changes. A mesh that is absent or unreadable
    is not an error here: a blind agent needs none, and habitat-sim reads more formats.
    """
    stage = read_stage(scene)
    try:
        marker_path = (
            get_cache_directory() / "checked-floors" / (digest_geometry(stage) + digest_file(navmesh_path))
        )
        if marker_path.exists():
            return
        triangles = load_rendered_triangles(scene)
    except InputError:
        return
    if (fraction := check_up_axis(stage, triangles, navmesh_path, navmesh)) < MIN_FLOOR_FRACTION:
        raise SceneError(
            stage.mesh,
            f"the mesh has no upward-facing floor under {1 - fraction:.0%} of {navmesh_path.name}",
            "Check the mesh's units, origin, winding and up axis (`--up y` or `--up z`). If the navmesh "
            "belongs to another version of the mesh, move it away to have it rebuilt.",
        )
    with suppress(OSError):  # with an unwritable cache, the next run repeats the check
        marker_path.parent.mkdir(parents=True, exist_ok=True)
        marker_path.touch()


def digest_geometry(stage: Stage) -> str:
    """Return a digest of the stage's mesh files, axes and scale. It is independent of file paths."""
    file_digests = [digest_file(path) for path in inspect_mesh(stage.mesh, needs_rgb=False).geometry_files]
    transform = np.round(stage.transform, 6) + 0.0  # adding 0.0 clears the sign of -0.0
    return digest_bytes(f"{file_digests} {transform.tolist()}".encode())


def read_supplied_navmesh(stage: Stage) -> Navmesh | None:
    """Return the navmesh supplied with the scene, for any agent size, or None if it is absent or invalid."""
    with suppress(OSError, ValueError, IndexError):
        if stage.navmesh and stage.navmesh.stat().st_size <= MAX_FILE_BYTES:
            return decode_navmesh(stage.navmesh.read_bytes())[0]
    return None


def build_checked_navmesh(scene: Scene, embodiment: Embodiment, rule: NavmeshBuilder) -> bytes:
    """Return the content of a new navmesh file. Raise `SceneError` if the mesh's up axis is ambiguous."""
    from auxnav.simulator.navmesh.builder import build_navmesh  # most runs build nothing

    stage = read_stage(scene)
    # habitat-sim ignores the stage's scale here, which gives a navmesh that does not fit the rendered mesh.
    is_scaled = not np.allclose(stage.transform, stage.navmesh_rotation, atol=1e-5)
    if is_scaled:
        triangles = load_rendered_triangles(scene)
        bounds = None
    else:
        triangles, bounds = load_stage_mesh(scene)
    check_coordinates(stage.mesh, triangles)
    if not is_up_axis_declared(scene, stage):
        _check_default_up_axis(stage, triangles)
    if is_scaled:
        _log.warning(
            "%s: its navmesh is built with the stage's scale, which habitat-lab would ignore. For equal "
            "scores there, set the built file as the scene's navmesh.",
            stage.source,
        )
    try:
        return build_navmesh(triangles, embodiment.radius, embodiment.height, rule, bounds)
    except ValueError as error:
        size_m = " × ".join(f"{extent:.3g}" for extent in np.ptp(triangles, axis=(0, 1)))
        raise SceneError(
            stage.mesh,
            f"cannot build a navmesh for an agent of radius {embodiment.radius:g} m and height "
            f"{embodiment.height:g} m ({error})",
            f"The mesh measures {size_m} m, with the height second: check its units, up axis and winding.",
        ) from error


def _check_default_up_axis(stage: Stage, triangles: np.ndarray) -> None:
    """Check the axis against the supplied navmesh, for any agent size, or else against the mesh's shape."""
    navmesh = read_supplied_navmesh(stage)
    if (
        stage.navmesh
        and navmesh
        and check_up_axis(stage, triangles, stage.navmesh, navmesh) >= MIN_FLOOR_FRACTION
    ):
        return
    axis = get_up_axis(stage)
    if axis and is_up_axis_ambiguous(triangles, axis):
        raise SceneError(
            stage.mesh,
            f"the up axis is ambiguous: Habitat reads this mesh as {axis.upper()}-up, but its shape "
            f"also fits {OTHER_AXIS[axis].upper()}-up",
            f"{format_up_axis_hint(stage, OTHER_AXIS[axis])} {format_up_axis_hint(stage, axis)}",
        )
