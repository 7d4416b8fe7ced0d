"""A study's learning curves and tables."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from matplotlib.figure import Figure

from auxnav.common.text import format_quantity
from auxnav.configs.task_spec import TaskSpec
from auxnav.local_eval.reporting.csv_tables import CsvRow, list_curve_rows
from auxnav.local_eval.reporting.number_formats import format_step_count
from auxnav.local_eval.reporting.plots import add_legend, create_figure, plot_curve, use_step_ticks
from auxnav.local_eval.reporting.section import ReportSection, check_output_paths
from auxnav.local_eval.reporting.statistics import INTERVAL_CAPTION, MeanCurve, compute_mean_curve
from auxnav.local_eval.reporting.tables import format_curve_table, format_markdown_table, join_distinct_names
from auxnav.local_eval.summary import format_agent_name
from auxnav.tasks.measures import SCORE_TITLES
from auxnav.training.studies.results import RunResult, select_comparable_results

_TABLES_FILE_NAME = "tables.md"
_CURVES_FILE_NAME = "curves.png"
_METRIC_TITLES = {**SCORE_TITLES, "collisions": "Collisions"}
_SCORE_ORDER = ("ppl", "progress", "spl", "success")
_PLOTTED_SCORE_COUNT = 2
_X_AXIS_MARGIN = 1.04


class _LearningCurve(NamedTuple):
    """The steps at which an arm was evaluated, and its mean score at each."""

    steps: list[int]
    means: np.ndarray


class ArmComparison:
    """The arms' metrics over training steps. Arms may differ in their seeds and in their evaluation steps."""

    def __init__(self, results: Sequence[RunResult]) -> None:
        """At least one of `results` must have an evaluation."""
        self.results_by_label = {
            format_agent_name(arm, arm_results[0].is_privileged): arm_results
            for arm, arm_results in select_comparable_results(results).items()
        }
        self.results = [result for arm_results in self.results_by_label.values() for result in arm_results]
        self.steps = sorted({point.step for result in self.results for point in result.evaluations})
        self.dataset_description = join_distinct_names(map(_describe_episodes, self.results))
        self._seed_counts = {
            label: _format_seed_count(arm_results) for label, arm_results in self.results_by_label.items()
        }

    def compute_curves(self, metric_key: str) -> dict[str, MeanCurve]:
        """Return each label's means at `steps`, with NaN where the arm was not evaluated."""
        return {
            label: compute_mean_curve(
                [self._list_metric_values(result, metric_key) for result in arm_results]
            )
            for label, arm_results in self.results_by_label.items()
        }

    def format_metric_table(self, metric_key: str) -> str:
        headers = [_METRIC_TITLES[metric_key], *map(format_step_count, self.steps)]
        scale = 100 if metric_key in SCORE_TITLES else 1
        return format_curve_table(headers, self.compute_curves(metric_key), self._seed_counts, scale)

    def list_csv_rows(self, *metric_keys: str) -> list[CsvRow]:
        """Return a row for each metric, arm and step, with the mean, its interval and each seed's value."""
        rows: list[CsvRow] = []
        for key in metric_keys:
            for label, curve in self.compute_curves(key).items():
                seed_values = {
                    f"seed{result.recipe.seed}": dict(
                        zip(self.steps, self._list_metric_values(result, key), strict=True)
                    )
                    for result in self.results_by_label[label]
                }
                for row in list_curve_rows(curve, "step", self.steps, metric=key, arm=label):
                    step = cast(int, row["step"])
                    rows.append({**row, **{name: values[step] for name, values in seed_values.items()}})
        return rows

    def plot_metrics(self, *metric_keys: str) -> Figure:
        caption = f"{self.dataset_description}; means and 95% intervals over seeds"
        figure, panels = create_figure(len(metric_keys), caption)
        max_x = _X_AXIS_MARGIN * max(self.steps[-1], 1)
        for axes, metric_key in zip(panels, metric_keys, strict=True):
            for series_index, (label, curve) in enumerate(self.compute_curves(metric_key).items()):
                plot_curve(
                    axes, self.steps, curve, f"{label} (seeds: {self._seed_counts[label]})", series_index
                )
            axes.set(xlabel="Training steps", ylabel=_METRIC_TITLES[metric_key], xlim=(0, max_x))
            axes.set_ylim(0, 1 if metric_key in SCORE_TITLES else None)
            use_step_ticks(axes)
        add_legend(figure, panels[0])
        return figure

    def _list_metric_values(self, result: RunResult, metric_key: str) -> list[float]:
        values = {point.step: point.get_metric(metric_key) for point in result.evaluations}
        return [values.get(step, np.nan) for step in self.steps]


def check_report_paths(study_directory: Path) -> None:
    check_output_paths(study_directory / _TABLES_FILE_NAME, study_directory / _CURVES_FILE_NAME, "study")


def write_report(results: Sequence[RunResult], baseline_arm: str, study_directory: Path) -> str:
    """Write `tables.md` and the `curves` files, and return the text of the tables."""
    section = build_report(results, baseline_arm)
    return section.write_files(
        study_directory / _TABLES_FILE_NAME, study_directory / _CURVES_FILE_NAME, "study"
    )


def build_report(results: Sequence[RunResult], baseline_arm: str) -> ReportSection:
    """`results` must contain every planned run, and at least one evaluation."""
    comparison = ArmComparison(results)
    score_keys = _list_score_keys(results[0].edition.task_spec)
    paragraphs = [
        f"Scores in percent on {comparison.dataset_description}. {INTERVAL_CAPTION}",
        *_describe_unfinished_runs(results),
        *_describe_suppressed_stops(comparison.results),
        *map(comparison.format_metric_table, score_keys),
        _format_sample_efficiency(comparison, score_keys[0], baseline_arm),
    ]
    figure = comparison.plot_metrics(*score_keys[:_PLOTTED_SCORE_COUNT])
    return ReportSection(paragraphs, figure, comparison.list_csv_rows(*score_keys))


def interpolate_steps_to_target(steps: Sequence[int], means: np.ndarray, target: float) -> float | None:
    """Return the first step at which the linear interpolation of `means` reaches `target`, or None.

    If the first mean already reaches `target`, the result is `steps[0]`, which is an upper bound.
    """
    reached_indices = np.flatnonzero(means >= target)
    if not reached_indices.size:
        return None
    index = reached_indices[0]
    if index == 0:
        return float(steps[0])
    return float(np.interp(target, means[index - 1 : index + 1], steps[index - 1 : index + 1]))


def _list_score_keys(task_spec: TaskSpec) -> list[str]:
    """Return the task's reported scores, with the primary one first."""
    reported_keys = [key for key in _SCORE_ORDER if key in task_spec.reported_metrics]
    return list(dict.fromkeys([task_spec.primary_metric, *reported_keys]))


def _format_seed_count(arm_results: Sequence[RunResult]) -> str:
    suffix = "" if arm_results[0].is_finished else ", unfinished"
    return f"{len(arm_results)}{suffix}"


def _describe_episodes(result: RunResult) -> str:
    description = f"{result.split} of {result.dataset_name}"
    if not result.max_episode_count:
        return description
    episode_count = result.evaluated_episode_count or result.max_episode_count
    return f"{description}, {format_quantity(episode_count, 'episode')}"


def _describe_unfinished_runs(results: Sequence[RunResult]) -> list[str]:
    finished_count = sum(result.is_finished for result in results)
    if finished_count == len(results):
        return []
    text = f"Only {finished_count} of {len(results)} runs are finished."
    evaluated_arms = {result.arm for result in results if result.evaluations}
    if missing_arms := [result.arm for result in results if result.arm not in evaluated_arms]:
        text += f" There are no scores yet for {join_distinct_names(missing_arms)}."
    return [text]


def _describe_suppressed_stops(results: Sequence[RunResult]) -> list[str]:
    arms = []
    steps = []
    for result in results:
        for point in result.evaluations:
            if point.is_stop_suppressed:
                arms.append(result.arm)
                steps.append(point.step)
    if not arms:
        return []
    step_counts = join_distinct_names(map(format_step_count, sorted(steps)))
    return [
        f"`agent.stop_confidence` may have lowered the scores of {join_distinct_names(arms)}: "
        f"at {step_counts} steps, many episodes had no STOP or FOUND."
    ]


def _format_sample_efficiency(comparison: ArmComparison, score_key: str, baseline_arm: str) -> str:
    """Return a table of the steps that each arm needs to reach the baseline's final score."""
    finished_labels = {
        arm_results[0].arm: label
        for label, arm_results in comparison.results_by_label.items()
        if arm_results[0].is_finished
    }
    if baseline_arm not in finished_labels:
        return f"{baseline_arm} has no finished run, so there are no steps to compare yet."

    curves = {}
    for label, mean_curve in comparison.compute_curves(score_key).items():
        is_evaluated = np.isfinite(mean_curve.means)
        steps = np.compress(is_evaluated, comparison.steps).tolist()
        curves[label] = _LearningCurve(steps, mean_curve.means[is_evaluated])
    baseline_label = finished_labels[baseline_arm]
    baseline_curve = curves[baseline_label]
    target = baseline_curve.means[-1]
    title = SCORE_TITLES[score_key]
    if target == 0:
        return f"{baseline_label} ends with {title} 0, so there are no steps to compare."

    rows = [
        [label, *_format_efficiency_cells(curve, baseline_curve, label in finished_labels.values())]
        for label, curve in curves.items()
    ]
    headers = ["Arm", f"Steps to {title} {100 * target:.1f}", f"Times fewer than {baseline_label}"]
    return format_markdown_table(headers, rows)


def _format_efficiency_cells(
    curve: _LearningCurve, baseline_curve: _LearningCurve, is_finished: bool
) -> list[str]:
    """Return the steps to the baseline's final score, and the ratio of the baseline's steps to those."""
    target = baseline_curve.means[-1]
    arm_steps = interpolate_steps_to_target(curve.steps, curve.means, target)
    baseline_steps = interpolate_steps_to_target(baseline_curve.steps, baseline_curve.means, target)
    if not arm_steps or not baseline_steps:
        return ["not reached" if is_finished else "not reached yet", ""]

    steps_text = format_step_count(arm_steps, digit_count=3)
    ratio_text = f"{baseline_steps / arm_steps:.1f}×"
    # A curve that reaches the target at its first evaluation gives only an upper bound on the steps.
    is_baseline_bound = baseline_steps == baseline_curve.steps[0]
    if arm_steps == curve.steps[0]:
        return [f"≤ {steps_text}", "" if is_baseline_bound else f"≥ {ratio_text}"]
    return [steps_text, f"≤ {ratio_text}" if is_baseline_bound else ratio_text]
