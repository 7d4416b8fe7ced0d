"""Compares the builtin backend with habitat-sim on a split's episodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import NamedTuple

import numpy as np

from auxnav.configs.edition import Edition
from auxnav.configs.recipe import SimulatorSettings
from auxnav.configs.sensors import scale_depth
from auxnav.simulator.scene_resolution import Scene
from auxnav.tasks.dataset_validation import SAMPLED_EPISODE_COUNT, report_input_errors
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.episode_reader import ErrorHandler
from auxnav.tasks.episodes import Episodes
from auxnav.tasks.geodesics import compute_goal_geodesics

DEPTH_TOLERANCE_M = 0.02

_MIN_DEPTH_MATCH_FRACTION = 0.99
_MAX_MEAN_COLOR_DIFFERENCE = 4
_GEODESIC_TOLERANCE_M = 0.001
_IMAGE_AXES = (1, 2, 3)


class BackendParity(NamedTuple):
    """Each value is that of the worst image or path in one scene."""

    depth_match_fraction: float  # Of the pixels, within DEPTH_TOLERANCE_M.
    mean_color_difference: float  # Out of 255. NaN if RGB was not compared.
    max_geodesic_difference_m: float

    @property
    def is_within_tolerance(self) -> bool:
        has_color_mismatch = self.mean_color_difference > _MAX_MEAN_COLOR_DIFFERENCE  # False for NaN.
        return (
            self.depth_match_fraction >= _MIN_DEPTH_MATCH_FRACTION
            and not has_color_mismatch
            and self.max_geodesic_difference_m <= _GEODESIC_TOLERANCE_M
        )

    def __str__(self) -> str:
        color = f"color {self.mean_color_difference:.1f} of 255 apart"
        if math.isnan(self.mean_color_difference):
            color = "color not compared"
        return (
            f"at worst, {self.depth_match_fraction:.1%} of depths within {DEPTH_TOLERANCE_M * 100:g} cm, "
            f"{color}, distances {self.max_geodesic_difference_m:.4f} m apart"
        )


def compare_backends(
    edition: Edition,
    samples: Mapping[Scene, Episodes],
    on_result: Callable[[Scene, BackendParity], None],
    on_error: ErrorHandler,
    compares_rgb: bool = True,
) -> None:
    """Compare the first images and the goal geodesics of each scene's `samples`."""
    sensors = ("rgb", "depth") if compares_rgb else ("depth",)

    def open_env(settings: SimulatorSettings) -> closing[BatchedNavigationEnv]:
        return closing(
            BatchedNavigationEnv(edition, None, SAMPLED_EPISODE_COUNT, sensors, simulation=settings)
        )

    with (
        open_env(SimulatorSettings()) as builtin_env,
        open_env(SimulatorSettings(backend="habitat")) as habitat_env,
    ):
        for scene, episodes in samples.items():
            with report_input_errors(on_error):
                actual = _measure_episodes(builtin_env, episodes)
                expected = _measure_episodes(habitat_env, episodes)
                on_result(scene, _compute_parity(actual, expected))


def _measure_episodes(env: BatchedNavigationEnv, episodes: Episodes) -> dict[str, np.ndarray]:
    """Return `depth` and `geodesics` in meters, and `rgb` as signed integers if `env` renders it."""
    env.set_episodes(episodes)
    env.simulator.scene_pool.set_resident_scenes(env.episode_tensors.scene_indices.tolist())
    env_indices = env.env_indices[: len(episodes)]
    env.start_episodes(env_indices, env_indices)
    observations = env.get_observations(env_indices)
    measurements = {
        "depth": scale_depth(observations["depth"], env.edition.camera),
        "geodesics": compute_goal_geodesics(env.simulator, env.edition, env.episode_tensors),
    }
    if "rgb" in observations:
        measurements["rgb"] = observations["rgb"].astype(np.int16)
    return measurements


def _compute_parity(actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> BackendParity:
    errors = {key: np.abs(actual[key] - expected[key]) for key in actual}
    return BackendParity(
        depth_match_fraction=float((errors["depth"] <= DEPTH_TOLERANCE_M).mean(_IMAGE_AXES).min()),
        mean_color_difference=float(errors["rgb"].mean(_IMAGE_AXES).max()) if "rgb" in errors else math.nan,
        max_geodesic_difference_m=float(errors["geodesics"].max()),
    )
