"""CPC|A (Ye et al. 2020): contrastive prediction of future image embeddings from a belief and actions."""

from __future__ import annotations

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from auxnav.configs.constants import ACTION_COUNT
from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch, build_mlp, masked_mean

_ACTION_EMBEDDING_SIZE = 4
_DISCRIMINATOR_HIDDEN_SIZE = 32


def compute_same_episode_masks(has_next_step: Tensor, horizon: int) -> list[Tensor]:
    """For k = 1 to `horizon`, return a (T - k, N) mask of whether steps t and t + k share an episode."""
    masks = [has_next_step[:-1]]
    for offset in range(2, min(horizon, len(has_next_step) - 1) + 1):
        masks.append(masks[-1][:-1] & has_next_step[offset - 1 : -1])
    return masks


class Cpca(AuxiliaryTask):
    needs_camera = True

    class Options(AuxiliaryTask.Options):
        horizon: int = Field(16, gt=0, le=128)
        subsample_rate: float = Field(0.2, gt=0, le=1, alias="share")  # The fraction of pairs in the loss.

    def __init__(self, sizes: FeatureSizes, options: Options) -> None:
        super().__init__(sizes, options)
        self._options = options
        self.action_embedding = nn.Embedding(ACTION_COUNT, _ACTION_EMBEDDING_SIZE)
        self.forward_model = nn.GRUCell(_ACTION_EMBEDDING_SIZE, sizes.belief)
        self.discriminator = build_mlp(sizes.visual + sizes.belief, _DISCRIMINATOR_HIDDEN_SIZE, 1)

    def loss(self, batch: Minibatch) -> Tensor:
        positives = batch.visual.float()
        actions = self.action_embedding(batch.actions)
        negatives = positives.flatten(0, 1)[torch.randperm(batch.actions.numel())].reshape(positives.shape)
        masks = compute_same_episode_masks(batch.continues, self._options.horizon)
        queries = batch.belief
        logits = []
        for offset in range(1, len(masks) + 1):
            # Advance the prediction from every start step t to step t + offset.
            queries = queries[:-1]
            step_actions = actions[offset - 1 : -1].flatten(0, 1)
            queries = self.forward_model(step_actions, queries.flatten(0, 1)).reshape(queries.shape)
            pair_logits = [
                self.discriminator(torch.cat([samples[offset:], queries], 2))
                for samples in (positives, negatives)
            ]
            logits.append(torch.stack(pair_logits))
        positive_logits, negative_logits = torch.cat(logits, 1)[..., 0].float()
        is_valid = torch.cat(masks)
        is_sampled = is_valid & (torch.rand(2, *is_valid.shape) < self._options.subsample_rate)
        positive_loss = masked_mean(functional.softplus(-positive_logits), is_sampled[0])
        negative_loss = masked_mean(functional.softplus(negative_logits), is_sampled[1])
        return positive_loss + negative_loss
