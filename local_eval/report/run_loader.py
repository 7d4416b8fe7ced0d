"""Loads the inputs of `auxnav report`: learning curves and complete evaluations."""

from __future__ import annotations

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from auxnav.common.errors import OutputError, translate_read_errors
from auxnav.configs.validation import validate_settings
from auxnav.local_eval.metrics_log import METRICS_FILE_NAME, read_metrics
from auxnav.local_eval.output_directory import recover_evaluation
from auxnav.local_eval.schemas import (
    EPISODES_FILE_NAME,
    SUMMARY_FILE_NAME,
    StoredEpisode,
    StoredSummary,
    read_episode_records,
)

_RERUN_HINT = "Run `auxnav eval` again with that output directory."
_DIRECTORY_HINT = "Specify a directory that `auxnav train` or `auxnav eval` wrote."


class StoredEvaluation(NamedTuple):
    directory: Path
    summary: StoredSummary
    episodes: list[StoredEpisode]


class CurvePoint(NamedTuple):
    step: float
    seconds: float
    value: float


class Run(NamedTuple):
    directory: Path
    curves: dict[str, list[CurvePoint]]  # By metric key.
    evaluations: list[StoredEvaluation]


def load_run(directory: Path) -> Run:
    """Load a run directory with its evaluations, or an evaluation directory with its run's curves."""
    for evaluation_directory in (directory, *directory.glob("eval/*/")):
        recover_evaluation(evaluation_directory)
    summary_paths = [
        *directory.glob(SUMMARY_FILE_NAME),
        *sorted(directory.glob(f"eval/*/{SUMMARY_FILE_NAME}")),
    ]
    if not summary_paths and not (directory / METRICS_FILE_NAME).exists():
        raise _build_missing_results_error(directory)
    parent = directory.resolve().parent
    is_evaluation_of_run = parent.name == "eval" and not (directory / METRICS_FILE_NAME).exists()
    curves = _load_curves(parent.parent if is_evaluation_of_run else directory)
    return Run(directory, curves, [_load_evaluation(path.parent) for path in summary_paths])


def _build_missing_results_error(directory: Path) -> OutputError:
    if (directory / EPISODES_FILE_NAME).exists():
        reason = f"{SUMMARY_FILE_NAME} is missing, so the evaluation did not finish"
        return OutputError(directory, reason, _RERUN_HINT)
    if directory.is_dir():
        reason = f"the directory has no {METRICS_FILE_NAME} and no finished evaluation"
        hint = f"{_DIRECTORY_HINT} For a study, use `auxnav study --report-only`."
        return OutputError(directory, reason, hint)
    reason = "expected a directory, but found a file" if directory.exists() else "no such directory"
    return OutputError(directory, reason, _DIRECTORY_HINT)


def _load_evaluation(directory: Path) -> StoredEvaluation:
    summary = StoredSummary.read_file(directory / SUMMARY_FILE_NAME, "summary", _RERUN_HINT, OutputError)
    path = directory / EPISODES_FILE_NAME
    with translate_read_errors(path, "results file", _RERUN_HINT, error_type=OutputError):
        episodes = [
            validate_settings(StoredEpisode, record, path, error_type=OutputError)
            for record in read_episode_records(directory)
        ]
        if len(episodes) != summary.episode_count:
            raise ValueError(
                f"found {len(episodes):,} episodes, but {SUMMARY_FILE_NAME} lists {summary.episode_count:,}"
            )
    return StoredEvaluation(directory, summary, episodes)


def _load_curves(run_directory: Path) -> dict[str, list[CurvePoint]]:
    """Return the finite values of each numeric metric."""
    curves = defaultdict(list)
    for metrics in read_metrics(run_directory):
        step = metrics.pop("step")
        seconds = metrics.pop("seconds")
        for key, value in metrics.items():
            if isinstance(value, (int, float)) and math.isfinite(abs(step + seconds) + abs(value)):
                curves[key].append(CurvePoint(float(step), seconds, value))
    return dict(curves)
