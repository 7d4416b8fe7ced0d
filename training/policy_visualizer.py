"""Computes a checkpoint's map layers and auxiliary predictions for videos."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from auxnav.agent.checkpoint import Checkpoint
from auxnav.agent.localization import transform_to_episode_frame
from auxnav.agent.plugin_loader import translate_plugin_errors
from auxnav.agent.policy import PolicyOutputs
from auxnav.agent.predictions import ACTION_NAMES, ClassPrediction, Prediction
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.configs.edition import Edition
from auxnav.local_eval.overlay import Overlay
from auxnav.tasks.environment import BatchedNavigationEnv, Observations
from auxnav.tasks.labels import list_label_sensors
from auxnav.training.auxiliary import AuxiliaryTask, Minibatch
from auxnav.training.auxiliary.loader import collect_labels, load_trained_tasks
from auxnav.training.storage import build_minibatch, resize_label


class _StepRecord(NamedTuple):
    """One step of one environment. Every tensor has the leading axes (1, 1)."""

    inputs: PolicyInputs
    outputs: PolicyOutputs
    labels: dict[str, Tensor]


class PolicyVisualizer(Overlay):
    """Runs a second copy of the policy on a replay of the evaluated policy's actions."""

    _latest_step: _StepRecord

    def __init__(self, checkpoint: Checkpoint, edition: Edition) -> None:
        self._policy = checkpoint.build_policy(edition)
        self._state = self._policy.create_initial_state(1)
        self._tasks = [
            task
            for task in load_trained_tasks(checkpoint, self._policy).values()
            if type(task).get_visualization is not AuxiliaryTask.get_visualization
        ]
        self._labels = collect_labels(self._tasks)
        self.sensors = (*self._policy.sensors, *list_label_sensors(self._labels, edition))

    @torch.no_grad()
    def update_predictions(
        self, env: BatchedNavigationEnv, observations: Observations, previous_action: int
    ) -> list[Prediction]:
        policy = self._policy
        is_first_step = not env.step_count[0]
        if is_first_step:
            state = policy.create_initial_state(1)
        else:
            state = policy.set_previous_action(self._state, torch.tensor([previous_action]))
        keys = (*policy.sensors, *policy.edition.vector_sensor_keys)
        inputs, outputs, self._state = policy.step(
            {key: torch.from_numpy(observations[key]) for key in keys}, state
        )
        labels = {
            name: resize_label(policy, name, torch.tensor(env.compute_label(label, observations)))[None]
            for name, label in self._labels.items()
        }
        step = _StepRecord(PolicyInputs(*(tensor[None] for tensor in inputs)), outputs, labels)
        previous_step = step if is_first_step else self._latest_step
        self._latest_step = step

        batch = self._build_step_pair(previous_step, step, previous_action, is_first_step)
        action_probabilities = outputs.logits[0, 0].softmax(0).numpy()
        task_predictions = (_compute_prediction(task, batch) for task in self._tasks)
        return [
            ClassPrediction("Policy", action_probabilities, None, ACTION_NAMES),
            *filter(None, task_predictions),
        ]

    def sample_map_layers(self, forward_m: np.ndarray, right_m: np.ndarray) -> dict[str, np.ndarray]:
        points = transform_to_episode_frame(
            torch.from_numpy(forward_m).float().flatten(),
            torch.from_numpy(right_m).float().flatten(),
            self._state["pose"],
        )
        layers = self._policy.map.sample_layers(self._state, self._latest_step.inputs.map_readout[0], *points)
        return {name: values.float().reshape(forward_m.shape).numpy() for name, values in layers.items()}

    def _build_step_pair(
        self, previous: _StepRecord, current: _StepRecord, previous_action: int, is_first_step: bool
    ) -> Minibatch:
        """Return a (2, 1) minibatch. The rewards and the current step's action are placeholders."""
        return build_minibatch(
            self._policy,
            PolicyInputs(*map(torch.cat, zip(previous.inputs, current.inputs, strict=True))),
            PolicyOutputs(*map(torch.cat, zip(previous.outputs, current.outputs, strict=True))),
            actions=torch.full((2, 1), previous_action),
            rewards=torch.zeros(2, 1),
            dones=torch.tensor([[is_first_step], [True]]),
            labels={
                name: torch.cat([previous.labels[name], label]) for name, label in current.labels.items()
            },
        )


def _compute_prediction(task: AuxiliaryTask, batch: Minibatch) -> Prediction | None:
    """A failure in a user's task raises `ConfigError`, which skips the video and keeps the evaluation."""
    with translate_plugin_errors(Path(inspect.getfile(type(task))), "`get_visualization`"):
        prediction = task.get_visualization(batch)
        if not isinstance(prediction, Prediction | None):
            raise TypeError(f"the result's type, {type(prediction).__name__}, is not a `Prediction`")
    return prediction
