"""The recurrent cores, against PyTorch's."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from auxnav.agent.recurrent import MaskedGru, MaskedLstm


@given(st.integers(0, 2**32), st.integers(1, 6))
def test_masked_gru_matches_torch_states_and_gradients(seed, step_count):
    torch.manual_seed(seed)
    gru = MaskedGru(5, 7)
    reference = torch.nn.GRUCell(5, 7)
    parameters = [
        gru.input_projection.weight,
        gru.hidden_projection.weight,
        gru.input_projection.bias,
        gru.hidden_projection.bias,
    ]
    for parameter, value in zip(parameters, reference.parameters(), strict=True):
        parameter.data.copy_(value)
    inputs = torch.randn(step_count, 3, 5, requires_grad=True)
    initial_state = torch.randn(3, 7, requires_grad=True)
    episode_starts = torch.rand(step_count, 3) < 0.3
    output_gradient = torch.randn(step_count, 3, 7)

    states = [initial_state]
    for t in range(step_count):
        states.append(reference(inputs[t], states[-1] * ~episode_starts[t, :, None]))
    expected = torch.stack(states[1:])
    actual = gru(inputs, initial_state, episode_starts)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, [inputs, initial_state, *parameters], output_gradient),
        torch.autograd.grad(expected, [inputs, initial_state, *reference.parameters()], output_gradient),
    )


def test_masked_lstm_matches_torch_and_resets_at_episode_starts():
    lstm = MaskedLstm(5, 7)
    reference = torch.nn.LSTM(5, 7, 2)
    for layer_index in range(2):
        for projections, key in ((lstm.input_projection, "ih"), (lstm.hidden_projection, "hh")):
            weights = {
                name: getattr(reference, f"{name}_{key}_l{layer_index}") for name in ("weight", "bias")
            }
            projections[layer_index].load_state_dict(weights)
    inputs = torch.randn(6, 3, 5)
    episode_starts = torch.rand(6, 3) < 0.3
    hidden, cell = torch.randn(2, 2, 3, 7)

    states = lstm(inputs, torch.cat([hidden[1], cell[1], hidden[0], cell[0]], 1), episode_starts)
    for t in range(6):
        mask = ~episode_starts[t, :, None]
        _, (hidden, cell) = reference(inputs[t, None], (hidden * mask, cell * mask))
        torch.testing.assert_close(states[t], torch.cat([hidden[1], cell[1], hidden[0], cell[0]], 1))
