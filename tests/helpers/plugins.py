"""Plugin files for tests: the examples, and the map that the manual shows."""

import re
from functools import cache
from pathlib import Path

import pytest

from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.paths import REPOSITORY_ROOT

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"
PRETRAINED_MODEL = "resnet18.a1_in1k"
_MAX_TIMEOUT_SECONDS = 2_000_000  # Above 2**31 ms, the hub's HTTP client raises OverflowError in epoll.


def list_plugin_page_blocks(language):
    page = (REPOSITORY_ROOT / "docs/plugins.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


(MAP_SOURCE,) = list_plugin_page_blocks("python")
CORE_SOURCE = (EXAMPLES_DIRECTORY / "transformer_core.py").read_text()
# It has what a built-in encoder lacks: BatchNorm, dropout, frozen and tied weights, and an infinite buffer.
ENCODER_SOURCE = """
import torch
from torch import nn

from auxnav.agent.plugins import Encoder, EncoderOutput


class PatchEncoder(Encoder):
    def __init__(self, spec, options):
        super().__init__()
        height, width, channel_count = spec.image_shape
        self.grid_shape = self.feature_map_shape = (4, height // 8, width // 8)
        self.output_size = 6
        self.convolution = nn.Conv2d(channel_count, 4, 8, 8)
        self.convolution.bias.requires_grad_(False)
        self.layers = nn.Sequential(self.convolution, nn.BatchNorm2d(4), nn.Dropout(0.5), nn.ReLU())
        self.projection = nn.Linear(4, self.output_size)
        self.limit = nn.Buffer(torch.tensor(torch.inf))

    def forward(self, image, gates):
        features = self.layers(image.permute(0, 3, 1, 2))
        return EncoderOutput(features, features, self.projection(features.mean((2, 3))))
"""
SOURCES = {"encoder": ENCODER_SOURCE, "recurrent": CORE_SOURCE, "map": MAP_SOURCE}
PLUGIN_FLAGS = [word for key in SOURCES for word in ("--plugin", f"mine/my_{key}.py")]
SHORT_TRAINING = (*TINY_OVERRIDES, "precision=float32", "--steps", 32)


def write_plugin_recipe(directory=Path("mine"), **sources):
    """Write `all.yaml`, with short episodes and three plugins, and return its path."""
    directory.mkdir(exist_ok=True)
    for key, source in (SOURCES | sources).items():
        (directory / f"my_{key}.py").write_text(source)
    (directory / "short.yaml").write_text("extends: pointnav\nmax_steps: 6\ncamera: {width: 64, height: 64}")
    lines = ["edition: short.yaml", "tasks: {quantised_depth: 0.1}", "agent.hidden_size: 32"]
    lines += [f"agent.{key}: {{file: my_{key}.py}}" for key in SOURCES]
    (directory / "all.yaml").write_text("\n".join(lines))
    return directory / "all.yaml"


@cache
def load_pretrained_resnet():
    """Return timm's own model, or skip the test if timm or the model hub is unavailable."""
    timm = pytest.importorskip("timm")
    hub_constants = pytest.importorskip("huggingface_hub.constants")
    hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        return timm.create_model(PRETRAINED_MODEL, pretrained=True)
    except OSError as error:
        pytest.skip(f"{PRETRAINED_MODEL} cannot be downloaded: {error}")
