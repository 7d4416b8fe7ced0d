"""The update of recurrent PPO, with auxiliary losses."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from auxnav.agent.checkpoint import LAST_CHECKPOINT_NAME
from auxnav.agent.device import use_default_device
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.agent.presets import get_preset
from auxnav.common.errors import ConfigError, InputError
from auxnav.configs.recipe import Recipe
from auxnav.simulator.array_backend import to_device
from auxnav.simulator.cuda_graphs import CudaGraphRunner
from auxnav.training.device import enable_autocast
from auxnav.training.distributed import DistributedContext
from auxnav.training.model import TrainingModel
from auxnav.training.ppo_objective import (
    compute_approximate_kl,
    compute_clip_fraction,
    compute_entropy,
    compute_explained_variance,
    compute_policy_loss,
    compute_value_loss,
    estimate_advantages,
)
from auxnav.training.schedule import compute_decay_factor, compute_learning_rate, get_steps_per_update
from auxnav.training.storage import Rollout, build_minibatch

_GRADIENT_REPORT_INTERVAL = 32  # in updates. A report costs one backward pass per loss.
_ADVANTAGE_EPSILON = 1e-5


class _UpdateInputs(NamedTuple):
    """The tensors that all minibatches of one update share.

    `clip` and `loss_weights` are scalar tensors, so that compiled code and CUDA graphs serve every value.
    """

    rollout: Rollout
    advantages: Tensor  # (T, N)
    returns: Tensor  # (T, N)
    clip: Tensor
    loss_weights: dict[str, Tensor]  # without the losses whose weight is zero


class PpoUpdater:
    """Owns the optimizer. On a GPU, a minibatch's forward and backward passes are one CUDA graph."""

    def __init__(
        self, model: TrainingModel, recipe: Recipe, dtype: torch.dtype, rng: np.random.Generator
    ) -> None:
        self._model = model
        self._recipe = recipe
        self._dtype = dtype
        self._rng = rng
        self._context = DistributedContext.get_current()
        self._parameters = list(model.parameters())
        self._device = self._parameters[0].device
        self.optimizer = torch.optim.Adam(self._parameters, eps=recipe.ppo.adam_epsilon, fused=True)
        self._compute_losses_compiled = (
            torch.compile(self._compute_losses, dynamic=False)
            if recipe.compile == "always"
            else self._compute_losses
        )
        self._graph_runner = CudaGraphRunner(
            self._device, _is_update_capturable(recipe, self._context.world_size)
        )

    def update_policy(self, rollout: Rollout, step: int) -> dict[str, float]:
        """Optimize on a rollout that began at `step`. Return the mean unweighted losses and other metrics."""
        start_time = time.perf_counter()
        with use_default_device(self._device):
            history = self.run_epochs(rollout, step)
        self._context.average_batch_norm_statistics(self._model)
        rank_means = torch.stack([torch.stack(values).mean() for values in history.values()])
        metrics = dict(zip(history, self._context.all_reduce_mean(rank_means).tolist(), strict=True))
        # Raising here precedes the next checkpoint, so the stored weights remain finite.
        if not all(map(math.isfinite, metrics.values())):
            key = self._find_first_non_finite_metric(history)
            raise ConfigError(
                f"step {step:,}", f"`{key}` is {metrics[key]}", self._format_divergence_hint(key)
            )
        metrics["learning_rate"] = self.optimizer.param_groups[0]["lr"]
        metrics["time/learning"] = time.perf_counter() - start_time
        return metrics

    def run_epochs(self, rollout: Rollout, step: int) -> dict[str, list[Tensor]]:
        """Return each minibatch's losses and other metrics, without synchronizing with the GPU."""
        ppo = self._recipe.ppo
        self.optimizer.param_groups[0]["lr"] = compute_learning_rate(self._recipe, step)
        update = self._prepare_update(rollout, step)
        graph_key = (tuple(self._model.tasks), tuple(update.loss_weights))
        is_report_due = step // get_steps_per_update(self._recipe) % _GRADIENT_REPORT_INTERVAL == 0

        history: dict[str, list[Tensor]] = defaultdict(list)
        for _ in range(ppo.epochs):
            permutation = to_device(self._rng.permutation(len(rollout.initial_belief)), self._device)
            for env_indices in permutation.tensor_split(ppo.minibatches):
                if is_report_due and not history:
                    metrics, gradients = self._compute_gradients(update, env_indices, reports_norms=True)
                else:
                    metrics, gradients = self._graph_runner.run_function(
                        graph_key, self._compute_gradients, update, env_indices
                    )
                for parameter, gradient in zip(self._parameters, gradients, strict=True):
                    parameter.grad = gradient  # Replaying a graph sets no Python attribute.
                self._context.average_gradients(self._parameters)
                total_norm = torch.nn.utils.clip_grad_norm_(self._parameters, ppo.max_gradient_norm)
                # `stack` copies the metrics, which the graph's next replay overwrites.
                for key, value in zip(metrics, torch.stack(list(metrics.values())), strict=True):
                    history[key].append(value)
                history["gradient/total"].append(total_norm)
                self.optimizer.step()
        old_values, returns = map(self._context.all_gather_tensor, (rollout.values[:-1], update.returns))
        history["ppo/explained_variance"].append(compute_explained_variance(old_values, returns))
        return history

    def _prepare_update(self, rollout: Rollout, step: int) -> _UpdateInputs:
        ppo = self._recipe.ppo
        clip_factor = compute_decay_factor(self._recipe, step) if ppo.decay_clip else 1
        weights = {"policy": 1.0, "value": ppo.value_weight, "entropy": -ppo.entropy_weight}
        weights |= {name: settings.compute_weight(step) for name, settings in self._recipe.tasks.items()}

        rewards = rollout.rewards
        if ppo.bootstrap_timeouts:
            # The value before the last action approximates the final observation's, which is never rendered.
            is_timeout = rollout.truncated & ~rollout.terminated
            rewards = rewards + ppo.gamma * rollout.values[:-1] * is_timeout
        dones = rollout.episode_starts[1:]
        advantages = estimate_advantages(rewards, rollout.values, dones, ppo.gamma, ppo.gae_lambda)
        returns = advantages + rollout.values[:-1]
        if ppo.normalize_advantages:
            all_advantages = self._context.all_gather_tensor(advantages)
            advantages = (advantages - all_advantages.mean()) / (all_advantages.std() + _ADVANTAGE_EPSILON)
        return _UpdateInputs(
            rollout,
            advantages,
            returns,
            clip=torch.tensor(ppo.clip * clip_factor, dtype=torch.float64),
            loss_weights={name: torch.tensor(weight) for name, weight in weights.items() if weight},
        )

    def _compute_gradients(
        self, update: _UpdateInputs, env_indices: Tensor, reports_norms: bool = False
    ) -> tuple[dict[str, Tensor], list[Tensor | None]]:
        """Return a minibatch's metrics and each parameter's gradient.

        The metrics are the losses, PPO's diagnostics and, with `reports_norms`, the gradient norm of each
        weighted loss.
        """
        # Compiled code allows only one backward pass, and the norms need one per loss.
        compute_losses = self._compute_losses if reports_norms else self._compute_losses_compiled
        with enable_autocast(self._device, self._dtype):
            losses, diagnostics = compute_losses(
                update.rollout, update.advantages, update.returns, env_indices, update.clip
            )
        weights = update.loss_weights
        weighted_losses = {name: weights[name] * loss for name, loss in losses.items() if name in weights}

        metrics = {}
        if reports_norms:
            for name, weighted_loss in weighted_losses.items():
                metrics[f"gradient/{name}"] = self._compute_gradient_norm(weighted_loss)
        self.optimizer.zero_grad()
        torch.stack([weighted_loss.float() for weighted_loss in weighted_losses.values()]).sum().backward()
        metrics |= {f"loss/{name}": loss.detach().float() for name, loss in losses.items()}
        return metrics | diagnostics, [parameter.grad for parameter in self._parameters]

    def _compute_losses(
        self, rollout: Rollout, advantages: Tensor, returns: Tensor, env_indices: Tensor, clip: Tensor
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Run the policy over the sequences of `env_indices`. Return unweighted losses and diagnostics."""
        env_count = len(rollout.initial_belief)
        flat_indices = torch.arange(len(rollout.episode_starts))[:, None] * env_count + env_indices

        def select_envs(tensor: Tensor) -> Tensor:
            """Return `tensor[:, env_indices]` through `index_select`, which is three times as fast."""
            rows = tensor.flatten(0, 1).index_select(0, flat_indices[: len(tensor)].flatten())
            # On a GPU, torch.compile would break its graph at `unflatten`.
            return rows.reshape(len(tensor), len(env_indices), *tensor.shape[2:])

        policy = self._model.policy
        inputs = PolicyInputs(*map(select_envs, rollout.inputs))
        episode_starts = select_envs(rollout.episode_starts)
        actions = select_envs(rollout.actions)
        outputs = policy(inputs, rollout.initial_belief[env_indices], episode_starts[:-1])

        log_probabilities = outputs.logits.log_softmax(2)
        action_log_probabilities = log_probabilities.gather(2, actions[..., None])[..., 0]
        log_ratios = action_log_probabilities - select_envs(rollout.log_probabilities)
        ratios = log_ratios.exp()
        diagnostics = {
            "ppo/approx_kl": compute_approximate_kl(log_ratios.detach()),
            "ppo/clip_fraction": compute_clip_fraction(ratios.detach(), clip),
        }
        old_values = select_envs(rollout.values[:-1])
        losses = {
            "policy": compute_policy_loss(ratios, select_envs(advantages), clip),
            "value": compute_value_loss(outputs.values, old_values, select_envs(returns), clip),
            "entropy": compute_entropy(log_probabilities),
        }

        minibatch = build_minibatch(
            policy,
            inputs,
            outputs,
            actions=actions,
            rewards=select_envs(rollout.rewards),
            dones=episode_starts[1:],
            labels={name: select_envs(label) for name, label in rollout.labels.items()},
        )
        for name, task in self._model.tasks.items():
            losses[name] = task.loss(minibatch)
            _check_task_loss(name, losses[name])
        return losses, diagnostics

    def _compute_gradient_norm(self, weighted_loss: Tensor) -> Tensor:
        """Return the L2 norm of the gradient of `weighted_loss` with respect to the policy's parameters.

        Gradients are clipped jointly to `ppo.max_gradient_norm`, so one large term scales down the others.
        """
        parameters = [parameter for parameter in self._model.policy.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad(weighted_loss, parameters, retain_graph=True, allow_unused=True)
        squared_norms = [gradient.square().sum() for gradient in gradients if gradient is not None]
        return sum(squared_norms, weighted_loss.new_zeros((), dtype=torch.float32)).sqrt()

    def _find_first_non_finite_metric(self, history: dict[str, list[Tensor]]) -> str:
        """Return the key of the earliest non-finite value. After that minibatch, every loss is NaN."""
        keys = [*(key for key in history if key.startswith("loss/")), "gradient/total"]
        values = self._context.all_reduce_mean(torch.stack([torch.stack(history[key]) for key in keys], 1))
        first_index = int((~values.isfinite()).flatten().int().argmax())
        return keys[first_index % len(keys)]

    def _format_divergence_hint(self, metric_key: str) -> str:
        ppo = self._recipe.ppo
        weight_descriptions = {
            "loss/value": f"`ppo.value_weight` ({ppo.value_weight:g})",
            "loss/entropy": f"`ppo.entropy_weight` ({ppo.entropy_weight:g})",
        }
        for name, settings in self._recipe.tasks.items():
            weight_descriptions[f"loss/{name}"] = f"`tasks.{name}.weight` ({settings.weight:g})"
        description = f"`ppo.learning_rate` ({ppo.learning_rate:g})"
        if metric_key in weight_descriptions:
            description = f"{weight_descriptions[metric_key]} or {description}"
        return f"Reduce {description}, then restart with init=RUN/{LAST_CHECKPOINT_NAME} and a new --out."


def _is_update_capturable(recipe: Recipe, world_size: int) -> bool:
    """Return whether a minibatch's forward and backward passes can be captured in a CUDA graph."""
    has_static_shapes = recipe.ppo.environment_count // world_size % recipe.ppo.minibatches == 0
    # A replay would skip the Python side effects of a user's task.
    has_user_tasks = any(settings.file for settings in recipe.tasks.values())
    # NCCL cannot shut down while a graph contains its collectives.
    has_collectives = world_size > 1 and get_preset(recipe.agent.network).synchronizes_statistics
    return recipe.compile != "never" and has_static_shapes and not has_user_tasks and not has_collectives


def _check_task_loss(task_name: str, loss: object) -> None:
    if not (isinstance(loss, Tensor) and loss.dim() == 0 and loss.requires_grad):
        reason = "`loss` must return a scalar tensor that requires a gradient"
        raise InputError(f"the task {task_name}", reason, "Return a mean, such as masked_mean(losses, mask).")
