"""CSV files in long format, with one observation per row. Importing this does not import matplotlib."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence

from auxnav.local_eval.reporting.statistics import MeanCurve

CsvRow = Mapping[str, object]

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def encode_csv(rows: Sequence[CsvRow]) -> bytes:
    """Return UTF-8 text with a column for each key of `rows`. Missing and non-finite values are empty."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, dict.fromkeys(key for row in rows for key in row))
    if rows:
        writer.writerow({key: _format_cell(key) for key in writer.fieldnames})
    writer.writerows({key: _format_cell(value) for key, value in row.items()} for row in rows)
    return buffer.getvalue().encode(errors="backslashreplace")  # A path may contain surrogates.


def list_curve_rows(
    curve: MeanCurve, x_column: str, x_values: Iterable[object], **constant_columns: object
) -> list[CsvRow]:
    """Return a row for each finite mean of `curve`, with the bounds of its 95% interval."""
    return [
        {**constant_columns, x_column: x, "mean": mean, "lower": mean - margin, "upper": mean + margin}
        for x, mean, margin in zip(x_values, curve.means, curve.margins, strict=True)
        if math.isfinite(mean)
    ]


def _format_cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"  # A spreadsheet would otherwise evaluate the text as a formula.
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
