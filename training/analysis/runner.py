"""Runs an analysis by name, and writes its table and figure."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from auxnav.common.errors import ConfigError
from auxnav.local_eval.reporting.number_formats import format_step_count
from auxnav.local_eval.reporting.section import ReportSection, check_output_paths
from auxnav.training.analysis.collisions import analyze_collisions
from auxnav.training.analysis.detour_prediction import analyze_detour_prediction
from auxnav.training.analysis.goal_memory import analyze_goal_memory
from auxnav.training.analysis.options import AnalysisOptions
from auxnav.training.analysis.position_probe import analyze_position
from auxnav.training.analysis.pretraining import analyze_pretraining
from auxnav.training.analysis.run_groups import find_arms, slugify_path

ANALYSES: Mapping[str, Callable[[AnalysisOptions], ReportSection]] = {
    "collisions": analyze_collisions,
    "position": analyze_position,
    "openness": analyze_detour_prediction,
    "pretraining": analyze_pretraining,
    "goal-memory": analyze_goal_memory,
}

_COMMAND = "analyse"
_DEFAULT_PARENT_DIRECTORY = Path("runs/analyses")
_MAX_DIRECTORY_NAME_LENGTH = 150


class AnalysisResult(NamedTuple):
    text: str  # Markdown
    text_path: Path
    figure_path: Path


def run_analysis(
    name: str,
    paths: Sequence[Path],
    output_directory: Path | None = None,
    *,
    max_episode_count: int | None = None,
    job_count: int | None = None,
    plugins: Sequence[Path] = (),
    initialize_worker: Callable[[], None],
    log: Callable[[str], None],
) -> AnalysisResult:
    """Analyze the runs, checkpoints or studies at `paths`, and write `NAME.{md,png,pdf,svg,csv}`."""
    if name not in ANALYSES:
        raise ConfigError(name, "no such analysis", f"Name one of: {', '.join(ANALYSES)}.")
    arms = find_arms(paths, plugins)
    if output_directory is None:
        directory_name = "+".join(map(slugify_path, paths))[:_MAX_DIRECTORY_NAME_LENGTH]
        output_directory = _DEFAULT_PARENT_DIRECTORY / directory_name
    text_path = output_directory / f"{name}.md"
    figure_path = output_directory / f"{name}.png"
    check_output_paths(text_path, figure_path, _COMMAND)

    options = AnalysisOptions(
        arms, output_directory / name, max_episode_count, job_count, initialize_worker, log
    )
    section = ANALYSES[name](options)
    step_counts = ", ".join(f"{arm.name} {format_step_count(arm.step)}" for arm in arms)
    paragraphs = [f"# auxnav {_COMMAND} {name}", *section.paragraphs, f"Steps trained: {step_counts}."]
    text = section._replace(paragraphs=paragraphs).write_files(text_path, figure_path, _COMMAND)
    return AnalysisResult(text, text_path, figure_path)
