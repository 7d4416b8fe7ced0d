"""Advantage estimation, the clipped losses and the diagnostics of PPO (Schulman et al. 2017)."""

from __future__ import annotations

import torch
from torch import Tensor


def estimate_advantages(
    rewards: Tensor, values: Tensor, dones: Tensor, gamma: float, gae_lambda: float
) -> Tensor:
    """Return generalized advantage estimates (Schulman et al. 2016), of shape (T, N).

    `rewards` and `dones` have shape (T, N), and `values` has (T + 1, N). No value is bootstrapped where
    `dones` is true.
    """
    discounts = gamma * ~dones
    advantages = rewards + discounts * values[1:] - values[:-1]
    for step_index in reversed(range(len(rewards) - 1)):
        advantages[step_index] += gae_lambda * discounts[step_index] * advantages[step_index + 1]
    return advantages


def compute_policy_loss(ratios: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """Return the negated clipped surrogate objective. `ratios` are new over old action probabilities."""
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages).mean()


def compute_value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: Tensor) -> Tensor:
    """Return half the larger squared error of `values` and of `values` clipped to `old_values` ± `clip`."""
    clipped_values = old_values + (values - old_values).clamp(-clip, clip)
    return 0.5 * torch.maximum((values - returns) ** 2, (clipped_values - returns) ** 2).mean()


def compute_entropy(log_probabilities: Tensor) -> Tensor:
    """Return the mean entropy, in nats, of distributions of shape (T, N, action count)."""
    return -(log_probabilities.exp() * log_probabilities).sum(2).mean()


def compute_approximate_kl(log_ratios: Tensor) -> Tensor:
    """Estimate KL(old policy ‖ new policy) in nats, as the mean of the nonnegative (r - 1) - log r."""
    return (log_ratios.expm1() - log_ratios).mean()


def compute_clip_fraction(ratios: Tensor, clip: Tensor) -> Tensor:
    """Return the fraction of `ratios` outside 1 ± `clip`."""
    return ((ratios - 1).abs() > clip).float().mean()


def compute_explained_variance(values: Tensor, returns: Tensor) -> Tensor:
    """Return 1 - Var(`returns` - `values`) / Var(`returns`), or 0 if `returns` are constant."""
    return_variance = returns.var()
    return torch.where(return_variance > 0, 1 - (returns - values).var() / return_variance, 0)
