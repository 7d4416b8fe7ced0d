"""`auxnav report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from auxnav.cli.figures import FigureFormat

if TYPE_CHECKING:
    from auxnav.local_eval.report.pairing import EvaluationGroup


def run_report(
    run_paths: Annotated[
        list[Path],
        Argument(metavar="RUN", help="Run or evaluation directories. The first is the baseline."),
    ],
    output_file: Annotated[Path, Option("--out", help="The HTML file to write.")] = Path(
        "runs/comparison.html"
    ),
    figure_format: Annotated[
        FigureFormat | None,
        Option("--figures", help="Also write each score's learning curves in this format."),
    ] = None,
) -> None:
    """Compare runs: learning curves, and paired differences on the same episodes."""
    from auxnav.api.agent_resolution import get_results_directory
    from auxnav.common.output_manifest import OutputManifest
    from auxnav.local_eval.report.comparison import render_comparison_page
    from auxnav.local_eval.report.exports import encode_comparison_figures, encode_comparison_tables
    from auxnav.local_eval.report.pairing import group_evaluations
    from auxnav.local_eval.report.run_loader import load_run

    manifest = OutputManifest(output_file.parent, "report")
    manifest.check_writable(output_file.name)
    runs = [load_run(get_results_directory(path)) for path in dict.fromkeys(run_paths)]
    groups = group_evaluations(runs)
    exports = encode_comparison_tables(runs, groups)
    if figure_format:
        exports |= encode_comparison_figures(runs, figure_format.value)
    export_prefix = f"{output_file.stem}-files/"
    contents = {export_prefix + name: content for name, content in exports.items()}
    manifest.write_files({**contents, output_file.name: render_comparison_page(runs, groups)})
    stale_names = [
        name for name in manifest.list_files() if name.startswith(export_prefix) and name not in contents
    ]
    manifest.remove_files(*stale_names)

    for group in groups:
        _print_group(group)
    for run in runs:
        if not run.evaluations:
            print(f"{run.directory} has no finished evaluation to pair. Run `auxnav eval` on it.")
    if exports:
        print(f"Wrote {', '.join(exports)} in {output_file.parent / export_prefix}")
    print(f"Wrote {output_file}")


def _print_group(group: EvaluationGroup) -> None:
    from auxnav.local_eval.reporting.number_formats import format_interval, format_score
    from auxnav.local_eval.schemas import get_score
    from auxnav.tasks.measures import SCORE_TITLES

    metric = group.score_keys[-1]
    print(f"{group.title}. {group.mismatch_note}" if group.mismatch_note else group.title)
    for entry in group.entries:
        line = f"  {entry.name}: {SCORE_TITLES[metric]} {format_score(get_score(entry.scores, metric))}"
        if entry.difference:
            difference = format_score(get_score(entry.difference, metric), is_signed=True)
            interval = format_interval(entry.difference["intervals"][metric], is_signed=True)
            line += f", {difference} on the first ({interval})"
        print(line)
        for note in entry.evaluation.summary.notes:
            print(f"    {note}")
