from functools import partial

import numpy as np
import pytest
import torch

from auxnav.configs.recipe import load_recipe
from auxnav.training.model import TrainingModel
from auxnav.training.ppo import PpoUpdater
from auxnav.training.ppo_objective import (
    compute_approximate_kl,
    compute_clip_fraction,
    compute_entropy,
    compute_explained_variance,
    compute_policy_loss,
    compute_value_loss,
    estimate_advantages,
)
from auxnav.training.rollout import RolloutCollector
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.environments import make_episode_iterator

CLIP = torch.tensor(0.2)


def test_estimate_advantages_stops_at_episode_boundary():
    rewards = torch.tensor([[1.0], [2], [3]])
    values = torch.tensor([[4.0], [2], [6], [8]])
    dones = torch.tensor([[False], [True], [False]])
    # The TD errors are 1 + 1 - 4, then 2 - 2 without a next value, then 3 + 4 - 6.
    assert estimate_advantages(rewards, values, dones, 0.5, 0.5)[:, 0].tolist() == [-2, 0, 1]
    # Without the boundary, the second is 2 + 3 - 2, and each step adds a quarter of the next advantage.
    advantages = estimate_advantages(rewards, values, torch.zeros_like(dones), 0.5, 0.5)
    assert advantages[:, 0].tolist() == [-1.1875, 3.25, 1]


def test_compute_policy_loss_clips_ratios():
    ratios = torch.tensor([1.5, 0.5, 1.5, 0.5])
    advantages = torch.tensor([1.0, 1, -1, -1])
    assert compute_policy_loss(ratios, advantages, CLIP) == pytest.approx(-(1.2 + 0.5 - 1.5 - 0.8) / 4)


def test_compute_value_loss_takes_larger_error():
    loss = compute_value_loss(torch.tensor([1.0, -1]), torch.zeros(2), torch.ones(2), CLIP)
    assert loss == pytest.approx((0.8**2 + 2**2) / 4)


def test_compute_entropy_matches_categorical_distribution():
    logits = torch.randn(3, 2, 4)
    expected = torch.distributions.Categorical(logits=logits).entropy().mean()
    torch.testing.assert_close(compute_entropy(logits.log_softmax(2)), expected)


def test_diagnostics_match_hand_computed_values():
    ratios = torch.tensor([2.0, 0.5, 1.1, 1])
    # The logarithms of 2 and 0.5 cancel, and log 1.1 is 0.09531.
    assert compute_approximate_kl(ratios.log()) == pytest.approx((1 - 0.5 + 0.1 - 0.09531) / 4, abs=1e-6)
    assert compute_clip_fraction(ratios, CLIP) == 0.5
    returns = torch.tensor([[0.0, 2], [4, 6]])
    # The squared deviations sum to 20 for the returns, and to 4 for the residuals -1, 1, -1, 1.
    assert compute_explained_variance(torch.tensor([[1.0, 1], [5, 5]]), returns) == pytest.approx(0.8)
    assert compute_explained_variance(-returns, returns) == pytest.approx(-3)
    assert compute_explained_variance(returns, torch.ones(2, 2)) == 0


def test_update_policy_bootstraps_timeout_and_reports_diagnostics(workspace, edition):
    settings = ["tasks={}", "ppo={minibatches: 1, gamma: 0.5, gae_lambda: 1, bootstrap_timeouts: true}"]
    recipe = load_recipe("pointnav-blind", [*TINY_OVERRIDES, *settings])
    rng = np.random.default_rng(0)
    model = TrainingModel(recipe, edition)
    episode_iterator = make_episode_iterator(recipe, edition, 1, model.sensors, rng)
    rollout, _ = RolloutCollector(model, episode_iterator, torch.float32, rng).collect_rollout(3)
    assert not rollout.episode_starts[1:].any()
    rollout = rollout._replace(
        rewards=torch.tensor([[1.0], [2], [5]]),
        values=torch.tensor([[4.0], [2], [6], [8]]),
        episode_starts=torch.tensor([[True], [False], [False], [True]]),
        truncated=torch.tensor([[False], [False], [True]]),
        log_probabilities=rollout.log_probabilities - torch.tensor([[2.0], [0.5], [1]]).log(),
    )
    updater = PpoUpdater(model, recipe, torch.float32, rng)
    # The last return is 5 + 6 / 2. The value 8 belongs to the next episode.
    assert updater._prepare_update(rollout, 0).returns[:, 0].tolist() == [4, 6, 8]
    terminated_rollout = rollout._replace(terminated=rollout.truncated)
    assert updater._prepare_update(terminated_rollout, 0).returns[:, 0].tolist() == [3.25, 4.5, 5]
    metrics = updater.update_policy(rollout, 0)
    assert metrics["ppo/approx_kl"] == pytest.approx(0.5 / 3, abs=1e-5)
    assert metrics["ppo/clip_fraction"] == pytest.approx(2 / 3)
    assert metrics["ppo/explained_variance"] == pytest.approx(0, abs=1e-6)  # The residuals are 0, 4 and 2.


def test_update_policy_gives_same_metrics_when_compiled(workspace, edition, monkeypatch):
    """The `aot_eager` backend skips Inductor's code generation, which takes minutes on a CPU."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    monkeypatch.setattr("auxnav.training.ppo.use_default_device", lambda device: device)  # as on a GPU
    metrics = {}
    for setting in ("never", "always"):
        recipe = load_recipe("pointnav", [*TINY_OVERRIDES, f"compile={setting}"])
        rng = np.random.default_rng(0)
        model = TrainingModel(recipe, edition)
        episode_iterator = make_episode_iterator(recipe, edition, 4, model.sensors, rng)
        rollout, _ = RolloutCollector(model, episode_iterator, torch.float32, rng).collect_rollout(3)
        metrics[setting] = PpoUpdater(model, recipe, torch.float32, rng).update_policy(rollout, 32)
        assert metrics[setting].pop("time/learning") > 0
    assert metrics["always"] == pytest.approx(metrics["never"], abs=1e-5)
