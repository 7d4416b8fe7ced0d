"""Finds the calibration table of the Redwood depth noise, or synthesizes a substitute.

The table has a depth divisor for each of 80 × 80 image cells at five ranges. Its license is unclear, so it is
not distributed with auxnav.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auxnav.common.errors import ConfigError, translate_read_errors
from auxnav.common.paths import expand_user_path
from auxnav.simulator.habitat.interpreter import find_habitat_sim_directory

TABLE_VARIABLE = "AUXNAV_REDWOOD_TABLE"
SYNTHETIC_TABLE_NAME = "synthetic"
CELL_COUNT = 80  # Along each axis.
CALIBRATED_SHAPE = (480, 640)  # The image of the calibrated camera, in pixels.

_TABLE_PATH_IN_HABITAT_SIM = "sensors/noise_models/data/redwood-depth-dist-model.npy"
_REDWOOD_SHA256 = "345ee38e74917497ee997b8c4d6d1f0442149a84d8baa1ced960467396752dea"
_DIGEST_LENGTH = 12
_RANGE_COUNT = 5
_STORED_SHAPE = (CELL_COUNT, CELL_COUNT * _RANGE_COUNT)
_CELL_STRIDES = {"redwood": 5, "redwood-2020": 4}
_MAX_DIVISOR = 100

# The real table's standard deviation at each range, and the rows and columns that have a reading.
_DIVISOR_DEVIATIONS = (0.003, 0.011, 0.022, 0.032, 0.032)
_LIVE_CELLS = (slice(2, 78), slice(1, 76))


class RedwoodTable(NamedTuple):
    name: str  # "redwood" for habitat-sim's file, "synthetic", or "custom-" and a digest.
    rows: np.ndarray  # (80, 400) float32, as stored.

    def arrange_cells(self, model_name: str) -> np.ndarray:
        """Return the (80, 80, 5) divisors that the `noise.depth` value `model_name` reads for each cell."""
        first_entries = _CELL_STRIDES[model_name] * np.arange(CELL_COUNT)
        return np.ascontiguousarray(self.rows[:, first_entries[:, None] + np.arange(_RANGE_COUNT)])


def load_redwood_table() -> RedwoodTable:
    """Return the table that TABLE_VARIABLE selects, else an installed habitat-sim's, else a substitute."""
    selection = os.environ.get(TABLE_VARIABLE)
    if selection == SYNTHETIC_TABLE_NAME:
        return synthesize_table()
    if selection:
        return read_table(expand_user_path(selection))
    directory = find_habitat_sim_directory()
    if directory and (directory / _TABLE_PATH_IN_HABITAT_SIM).is_file():
        return read_table(directory / _TABLE_PATH_IN_HABITAT_SIM)
    return synthesize_table()


def read_table(path: Path) -> RedwoodTable:
    hint = (
        f"Set {TABLE_VARIABLE} to habitat_sim/{_TABLE_PATH_IN_HABITAT_SIM}, or to `{SYNTHETIC_TABLE_NAME}`."
    )
    with translate_read_errors(path, "depth calibration table", hint, error_type=ConfigError):
        stored = np.lib.format.open_memmap(path, "r")  # It allocates nothing for a header's shape.
        if stored.shape != _STORED_SHAPE or stored.dtype.kind != "f":
            raise ValueError(f"expected {_STORED_SHAPE} floats, got {stored.shape} of {stored.dtype}")
        if not ((stored >= 0) & (stored <= _MAX_DIVISOR)).all():
            raise ValueError(f"a depth divisor is not between 0 and {_MAX_DIVISOR}")
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
    name = "redwood" if digest == _REDWOOD_SHA256 else f"custom-{digest[:_DIGEST_LENGTH]}"
    return RedwoodTable(name, np.array(stored, np.float32))


def synthesize_table() -> RedwoodTable:
    """Return a radial distortion with the real table's blank borders, and its spread at each range."""
    coordinates = np.linspace(-1, 1, CELL_COUNT)
    squared_radii = (coordinates[:, None] ** 2 + coordinates**2)[_LIVE_CELLS]
    distortion = (squared_radii - squared_radii.mean()) / squared_radii.std()
    cells = np.zeros((CELL_COUNT, CELL_COUNT, _RANGE_COUNT), np.float32)
    cells[_LIVE_CELLS] = 1 + distortion[..., None] * _DIVISOR_DEVIATIONS
    return RedwoodTable(SYNTHETIC_TABLE_NAME, cells.reshape(_STORED_SHAPE))
