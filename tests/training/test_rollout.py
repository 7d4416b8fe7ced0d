import numpy as np
import pytest
import torch

from auxnav.agent.policy import PolicyOutputs
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.configs.constants import LEFT, STOP
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import load_recipe
from auxnav.training.model import TrainingModel
from auxnav.training.rollout import RolloutCollector
from auxnav.training.storage import build_minibatch
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.environments import make_episode_iterator


def create_collector(model, recipe, edition, env_count, **options):
    episode_iterator = make_episode_iterator(
        recipe, edition, env_count, model.sensors, np.random.default_rng(0)
    )
    return RolloutCollector(model, episode_iterator, torch.float32, np.random.default_rng(0), **options)


def collect_second_rollout(recipe_name):
    """Return a model with uniform action probabilities, and its second rollout of 20 steps."""
    recipe = load_recipe(recipe_name, [*TINY_OVERRIDES, "agent.image_size=64"])
    edition = load_edition(recipe.edition)
    model = TrainingModel(recipe, edition)
    model.policy.actor.bias.data.zero_()
    collector = create_collector(model, recipe, edition, env_count=8)
    collector.collect_rollout(20)
    rollout, _ = collector.collect_rollout(20)
    return model, rollout


def build_constant_action_model(recipe, edition, action):
    model = TrainingModel(recipe, edition)
    model.labels = {}
    model.policy.actor.bias.data.fill_(-30)
    model.policy.actor.bias.data[action] = 0
    return model


@pytest.mark.parametrize(
    "recipe_name", ["pointnav", "multion", "multion-projneuralmap", "multion-paper-oraclemap"]
)
def test_collect_rollout_stores_inputs_that_reproduce_outputs(workspace, recipe_name):
    model, rollout = collect_second_rollout(recipe_name)
    assert rollout.episode_starts[1:-1].any()
    assert rollout.initial_belief.any()
    outputs = model.policy(rollout.inputs, rollout.initial_belief, rollout.episode_starts[:-1])
    torch.testing.assert_close(outputs.values, rollout.values[:-1])
    log_probabilities = outputs.logits.log_softmax(2).gather(2, rollout.actions[..., None])[..., 0]
    torch.testing.assert_close(log_probabilities, rollout.log_probabilities)


def test_collect_rollout_stores_labels_before_action(workspace):
    _, rollout = collect_second_rollout("pointnav")
    geodesics_m = rollout.labels["geodesic"]
    expected_rewards = geodesics_m[:-1] - geodesics_m[1:] - 0.01
    is_same_episode = ~rollout.episode_starts[1:-1]
    torch.testing.assert_close(rollout.rewards[:-1][is_same_episode], expected_rewards[is_same_episode])
    assert not rollout.inputs.motion[rollout.episode_starts[:-1]].any()


def test_collect_rollout_resets_previous_action_at_episode_start(workspace):
    model, rollout = collect_second_rollout("multion-paper-nomap")
    first_inputs = PolicyInputs(*(tensor[rollout.episode_starts[:-1]] for tensor in rollout.inputs))
    action_features = model.policy.sensor_encoder(first_inputs)[:, 32:]
    action_embedding = model.policy.sensor_encoder.action_embedding
    assert len(action_features) > 5
    assert action_embedding.shape == (5, 32)
    assert (action_features == action_embedding[4]).all()


def test_collect_rollout_adds_each_frame_to_map_once(workspace, edition):
    """An agent that only turns stays in its first cell, so that cell's visit count is the step index."""
    recipe = load_recipe("pointnav", TINY_OVERRIDES)
    collector = create_collector(
        build_constant_action_model(recipe, edition, LEFT), recipe, edition, env_count=2
    )
    readouts = torch.cat(
        [collector.collect_rollout(4)[0].inputs.map_readout[:, 0, 0].clone() for _ in range(3)]
    )
    assert ((readouts * 2).exp().round() - 1).tolist() == list(range(12))


@pytest.mark.parametrize(
    ("action", "expected_terminated", "expected_truncated"),
    [(LEFT, [0, 0, 0, 0, 0, 0], [0, 0, 1, 0, 0, 1]), (STOP, [1, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0])],
)
def test_collect_rollout_separates_termination_from_truncation(
    workspace, edition, action, expected_terminated, expected_truncated
):
    recipe = load_recipe("pointnav-blind", TINY_OVERRIDES)
    edition = edition.model_copy(update={"max_steps": 3})
    model = build_constant_action_model(recipe, edition, action)
    collector = create_collector(model, recipe, edition, env_count=2)
    rollout, _ = collector.collect_rollout(6)
    assert rollout.terminated[:, 0].tolist() == expected_terminated
    assert rollout.truncated[:, 0].tolist() == expected_truncated
    assert rollout.episode_starts[0].all()
    assert torch.equal(rollout.episode_starts[1:], rollout.terminated | rollout.truncated)


def test_build_minibatch_masks_episode_ends_and_last_step(edition):
    policy = TrainingModel(load_recipe("pointnav-blind", TINY_OVERRIDES), edition).policy
    inputs = PolicyInputs(*torch.randn(len(PolicyInputs._fields), 3, 2))
    outputs = PolicyOutputs(*torch.randn(len(PolicyOutputs._fields), 3, 2))
    dones = torch.tensor([[False, True], [True, False], [False, False]])
    original_dones = dones.clone()
    minibatch = build_minibatch(
        policy, inputs, outputs, actions=torch.zeros(3, 2), rewards=torch.ones(3, 2), dones=dones, labels={}
    )
    assert minibatch.continues.tolist() == [[True, False], [False, True], [False, False]]
    assert torch.equal(dones, original_dones)
    assert minibatch.visual is outputs.visual_embedding
    assert minibatch.points is inputs.map_inputs
