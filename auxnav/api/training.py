"""`auxnav.train`."""

from __future__ import annotations

import os
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from auxnav.api.arguments import Overrides, PathLike, format_overrides
from auxnav.common.allocator import release_freed_memory, reuse_freed_memory
from auxnav.common.paths import expand_user_path
from auxnav.common.threads import limit_threads


@dataclass(frozen=True)
class TrainingRun:
    """A run directory. Pass it to `evaluate` or `load_agent`, or wherever a path is accepted.

    Attributes:
        directory: Contains best.safetensors, last.safetensors, recipe.yaml and metrics.jsonl.
        best_score: The best validation score: SPL for PointNav, PPL for MultiON. None before a validation.
        step_count: The environment steps trained so far.
    """

    directory: Path
    best_score: float | None
    step_count: int

    def __fspath__(self) -> str:
        return str(self.directory)

    def read_metrics(self) -> list[dict[str, Any]]:
        """Return the lines of metrics.jsonl, one for each update."""
        from auxnav.local_eval.metrics_log import read_metrics

        return list(read_metrics(self.directory))


def train(
    recipe: PathLike = "pointnav", overrides: Overrides = (), output_directory: PathLike | None = None
) -> TrainingRun:
    """Train an agent as `auxnav train` does. The same call resumes an unfinished run.

    An interrupt saves a checkpoint after the current update, and then raises `KeyboardInterrupt`.

    Args:
        recipe: A built-in recipe's name, or a YAML file.
        overrides: Recipe keys to change, as `{"steps": 1e6}` or as `["steps=1e6"]`.
        output_directory: The run directory. The default is runs/RECIPE.

    Raises:
        InputError: If the recipe or its data is invalid, or the directory has a run of another recipe.
    """
    limit_threads()
    from auxnav.configs.config_files import open_with_stored_revision
    from auxnav.configs.edition import load_edition
    from auxnav.configs.recipe import load_recipe

    settings = load_recipe(os.fspath(recipe), format_overrides(overrides))
    load_edition(settings.edition)  # Report an invalid edition before the slow imports.
    directory = expand_user_path(Path(output_directory or Path("runs", Path(recipe).stem)))

    from auxnav.local_eval.summary import format_agent_name
    from auxnav.training.distributed import DistributedContext, init_distributed
    from auxnav.training.run_directory import RunDirectory
    from auxnav.training.train import train as run_training_loop

    def open_run(revision: int) -> RunDirectory:
        revision_settings = load_recipe(os.fspath(recipe), format_overrides(overrides), revision=revision)
        return RunDirectory(directory, revision_settings, load_edition(revision_settings.edition))

    reuse_freed_memory()
    with init_distributed(settings.device) as device:
        run = open_with_stored_revision(open_run)
        run.check_rank_steps()
        is_main_rank = DistributedContext.get_current().is_main_rank

        def print_status(line: str) -> None:
            if is_main_rank:
                print(line, flush=True)

        step = run.state.step
        if run.is_finished:
            print_status(f"{run.path} is already finished, at {step:,} steps. A larger --steps extends it.")
            return TrainingRun(run.path, run.state.best_val_score, step)
        if step:
            print_status(f"Resuming {run.path} from step {step:,}.")
        if schedule_change := run.describe_schedule_change():
            print_status(schedule_change)
        result = run_training_loop(run, device)
    release_freed_memory()

    if result.signal_number:
        print_status(
            f"Stopped by {signal.Signals(result.signal_number).name}, with step {result.step:,} saved in "
            f"{run.path}. The same command resumes."
        )
        signal.raise_signal(result.signal_number)  # Training deferred it; the caller's handler runs now.
    else:
        metric_title = run.edition.primary_metric.upper()
        score = f"Best {metric_title} on a sample of val, {result.dataset_name}: {result.best_val_score:.3f}"
        is_privileged = run.recipe.agent.get_training_settings(run.edition).is_privileged
        print_status(f"Trained into {run.path}. {format_agent_name(score, is_privileged)}")
        for note in result.notes:
            print_status(f"Last validation: {note}")
    return TrainingRun(run.path, result.best_val_score, result.step)
