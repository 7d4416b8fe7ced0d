"""A recurrent core that attends to the inputs of the episode's last `window` steps."""

import torch
from torch import Tensor, nn

from auxnav.agent.plugins import RecurrentCore, RecurrentSpec


class TransformerCore(RecurrentCore):
    """The state is the output, followed by the window's tokens, oldest first. Unused tokens are zeros."""

    class Options(RecurrentCore.Options):
        window: int = 8
        heads: int = 4
        layers: int = 1

    def __init__(self, spec: RecurrentSpec, options: Options) -> None:
        super().__init__()
        self.width = spec.hidden_size
        self.state_size = (1 + options.window) * self.width
        self.embedding = nn.Linear(spec.input_size, self.width)
        self.positions = nn.Parameter(torch.randn(options.window, self.width) * 0.02)
        layer = nn.TransformerEncoderLayer(
            self.width, options.heads, 2 * self.width, dropout=0, batch_first=True, norm_first=True
        )
        self.transformer = nn.TransformerEncoder(
            layer, options.layers, nn.LayerNorm(self.width), enable_nested_tensor=False
        )

    def forward(self, inputs: Tensor, state: Tensor, episode_starts: Tensor) -> Tensor:
        window = state[:, self.width :]
        step_windows = []
        for token, is_first_step in zip(self.embedding(inputs).float(), episode_starts, strict=True):
            window = torch.cat([window[:, self.width :] * (~is_first_step[:, None]).float(), token], 1)
            step_windows.append(window)
        windows = torch.stack(step_windows)  # (T, N, window × width)

        # No window depends on an output, so all steps are one batch. The newest token gives the output.
        tokens = windows.reshape(-1, *self.positions.shape) + self.positions
        outputs = self.transformer(tokens)[:, -1].reshape(*episode_starts.shape, self.width)
        return torch.cat([outputs.float(), windows], 2)
