"""The CSV files and the figures that `auxnav report` writes beside its page."""

from __future__ import annotations

from collections.abc import Sequence

from auxnav.local_eval.report.comparison import CurvePanel, list_curve_panels, list_curve_series
from auxnav.local_eval.report.pairing import EvaluationGroup
from auxnav.local_eval.report.run_loader import Run
from auxnav.local_eval.reporting.csv_tables import CsvRow, encode_csv
from auxnav.local_eval.schemas import ScoreSummary, get_score

_BASE_WIDTH_INCHES = 6
_LEGEND_CHARACTERS_PER_INCH = 12


def encode_comparison_tables(runs: Sequence[Run], groups: Sequence[EvaluationGroup]) -> dict[str, bytes]:
    """Return the CSV files by name. A table without rows is omitted."""
    tables: dict[str, Sequence[CsvRow]] = {
        "scores.csv": _list_score_rows(groups),
        "episodes.csv": [
            {"evaluation": entry.name, **dict(episode)}
            for group in groups
            for entry in group.entries
            for episode in entry.evaluation.episodes
        ],
        "curves.csv": [
            {"run": str(run.directory), "metric": key, **point._asdict()}
            for run in runs
            for key, points in run.curves.items()
            for point in points
        ],
    }
    return {name: encode_csv(rows) for name, rows in tables.items() if rows}


def encode_comparison_figures(runs: Sequence[Run], file_format: str) -> dict[str, bytes]:
    """Return a figure for each of the page's score curves, by a name such as `val-spl.pdf`."""
    figures = {}
    for panel in list_curve_panels(runs):
        name = panel.metric_key.replace("/", "-") + ("-time" if panel.has_time_axis else "")
        figures[f"{name}.{file_format}"] = _encode_curve_figure(runs, panel, file_format)
    return figures


def _encode_curve_figure(runs: Sequence[Run], panel: CurvePanel, file_format: str) -> bytes:
    from auxnav.local_eval.reporting import plots  # matplotlib takes a second to import.

    figure, (axes,) = plots.create_figure(1, panel.title)
    for series in list_curve_series(runs, panel):
        plots.plot_line(
            axes, series.x, series.y, str(runs[series.series_index].directory), series.series_index
        )
    axes.set(xlabel=panel.x_title, xlim=(0, None), ylim=(0, 1))
    plots.use_step_ticks(axes)
    plots.add_legend(figure, axes)
    label_length = max(len(str(run.directory)) for run in runs)
    figure.set_figwidth(_BASE_WIDTH_INCHES + label_length / _LEGEND_CHARACTERS_PER_INCH)
    return plots.encode_figure(figure, file_format)


def _list_score_rows(groups: Sequence[EvaluationGroup]) -> list[CsvRow]:
    rows: list[CsvRow] = []
    for group in groups:
        for entry in group.entries:
            for key in group.score_keys:
                row = {"dataset": group.title, "evaluation": entry.name, "metric": key}
                cells = _get_interval_cells(entry.scores, key)
                if entry.difference:
                    difference_cells = _get_interval_cells(entry.difference, key)
                    cells |= {f"difference_{name}": value for name, value in difference_cells.items()}
                rows.append({**row, **cells})
    return rows


def _get_interval_cells(scores: ScoreSummary, key: str) -> dict[str, float]:
    lower, upper = scores["intervals"][key]
    return {"mean": get_score(scores, key), "lower": lower, "upper": upper}
