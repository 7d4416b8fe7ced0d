"""Creates, styles and encodes every matplotlib figure that is written to a file."""

from __future__ import annotations

import io
import textwrap

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter
from numpy.typing import ArrayLike

from auxnav.local_eval.palette import SERIES_COLORS, get_series_style
from auxnav.local_eval.reporting.number_formats import format_si_number
from auxnav.local_eval.reporting.statistics import MeanCurve

_DOTS_PER_INCH = 120
_LEGEND_WIDTH_INCHES = 3
_PANEL_WIDTH_INCHES = 4
_FIGURE_HEIGHT_INCHES = 4.2
_CAPTION_CHARACTERS_PER_INCH = 12
_LINE_STYLES = ("o-", "s--", "^:")  # Indexed by `SeriesStyle.dash_index`.
# Without a date or random ids, equal figures give equal files.
_METADATA_BY_FORMAT = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_TRUETYPE_FONT_TYPE = 42  # Many publishers reject the default, Type 3.
_MAX_MARKER_COUNT = 30


def get_series_color(series_index: int) -> str:
    return SERIES_COLORS[get_series_style(series_index).color_index]


def create_figure(panel_count: int, caption: str) -> tuple[Figure, list[Axes]]:
    """Return a figure with one row of `panel_count` axes, and space for a legend on the right."""
    width_inches = _LEGEND_WIDTH_INCHES + _PANEL_WIDTH_INCHES * panel_count
    figure = Figure(figsize=(width_inches, _FIGURE_HEIGHT_INCHES), layout="constrained")
    # matplotlib's own wrapping parses text between dollar signs as mathtext, despite parse_math=False.
    wrapped_caption = textwrap.fill(caption, width_inches * _CAPTION_CHARACTERS_PER_INCH)
    figure.suptitle(wrapped_caption, fontsize=10, parse_math=False)
    return figure, list(figure.subplots(1, panel_count, squeeze=False)[0])


def plot_curve(
    axes: Axes, x_values: ArrayLike, curve: MeanCurve, label: str, series_index: int, line_style: str = ""
) -> None:
    """Plot the finite means of `curve` with their confidence band.

    `series_index` selects the color, and the matplotlib format string unless `line_style` gives one.
    """
    is_finite = np.isfinite(curve.means)
    x = np.asarray(x_values)[is_finite]
    means = curve.means[is_finite]
    lower = means - curve.margins[is_finite]
    upper = means + curve.margins[is_finite]
    color = get_series_color(series_index)
    line_style = line_style or _LINE_STYLES[get_series_style(series_index).dash_index]
    axes.plot(x, means, line_style, color=color, label=label, markersize=4, clip_on=False)
    if len(x) == 1:  # The band has zero width, so add an error bar.
        axes.vlines(x, lower, upper, color=color, alpha=0.5)
    axes.fill_between(x, lower, upper, color=color, alpha=0.15, linewidth=0)
    axes.grid(alpha=0.3)


def plot_line(axes: Axes, x_values: ArrayLike, y_values: ArrayLike, label: str, series_index: int) -> None:
    """Plot one series without a confidence band. A long series has no markers."""
    line_style = _LINE_STYLES[get_series_style(series_index).dash_index]
    marker_size = 4 if np.size(x_values) <= _MAX_MARKER_COUNT else 0
    color = get_series_color(series_index)
    axes.plot(x_values, y_values, line_style, color=color, label=label, markersize=marker_size, clip_on=False)
    axes.grid(alpha=0.3)


def use_step_ticks(axes: Axes) -> None:
    """Label the x axis with SI prefixes, as in "1.5M"."""
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_si_number(value)))


def add_legend(figure: Figure, *panels: Axes) -> None:
    """Add one legend with an entry for each distinct label in `panels`."""
    handles_by_label: dict[str, Artist] = {}
    for axes in panels:
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles, strict=True))
    legend = figure.legend(  # type: ignore[call-overload]  # matplotlib's stubs lack this `loc`.
        handles_by_label.values(), handles_by_label, loc="outside right center", frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def encode_figure(figure: Figure, file_format: str) -> bytes:
    """Return the content of an image file. `file_format` is a matplotlib format name, such as "png"."""
    buffer = io.BytesIO()
    metadata = _METADATA_BY_FORMAT.get(file_format)
    with matplotlib.rc_context({"pdf.fonttype": _TRUETYPE_FONT_TYPE, "svg.hashsalt": "auxnav"}):
        figure.savefig(buffer, format=file_format, dpi=_DOTS_PER_INCH, metadata=metadata)
    return buffer.getvalue()
