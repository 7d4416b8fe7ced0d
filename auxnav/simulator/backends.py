"""Constructs the simulator backend that a recipe or command selects."""

from __future__ import annotations

from collections.abc import Collection

from auxnav.configs.edition import Camera, Edition
from auxnav.configs.recipe import SimulatorSettings
from auxnav.simulator.builtin import BuiltinSimulator
from auxnav.simulator.habitat.backend import HabitatSimulator
from auxnav.simulator.interface import Simulator


def open_simulator(
    settings: SimulatorSettings, edition: Edition, camera: Camera, sensors: Collection[str]
) -> Simulator:
    """`sensors` is a subset of "rgb" and "depth". `camera` is the edition's, at any resolution."""
    if settings.backend == "habitat":
        return HabitatSimulator(
            edition.embodiment, camera, sensors, settings.workers, edition.navmesh_builder
        )
    is_downscaled = camera.width < edition.camera.width
    return BuiltinSimulator(
        edition.embodiment, camera, sensors, settings, is_downscaled, edition.navmesh_builder
    )
