"""How accurately a MultiON agent's belief encodes the direction and distance of a goal that is out of view.

A step's age is the number of steps since the current goal was last in view.
"""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from auxnav.common.errors import CheckpointError
from auxnav.local_eval.reporting.csv_tables import list_curve_rows
from auxnav.local_eval.reporting.plots import add_legend, create_figure, plot_curve
from auxnav.local_eval.reporting.section import ReportSection
from auxnav.local_eval.reporting.statistics import INTERVAL_CAPTION, compute_mean_curve
from auxnav.local_eval.reporting.tables import format_curve_table, format_markdown_table, join_distinct_names
from auxnav.tasks.episodes import Episodes
from auxnav.tasks.fog_of_war import FogOfWar
from auxnav.tasks.task import FOG_OF_WAR_SENSOR
from auxnav.training.analysis.activations import (
    Samples,
    StepRecord,
    record_activations,
    sample_training_episodes,
    sample_val_episodes,
    select_rows,
    subsample_rows,
)
from auxnav.training.analysis.options import AnalysisOptions
from auxnav.training.analysis.probes import fit_probe
from auxnav.training.analysis.run_groups import TrainedRun
from auxnav.training.auxiliary.direction import Direction, quantize_bearings
from auxnav.training.auxiliary.distance import Distance, quantize_distances

_TASK_NAMES = ("direction", "distance")
_BIN_MIN_AGES = (0, 1, 5, 17, 65)
_BIN_TITLES = ("In view", "1–4", "5–16", "17–64", "65+")
_BIN_COUNT = len(_BIN_TITLES)
_LINE_STYLES = {"head": "s--", "probe": "o-", "majority": ":"}  # by classifier
_SAMPLE_COUNT = 50_000
_MIN_BIN_SAMPLE_COUNT = 10


class _RunAccuracies(NamedTuple):
    dataset_name: str
    bin_sample_counts: np.ndarray
    bin_accuracies: dict[tuple[str, str], np.ndarray]  # by task and classifier


class GoalReader:
    """A `SampleReader` for the steps on which the tasks train: those after the current goal has been seen."""

    _last_visible_steps: np.ndarray  # (environments, objects)

    def __init__(self) -> None:
        self._fog_of_war: FogOfWar | None = None

    def __call__(self, record: StepRecord) -> Samples:
        env = record.env
        env_indices = record.env_indices
        step_counts = env.step_count[env_indices]
        is_visible = self._find_visible_objects(record)
        last_visible_steps = np.where(is_visible, step_counts[:, None], self._last_visible_steps[env_indices])
        self._last_visible_steps[env_indices] = last_visible_steps

        distances_m, bearings_rad = torch.from_numpy(record.read_label("goal_offset")).T
        samples = {
            "belief": record.belief,
            "episode_index": record.episode_indices,
            "age": step_counts - self._last_visible_steps[env_indices, env.get_goal_indices(env_indices)],
            "direction": quantize_bearings(bearings_rad).numpy(),
            "distance": quantize_distances(distances_m).numpy(),
        }
        # The observation after FOUND still has the previous goal's id.
        return select_rows(samples, record.read_label("goal_seen") & ~env.just_found_goal[env_indices])

    def _find_visible_objects(self, record: StepRecord) -> np.ndarray:
        """Return a mask (active environments, objects), from a fog of war that is reset at each step."""
        env = record.env
        env_indices = record.env_indices
        if self._fog_of_war is None:
            self._fog_of_war = FogOfWar(env.simulator, env.episode_index)
            self._fog_of_war.set_episodes(env.episodes, env.episode_tensors)
            self._last_visible_steps = np.zeros(self._fog_of_war.is_object_seen.shape, int)
        positions = env.position[env_indices]
        yaws = env.yaw[env_indices]
        self._fog_of_war.start_episodes(env_indices, None, positions, yaws)
        self._fog_of_war.detect_objects_in_depth(
            env_indices,
            positions,
            yaws,
            record.observations["depth"],
            env.camera,
            env.edition.cylinder_radius,
        )
        return self._fog_of_war.is_object_seen[env_indices]


def analyze_goal_memory(options: AnalysisOptions) -> ReportSection:
    first_run = options.arms[0].runs[0]
    task_spec = first_run.edition.task_spec
    if task_spec.has_point_goal:
        reason = f"the checkpoint is a {task_spec.display_name} agent, which observes its goal at every step"
        raise CheckpointError(first_run.checkpoint_path, reason, "Name a MultiON run.")

    # By task, and then by arm index and classifier. Each list has one array per seed.
    accuracies: dict[str, dict[tuple[int, str], list[np.ndarray]]] = {
        name: defaultdict(list) for name in _TASK_NAMES
    }
    count_rows = []
    dataset_names = []
    for arm_index, arm in enumerate(options.arms):
        sample_counts = np.zeros(_BIN_COUNT, int)
        for run in arm.runs:
            options.log(f"Probing {run.checkpoint_path}")
            run_accuracies = _evaluate_classifiers(run, options.val_episode_count)
            for (task_name, classifier), values in run_accuracies.bin_accuracies.items():
                accuracies[task_name][arm_index, classifier].append(values)
            sample_counts += run_accuracies.bin_sample_counts
            dataset_names.append(run_accuracies.dataset_name)
        count_rows.append([arm.label, *(f"{count:,}" for count in sample_counts)])

    dataset_description = f"val of {join_distinct_names(dataset_names)}"
    paragraphs = [
        "Accuracy in percent, by the number of steps since the current goal was last in view, on "
        f"{dataset_description}. `head` is the auxiliary task's head. `probe` is a linear layer fitted to "
        "the frozen belief in training scenes. `majority`, the control, predicts the bin's most frequent "
        f"class in training scenes. {INTERVAL_CAPTION}"
    ]
    figure, panels = create_figure(len(_TASK_NAMES), dataset_description)
    csv_rows = []
    for axes, task_name in zip(panels, _TASK_NAMES, strict=True):
        curves = {}
        seed_counts = {}
        for (arm_index, classifier), seed_accuracies in accuracies[task_name].items():
            label = f"{options.arms[arm_index].label}: {classifier}"
            curves[label] = compute_mean_curve(seed_accuracies)
            seed_counts[label] = len(seed_accuracies)
            plot_curve(axes, range(_BIN_COUNT), curves[label], label, arm_index, _LINE_STYLES[classifier])
            columns = {"task": task_name, "arm": options.arms[arm_index].label, "classifier": classifier}
            csv_rows += list_curve_rows(curves[label], "min_steps_since_seen", _BIN_MIN_AGES, **columns)
        axes.set(
            xlabel="Steps since the goal was last in view", ylabel=f"Accuracy of {task_name}", ylim=(0, 1)
        )
        axes.set_xticks(range(_BIN_COUNT), _BIN_TITLES)
        paragraphs.append(format_curve_table([task_name.capitalize(), *_BIN_TITLES], curves, seed_counts))
    add_legend(figure, *panels)
    paragraphs.append(format_markdown_table(["Steps counted", *_BIN_TITLES], count_rows))
    return ReportSection(paragraphs, figure, csv_rows)


def compute_bin_accuracies(predictions: np.ndarray, targets: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Return the accuracy in each age bin, or NaN for a bin with too few samples."""
    bin_indices = _compute_bin_indices(ages)
    correct_counts = np.bincount(bin_indices, predictions == targets, _BIN_COUNT)
    sample_counts = np.bincount(bin_indices, minlength=_BIN_COUNT)
    return correct_counts / np.where(sample_counts >= _MIN_BIN_SAMPLE_COUNT, sample_counts, np.nan)


def compute_majority_classes(classes: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Return the most frequent class in each age bin. An empty bin gets the most frequent class overall."""
    bin_indices = _compute_bin_indices(ages)
    majority_classes = []
    for bin_index in range(_BIN_COUNT):
        bin_classes = classes[bin_indices == bin_index]
        majority_classes.append(np.bincount(bin_classes if len(bin_classes) else classes).argmax())
    return np.array(majority_classes)


def _compute_bin_indices(ages: np.ndarray) -> np.ndarray:
    return np.searchsorted(_BIN_MIN_AGES, ages, side="right") - 1


def _evaluate_classifiers(run: TrainedRun, val_episode_count: int) -> _RunAccuracies:
    """Fit the probes and the controls in training scenes, and evaluate them and the heads on val."""
    policy, tasks = run.load_policy_and_tasks()

    def record_samples(episodes: Episodes) -> Samples:
        sensors = (FOG_OF_WAR_SENSOR, "depth")
        batches = record_activations(policy, episodes, run.recipe.simulator, GoalReader(), sensors)
        return subsample_rows(batches, _SAMPLE_COUNT)

    val_episodes = sample_val_episodes(run.recipe.data, run.edition, val_episode_count)
    training = record_samples(sample_training_episodes(run.recipe.data, run.edition, 2 * val_episode_count))
    val = record_samples(val_episodes)
    if len(set(training["episode_index"])) < 2 or not len(val["episode_index"]):
        reason = "the agent saw its goal in too few episodes to fit and evaluate a probe"
        raise CheckpointError(run.checkpoint_path, reason, "Increase --limit, or train the agent longer.")

    val_bin_indices = _compute_bin_indices(val["age"])
    bin_accuracies = {}
    for task_name in _TASK_NAMES:
        predictions = {}
        task = tasks.get(task_name)
        if isinstance(task, Direction | Distance):
            predictions["head"] = task.head(torch.from_numpy(val["belief"])).argmax(1).numpy()
        targets = training[task_name]
        build_linear = partial(nn.Linear, out_features=targets.max() + 1)
        probe = fit_probe(
            build_linear, functional.cross_entropy, training["belief"], targets, training["episode_index"]
        )
        predictions["probe"] = probe(val["belief"]).argmax(1)
        predictions["majority"] = compute_majority_classes(targets, training["age"])[val_bin_indices]
        for classifier, classes in predictions.items():
            bin_accuracies[task_name, classifier] = compute_bin_accuracies(
                classes, val[task_name], val["age"]
            )
    sample_counts = np.bincount(val_bin_indices, minlength=_BIN_COUNT)
    return _RunAccuracies(val_episodes.dataset_name, sample_counts, bin_accuracies)
