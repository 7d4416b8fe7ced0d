"""The recurrent core base class, and a GRU and an LSTM whose state is reset at episode boundaries."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from auxnav.configs.validation import Settings

_GRU_GATE_COUNT = 3
_LSTM_GATE_COUNT = 4


class RecurrentCore(nn.Module):
    """Base class of recurrent cores. To be exportable, `forward` may use only operators of ONNX opset 15.

    Attributes:
        state_size: The length of the state, at least `hidden_size`. The actor and the critic read the first
            `hidden_size` values, and auxiliary tasks get all of them as `belief`.
    """

    state_size: int

    class Options(Settings):
        """A user's core's own keys under `agent.recurrent` in a recipe."""

    def forward(self, inputs: Tensor, state: Tensor, episode_starts: Tensor) -> Tensor:
        """Return the float32 state after each step, (T, N, state_size). T is 1 during inference.

        Args:
            inputs: (T, N, input_size). Under autocast they may be bfloat16.
            state: (N, state_size), the state before the first step.
            episode_starts: (T, N) bool. Where it is true, the state must be zeroed before that step.
        """
        raise NotImplementedError


class MaskedGru(RecurrentCore):
    """Equivalent to `torch.nn.GRU`, which cannot reset its state inside a sequence."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.state_size = hidden_size
        self.input_projection, self.hidden_projection = _build_gate_projections(
            input_size, hidden_size, _GRU_GATE_COUNT
        )

    def forward(self, inputs: Tensor, state: Tensor, episode_starts: Tensor) -> Tensor:
        input_gates = self.input_projection(inputs).float()
        masks = (~episode_starts).float()[..., None]
        arguments = input_gates, state, masks, self.hidden_projection.weight, self.hidden_projection.bias
        with torch.autocast(inputs.device.type, enabled=False):
            if torch.is_grad_enabled():
                return _GruSequenceFunction.apply(*arguments)
            return _unroll_gru(*arguments)[0]


class StackedGru(RecurrentCore):
    """A `torch.nn.GRU` of several layers. The state concatenates each layer's, last layer first."""

    def __init__(self, input_size: int, hidden_size: int, layer_count: int) -> None:
        super().__init__()
        self.state_size = layer_count * hidden_size
        self.layers = nn.ModuleList(
            MaskedGru(hidden_size if layer_index else input_size, hidden_size)
            for layer_index in range(layer_count)
        )

    def forward(self, inputs: Tensor, state: Tensor, episode_starts: Tensor) -> Tensor:
        state_parts: list[Tensor] = []
        for layer, initial_state in zip(self.layers, state.chunk(len(self.layers), 1)[::-1], strict=True):
            inputs = layer(inputs, initial_state, episode_starts)
            state_parts.insert(0, inputs)
        return torch.cat(state_parts, 2)


class MaskedLstm(RecurrentCore):
    """Equivalent to `torch.nn.LSTM`. The state concatenates each layer's (hidden, cell), last layer first."""

    def __init__(self, input_size: int, hidden_size: int, layer_count: int = 2) -> None:
        super().__init__()
        self.state_size = 2 * layer_count * hidden_size
        self.input_projection = nn.ModuleList()
        self.hidden_projection = nn.ModuleList()
        for layer_index in range(layer_count):
            layer_input_size = hidden_size if layer_index else input_size
            input_projection, hidden_projection = _build_gate_projections(
                layer_input_size, hidden_size, _LSTM_GATE_COUNT
            )
            self.input_projection.append(input_projection)
            self.hidden_projection.append(hidden_projection)

    def forward(self, inputs: Tensor, state: Tensor, episode_starts: Tensor) -> Tensor:
        masks = (~episode_starts).float()[..., None]
        initial_states = state.chunk(len(self.input_projection), 1)[::-1]
        state_parts: list[Tensor] = []
        for input_projection, hidden_projection, initial_state in zip(
            self.input_projection, self.hidden_projection, initial_states, strict=True
        ):
            input_gates = input_projection(inputs).float()
            with torch.autocast(inputs.device.type, enabled=False):
                inputs, cells = _unroll_lstm(input_gates, initial_state, masks, hidden_projection)
            state_parts = [inputs, cells, *state_parts]
        return torch.cat(state_parts, 2)


def build_recurrent_core(
    cell_type: str, input_size: int, hidden_size: int, layer_count: int | None = None
) -> RecurrentCore:
    """Build a `gru` or an `lstm`. By default a GRU has one layer and an LSTM two."""
    if cell_type == "lstm":
        return MaskedLstm(input_size, hidden_size, layer_count or 2)
    if layer_count and layer_count > 1:
        return StackedGru(input_size, hidden_size, layer_count)
    return MaskedGru(input_size, hidden_size)


def _build_gate_projections(
    input_size: int, hidden_size: int, gate_count: int
) -> tuple[nn.Linear, nn.Linear]:
    input_projection = nn.Linear(input_size, gate_count * hidden_size)
    hidden_projection = nn.Linear(hidden_size, gate_count * hidden_size)
    for projection in (input_projection, hidden_projection):
        nn.init.orthogonal_(projection.weight)
        nn.init.zeros_(projection.bias)
    return input_projection, hidden_projection


def _unroll_lstm(
    input_gates: Tensor, state: Tensor, masks: Tensor, hidden_projection: nn.Module
) -> tuple[Tensor, Tensor]:
    """Return one layer's hidden and cell states, each (T, N, hidden_size)."""
    hidden, cell = state.chunk(2, 1)
    hiddens = []
    cells = []
    for step_gates, mask in zip(input_gates, masks, strict=True):
        gates = step_gates + hidden_projection(hidden * mask)
        input_gate, forget_gate, candidate, output_gate = gates.chunk(_LSTM_GATE_COUNT, 1)
        cell = forget_gate.sigmoid() * cell * mask + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        hiddens.append(hidden)
        cells.append(cell)
    return torch.stack(hiddens), torch.stack(cells)


class _GruActivations(NamedTuple):
    """What the backward pass needs from one step."""

    previous_state: Tensor  # After masking.
    gates: Tensor  # The reset gate, then the update gate.
    hidden_candidate: Tensor  # The hidden projection's term of the candidate, before the reset gate.
    candidate: Tensor


def _unroll_gru(
    input_gates: Tensor, state: Tensor, masks: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, list[_GruActivations]]:
    """Return the (T, N, hidden_size) states, and each step's activations."""
    size = state.shape[1]
    transposed_weight = weight.t()
    states = []
    activations = []
    for step_gates, mask in zip(input_gates, masks, strict=True):
        previous_state = state * mask
        hidden_gates = torch.addmm(bias, previous_state, transposed_weight)
        gates = torch.sigmoid(step_gates[:, : 2 * size] + hidden_gates[:, : 2 * size])
        hidden_candidate = hidden_gates[:, 2 * size :]
        candidate = torch.tanh(torch.addcmul(step_gates[:, 2 * size :], gates[:, :size], hidden_candidate))
        state = torch.lerp(candidate, previous_state, gates[:, size:])
        states.append(state)
        activations.append(_GruActivations(previous_state, gates, hidden_candidate, candidate))
    return torch.stack(states), activations


class _GruSequenceFunction(torch.autograd.Function):
    """Backpropagation through time that computes the weight gradient once, not at each step like autograd."""

    @staticmethod
    def forward(
        ctx: Any,  # noqa: ANN401 (PyTorch's own annotation)
        input_gates: Tensor,
        state: Tensor,
        masks: Tensor,
        weight: Tensor,
        bias: Tensor,
    ) -> Tensor:
        states, activations = _unroll_gru(input_gates, state, masks, weight, bias)
        ctx.save_for_backward(masks, weight, *map(torch.stack, zip(*activations, strict=True)))
        return states

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        masks, weight, previous_states, gates, hidden_candidate, candidate = ctx.saved_tensors
        reset_gate, update_gate = gates.chunk(2, dim=2)
        # The derivatives of the new state with respect to each pre-activation.
        d_candidate = (1 - update_gate) * (1 - candidate * candidate)
        d_hidden_candidate = d_candidate * reset_gate
        d_update = (previous_states - candidate) * update_gate * (1 - update_gate)
        d_reset = d_hidden_candidate * hidden_candidate * (1 - reset_gate)
        # (T, N, 3, hidden_size). The loop multiplies it, in place, by the gradient of each step's state.
        gate_gradients = torch.stack([d_reset, d_update, d_hidden_candidate], dim=2)

        state_gradients = output_gradients[0].clone()
        previous_gradient = torch.zeros_like(state_gradients[0])
        for t in reversed(range(len(state_gradients))):
            state_gradient = state_gradients[t].add_(previous_gradient)
            previous_gradient = state_gradient * update_gate[t]
            step_gate_gradients = gate_gradients[t].mul_(state_gradient[:, None]).flatten(1)
            previous_gradient.addmm_(step_gate_gradients, weight).mul_(masks[t])
        flat_gate_gradients = gate_gradients.flatten(2).flatten(0, 1)
        weight_gradient = flat_gate_gradients.t() @ previous_states.flatten(0, 1)
        bias_gradient = flat_gate_gradients.sum(0)
        # Only for the candidate does the input term's gradient differ from the hidden term's.
        gate_gradients[:, :, 2] = d_candidate * state_gradients
        return gate_gradients.flatten(2), previous_gradient, None, weight_gradient, bias_gradient
