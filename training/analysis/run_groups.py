"""Groups the runs at the user's paths into arms: sets of runs that differ only in their seed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from auxnav.agent.checkpoint import BEST_CHECKPOINT_NAME, LAST_CHECKPOINT_NAME, Checkpoint, load_checkpoint
from auxnav.agent.policy import Policy
from auxnav.common.errors import CheckpointError, ConfigError
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import Recipe
from auxnav.local_eval.summary import format_agent_name
from auxnav.training.auxiliary import AuxiliaryTask
from auxnav.training.auxiliary.loader import load_trained_tasks
from auxnav.training.studies.results import (
    RunResult,
    list_result_files,
    read_result,
    select_comparable_results,
)

_GENERIC_PATH_COMPONENTS = ("runs", "studies", LAST_CHECKPOINT_NAME)


class TrainedRun(NamedTuple):
    checkpoint_path: Path  # For a run of a study, the file may have been deleted.
    recipe: Recipe
    edition: Edition
    step: int
    result: RunResult | None  # if a study has evaluated the run
    is_explicit: bool  # whether the user named this run, as opposed to its study
    plugins: tuple[Path, ...] = ()  # `--plugin`

    def read_checkpoint(self) -> Checkpoint:
        if self.result and not self.checkpoint_path.exists():
            reason = "the run's checkpoint is missing, and this analysis needs its weights"
            hint = "Name the runs whose directories still exist."
            raise CheckpointError(self.checkpoint_path.parent, reason, hint)
        return load_checkpoint(self.checkpoint_path, self.plugins)

    def resolve_plugins(self) -> TrainedRun:
        """Return the run with verified `plugins` in its recipe, which is then safe to train again."""
        if not self.recipe.agent.plugin_files:
            return self
        checkpoint = replace(self.read_checkpoint(), recipe=self.recipe)
        recipe = self.recipe.model_copy(update={"agent": checkpoint.resolve_agent_settings()})
        result = self.result.model_copy(update={"recipe": recipe}) if self.result else None
        return self._replace(recipe=recipe, result=result)

    def is_training_task(self, task_name: str) -> bool:
        """Return whether the built-in task `task_name` had a nonzero weight at `step`."""
        tasks = self.recipe.tasks
        return task_name in tasks and tasks[task_name].is_builtin_and_active(self.step)

    def load_policy_and_tasks(self) -> tuple[Policy, dict[str, AuxiliaryTask]]:
        """Return the policy, and the tasks whose trained heads the checkpoint contains."""
        checkpoint = self.read_checkpoint()
        policy = checkpoint.build_policy()
        return policy, load_trained_tasks(checkpoint, policy)


class Arm(NamedTuple):
    name: str
    runs: list[TrainedRun]

    @property
    def label(self) -> str:
        return format_agent_name(self.name, self.runs[0].recipe.agent.is_privileged)

    @property
    def step(self) -> int:
        """The mean of the runs' steps."""
        return round(sum(run.step for run in self.runs) / len(self.runs))


def find_arms(paths: Sequence[Path], plugins: Sequence[Path] = ()) -> list[Arm]:
    """Each path is a study directory, a checkpoint, or a run directory, which means its last checkpoint."""
    distinct_runs = {
        run.checkpoint_path.resolve(): run._replace(plugins=tuple(plugins))
        for path in paths
        for run in _find_runs(path)
    }
    groups: list[list[TrainedRun]] = []
    for run in distinct_runs.values():
        matching_group = next((group for group in groups if _is_new_seed_of(run, group)), None)
        if matching_group is None:
            groups.append([run])
        else:
            matching_group.append(run)

    task_names = list(dict.fromkeys(group[0].edition.task_spec.display_name for group in groups))
    if len(task_names) > 1:
        reason = f"the paths include both {task_names[0]} and {task_names[1]} agents"
        raise ConfigError("RUN", reason, "Analyze each task's agents separately.")

    groups = [_select_comparable_runs(group) for group in groups]
    return [Arm(name, group) for name, group in zip(_choose_arm_names(groups), groups, strict=True)]


def slugify_path(path: Path) -> str:
    """Convert `path` to a file name, without the components that every run's path has."""
    components = [
        part.removesuffix(".safetensors") for part in path.parts if part not in _GENERIC_PATH_COMPONENTS
    ]
    return re.sub(r"[^\w+.]+", "-", "-".join(components)).strip("-.") or "run"


def _find_runs(path: Path) -> list[TrainedRun]:
    study_results = [result for result in map(read_result, list_result_files(path)) if result.evaluations]
    if study_results:
        study_results.sort(key=lambda result: (len(result.recipe.tasks), result.arm, result.recipe.seed))
        return [
            _create_study_run(
                result, result.get_run_directory(path) / LAST_CHECKPOINT_NAME, is_explicit=False
            )
            for result in study_results
        ]

    checkpoint_path = _find_latest_checkpoint(path) if path.is_dir() else path
    run_directory = checkpoint_path.resolve().parent
    result_path = run_directory.parent.parent / "results" / f"{run_directory.name}.json"
    if checkpoint_path.name == LAST_CHECKPOINT_NAME and result_path.exists():
        result = read_result(result_path)
        if result.evaluations:
            return [_create_study_run(result, checkpoint_path, is_explicit=True)]
    checkpoint = load_checkpoint(checkpoint_path)
    return [
        TrainedRun(
            checkpoint_path, checkpoint.recipe, checkpoint.edition, checkpoint.step, None, is_explicit=True
        )
    ]


def _find_latest_checkpoint(run_directory: Path) -> Path:
    for name in (LAST_CHECKPOINT_NAME, BEST_CHECKPOINT_NAME):
        if (run_directory / name).exists():
            return run_directory / name
    reason = "the directory contains neither a checkpoint nor a study's results"
    hint = "Name a run directory, a checkpoint, or the directory of a study that has evaluated a run."
    raise CheckpointError(run_directory, reason, hint)


def _create_study_run(result: RunResult, checkpoint_path: Path, is_explicit: bool) -> TrainedRun:
    step = result.evaluations[-1].trained_steps
    return TrainedRun(checkpoint_path, result.recipe, result.edition, step, result, is_explicit)


def _is_new_seed_of(run: TrainedRun, group: list[TrainedRun]) -> bool:
    has_new_seed = all(run.recipe.seed != member.recipe.seed for member in group)
    return has_new_seed and _build_group_key(run) == _build_group_key(group[0])


def _build_group_key(run: TrainedRun) -> tuple[object, ...]:
    """Return the values that must be equal for two runs to be averaged."""
    task_files = {name: settings.file for name, settings in run.recipe.tasks.items()}
    user_files = (task_files, run.recipe.agent.plugin_files)
    if result := run.result:
        # Each seed of a pretrained arm starts from its own encoder.
        settings = run.recipe.dump_experiment_settings("seed", "validation", "initial_checkpoint")
        return (
            settings,
            user_files,
            run.edition,
            (result.arm, result.steps, result.split, result.max_episode_count),
        )
    # Best checkpoints are comparable at any step, and other checkpoints only at the same step.
    stage = BEST_CHECKPOINT_NAME if run.checkpoint_path.name == BEST_CHECKPOINT_NAME else run.step
    return run.recipe.dump_experiment_settings("seed", "validation"), user_files, run.edition, stage


def _select_comparable_runs(group: list[TrainedRun]) -> list[TrainedRun]:
    results_by_arm = select_comparable_results([run.result for run in group if run.result])
    selected_results = [result for arm_results in results_by_arm.values() for result in arm_results]
    return [run for run in group if not run.result or run.result in selected_results]


def _choose_arm_names(groups: list[list[TrainedRun]]) -> list[str]:
    """Give each group its first candidate name that no other group has, or else a numbered name."""
    candidates_by_group = [_list_candidate_names(group[0]) for group in groups]
    group_counts = Counter(name for candidates in candidates_by_group for name in set(candidates))
    arm_names = []
    for group_number, candidates in enumerate(candidates_by_group, 1):
        unique_names = [name for name in candidates if group_counts[name] == 1]
        arm_names.append(unique_names[0] if unique_names else f"{candidates[-1]}-{group_number}")
    return arm_names


def _list_candidate_names(run: TrainedRun) -> list[str]:
    """Return names for the run's arm, from the shortest to the most specific."""
    path = run.checkpoint_path
    if run.result:
        short_name = run.result.arm
    elif path.name in (BEST_CHECKPOINT_NAME, LAST_CHECKPOINT_NAME):
        short_name = _remove_seed_suffix(slugify_path(Path(path.resolve().parent.name)))
    else:
        short_name = _remove_seed_suffix(slugify_path(Path(path.name)))
    return [short_name, _remove_seed_suffix(slugify_path(path)), slugify_path(path)]


def _remove_seed_suffix(name: str) -> str:
    return re.sub(r"-seed-?\d+$", "", name)
