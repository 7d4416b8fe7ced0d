"""Openness (Desai 2021): whether the path-length head predicts detours or only the straight-line distance.

A detour is the geodesic distance minus the straight-line distance.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from auxnav.common.errors import CheckpointError
from auxnav.local_eval.palette import SECONDARY_TEXT
from auxnav.local_eval.reporting.csv_tables import list_curve_rows
from auxnav.local_eval.reporting.plots import create_figure, get_series_color
from auxnav.local_eval.reporting.section import ReportSection
from auxnav.local_eval.reporting.statistics import INTERVAL_CAPTION, compute_mean_curve
from auxnav.local_eval.reporting.tables import format_cells, format_markdown_table, join_distinct_names
from auxnav.training.analysis.activations import (
    Samples,
    StepRecord,
    record_activations,
    sample_val_episodes,
    select_rows,
    subsample_rows,
)
from auxnav.training.analysis.options import AnalysisOptions
from auxnav.training.analysis.run_groups import Arm, TrainedRun
from auxnav.training.auxiliary.path_length import PathLength

_TASK_NAME = "path_length"
_SAMPLE_COUNT = 2_400
_THUMBNAIL_WIDTH = 128
# Two frames form a pair if their straight-line distances are similar and their true detours are not.
_MAX_PAIR_DISTANCE_DIFFERENCE_M = 0.3
_MIN_PAIR_DETOUR_DIFFERENCE_M = 1.0
_MISSING_HEAD_HINT = "Name a run that trains with tasks.path_length, or its last.safetensors."


class _Column(NamedTuple):
    key: str  # in the CSV file, whose values are not scaled
    title: str
    scale: float
    decimal_count: int


_COLUMNS = (
    _Column("detour_correlation", "Detour correlation", scale=1, decimal_count=2),
    _Column("pairs_in_order", "Pairs in order (%)", scale=100, decimal_count=1),
    _Column("head_error_m", "Head error (m)", scale=1, decimal_count=2),
    _Column("straight_line_error_m", "Straight-line error (m)", scale=1, decimal_count=2),
)


def analyze_detour_prediction(options: AnalysisOptions) -> ReportSection:
    _check_heads(options.arms)
    rows = []
    csv_rows = []
    dataset_names = []
    first_seed_samples: dict[str, Samples] = {}
    omitted_labels = []
    for arm in options.arms:
        if not arm.runs[0].is_training_task(_TASK_NAME):
            omitted_labels.append(arm.label)
            continue
        seed_metrics = []
        for run in arm.runs:
            options.log(f"Evaluating the head of {run.checkpoint_path}")
            dataset_name, samples = _record_samples(run, options.val_episode_count)
            seed_metrics.append(compute_detour_metrics(samples))
            dataset_names.append(dataset_name)
            first_seed_samples.setdefault(arm.label, samples)
        curve = compute_mean_curve(seed_metrics)
        cells = [
            format_cells(curve, column.scale, column.decimal_count)[column_index]
            for column_index, column in enumerate(_COLUMNS)
        ]
        rows.append([arm.label, *cells, str(len(arm.runs))])
        csv_rows += list_curve_rows(curve, "metric", [column.key for column in _COLUMNS], arm=arm.label)

    dataset_description = f"val of {join_distinct_names(dataset_names)}"
    caption = (
        f"The path-length head on {dataset_description}. A detour is the geodesic distance minus the "
        "straight-line distance. The two frames of a pair have straight-line distances within "
        f"{_MAX_PAIR_DISTANCE_DIFFERENCE_M} m, and true detours that differ by at least "
        f"{_MIN_PAIR_DETOUR_DIFFERENCE_M:g} m; chance orders 50% of pairs correctly. {INTERVAL_CAPTION}"
    )
    if omitted_labels:
        caption += f" Arms without that head are omitted: {join_distinct_names(omitted_labels)}."
    table = format_markdown_table(["Arm", *(column.title for column in _COLUMNS), "Seeds"], rows)
    return ReportSection([caption, table], _plot_detours(first_seed_samples, dataset_description), csv_rows)


def compute_detour_metrics(samples: Samples) -> list[float]:
    """Return one value for each of `_COLUMNS`, or NaN where `samples` do not define it."""
    true_m, predicted_m = _compute_detours(samples)
    longer_rows, shorter_rows = _find_pairs(samples)
    order_signs = np.sign(predicted_m[longer_rows] - predicted_m[shorter_rows])  # A tie counts as half.
    return [
        np.corrcoef(true_m, predicted_m)[0, 1] if true_m.std() and predicted_m.std() else np.nan,
        (order_signs.mean() + 1) / 2 if len(order_signs) else np.nan,
        np.abs(predicted_m - true_m).mean(),
        np.abs(true_m).mean(),
    ]


def _check_heads(arms: list[Arm]) -> None:
    """Raise if a run that the user named lacks the head, or if every run does."""
    runs = [run for arm in arms for run in arm.runs]
    has_any_head = any(run.is_training_task(_TASK_NAME) for run in runs)
    for run in runs:
        if not run.is_training_task(_TASK_NAME) and (run.is_explicit or not has_any_head):
            reason = "the checkpoint has no trained `path_length` head"
            raise CheckpointError(run.checkpoint_path, reason, _MISSING_HEAD_HINT)


def _compute_detours(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return the true and the predicted detours, in meters."""
    return samples["geodesic_m"] - samples["straight_m"], samples["predicted_m"] - samples["straight_m"]


def _find_pairs(samples: Samples) -> tuple[np.ndarray, ...]:
    """Return each pair's row with the longer detour, and its row with the shorter one."""
    straight_m = samples["straight_m"]
    detours_m, _ = _compute_detours(samples)
    has_similar_distance = abs(straight_m[:, None] - straight_m) <= _MAX_PAIR_DISTANCE_DIFFERENCE_M
    has_longer_detour = detours_m[:, None] - detours_m >= _MIN_PAIR_DETOUR_DIFFERENCE_M
    return np.nonzero(has_similar_distance & has_longer_detour)


def _record_samples(run: TrainedRun, episode_count: int) -> tuple[str, Samples]:
    """Return the dataset's name, and a sample of the steps of val."""
    policy, tasks = run.load_policy_and_tasks()
    task = tasks.get(_TASK_NAME)
    if not isinstance(task, PathLength):
        reason = "the checkpoint contains the policy without its `path_length` head"
        raise CheckpointError(run.checkpoint_path, reason, _MISSING_HEAD_HINT)
    episodes = sample_val_episodes(run.recipe.data, run.edition, episode_count)
    read_samples = partial(_read_predictions, task, policy.settings.sensors[0])
    batches = record_activations(policy, episodes, run.recipe.simulator, read_samples)
    return episodes.dataset_name, subsample_rows(batches, _SAMPLE_COUNT)


def _read_predictions(task: PathLength, sensor_key: str, record: StepRecord) -> Samples:
    frames = record.observations[sensor_key]
    stride = math.ceil(frames.shape[2] / _THUMBNAIL_WIDTH)
    features = torch.from_numpy(np.hstack([record.visual_embedding, record.goal]))
    straight_m, bearing_rad = record.read_label("goal_offset").T
    samples = {
        "predicted_m": task.head(features)[:, 0].detach().numpy(),
        "straight_m": straight_m,
        "bearing_rad": bearing_rad,
        "geodesic_m": record.read_label("geodesic"),
        "frame": frames[:, ::stride, ::stride],
    }
    return select_rows(samples, np.isfinite(samples["geodesic_m"]))


def _plot_detours(samples_by_label: dict[str, Samples], dataset_description: str) -> Figure:
    """Plot predicted against true detours, and the first arm's pair with the most different true detours."""
    example_label, example_samples = next(iter(samples_by_label.items()))
    longer_rows, shorter_rows = _find_pairs(example_samples)
    detours_m, _ = _compute_detours(example_samples)
    examples = {}
    if len(longer_rows):
        pair_index = np.argsort(detours_m[shorter_rows] - detours_m[longer_rows])[0]
        examples = {"Long detour": longer_rows[pair_index], "Short detour": shorter_rows[pair_index]}

    caption = f"{dataset_description}; each arm's first seed"
    figure, (scatter_axes, *frame_panels) = create_figure(1 + len(examples), caption)
    for series_index, (label, samples) in enumerate(samples_by_label.items()):
        color = get_series_color(series_index)
        scatter_axes.scatter(
            *_compute_detours(samples), s=4, alpha=0.4, color=color, label=label, linewidths=0
        )
    scatter_axes.axline((0, 0), slope=1, color=SECONDARY_TEXT, linewidth=1)
    scatter_axes.set(xlabel="True detour (m)", ylabel="Predicted detour (m)")
    scatter_axes.legend(frameon=False, markerscale=3)
    for axes, (title, row_index) in zip(frame_panels, examples.items(), strict=True):
        _plot_frame(axes, select_rows(example_samples, row_index), title, example_label)
    return figure


def _plot_frame(axes: Axes, sample: Samples, title: str, arm_label: str) -> None:
    axes.imshow(sample["frame"].squeeze(), cmap="gray")
    bearing_deg = np.degrees(sample["bearing_rad"])
    direction = "left" if bearing_deg > 0 else "right"
    axes.set_title(f"{title}: the goal is {abs(bearing_deg):.0f}° to the {direction}", size=10)
    distances = f"straight {sample['straight_m']:.1f} m, geodesic {sample['geodesic_m']:.1f} m"
    axes.set(xticks=[], yticks=[], xlabel=f"{distances}\n{arm_label} predicts {sample['predicted_m']:.1f} m")
