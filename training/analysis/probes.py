"""Fits a small network to predict a target from a frozen agent's activations."""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

_LEARNING_RATE = 1e-3
_BATCH_SIZE = 256
_MAX_EPOCH_COUNT = 300
_EARLY_STOPPING_PATIENCE = 10  # epochs
_HELD_OUT_EPISODE_INTERVAL = 5
_STANDARDIZATION_EPSILON = 1e-3


def fit_probe(
    build_network: Callable[[int], nn.Module],
    compute_loss: Callable[[Tensor, Tensor], Tensor],
    features: np.ndarray,
    targets: np.ndarray,
    episode_indices: np.ndarray,
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit `build_network(F)` to `features` (N, F), and return a function from features to predictions.

    `episode_indices` (N,) must have at least two distinct values. Early stopping uses whole held-out
    episodes, because the steps of one episode are strongly correlated.
    """
    mean = features.mean(0)
    std = features.std(0) + _STANDARDIZATION_EPSILON

    def standardize_features(values: np.ndarray) -> Tensor:
        return torch.from_numpy((values - mean) / std).float()

    inputs = standardize_features(features)
    target_tensor = torch.from_numpy(targets)
    _, episode_ranks = np.unique(episode_indices, return_inverse=True)
    is_held_out = torch.from_numpy(episode_ranks % _HELD_OUT_EPISODE_INTERVAL == 0)
    training_rows = (~is_held_out).nonzero()[:, 0]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = build_network(inputs.shape[1])
        optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE)
        best_network = network
        best_loss = np.inf
        best_epoch_index = 0
        for epoch_index in range(_MAX_EPOCH_COUNT):
            for rows in training_rows[torch.randperm(len(training_rows))].split(_BATCH_SIZE):
                optimizer.zero_grad()
                compute_loss(network(inputs[rows]), target_tensor[rows]).backward()
                optimizer.step()
            held_out_loss = compute_loss(network(inputs[is_held_out]), target_tensor[is_held_out]).item()
            if held_out_loss < best_loss:
                best_network = copy.deepcopy(network)
                best_loss = held_out_loss
                best_epoch_index = epoch_index
            elif epoch_index - best_epoch_index >= _EARLY_STOPPING_PATIENCE:
                break
    return lambda values: best_network(standardize_features(values)).detach().numpy()
