"""Fits auxiliary heads to a frozen policy: `python -m auxnav.training.fit_heads CHECKPOINT OUTPUT_FILE`.

The policy's tensors are copied unchanged. The heads are fitted to its own rollouts in the train split, and
scored on rollouts in the val split. Only the heads that are linear in the recurrent state are supported.
"""

from __future__ import annotations

import copy
import dataclasses
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
import typer
from torch import Tensor

from auxnav.agent.checkpoint import Checkpoint, load_checkpoint
from auxnav.agent.checkpoint_format import format_task_module_name
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.common.errors import CheckpointError
from auxnav.training.auxiliary import AuxiliaryTask, Minibatch
from auxnav.training.environment_factory import open_environments
from auxnav.training.model import TrainingModel
from auxnav.training.rollout import RolloutCollector

_SUPPORTED_TASKS = ("direction", "distance", "seen")
_FRAME_STRIDE = 4  # Consecutive frames are highly correlated.
_LBFGS_ITERATIONS = 100
_WEIGHT_DECAY = 1e-4


@torch.no_grad()
def collect_beliefs(checkpoint: Checkpoint, model: TrainingModel, split: str, step_count: int) -> Minibatch:
    """Run the policy for `step_count` steps in `split`. Only `belief` and `labels` of the result are set."""
    recipe = checkpoint.recipe
    data = recipe.data.replace_paths(recipe.data.get_split_file(split, checkpoint.edition), None)
    recipe = recipe.model_copy(update={"data": data})
    rng = np.random.default_rng(recipe.seed)
    beliefs: list[Tensor] = []
    labels: dict[str, list[Tensor]] = {name: [] for name in model.labels}
    with ExitStack() as stack:
        episode_iterator, _ = open_environments(recipe, checkpoint.edition, model, rng, stack)
        collector = RolloutCollector(model, episode_iterator, torch.float32, rng)
        for _ in range(0, step_count, recipe.ppo.environment_count * _FRAME_STRIDE):
            rollout, _ = collector.collect_rollout(_FRAME_STRIDE)
            first_inputs = PolicyInputs(*(tensor[:1] for tensor in rollout.inputs))
            outputs = model.policy(first_inputs, rollout.initial_belief, rollout.episode_starts[:1])
            beliefs.append(outputs.belief)
            for name, label in rollout.labels.items():
                labels[name].append(label[:1].clone())
    empty_batch = Minibatch._make([None] * len(Minibatch._fields))
    return empty_batch._replace(
        belief=torch.cat(beliefs), labels={name: torch.cat(parts) for name, parts in labels.items()}
    )


def fit_head(task: AuxiliaryTask, batch: Minibatch) -> None:
    """Minimize the task's loss on `batch`, with an L2 penalty on its weight matrices."""
    parameters = list(task.parameters())
    optimizer = torch.optim.LBFGS(parameters, max_iter=_LBFGS_ITERATIONS, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        penalty = sum(weight.square().sum() for weight in parameters if weight.dim() > 1)
        loss = task.loss(batch) + _WEIGHT_DECAY * penalty
        loss.backward()
        return loss

    optimizer.step(compute_loss)


def fit_heads(
    checkpoint_path: Path, output_file: Path, steps: int = 120_000, val_steps: int = 30_000
) -> None:
    """Write the checkpoint with fitted heads to a new file, and print their losses in nats."""
    if output_file.exists():
        raise typer.BadParameter(f"{output_file} exists. Name a new file.")
    checkpoint = load_checkpoint(checkpoint_path)
    _check_no_user_files(checkpoint)
    model = TrainingModel(checkpoint.recipe, checkpoint.edition)
    checkpoint.load_policy_weights(model.policy)
    model.disable_tasks([name for name in model.tasks if name not in _SUPPORTED_TASKS])
    if not model.tasks:
        raise typer.BadParameter(f"{checkpoint_path} has none of the tasks {', '.join(_SUPPORTED_TASKS)}.")
    train_batch = collect_beliefs(checkpoint, model, "train", steps)
    val_batch = collect_beliefs(checkpoint, model, "val", val_steps)

    tensors = dict(checkpoint.tensors)
    for name, task in model.tasks.items():
        constant_task = copy.deepcopy(task)  # From zero beliefs, it can learn only the class frequencies.
        fit_head(constant_task, _zero_beliefs(train_batch))
        fit_head(task, train_batch)
        tensors |= task.state_dict(prefix=f"{format_task_module_name(name)}.")
        print(
            f"{name}: train {task.loss(train_batch):.3f}, val {task.loss(val_batch):.3f}, "
            f"constant predictor on val {constant_task.loss(_zero_beliefs(val_batch)):.3f}"
        )
    dataclasses.replace(checkpoint, tensors=tensors).write_file(output_file)


def _check_no_user_files(checkpoint: Checkpoint) -> None:
    """Raise `CheckpointError` if the stored recipe names a file, which `TrainingModel` would import."""
    recipe = checkpoint.recipe
    paths = [*recipe.agent.plugin_files.values(), *(task.file for task in recipe.tasks.values() if task.file)]
    if paths:
        reason = f"the recipe names {paths[0]}, which fit_heads never runs"
        raise CheckpointError(checkpoint.path, reason, "Pass a checkpoint with built-in modules and tasks.")


def _zero_beliefs(batch: Minibatch) -> Minibatch:
    return batch._replace(belief=torch.zeros_like(batch.belief))


if __name__ == "__main__":
    typer.run(fit_heads)
