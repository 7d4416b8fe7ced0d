"""Number formats, tables and figures."""

import io

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.ticker import EngFormatter
from PIL import Image

from auxnav.common.errors import OutputError
from auxnav.local_eval.palette import SERIES_COLORS
from auxnav.local_eval.report.charts import Series, build_chart
from auxnav.local_eval.reporting.number_formats import format_interval, format_si_number, format_step_count
from auxnav.local_eval.reporting.plots import add_legend, create_figure, plot_curve
from auxnav.local_eval.reporting.section import ReportSection, check_output_paths
from auxnav.local_eval.reporting.statistics import MeanCurve
from auxnav.local_eval.reporting.tables import format_curve_table

CURVE = MeanCurve(means=np.array([0.5, np.nan, 0.25]), margins=np.array([0.1, np.nan, np.nan]))


@pytest.mark.parametrize("value", [0, 1, 999, 1000, 4096, 250_000, 1_500_000, 2.5e9, 1e12])
def test_format_si_number_matches_matplotlib(value):
    assert format_si_number(value) == EngFormatter(sep="")(value)


def test_format_step_count_rounds_before_selecting_prefix():
    assert format_step_count(999_999) == "1M"
    assert format_step_count(1_234_567, 3) == "1.23M"


def test_format_interval_signs_differences():
    assert format_interval([0.25, 1]) == "0.250 to 1.000"
    assert format_interval([-0.25, 0.5], is_signed=True) == "-0.250 to +0.500"


def test_format_curve_table_aligns_columns_and_omits_missing_values():
    table = format_curve_table(["SPL", "1k", "2k", "3k"], {"a": CURVE}, {"a": 3})
    assert table.splitlines() == [
        "| SPL | 1k          | 2k | 3k   | Seeds |",
        "| --- | ----------- | -- | ---- | ----- |",
        "| a   | 50.0 ± 10.0 |    | 25.0 | 3     |",
    ]


def test_plot_curve_uses_shared_palette_and_distinct_styles():
    figure, (axes,) = create_figure(1, "caption")
    series_count = len(SERIES_COLORS) + 2
    for index in range(series_count):
        plot_curve(axes, [1, 2, 3], CURVE, f"arm {index}", index)
    add_legend(figure, axes)
    styles = [(to_hex(line.get_color()), line.get_linestyle()) for line in axes.lines]
    assert tuple(color for color, _ in styles[: len(SERIES_COLORS)]) == SERIES_COLORS
    assert len(set(styles)) == len(figure.legends[0].get_texts()) == series_count
    assert axes.lines[0].get_xydata().tolist() == [[1, 0.5], [3, 0.25]]


def test_report_section_replaces_only_its_own_files(tmp_path):
    text_path = tmp_path / "tables.md"
    figure_path = tmp_path / "curves.png"
    figure, _ = create_figure(1, "caption")
    for paragraphs in (["first"], ["second", "third"]):
        check_output_paths(text_path, figure_path, "study")
        text = ReportSection(paragraphs, figure, []).write_files(text_path, figure_path, "study")
    assert text == text_path.read_text() == "second\n\nthird\n"
    assert Image.open(io.BytesIO(figure_path.read_bytes())).format == "PNG"
    figure_path.write_text("user content")
    with pytest.raises(OutputError, match=r"curves\.png"):
        check_output_paths(text_path, figure_path, "study")


def test_build_chart_scales_points_between_round_ticks():
    chart = build_chart("", "", [Series(0, [1e6, 3.8e6], [-0.5, 1.3])], is_score=False)
    assert [tick.label for tick in chart.x_ticks] == ["0", "1M", "2M", "3M", "4M"]
    assert [tick.label for tick in chart.y_ticks] == ["-0.5", "0", "0.5", "1", "1.5"]
    assert chart.lines[0].points == [(25, 100), (95, 10)]
