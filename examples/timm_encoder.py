"""An image encoder on a timm ResNet with pretrained weights. Needs `pip install timm`."""

import timm
import torch
from torch import Tensor, nn

from auxnav.agent.plugins import Encoder, EncoderOutput, EncoderSpec


class TimmEncoder(Encoder):
    class Options(Encoder.Options):
        model: str = "resnet18.a1_in1k"
        stage: int = 3  # The last stage to keep, from 0 (the stem, stride 2) to 4 (stride 32).
        frozen: bool = False

    def __init__(self, spec: EncoderSpec, options: Options) -> None:
        super().__init__()
        height, width, channel_count = spec.image_shape
        self.arguments = {"features_only": True, "out_indices": [options.stage], "in_chans": channel_count}
        self.model_name = options.model
        self.backbone = timm.create_model(options.model, **self.arguments).eval()
        self.backbone.requires_grad_(not options.frozen)

        config = self.backbone.pretrained_cfg
        statistics = {"rgb": (config["mean"], config["std"]), "depth": ((0.5,), (0.25,))}
        self.mean = torch.tensor([value for sensor in spec.sensors for value in statistics[sensor][0]])
        self.std = torch.tensor([value for sensor in spec.sensors for value in statistics[sensor][1]])

        features = self.backbone(torch.zeros(1, channel_count, height, width))[0]
        self.grid_shape = features.shape[1:]
        self.feature_map_shape = self.grid_shape
        self.output_size = spec.hidden_size
        linear = nn.Linear(features.numel(), self.output_size)
        self.projection = nn.Sequential(nn.Flatten(), linear, nn.LayerNorm(self.output_size), nn.ReLU())

    def load_pretrained_weights(self) -> None:
        """Only a new run calls this. A checkpoint contains the weights, and needs no download."""
        pretrained = timm.create_model(self.model_name, pretrained=True, **self.arguments)
        self.backbone.load_state_dict(pretrained.state_dict())

    def train(self, mode: bool = True) -> "TimmEncoder":
        """Keep BatchNorm's pretrained statistics: the frames of a minibatch are strongly correlated."""
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, image: Tensor, gates: Tensor | None = None) -> EncoderOutput:
        feature_grid = self.backbone(((image - self.mean) / self.std).permute(0, 3, 1, 2))[0]
        feature_map = feature_grid if gates is None else feature_grid * gates[:, :, None, None]
        return EncoderOutput(feature_grid, feature_map, self.projection(feature_map))
