"""Lays out line charts for inline SVG, in percent of the plot area.

matplotlib is not used, since importing it would add a second to every evaluation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from auxnav.local_eval.reporting.number_formats import format_si_number

_MAX_MARKER_COUNT = 30  # A series with more points has no markers.
_TARGET_TICK_INTERVAL_COUNT = 5
_TICK_SPACING_FACTORS = (1, 2, 5, 10)
_TICK_SPACING_TOLERANCE = 0.999  # Rounding errors must not select the next larger factor.


class Series(NamedTuple):
    series_index: int  # Selects the color and the dash pattern.
    x: ArrayLike
    y: ArrayLike
    intervals: Sequence[Sequence[float]] = ()  # Either empty, or the lower and upper bound of each y.


class Tick(NamedTuple):
    position: float
    label: str


class Line(NamedTuple):
    series_index: int
    points: list[tuple[float, float]]
    markers: list[tuple[float, float]]
    error_bars: list[tuple[float, float, float]]  # x, lower y, upper y


class Chart(NamedTuple):
    title: str
    x_title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    lines: list[Line]


class _Axis:
    """A linear scale whose limits and ticks are multiples of 1, 2 or 5 times a power of ten."""

    def __init__(self, minimum: float, maximum: float, is_inverted: bool = False) -> None:
        span = (maximum - minimum) or abs(maximum) or 1
        min_spacing = span / _TARGET_TICK_INTERVAL_COUNT
        magnitude = 10 ** math.floor(math.log10(min_spacing))
        spacings = [magnitude * factor for factor in _TICK_SPACING_FACTORS]
        spacing = min(value for value in spacings if value >= min_spacing * _TICK_SPACING_TOLERANCE)
        first_index = math.floor(minimum / spacing)
        last_index = max(math.ceil(maximum / spacing), first_index + 1)
        tick_values = np.arange(first_index, last_index + 1) * spacing
        self._limits = tick_values[[0, -1]]
        self._percent_range = (100, 0) if is_inverted else (0, 100)
        self.ticks = [
            Tick(position, format_si_number(value))
            for position, value in zip(self.convert_to_percent(tick_values), tick_values, strict=True)
        ]

    def convert_to_percent(self, values: ArrayLike) -> list[float]:
        return np.interp(np.asarray(values, float), self._limits, self._percent_range).round(2).tolist()


def build_chart(title: str, x_title: str, all_series: Sequence[Series], is_score: bool = True) -> Chart:
    """Lay out non-empty series. The y axis spans [0, 1] if `is_score`, and otherwise the data's range."""
    x_values = np.concatenate([series.x for series in all_series])
    y_values = np.concatenate([series.y for series in all_series])
    min_y, max_y = (0, 1) if is_score else (y_values.min(), y_values.max())
    x_axis = _Axis(0, x_values.max())
    y_axis = _Axis(min_y, max_y, is_inverted=True)  # SVG's y axis points down.
    lines = [_build_line(series, x_axis, y_axis) for series in all_series]
    return Chart(title, x_title, x_axis.ticks, y_axis.ticks, lines)


def _build_line(series: Series, x_axis: _Axis, y_axis: _Axis) -> Line:
    x_positions = x_axis.convert_to_percent(series.x)
    points = list(zip(x_positions, y_axis.convert_to_percent(series.y), strict=True))
    error_bars = []
    for index, interval in enumerate(series.intervals):
        lower, upper = y_axis.convert_to_percent(interval)
        error_bars.append((x_positions[index], lower, upper))
    markers = points if len(points) <= _MAX_MARKER_COUNT else []
    return Line(series.series_index, points, markers, error_bars)
