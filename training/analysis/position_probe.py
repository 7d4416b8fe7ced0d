"""The position probe (Desai 2021): how accurately the belief encodes the position relative to the start."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from torch.nn import functional

from auxnav.local_eval.reporting.csv_tables import list_curve_rows
from auxnav.local_eval.reporting.plots import add_legend, create_figure, plot_curve
from auxnav.local_eval.reporting.section import ReportSection
from auxnav.local_eval.reporting.statistics import INTERVAL_CAPTION, MeanCurve, compute_mean_curve
from auxnav.local_eval.reporting.tables import format_curve_table, join_distinct_names
from auxnav.tasks.episodes import Episodes
from auxnav.training.analysis.activations import (
    Samples,
    StepRecord,
    record_activations,
    sample_training_episodes,
    sample_val_episodes,
    subsample_rows,
)
from auxnav.training.analysis.options import AnalysisOptions
from auxnav.training.analysis.probes import fit_probe
from auxnav.training.analysis.run_groups import TrainedRun
from auxnav.training.auxiliary.base import build_mlp

_TRAINING_SAMPLE_COUNT = 10_240
_VAL_SAMPLE_COUNT = 2_400
_PROBE_HIDDEN_SIZE = 256
_PLOTTED_RADII_M = np.arange(0, 6.1, 0.25)
_TABULATED_RADII_M = (4, 2, 1)
_LINE_STYLES = {"probe": "-", "origin": ":"}  # by predictor


def analyze_position(options: AnalysisOptions) -> ReportSection:
    dataset_names = []
    fractions: dict[tuple[int, str], list[np.ndarray]] = defaultdict(list)  # by arm index and predictor
    for arm_index, arm in enumerate(options.arms):
        for run in arm.runs:
            options.log(f"Probing {run.checkpoint_path}")
            dataset_name, errors_by_predictor = _compute_position_errors(run, options.val_episode_count)
            dataset_names.append(dataset_name)
            for predictor, errors_m in errors_by_predictor.items():
                fractions[arm_index, predictor].append(compute_fractions_within(errors_m, _PLOTTED_RADII_M))

    dataset_description = f"val of {join_distinct_names(dataset_names)}"
    figure, (axes,) = create_figure(1, dataset_description)
    column_indices = np.searchsorted(_PLOTTED_RADII_M, _TABULATED_RADII_M)
    table_curves = {}
    seed_counts = {}
    csv_rows = []
    for (arm_index, predictor), seed_fractions in fractions.items():
        label = f"{options.arms[arm_index].label}: {predictor}"
        curve = compute_mean_curve(seed_fractions)
        plot_curve(axes, _PLOTTED_RADII_M, curve, label, arm_index, _LINE_STYLES[predictor])
        table_curves[label] = MeanCurve(curve.means[column_indices], curve.margins[column_indices])
        seed_counts[label] = len(seed_fractions)
        columns = {"arm": options.arms[arm_index].label, "predictor": predictor}
        csv_rows += list_curve_rows(curve, "radius_m", _PLOTTED_RADII_M, **columns)
    axes.set(
        xlabel="Error (m)", ylabel="Cumulative fraction of steps", xlim=(0, _PLOTTED_RADII_M[-1]), ylim=(0, 1)
    )
    add_legend(figure, axes)

    caption = (
        "The percentage of steps at which a probe of the belief predicts the agent's position within each "
        f"radius, on {dataset_description}. `origin`, the control, always predicts the start position. "
        f"{INTERVAL_CAPTION}"
    )
    headers = ["Within", *(f"{radius_m} m" for radius_m in _TABULATED_RADII_M)]
    return ReportSection([caption, format_curve_table(headers, table_curves, seed_counts)], figure, csv_rows)


def compute_fractions_within(errors_m: np.ndarray, radii_m: np.ndarray) -> np.ndarray:
    """Return, for each radius, the fraction of the vectors `errors_m` (N, 3) that are at most that long."""
    return (np.linalg.norm(errors_m, axis=1)[:, None] <= radii_m).mean(0)


def read_position(record: StepRecord) -> Samples:
    """Read the belief and the position (forward, right, up), in meters in the episode's start frame.

    World coordinates would not generalize to an unseen scene.
    """
    env = record.env
    start_heights_m = env.episode_tensors.start_positions[record.episode_indices, 1]
    up_m = env.position[record.env_indices, 1] - start_heights_m
    position = np.column_stack([record.observations["gps"], up_m]).astype(np.float32)
    return {"belief": record.belief, "position": position, "episode_index": record.episode_indices}


def _compute_position_errors(run: TrainedRun, val_episode_count: int) -> tuple[str, dict[str, np.ndarray]]:
    """Return the dataset's name, and each predictor's error vectors (N, 3) on val."""
    policy = run.read_checkpoint().build_policy()

    def record_samples(episodes: Episodes, sample_count: int) -> Samples:
        return subsample_rows(
            record_activations(policy, episodes, run.recipe.simulator, read_position), sample_count
        )

    val_episodes = sample_val_episodes(run.recipe.data, run.edition, val_episode_count)
    training_episodes = sample_training_episodes(run.recipe.data, run.edition, 2 * val_episode_count)
    training = record_samples(training_episodes, _TRAINING_SAMPLE_COUNT)
    val = record_samples(val_episodes, _VAL_SAMPLE_COUNT)
    probe = fit_probe(
        lambda feature_count: build_mlp(feature_count, _PROBE_HIDDEN_SIZE, val["position"].shape[1]),
        functional.mse_loss,
        training["belief"],
        training["position"],
        training["episode_index"],
    )
    errors_by_predictor = {"probe": probe(val["belief"]) - val["position"], "origin": val["position"]}
    return val_episodes.dataset_name, errors_by_predictor
