"""The output of a study or an analysis: a Markdown file, a figure and its numbers in one directory."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from auxnav.common.output_manifest import OutputManifest
from auxnav.local_eval.reporting.csv_tables import CsvRow, encode_csv
from auxnav.local_eval.reporting.plots import encode_figure

_FIGURE_FORMATS = ("png", "pdf", "svg")


class ReportSection(NamedTuple):
    paragraphs: list[str]  # Markdown
    figure: Figure
    csv_rows: Sequence[CsvRow]

    def write_files(self, text_path: Path, figure_path: Path, command: str) -> str:
        """Write all files as outputs of `auxnav COMMAND`, and return the text.

        The figure in each format, and the CSV file, are named as `figure_path` with their own suffix.
        """
        text = "\n\n".join(self.paragraphs) + "\n"
        contents = {text_path.name: text.encode(), f"{figure_path.stem}.csv": encode_csv(self.csv_rows)}
        for file_format in _FIGURE_FORMATS:
            contents[f"{figure_path.stem}.{file_format}"] = encode_figure(self.figure, file_format)
            self.figure.set_layout_engine("none")  # The other formats reuse the layout, which is slow.
        OutputManifest(text_path.parent, command).write_files(contents)
        return text


def check_output_paths(text_path: Path, figure_path: Path, command: str) -> None:
    """Raise `OutputError` if `ReportSection.write_files` would overwrite a file of the user."""
    names = [f"{figure_path.stem}.{suffix}" for suffix in (*_FIGURE_FORMATS, "csv")]
    OutputManifest(text_path.parent, command).check_writable(text_path.name, *names)
