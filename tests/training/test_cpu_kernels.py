"""The compiled convolution of CPU training, against torch's."""

import copy

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from auxnav.agent.policy import Policy
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.configs.recipe import AgentSettings, Recipe
from auxnav.training.cpu_kernels import install_cpu_kernels
from auxnav.training.cpu_kernels.convolution import FusedConvolution


def draw_integers(*shape):
    """Sums of small integers are exact in any order, so that results can be compared for equality."""
    return torch.randint(-3, 4, shape).float()


@settings(max_examples=40)
@given(
    image_count=st.integers(1, 40),
    channel_counts=st.tuples(st.sampled_from([1, 3, 8, 16]), st.sampled_from([16, 48])),
    kernel_size=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    stride=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    image_size=st.tuples(st.integers(5, 20), st.integers(5, 20)),
    has_relu=st.booleans(),
    needs_image_gradient=st.booleans(),
)
@example(3, (8, 16), (3, 3), (1, 1), (1, 1), (20, 21), True, True)  # Several blocks in an image.
@example(1, (3, 16), (5, 5), (4, 4), (0, 0), (5, 5), False, True)  # One patch.
def test_fused_convolution_equals_conv2d(
    image_count, channel_counts, kernel_size, stride, padding, image_size, has_relu, needs_image_gradient
):
    torch.manual_seed(0)
    convolution = nn.Conv2d(*channel_counts, kernel_size, stride, padding)
    for parameter in convolution.parameters():
        parameter.data = draw_integers(*parameter.shape)
    images = draw_integers(image_count, channel_counts[0], *image_size).requires_grad_(needs_image_gradient)
    leaves = [*convolution.parameters(), *([images] if needs_image_gradient else [])]
    operands = (tensor.double() for tensor in (images, convolution.weight, convolution.bias))
    expected = functional.conv2d(*operands, stride, padding).float()
    expected = expected.relu() if has_relu else expected
    output_gradient = draw_integers(*expected.shape)
    expected_gradients = torch.autograd.grad(expected, leaves, output_gradient)

    actual = FusedConvolution(convolution, has_relu)(images)
    assert torch.equal(actual, expected)
    for _ in range(2):  # A report of gradient norms repeats the backward pass.
        gradients = torch.autograd.grad(actual, leaves, output_gradient, retain_graph=True)
        torch.testing.assert_close(gradients, expected_gradients, rtol=0, atol=0)


def test_fused_convolution_rejects_other_channel_count():
    with pytest.raises(ValueError, match="4 channels, and the weight has 3"):
        FusedConvolution(nn.Conv2d(3, 16, 3), has_relu=True)(torch.zeros(1, 4, 8, 8))


def test_fused_convolution_propagates_nan():
    """Training reports a divergence by its non-finite loss."""
    images = torch.full((1, 1, 3, 3), torch.nan)
    assert FusedConvolution(nn.Conv2d(1, 16, 3), has_relu=True)(images).isnan().all()


@pytest.fixture
def with_avx2(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")


def draw_observations(env_count):
    return {
        "rgb": torch.randint(256, (env_count, 36, 36, 3), dtype=torch.uint8),
        "depth": torch.rand(env_count, 36, 36, 1).square(),
        "multiobjectgoal": torch.randint(8, (env_count, 1)).float(),
        "gps": torch.randn(env_count, 2),
        "compass": torch.randn(env_count, 1),
    }


def test_install_cpu_kernels_keeps_torch_layers_for_user_task(edition, with_avx2):
    recipe = Recipe.model_validate({"tasks": {"mine": {"weight": 1, "file": "mine.py"}}})
    policy = Policy(recipe.agent, edition)
    install_cpu_kernels(policy, recipe, torch.float32)
    assert not any(isinstance(module, FusedConvolution) for module in policy.modules())


@pytest.mark.parametrize(
    "agent_settings",
    [
        {"sensors": ["rgb", "depth"], "map": "projected", "goal_gates": True},
        {"sensors": ["rgb"], "network": "simple-cnn"},
    ],
)
def test_install_cpu_kernels_keeps_parameters_and_results(multion_edition, with_avx2, agent_settings):
    recipe = Recipe(agent=AgentSettings(**agent_settings, image_size=36, hidden_size=32))
    reference = Policy(recipe.agent, multion_edition)
    policy = copy.deepcopy(reference)
    parameter_ids = [(name, id(parameter)) for name, parameter in policy.named_parameters()]
    install_cpu_kernels(policy, recipe, torch.float32)
    assert [(name, id(parameter)) for name, parameter in policy.named_parameters()] == parameter_ids
    assert not any(type(module) is nn.Conv2d for module in policy.modules())

    observations = draw_observations(8)
    results = []
    for model in (policy, reference):
        with torch.no_grad():
            inputs, _, state = model.step(observations, model.create_initial_state(8))
        sequences = PolicyInputs(*(tensor.expand(16, *tensor.shape) for tensor in inputs))
        values = model(sequences, state["belief"], torch.zeros(16, 8, dtype=torch.bool)).values
        values.square().mean().backward()
        results.append([state, values, [parameter.grad for parameter in model.parameters()]])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
