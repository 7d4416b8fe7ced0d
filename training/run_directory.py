"""A run's output directory: its recipe, its metrics and its two checkpoints."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import filelock
import torch
import yaml

from auxnav.agent.checkpoint import (
    BEST_CHECKPOINT_NAME,
    LAST_CHECKPOINT_NAME,
    Checkpoint,
    load_checkpoint,
)
from auxnav.agent.checkpoint_format import OPTIMIZER_PREFIX
from auxnav.common.atomic_write import remove_partial_writes, write_atomically
from auxnav.common.errors import CheckpointError, OutputError
from auxnav.common.output_manifest import OutputManifest
from auxnav.common.python_sources import SOURCES_DIRECTORY
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import Recipe
from auxnav.configs.validation import diff_configs
from auxnav.local_eval.metrics_log import METRICS_FILE_NAME
from auxnav.tasks.dataset_inputs import TRAINING_SPLITS, DatasetInputs
from auxnav.tasks.matterport_splits import check_multion_val_scenes
from auxnav.training.distributed import DistributedContext
from auxnav.training.ineffective_settings import check_settings_apply
from auxnav.training.metrics_writer import MetricsWriter
from auxnav.training.model import TrainingModel
from auxnav.training.provenance import INIT_DIGEST_KEY, RecipeInputs, check_digests
from auxnav.training.schedule import check_schedule, describe_schedule_change, is_schedule_extension
from auxnav.training.training_state import TrainingState, read_training_state
from auxnav.training.user_sources import describe_changed_imports

RECIPE_FILE_NAME = "recipe.yaml"

_OUTPUT_FILE_NAMES = (LAST_CHECKPOINT_NAME, BEST_CHECKPOINT_NAME, METRICS_FILE_NAME, RECIPE_FILE_NAME)
_LOCK_FILE_NAME = ".lock"
_OTHER_DIRECTORY_HINT = "Choose another directory with --out, or delete this one."


class RunDirectory:
    """Reads and writes one run. With several ranks, all read and only the main rank writes."""

    def __init__(self, path: Path, recipe: Recipe, edition: Edition) -> None:
        """Read the run to resume, if any, and raise if it does not match `recipe`. Nothing is written."""
        self.path = path
        self.recipe = recipe
        self.edition = edition
        self._is_writer = DistributedContext.get_current().is_main_rank
        self._manifest = OutputManifest(path, "train")
        self._checkpoint_mtime_ns = _get_mtime_ns(path / LAST_CHECKPOINT_NAME)
        self._resumed_checkpoint = _load_resumable_checkpoint(path)
        self._recipe_inputs = RecipeInputs(recipe)
        self._dataset: DatasetInputs | None = None
        if self._resumed_checkpoint:
            self.state = read_training_state(self._resumed_checkpoint)
            self._dataset = DatasetInputs(recipe.data, edition, TRAINING_SPLITS, is_required=False)
            self._check_recipe(self._resumed_checkpoint, self._dataset)
            self._check_inputs(self._dataset)
        else:
            self.state = TrainingState()
            check_settings_apply(recipe, edition)
        self._saved_seconds = self.state.elapsed_seconds
        if self.state.step < recipe.steps:
            check_schedule(recipe, path)
        # An existing run is identified by its checkpoint, which may have been copied without the manifest.
        if self._is_writer and self._checkpoint_mtime_ns is None:
            self._manifest.check_writable(*_OUTPUT_FILE_NAMES)

    @property
    def is_finished(self) -> bool:
        return self.state.step >= self.recipe.steps and not self.state.pending_metrics

    @property
    def unsaved_seconds(self) -> float:
        """The training time since the last checkpoint."""
        return self.state.elapsed_seconds - self._saved_seconds

    def check_rank_steps(self) -> None:
        """Raise if the ranks read different checkpoints. This is a collective operation."""
        steps = DistributedContext.get_current().all_gather_object(self.state.step)
        for rank, step in enumerate(steps):
            if step != steps[0]:
                reason = f"rank 0 would resume from step {steps[0]:,}, and rank {rank} from step {step:,}"
                raise OutputError(self.path, reason, "Set --out to a directory that all machines share.")

    def describe_schedule_change(self) -> str | None:
        if not self._resumed_checkpoint:
            return None
        return describe_schedule_change(self._resumed_checkpoint.recipe, self.recipe, self.state.step)

    def record_inputs(self) -> None:
        """Open and check the dataset, and add the digests of all inputs to `state`."""
        is_resumed = self._resumed_checkpoint is not None
        dataset = self._dataset
        if not dataset or len(dataset.splits) < len(TRAINING_SPLITS):
            dataset = DatasetInputs(self.recipe.data, self.edition, TRAINING_SPLITS, is_required=True)
            self._check_inputs(dataset)
        dataset.check_leakage(self.recipe.data.allow_seen_scenes or is_resumed)
        if self.edition.task_spec.has_object_goals and not is_resumed:
            check_multion_val_scenes(dataset.splits["val"].file, dataset.splits["val"].scene_digests)
        state = self.state
        state.input_digests = {**self._recipe_inputs.digests, **dataset.digests, **state.input_digests}
        inherited_scenes = state.training_scenes or self._recipe_inputs.training_scenes
        state.training_scenes = sorted({*inherited_scenes, *dataset.splits["train"].scene_digests.values()})

    def restore_checkpoint(self, model: TrainingModel, optimizer: torch.optim.Optimizer) -> bool:
        """Load the last checkpoint into `model` and `optimizer`. Return False for a new run."""
        checkpoint = self._resumed_checkpoint
        if not checkpoint:
            return False
        weights = {
            name: tensor
            for name, tensor in checkpoint.tensors.items()
            if not name.startswith(OPTIMIZER_PREFIX)
        }
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            reason = "the checkpoint's weights do not fit this recipe's tasks"
            hint = "Restore the task file of this run, or choose another directory with --out."
            raise CheckpointError(checkpoint.path, reason, hint) from error
        for name, parameter in model.named_parameters():
            stored_state = checkpoint.get_tensors(f"{OPTIMIZER_PREFIX}{name}.")
            optimizer.state[parameter] = {
                key: _match_parameter_layout(tensor, parameter) for key, tensor in stored_state.items()
            }
        return True

    def save_last_checkpoint(self, model: TrainingModel, optimizer: torch.optim.Optimizer) -> None:
        tensors = dict(model.state_dict())
        for name, parameter in model.named_parameters():
            for key, tensor in optimizer.state[parameter].items():
                tensors[f"{OPTIMIZER_PREFIX}{name}.{key}"] = tensor
        self._save_checkpoint(LAST_CHECKPOINT_NAME, tensors, self.state)
        self._saved_seconds = self.state.elapsed_seconds

    def record_validation_score(self, score: float, model: TrainingModel) -> None:
        """Save the best checkpoint unless `score` is worse. It includes the task heads, for analyses."""
        state = self.state
        state.val_score = score
        if state.best_val_score is None or score >= state.best_val_score:
            state.best_val_score = score
            provenance = TrainingState(
                input_digests=state.input_digests, training_scenes=state.training_scenes
            )
            self._save_checkpoint(BEST_CHECKPOINT_NAME, model.state_dict(), provenance)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory, and exclude other training processes from it."""
        if not self._is_writer:
            yield
            return
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK_FILE_NAME).acquire(timeout=0)
        except filelock.Timeout:
            hint = "Wait for that process, or choose another directory with --out."
            raise OutputError(
                self.path, "another training process is writing to this directory", hint
            ) from None
        with lock:
            if _get_mtime_ns(self.path / LAST_CHECKPOINT_NAME) != self._checkpoint_mtime_ns:
                reason = f"another training process replaced {LAST_CHECKPOINT_NAME} during startup"
                raise OutputError(self.path, reason, "Run the command again.")
            # The files are owned by name, not by content: a user may edit `recipe.yaml` to extend the run.
            self._manifest.adopt_files(*_OUTPUT_FILE_NAMES)
            for name in _OUTPUT_FILE_NAMES:
                remove_partial_writes(self.path / name)
            yield

    def write_recipe_and_sources(self) -> None:
        """Write the resolved recipe and copies of the user's source files."""
        if not self._is_writer:
            return
        recipe_text = yaml.safe_dump(self.recipe.model_dump(mode="json"), sort_keys=False)
        write_atomically(self.path / RECIPE_FILE_NAME, recipe_text.encode())
        for relative_path, source in self._recipe_inputs.sources.items():
            write_atomically(self.path / SOURCES_DIRECTORY / relative_path, source.content)

    @contextmanager
    def open_metrics_log(self) -> Iterator[Callable[[Mapping[str, float]], None]]:
        """Discard the records after the last checkpoint, and yield a function that logs at `state.step`."""
        if not self._is_writer:
            yield lambda metrics: None
            return
        state = self.state
        last_logged_step = state.step - 1 if state.pending_metrics else state.step
        with closing(MetricsWriter(self.path, last_logged_step)) as writer:
            yield lambda metrics: writer.write_metrics(state.step, state.elapsed_seconds, metrics)

    def _check_recipe(self, checkpoint: Checkpoint, dataset: DatasetInputs) -> None:
        """Raise if the recipe or the edition differs from the checkpoint's.

        `steps` may change, and so may `ppo.decay_steps` if the stored schedule would end too early. The paths
        in `data` may change if the files have the stored digests.
        """
        stored = checkpoint.recipe.dump_experiment_settings("steps")
        stored["edition"] = checkpoint.edition.model_dump()
        current = self.recipe.dump_experiment_settings("steps")
        current["edition"] = self.edition.model_dump()
        if dataset.has_matching_digests(self.state.input_digests):
            stored["data"] = current["data"]
        if is_schedule_extension(checkpoint.recipe, self.recipe):
            stored["ppo"]["decay_steps"] = current["ppo"]["decay_steps"]
        if changes := diff_configs(stored, current):
            reason = f"the directory holds a run with another recipe: {'; '.join(changes)}"
            raise OutputError(self.path, reason, _OTHER_DIRECTORY_HINT)

    def _check_inputs(self, dataset: DatasetInputs) -> None:
        digests = {**self._recipe_inputs.digests, **dataset.digests}
        if not self.is_finished:  # A resumed run continues from its own weights, and does not read `init`.
            digests.pop(INIT_DIGEST_KEY, None)
        hint = "Restore those inputs, or choose another directory with --out."
        if self._recipe_inputs.sources:
            hint += f" Copies of the run's source files are in {self.path / SOURCES_DIRECTORY}."
        check_digests(self.state.input_digests, digests, self._recipe_inputs.sources, self.path, hint)
        change = None if self.is_finished else describe_changed_imports(self.recipe, self.state.input_digests)
        if change:
            raise OutputError(self.path, change, hint)

    def _save_checkpoint(self, name: str, tensors: Mapping[str, torch.Tensor], state: TrainingState) -> None:
        if self._is_writer:
            checkpoint = Checkpoint(self.recipe, self.edition, self.state.step, tensors, state.model_dump())
            checkpoint.write_file(self.path / name)


def _load_resumable_checkpoint(directory: Path) -> Checkpoint | None:
    """Return the last checkpoint, or None if a new run can start in `directory` without losing data."""
    if (directory / LAST_CHECKPOINT_NAME).exists():
        checkpoint = load_checkpoint(directory / LAST_CHECKPOINT_NAME)
        return checkpoint if checkpoint.step else None  # An untrained run may be replaced by any recipe.
    for name in _OUTPUT_FILE_NAMES:
        if (directory / name).exists():
            reason = f"the directory contains {name}, but no {LAST_CHECKPOINT_NAME} to resume from"
            raise OutputError(directory, reason, _OTHER_DIRECTORY_HINT)
    return None


def _match_parameter_layout(state_tensor: torch.Tensor, parameter: torch.Tensor) -> torch.Tensor:
    """Copy to the device and strides of `parameter`. Fused Adam pairs elements by their memory offset."""
    if state_tensor.shape == parameter.shape:
        return torch.empty_like(parameter).copy_(state_tensor)
    return state_tensor.to(parameter.device)


def _get_mtime_ns(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
