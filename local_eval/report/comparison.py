"""Renders the page of `auxnav report`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from auxnav.local_eval.report.charts import Chart, Series, build_chart
from auxnav.local_eval.report.html import render_page
from auxnav.local_eval.report.pairing import EvaluationGroup
from auxnav.local_eval.report.run_loader import Run
from auxnav.tasks.measures import SCORE_KEYS, SCORE_TITLES

_MAX_CURVE_POINT_COUNT = 60  # Longer curves are averaged in this many bins.
_SECONDS_PER_MINUTE = 60
_LOSS_CHART_PREFIXES = ("loss/", "ppo/", "train/reward")
_TITLE_SUFFIXES = {"val": "on validation", "train": "in training"}  # By metric prefix.
_SINGLE_GOAL_SCORE_KEYS = ("success", "spl")  # With one goal, Progress equals Success and PPL equals SPL.


class CurvePanel(NamedTuple):
    metric_key: str
    title: str
    has_time_axis: bool = False

    @property
    def x_title(self) -> str:
        return "Minutes of training" if self.has_time_axis else "Steps"


def render_comparison_page(runs: Sequence[Run], groups: Sequence[EvaluationGroup]) -> bytes:
    metric_keys = {key for run in runs for key in run.curves}
    loss_keys = sorted(key for key in metric_keys if key.startswith(_LOSS_CHART_PREFIXES))
    return render_page(
        "comparison.html",
        title="Runs compared",
        runs=runs,
        groups=groups,
        score_charts=[_build_curve_chart(runs, panel, is_score=True) for panel in list_curve_panels(runs)],
        loss_charts=[_build_curve_chart(runs, CurvePanel(key, key), is_score=False) for key in loss_keys],
    )


def list_curve_panels(runs: Sequence[Run]) -> list[CurvePanel]:
    """Return the score curves that at least one of `runs` has."""
    metric_keys = {key for run in runs for key in run.curves}
    # metrics.jsonl does not name its task, so the goal count is inferred from the curves.
    has_single_goal = all(
        run.curves.get(f"{prefix}/spl") == run.curves.get(f"{prefix}/ppl")
        for run in runs
        for prefix in _TITLE_SUFFIXES
    )
    score_keys = _SINGLE_GOAL_SCORE_KEYS if has_single_goal else SCORE_KEYS
    panels = [
        CurvePanel(f"{prefix}/{key}", f"{SCORE_TITLES[key]} {suffix}")
        for prefix, suffix in _TITLE_SUFFIXES.items()
        for key in reversed(score_keys)
    ]
    primary_key = score_keys[-1]
    title = f"{SCORE_TITLES[primary_key]} against wall-clock time"
    panels.append(CurvePanel(f"train/{primary_key}", title, has_time_axis=True))
    return [panel for panel in panels if panel.metric_key in metric_keys]


def list_curve_series(runs: Sequence[Run], panel: CurvePanel) -> list[Series]:
    all_series = []
    for run_index, run in enumerate(runs):
        if points := run.curves.get(panel.metric_key):
            bins = np.array_split(np.array(points), min(len(points), _MAX_CURVE_POINT_COUNT))
            steps, seconds, values = np.array([bin_points.mean(0) for bin_points in bins]).T
            x_values = seconds / _SECONDS_PER_MINUTE if panel.has_time_axis else steps
            all_series.append(Series(run_index, x_values, values))
    return all_series


def _build_curve_chart(runs: Sequence[Run], panel: CurvePanel, is_score: bool) -> Chart:
    return build_chart(panel.title, panel.x_title, list_curve_series(runs, panel), is_score)
