"""DD-PPO's encoder."""

import pytest
import torch
from torch.nn import functional

from auxnav import InputError
from auxnav.agent.policy import Policy
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.agent.resnet import RunningNormalization, _TrimmedConv2d
from auxnav.configs.recipe import AgentSettings, load_recipe


@pytest.mark.parametrize(
    ("overrides", "feature_map_shape", "parameter_count"),
    [
        ([], (128, 4, 4), 12_458_053),
        (["agent.network=resnet-18", "agent.image_size=64"], (2048, 1, 1), 12_907_077),
    ],
)
def test_resnet_policy_matches_habitat_baselines_parameter_count(
    edition, overrides, feature_map_shape, parameter_count
):
    """The counts are of `PointNavResNetPolicy` in version 0.3.3, with RGB and two LSTM layers of 512."""
    with torch.device("meta"):
        policy = Policy(load_recipe("pointnav-ddppo", overrides).agent, edition)
    assert policy.sizes.feature_map == feature_map_shape
    assert sum(parameter.numel() for parameter in policy.parameters()) == parameter_count


def test_running_normalization_standardizes_all_previous_frames():
    normalization = RunningNormalization(2)
    batches = [torch.randn(size, 2, 3, 3) * size + size for size in (1, 4, 2)]
    for batch in batches:
        normalization.update_statistics(batch)
    variance, mean = torch.var_mean(normalization(torch.cat(batches)), (0, 2, 3), correction=0)
    torch.testing.assert_close(variance, torch.ones(2))
    torch.testing.assert_close(mean, torch.zeros(2))


def test_running_normalization_updates_only_in_training_passes(edition):
    policy = Policy(AgentSettings(sensors=("rgb",), network="resnet-18", hidden_size=8), edition)
    normalization = policy.encoder.stem[1]
    observations = {"rgb": torch.full((2, 64, 64, 3), 51), edition.goal_sensor: torch.ones(2, 2)}
    inputs, _, state = policy.step(observations, policy.create_initial_state(2))
    sequence = PolicyInputs(*(tensor[None] for tensor in inputs))
    episode_starts = torch.ones(1, 2, dtype=torch.bool)
    with torch.no_grad():
        policy(sequence, state["belief"], episode_starts)
    assert normalization.count == 0
    policy(sequence, state["belief"], episode_starts)
    assert normalization.mean.flatten().tolist() == pytest.approx([0.2] * 3)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("input_size", [(1, 1), (2, 2), (1, 3), (3, 2)])
def test_trimmed_convolution_matches_padded_convolution(stride, input_size):
    convolution = _TrimmedConv2d(4, 6, 3, stride, bias=False)
    features = torch.randn(2, 4, *input_size)
    expected = functional.conv2d(features, convolution.weight, None, stride, 1)
    torch.testing.assert_close(convolution(features), expected)


def test_resnet_policy_rejects_projected_map(multion_edition):
    with pytest.raises(InputError, match="too coarse"):
        Policy(AgentSettings(network="resnet", map="projected"), multion_edition)
