"""Trains an image encoder with auxiliary losses only, on frames that an agent recorded."""

from __future__ import annotations

import math
import shutil
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from auxnav.agent.device import use_default_device
from auxnav.agent.policy import PolicyOutputs
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.common.errors import OutputError
from auxnav.tasks.episodes import Episodes
from auxnav.training.analysis.activations import (
    Samples,
    StepRecord,
    record_activations,
    sample_training_episodes,
)
from auxnav.training.analysis.run_groups import TrainedRun
from auxnav.training.model import TrainingModel
from auxnav.training.storage import build_minibatch

_EPISODE_CHUNK_SIZE = 250  # Chunks are random, so that stopping after any chunk covers many scenes.
_MAX_EPISODE_COUNT = 10_000
_COARSE_DEPTH_SIZE = 8  # the smallest image from which the depth task can crop its central 4×4 grid
_BATCH_SIZE = 256
_MAX_EPOCH_COUNT = 50


def record_frames(
    run: TrainedRun, max_frame_count: int, max_episode_count: int | None, directory: Path
) -> Samples:
    """Record the agent's steps in training scenes, at the agent's image size.

    `next_row` is the row of the episode's next step, or -1. The arrays are memory-mapped temporary files in
    `directory`, because 100,000 frames of 256×256 take 20 GB.
    """
    episodes = sample_training_episodes(run.recipe.data, run.edition, max_episode_count or _MAX_EPISODE_COUNT)
    capacity = min(max_frame_count, len(episodes) * run.edition.max_steps)
    arrays: Samples = {}
    frame_count = 0
    with closing(_generate_frame_batches(run, episodes)) as batches:
        for batch in batches:
            arrays = arrays or _allocate_mapped_arrays(batch, capacity, directory)
            row_count = min(len(batch["episode_index"]), capacity - frame_count)
            for key, values in batch.items():
                arrays[key][frame_count : frame_count + row_count] = values[:row_count]
            frame_count += row_count
            if frame_count == capacity:
                break
    frames = {key: values[:frame_count] for key, values in arrays.items()}
    frames["next_row"] = find_next_rows(frames["episode_index"])
    return frames


def find_next_rows(episode_indices: np.ndarray) -> np.ndarray:
    """Return, for each row, the next row with the same episode index, or -1."""
    order = np.argsort(episode_indices, kind="stable")
    is_same_episode = episode_indices[order[1:]] == episode_indices[order[:-1]]
    next_rows = np.full(len(episode_indices), -1)
    next_rows[order[:-1]] = np.where(is_same_episode, order[1:], -1)
    return next_rows


def fit_encoder(
    model: TrainingModel,
    frames: Samples,
    loss_weights: Mapping[str, float],
    target_losses: Mapping[str, float],
    learning_rate: float,
    seed: int,
) -> tuple[int, dict[str, float]]:
    """Train the encoder and the task heads until each loss's epoch mean is at most its target.

    Return the number of epochs, at most `_MAX_EPOCH_COUNT`, and the last epoch's mean losses.
    """
    assert model.policy.encoder
    modules = (model.policy.encoder, *(model.tasks[name] for name in target_losses))
    parameters = [parameter for module in modules for parameter in module.parameters()]
    optimizer = torch.optim.Adam(parameters, learning_rate)
    rng = np.random.default_rng(seed)
    frame_count = len(frames["next_row"])
    for epoch_count in range(1, _MAX_EPOCH_COUNT + 1):
        mean_losses = dict.fromkeys(target_losses, 0.0)
        for rows in np.array_split(rng.permutation(frame_count), math.ceil(frame_count / _BATCH_SIZE)):
            losses = compute_task_losses(model, frames, np.sort(rows), target_losses)
            optimizer.zero_grad()
            torch.stack([loss_weights[name] * loss for name, loss in losses.items()]).sum().backward()
            optimizer.step()
            for name, loss in losses.items():
                mean_losses[name] += loss.item() * len(rows) / frame_count
        if all(mean_losses[name] <= target for name, target in target_losses.items()):
            return epoch_count, mean_losses
    return _MAX_EPOCH_COUNT, mean_losses


def compute_task_losses(
    model: TrainingModel, frames: Samples, rows: np.ndarray, task_names: Iterable[str]
) -> dict[str, Tensor]:
    """Return each task's loss on `rows` of `frames`. The belief is the recorded one, and has no gradient."""
    policy = model.policy
    assert policy.encoder
    device = next(model.parameters()).device

    def load_rows(key: str, row_indices: np.ndarray = rows) -> Tensor:
        return torch.from_numpy(np.asarray(frames[key][row_indices])).to(device)

    image = policy.preprocessor.normalize_images({key: load_rows(key) for key in policy.settings.sensors})
    policy.prepare_update(image)
    goal = load_rows("goal")
    features = policy.encode_images(image, goal)
    belief = load_rows("belief")
    actions = load_rows("actions")
    labels = {"depth": load_rows("coarse_depth"), "geodesic": load_rows("geodesic")}
    is_last_step = load_rows("next_row") < 0
    next_goal = load_rows("goal", frames["next_row"][rows])

    losses = {}
    for name in task_names:
        # Inverse dynamics needs two steps, but reads only the goal of the second. Its other tensors repeat.
        step_count = 2 if name == "inverse_dynamics" else 1
        repeat_steps = partial(_expand_steps, step_count=step_count)
        unused = goal.new_empty(step_count, len(rows), 0)  # for the tensors that are not recorded
        goals = torch.stack([goal, next_goal])[:step_count]
        minibatch = build_minibatch(
            policy,
            PolicyInputs(repeat_steps(image), goals, motion=unused, map_inputs=unused, map_readout=unused),
            PolicyOutputs(
                feature_map=repeat_steps(features.feature_map),
                visual_embedding=repeat_steps(features.embedding),
                belief=repeat_steps(belief),
                logits=unused,
                values=unused,
            ),
            actions=repeat_steps(actions),
            rewards=unused,
            dones=repeat_steps(is_last_step).contiguous(),
            labels={key: repeat_steps(label) for key, label in labels.items()},
        )
        with use_default_device(device):
            losses[name] = model.tasks[name].loss(minibatch)
    return losses


def _expand_steps(tensor: Tensor, step_count: int) -> Tensor:
    """Return a view of shape (step_count, *tensor.shape)."""
    return tensor[None].expand(step_count, *tensor.shape)


def _generate_frame_batches(run: TrainedRun, episodes: Episodes) -> Generator[Samples, None, None]:
    policy = run.read_checkpoint().build_policy()
    order = np.random.default_rng(0).permutation(len(episodes))
    for start_index in range(0, len(order), _EPISODE_CHUNK_SIZE):
        episode_indices = order[start_index : start_index + _EPISODE_CHUNK_SIZE]
        yield from record_activations(
            policy,
            episodes.select_rows(episode_indices),
            run.recipe.simulator,
            partial(_read_frames, policy.settings.sensors, episode_indices),
            extra_sensors=["depth"],
            image_size=run.recipe.agent.image_size,
        )


def _read_frames(sensor_keys: Iterable[str], episode_indices: np.ndarray, record: StepRecord) -> Samples:
    """`episode_indices` maps the chunk's episode indices to those of the whole recording."""
    depth = torch.from_numpy(record.observations["depth"][..., 0])
    return {
        **{key: record.observations[key].copy() for key in sensor_keys},
        "goal": record.goal,
        "belief": record.belief,
        "actions": record.actions,
        "coarse_depth": functional.adaptive_avg_pool2d(depth, _COARSE_DEPTH_SIZE).numpy(),
        "geodesic": record.read_label("geodesic"),
        "episode_index": episode_indices[record.episode_indices],
    }


def _allocate_mapped_arrays(batch: Samples, row_count: int, directory: Path) -> Samples:
    """Return arrays of `row_count` rows, with the row shapes and dtypes of `batch`."""
    directory.mkdir(parents=True, exist_ok=True)
    # Writing to a mapped file on a full disk kills the process with SIGBUS, so check first.
    required_bytes = row_count * sum(values[0].nbytes for values in batch.values())
    if required_bytes > shutil.disk_usage(directory).free:
        reason = f"the recorded frames need {required_bytes / 1e9:.1f} GB, more than the free disk space"
        raise OutputError(directory, reason, "Choose another directory with --out, or reduce --limit.")
    arrays: Samples = {}
    for key, values in batch.items():
        with TemporaryFile(dir=directory) as file:
            arrays[key] = np.memmap(file, values.dtype, "w+", shape=(row_count, *values.shape[1:]))
    return arrays
