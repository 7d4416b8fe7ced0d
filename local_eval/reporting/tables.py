"""Markdown tables of means and confidence intervals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from auxnav.local_eval.reporting.statistics import MeanCurve


def join_distinct_names(names: Iterable[str]) -> str:
    return " and ".join(dict.fromkeys(names))


def format_markdown_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a table whose columns are padded to equal width, so that it also aligns as plain text."""
    widths = [max(map(len, column)) for column in zip(headers, *rows, strict=True)]
    separators = ["-" * width for width in widths]
    lines = []
    for row in (headers, separators, *rows):
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def format_cells(curve: MeanCurve, scale: float = 100, decimal_count: int = 1) -> list[str]:
    """Return "MEAN ± MARGIN" for each point of `curve`, multiplied by `scale`. Omit non-finite values."""
    cells = []
    for mean, margin in zip(curve.means, curve.margins, strict=True):
        mean_text = f"{scale * mean:.{decimal_count}f}" if np.isfinite(mean) else ""
        margin_text = f" ± {scale * margin:.{decimal_count}f}" if np.isfinite(margin) else ""
        cells.append(mean_text + margin_text)
    return cells


def format_curve_table(
    headers: Sequence[str],
    curves: Mapping[str, MeanCurve],
    seed_counts: Mapping[str, object],
    scale: float = 100,
) -> str:
    """Return a table with one row per curve: its label, its points times `scale`, and its seed count."""
    rows = [[label, *format_cells(curve, scale), str(seed_counts[label])] for label, curve in curves.items()]
    return format_markdown_table([*headers, "Seeds"], rows)
