"""Trains and evaluates a study's runs in worker processes."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import filelock
import numba
import numpy as np
import torch

from auxnav.agent.checkpoint import BEST_CHECKPOINT_NAME, LAST_CHECKPOINT_NAME, Checkpoint, load_checkpoint
from auxnav.common.errors import DatasetError, InputError, OutputError
from auxnav.common.threads import set_thread_counts
from auxnav.local_eval.diagnosis import describe_suppressed_stop
from auxnav.local_eval.evaluate import EvaluationResult, evaluate
from auxnav.local_eval.output_directory import stage_evaluation
from auxnav.local_eval.runners.policy import PolicyRunner
from auxnav.local_eval.writers import write_results
from auxnav.simulator.worker import Worker, gather_results
from auxnav.tasks.dataset_loading import load_split, open_split
from auxnav.tasks.episodes import Episodes
from auxnav.tasks.leakage import SEEN_SCENES_SUFFIX, label_seen_scenes
from auxnav.training.device import select_training_device
from auxnav.training.ineffective_settings import check_settings_apply
from auxnav.training.memory_budget import build_model
from auxnav.training.run_directory import RunDirectory
from auxnav.training.schedule import check_schedule, get_steps_per_update
from auxnav.training.studies.resources import WorkerSlot, allocate_worker_slots
from auxnav.training.studies.results import EvaluationPoint, RunResult, StudyInputs, reload_result
from auxnav.training.train import train
from auxnav.training.training_state import read_training_state

_LOCK_FILE_NAME = ".study.lock"


def run_study(
    results: Sequence[RunResult],
    study_directory: Path,
    job_count: int | None,
    initialize_worker: Callable[[], None],
) -> Iterator[RunResult]:
    """Finish the runs of `results`, `job_count` at a time, and yield a run's result after each evaluation.

    Each worker process calls `initialize_worker` once.
    """
    queued_results = deque(_check_unfinished_runs(results, study_directory))
    workers_by_future: dict[Future[RunResult], Worker] = {}

    def submit_run(worker: Worker, result: RunResult) -> None:
        future = worker.submit_call(result.name, train_to_next_evaluation, result, study_directory)
        workers_by_future[future] = worker

    with ExitStack() as stack:
        slots = allocate_worker_slots([result.recipe for result in queued_results], job_count)
        workers = [stack.enter_context(closing(Worker("training"))) for _ in slots]
        gather_results(
            worker.submit_call("a study", _initialize_worker, slot, initialize_worker)
            for worker, slot in zip(workers, slots, strict=True)
        )
        for worker in workers:
            submit_run(worker, queued_results.popleft())
        while workers_by_future:
            for future in wait(workers_by_future, return_when=FIRST_COMPLETED).done:
                worker = workers_by_future.pop(future)
                result = future.result()
                if not result.is_finished:
                    submit_run(worker, result)
                elif queued_results:
                    submit_run(worker, queued_results.popleft())
                else:
                    worker.close()
                yield result


def train_to_next_evaluation(result: RunResult, study_directory: Path) -> RunResult:
    """Train to the first of `result.steps` that has no evaluation, evaluate, and write the result file."""
    with _lock_run(result.get_run_directory(study_directory)):
        # Since the study started, an input may have been edited, or another command may have trained the run.
        result = reload_result(result, study_directory)
        return result if result.is_finished else _train_and_evaluate(result, study_directory)


@contextmanager
def _lock_run(run_path: Path) -> Iterator[None]:
    """Exclude other study commands until the result is written. Training's own lock ends before that."""
    run_path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run_path / _LOCK_FILE_NAME).acquire(timeout=0)
    except filelock.Timeout:
        hint = "Wait for that command, or give concurrent commands disjoint --shard or --arms values."
        raise OutputError(run_path, "another study command is training this run", hint) from None
    with lock:
        yield


def _train_and_evaluate(result: RunResult, study_directory: Path) -> RunResult:
    run_path = result.get_run_directory(study_directory)
    checkpoint_path = run_path / LAST_CHECKPOINT_NAME
    if result.evaluations and not checkpoint_path.exists():
        # All points of a curve must come from one run, so a run without a checkpoint restarts.
        result = result.model_copy(update={"evaluations": ()})
        result.write_file(study_directory)

    step = result.steps[len(result.evaluations)]
    recipe = result.recipe.model_copy(update={"steps": step})
    split_episodes = load_split(recipe.data, result.split, result.edition)
    episodes = split_episodes.sample_evenly(result.max_episode_count or None)
    run = RunDirectory(run_path, recipe, result.edition)
    if not run.is_finished:
        train(run, select_training_device(recipe.device))
    # A study validates on one episode, so `best` is arbitrary. Without it, `run_path` resolves to `last`.
    (run_path / BEST_CHECKPOINT_NAME).unlink(missing_ok=True)
    if not step <= run.state.step < step + get_steps_per_update(recipe):
        reason = f"the run is at step {run.state.step:,}, and the study needs an evaluation at step {step:,}"
        hint = "Run the study again. If the run is past that step, delete its directory first."
        raise OutputError(run_path, reason, hint)

    with stage_evaluation(run_path / "eval" / f"{result.split}-{step}") as staging_directory:
        checkpoint = load_checkpoint(checkpoint_path, recipe.agent.plugin_files.values())
        result, evaluation = evaluate_checkpoint(result, checkpoint, episodes)
        write_results(staging_directory, evaluation)
    result.write_file(study_directory)
    return result


def evaluate_checkpoint(
    result: RunResult, checkpoint: Checkpoint, episodes: Episodes
) -> tuple[RunResult, EvaluationResult]:
    """Return `result` with the checkpoint's scores appended, and the full evaluation. Nothing is written."""
    runner = PolicyRunner(checkpoint.build_policy())
    episodes = label_seen_scenes(episodes, checkpoint.training_scenes)
    evaluation = evaluate(
        runner,
        result.edition,
        episodes,
        metadata={"agent": str(checkpoint.path), "trained_steps": checkpoint.step},
        simulator_settings=result.recipe.simulator,
        device="cpu" if result.recipe.device == "cpu" else "auto",
        checkpoint=checkpoint,
    )
    stop_confidence = checkpoint.recipe.agent.stop_confidence
    point = EvaluationPoint(
        step=result.steps[len(result.evaluations)],
        trained_steps=checkpoint.step,
        elapsed_seconds=read_training_state(checkpoint).elapsed_seconds,
        success=evaluation.summary["success"],
        progress=evaluation.summary["progress"],
        spl=evaluation.summary["spl"],
        ppl=evaluation.summary["ppl"],
        collisions=float(np.mean([record["collisions"] for record in evaluation.episodes])),
        is_stop_suppressed=bool(
            describe_suppressed_stop(evaluation.episodes, result.edition, stop_confidence)
        ),
    )
    changes = {
        "evaluations": (*result.evaluations, point),
        "dataset_name": episodes.dataset_name,
        "is_privileged": runner.is_privileged,
        "evaluated_episode_count": len(episodes),
    }
    return result.model_copy(update=changes), evaluation


def describe_latest_evaluation(result: RunResult) -> str:
    point = result.evaluations[-1]
    metric_key = result.edition.primary_metric
    return f"{result.name} at {point.step:,} steps: {metric_key.upper()} {point.get_metric(metric_key):.3f}"


def check_started_runs(results: Sequence[RunResult], study_directory: Path) -> None:
    """Raise if a run that has no result file yet started with other settings."""
    for result in results:
        run_path = result.get_run_directory(study_directory)
        if not result.evaluations and (run_path / LAST_CHECKPOINT_NAME).exists():
            RunDirectory(run_path, result.recipe, result.edition)


def _check_unfinished_runs(results: Sequence[RunResult], study_directory: Path) -> list[RunResult]:
    """Check every arm before any run starts. Return the unfinished results, with their input digests."""
    unfinished_results = [result for result in results if not result.is_finished]
    if not unfinished_results:
        return []
    for arm, result in {result.arm: result for result in unfinished_results}.items():
        try:
            check_schedule(result.recipe, "recipe")
            if not result.evaluations:
                check_settings_apply(result.recipe, result.edition)
            build_model(result.recipe, result.edition, torch.device("cpu"))
        except InputError as error:
            raise type(error)(f"arm {arm}, {error.source}", error.reason, error.hint) from error
    inputs = StudyInputs(is_required=True)
    verified_results = [inputs.verify_result(result, study_directory) for result in unfinished_results]
    for result in results:
        _check_dataset_name(result, study_directory)
    return verified_results


def _check_dataset_name(result: RunResult, study_directory: Path) -> None:
    """Compare a result that has no digests by its dataset's name, which includes a generator's seed."""
    if not result.evaluations or result.input_digests:
        return
    dataset_name = open_split(result.recipe.data, result.split, result.edition).index_episodes.dataset_name
    if dataset_name != result.dataset_name.removesuffix(SEEN_SCENES_SUFFIX):
        reason = f"the run was evaluated on {result.dataset_name}, and the dataset is now {dataset_name}"
        hint = "Restore that dataset, or choose another directory with --out."
        raise DatasetError(result.get_result_path(study_directory), reason, hint)


def _initialize_worker(slot: WorkerSlot, initialize_worker: Callable[[], None]) -> None:
    if slot.gpu_id is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = slot.gpu_id
    # A lower count in NUMBA_NUM_THREADS or OMP_NUM_THREADS has priority.
    numba_thread_count = min(slot.thread_count, numba.get_num_threads())
    torch_thread_count = min(slot.thread_count, torch.get_num_threads())
    set_thread_counts(numba_thread_count, torch_thread_count)
    initialize_worker()
