"""Pretraining against joint training (Desai 2021): whether a task helps only by initializing the encoder."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import ConfigDict, Field

from auxnav.agent.checkpoint import Checkpoint, load_checkpoint
from auxnav.agent.checkpoint_format import POLICY_PREFIX
from auxnav.common.errors import CheckpointError, OutputError, translate_read_errors
from auxnav.configs.stored_schema import StoredSchema
from auxnav.configs.validation import diff_configs
from auxnav.local_eval.metrics_log import METRICS_FILE_NAME, read_metrics
from auxnav.local_eval.reporting.section import ReportSection
from auxnav.local_eval.reporting.tables import format_markdown_table
from auxnav.training.analysis.activations import Samples
from auxnav.training.analysis.collisions import collect_arm_results
from auxnav.training.analysis.offline_training import fit_encoder, record_frames
from auxnav.training.analysis.options import AnalysisOptions
from auxnav.training.analysis.run_groups import Arm, TrainedRun
from auxnav.training.device import select_training_device
from auxnav.training.model import TrainingModel
from auxnav.training.studies.report import build_report
from auxnav.training.studies.results import RunResult, resume_results
from auxnav.training.studies.scheduler import describe_latest_evaluation, run_study

PRETRAINING_TASKS = ("quantised_depth", "inverse_dynamics", "path_length")

_FRAME_COUNT = 100_000
_FINAL_UPDATE_FRACTION = 0.05  # A target loss is the mean over this last fraction of a run's updates.


class _PretrainingRecord(StoredSchema):
    """The `training` metadata of a pretrained encoder's checkpoint."""

    model_config = ConfigDict(allow_inf_nan=True)

    frame_count: Annotated[int, Field(alias="frames")]
    epoch_count: Annotated[int, Field(alias="epochs")]
    final_losses: Annotated[dict[str, float], Field(alias="losses")]
    target_losses: Annotated[dict[str, float], Field(alias="targets")]


class _JointRun(NamedTuple):
    """A run that trained its auxiliary tasks together with PPO."""

    run: TrainedRun
    result: RunResult

    @property
    def final_score(self) -> float:
        return self.result.evaluations[-1].get_metric(self.run.edition.primary_metric)


def analyze_pretraining(options: AnalysisOptions) -> ReportSection:
    """Repeat each selected run from a pretrained encoder and without its tasks, and compare the two."""
    selected_names = {arm.name for arm in _select_arms(options.arms)}
    arms = [
        Arm(arm.name, [run.resolve_plugins() for run in arm.runs]) if arm.name in selected_names else arm
        for arm in options.arms
    ]
    joint_runs = [
        _JointRun(run, result)
        for arm in arms
        for run, result in zip(arm.runs, collect_arm_results(arm, options), strict=True)
    ]
    repeated_runs = [joint_run for joint_run in joint_runs if joint_run.result.arm in selected_names]
    repeated_runs.sort(key=lambda joint_run: joint_run.run.recipe.seed)
    planned_results = [_plan_pretrained_run(joint_run, options.work_directory) for joint_run in repeated_runs]
    results = resume_results(planned_results, options.work_directory)

    ranked_runs = sorted(joint_runs, key=lambda joint_run: -joint_run.final_score)
    _write_missing_encoders(
        [joint_run.run for joint_run in repeated_runs],
        results,
        [joint_run.run for joint_run in ranked_runs],
        options,
    )
    for result in run_study(results, options.work_directory, options.job_count, options.initialize_worker):
        options.log(describe_latest_evaluation(result))

    results = resume_results(planned_results, options.work_directory)
    arms_without_tasks = [arm for arm in options.arms if not _list_pretraining_tasks(arm.runs[0])]
    baseline_arm = (arms_without_tasks or options.arms)[0]
    section = build_report([*(joint_run.result for joint_run in joint_runs), *results], baseline_arm.name)
    return section._replace(paragraphs=[*section.paragraphs, _format_loss_table(results)])


def read_final_losses(run: TrainedRun) -> dict[str, float]:
    """Return each pretraining task's mean loss at the end of joint training."""
    run_directory = run.checkpoint_path.parent
    hint = "Name a run directory that still has its metrics."
    with translate_read_errors(run_directory / METRICS_FILE_NAME, "metrics file", hint, KeyError, TypeError):
        records = [record for record in read_metrics(run_directory) if record["step"] <= run.step]
        if not records:
            raise ValueError(f"no update up to step {run.step:,}")
        final_records = records[-max(round(len(records) * _FINAL_UPDATE_FRACTION), 1) :]
        return {
            name: float(np.mean([record[f"loss/{name}"] for record in final_records]))
            for name in _list_pretraining_tasks(run)
        }


def pretrain_encoder(run: TrainedRun, frames: Samples, target_losses: dict[str, float]) -> Checkpoint:
    """Return the run's initial policy, with its encoder fitted to `frames`."""
    recipe = run.recipe
    model = TrainingModel(recipe, run.edition).to(select_training_device(recipe.device))
    model.load_pretrained_weights(recipe.seed)
    loss_weights = {name: recipe.tasks[name].weight for name in target_losses}
    epoch_count, final_losses = fit_encoder(
        model, frames, loss_weights, target_losses, recipe.ppo.learning_rate, recipe.seed
    )
    record = _PretrainingRecord(
        frame_count=len(frames["next_row"]),
        epoch_count=epoch_count,
        final_losses=final_losses,
        target_losses=target_losses,
    )
    tensors = model.policy.cpu().state_dict(prefix=POLICY_PREFIX)
    return Checkpoint(recipe, run.edition, 0, tensors, record.model_dump())


def _list_pretraining_tasks(run: TrainedRun) -> list[str]:
    return [name for name in PRETRAINING_TASKS if run.is_training_task(name)]


def _select_arms(arms: list[Arm]) -> list[Arm]:
    """Return the arms to repeat. Each costs a full training, so a study contributes only single-task arms.

    Desai (2021) also pretrains with one task at a time.
    """
    eligible_arms = [arm for arm in arms if _list_pretraining_tasks(arm.runs[0])]
    if not eligible_arms:
        reason = f"the run trains with none of {', '.join(PRETRAINING_TASKS)}"
        hint = "Name a run or a study with one of those tasks."
        raise CheckpointError(arms[0].runs[0].checkpoint_path, reason, hint)
    preferred_arms = [
        arm
        for arm in eligible_arms
        if arm.runs[0].is_explicit or len(_list_pretraining_tasks(arm.runs[0])) == 1
    ]
    selected_arms = preferred_arms or eligible_arms
    for arm in selected_arms:
        _check_run_is_repeatable(arm.runs[0])
    return selected_arms


def _check_run_is_repeatable(run: TrainedRun) -> None:
    if run.recipe.initial_checkpoint:
        reason = "the run started from another checkpoint, so a newly initialized agent is not comparable"
        raise CheckpointError(run.checkpoint_path, reason, "Name runs without `init`.")
    for name, settings in run.recipe.tasks.items():
        if settings.file:
            reason = f"`tasks.{name}.file` names a user's file, which an analysis never runs"
            raise CheckpointError(run.checkpoint_path, reason, "Name runs with built-in tasks only.")


def _plan_pretrained_run(joint_run: _JointRun, directory: Path) -> RunResult:
    """Return the same run with a pretrained `init` and without the pretraining tasks. Other tasks remain."""
    joint_result = joint_run.result
    planned = joint_result.model_copy(update={"arm": f"pretrained-{joint_result.arm}", "evaluations": ()})
    removed_tasks = _list_pretraining_tasks(joint_run.run)
    changes = {
        "initial_checkpoint": str(directory / "encoders" / f"{planned.name}.safetensors"),
        "tasks": {
            name: task for name, task in joint_result.recipe.tasks.items() if name not in removed_tasks
        },
    }
    return planned.model_copy(update={"recipe": joint_result.recipe.model_copy(update=changes)})


def _get_encoder_path(result: RunResult) -> Path:
    return Path(str(result.recipe.initial_checkpoint))


def _write_missing_encoders(
    runs: list[TrainedRun], results: list[RunResult], ranked_runs: list[TrainedRun], options: AnalysisOptions
) -> None:
    """`results[i]` repeats `runs[i]`. The best compatible run of `ranked_runs` records the frames."""
    missing_encoders = []
    for run, result in zip(runs, results, strict=True):
        path = _get_encoder_path(result)
        if path.exists():
            _check_encoder_recipe(load_checkpoint(path), run)
        elif not result.is_finished:
            missing_encoders.append((run, path, read_final_losses(run)))

    recorded_path = None
    frames: Samples = {}
    for run, path, target_losses in missing_encoders:
        recording_run = next(
            candidate
            for candidate in ranked_runs
            if _has_compatible_frames(candidate, run) and candidate.checkpoint_path.exists()
        )
        if recording_run.checkpoint_path != recorded_path:
            recorded_path = recording_run.checkpoint_path
            options.log(f"Recording {recorded_path} in training scenes")
            frames = record_frames(
                recording_run, _FRAME_COUNT, options.max_episode_count, options.work_directory
            )
        options.log(f"Pretraining {path}")
        pretrain_encoder(run, frames, target_losses).write_file(path)


def _has_compatible_frames(recording_run: TrainedRun, run: TrainedRun) -> bool:
    """Return whether the frames and beliefs of `recording_run` fit the network and the dataset of `run`."""
    return (
        recording_run.recipe.agent == run.recipe.agent
        and recording_run.recipe.data == run.recipe.data
        and recording_run.edition == run.edition
    )


def _check_encoder_recipe(encoder: Checkpoint, run: TrainedRun) -> None:
    changes = diff_configs(encoder.recipe.dump_experiment_settings(), run.recipe.dump_experiment_settings())
    if changes:
        reason = f"the encoder was pretrained for another run: {'; '.join(changes)}"
        raise OutputError(encoder.path, reason, "Choose another directory with --out.")


def _format_loss_table(results: list[RunResult]) -> str:
    """Tabulate target and final losses, which shows whether pretraining reached its targets."""
    rows = []
    for result in results:
        path = _get_encoder_path(result)
        if not path.exists():
            continue
        record = _PretrainingRecord.parse_stored_content(
            load_checkpoint(path).training, path, CheckpointError
        )
        for task_name, final_loss in record.final_losses.items():
            loss_cells = [f"{record.target_losses[task_name]:.3f}", f"{final_loss:.3f}"]
            rows.append(
                [result.name, task_name, *loss_cells, f"{record.frame_count:,}", str(record.epoch_count)]
            )
    headers = ["Run", "Task", "Loss in joint training", "After pretraining", "Frames", "Epochs"]
    return format_markdown_table(headers, rows)
