"""Infers `agent` settings from a foreign state dictionary, and maps its tensors to a `Policy`'s."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from auxnav.agent.conversion.source_config import UnsupportedLayoutError
from auxnav.agent.policy import Policy
from auxnav.agent.resnet import RESNET_ARCHITECTURES, ResNetArchitecture
from auxnav.configs.constants import ACTION_COUNT, ACTION_LETTERS

# Tensors with other prefixes belong to auxiliary losses or the optimizer, and do not affect the outputs.
POLICY_PREFIXES = ("net.", "action_distribution.", "critic.")

_PREFIXES_OF_2019 = {
    "net.cnn.": "net.visual_encoder.cnn.",
    "net.rnn.": "net.state_encoder.rnn.",
    "net.critic_linear.": "critic.fc.",
}
_RNN = "net.state_encoder.rnn"
_BACKBONE = "net.visual_encoder.backbone"
_STATISTICS = "net.visual_encoder.running_mean_and_var"
_SENSORS_BY_CHANNEL_COUNT = {0: (), 1: ("depth",), 3: ("rgb",), 4: ("rgb", "depth")}
_CELL_TYPES_BY_GATE_COUNT = {3: "gru", 4: "lstm"}
_FIRST_BLOCK_INDEX = 6  # In the stem of `ResNet`.
_DEPTH_FIRST_CHANNELS = [1, 2, 3, 0]  # Where (R, G, B, depth) are in an input that starts with depth.
# Why a layout with a tensor that matches each pattern cannot be converted.
_UNSUPPORTED_TENSORS = {
    r"net\.image_features_linear\.": (
        "the policy is multiON's ProjNeuralMap, whose weights were trained on a map that applies the "
        "agent's heading twice, and do not fit auxnav's correctly registered map"
    ),
    r"action_distribution\.(mu|std|log_std)": "the policy has continuous actions",
    r"net\.obj_categories_embedding\.": "the policy is for ObjectNav",
    r"net\.(goal_visual_|(instance_)?imagegoal_)": "the policy is for ImageNav",
    r"net\.(gps|compass|heading|proximity|pointgoal)_embedding\.": (
        "the policy reads a gps, compass, heading, proximity or static pointgoal sensor"
    ),
    r"net\.visual_encoder\.backbone\.bn1\.": "the backbone is CLIP's, or another with batch normalization",
}


class SourceWeights:
    """A foreign policy's tensors, by their names in current habitat-baselines or multiON."""

    def __init__(self, state_dict: Mapping[str, Tensor]) -> None:
        self.has_2019_names = False
        self.tensors: dict[str, Tensor] = {}
        for stored_name, tensor in state_dict.items():
            name = stored_name.removeprefix("actor_critic.")
            for old_prefix, new_prefix in _PREFIXES_OF_2019.items():
                if name.startswith(old_prefix):
                    name = new_prefix + name.removeprefix(old_prefix)
                    self.has_2019_names = True
            for pattern, reason in _UNSUPPORTED_TENSORS.items():
                if re.match(pattern, name):
                    raise UnsupportedLayoutError(reason)
            self.tensors[name] = tensor
        self.is_multion = "net.goal_embedding.weight" in self.tensors
        self.is_resnet = "net.prev_action_embedding.weight" in self.tensors

    def get_size(self, name: str, axis: int) -> int:
        if name not in self.tensors or self.tensors[name].dim() <= axis:
            raise UnsupportedLayoutError(
                f"the tensor `{name}` is missing, so the policy is not one of habitat-baselines' or multiON's"
            )
        return self.tensors[name].shape[axis]

    def infer_agent_settings(self) -> dict[str, Any]:
        """Return the recipe's `agent` keys, except those of the image's size."""
        hidden_size = self.get_size(f"{_RNN}.weight_hh_l0", 1)
        gate_count = self.get_size(f"{_RNN}.weight_hh_l0", 0) // hidden_size
        action_count = self.get_size("action_distribution.linear.weight", 0)
        if action_count != ACTION_COUNT:
            raise UnsupportedLayoutError(f"the policy has {action_count} actions, and not {ACTION_COUNT}")
        if gate_count not in _CELL_TYPES_BY_GATE_COUNT:
            raise UnsupportedLayoutError("the recurrent network is neither a GRU nor an LSTM")
        stem = f"{_BACKBONE}.conv1.0.weight" if self.is_resnet else "net.visual_encoder.cnn.0.weight"
        channel_count = self.get_size(stem, 1) if stem in self.tensors else 0
        if channel_count not in _SENSORS_BY_CHANNEL_COUNT:
            raise UnsupportedLayoutError(f"the {channel_count} input channels are not RGB, depth or both")
        settings: dict[str, Any] = {
            "sensors": list(_SENSORS_BY_CHANNEL_COUNT[channel_count]),
            "network": "resnet-18" if self.is_resnet else "simple-cnn",
            "map": "none",
            "hidden_size": hidden_size,
            "recurrent": _CELL_TYPES_BY_GATE_COUNT[gate_count],
            "recurrent_layers": sum(name.startswith(f"{_RNN}.weight_hh_l") for name in self.tensors),
            "sample_actions": True,  # Both trainers sample in evaluation.
        }
        if channel_count and self.is_resnet:
            settings["network"] = self._infer_resnet()
            settings["normalize_images"] = f"{_STATISTICS}._mean" in self.tensors
        elif channel_count:
            settings["visual_size"] = self.get_size("net.visual_encoder.cnn.6.weight", 0)
        if "net.object_embedding.weight" in self.tensors:
            settings["map"] = "oracle" if "net.occupancy_embedding.weight" in self.tensors else "oracle-ego"
        return settings

    def _infer_resnet(self) -> str:
        block_counts = tuple(
            sum(
                bool(re.fullmatch(rf"{_BACKBONE}.layer{stage}.\d+.convs.0.weight", name))
                for name in self.tensors
            )
            for stage in range(1, 5)
        )
        block = f"{_BACKBONE}.layer1.0"
        architecture = ResNetArchitecture(
            block_counts,
            uses_bottlenecks=f"{block}.convs.6.weight" in self.tensors,
            is_resnext=self.get_size(f"{block}.convs.3.weight", 0)
            != self.get_size(f"{block}.convs.3.weight", 1),
            uses_excitation=f"{block}.se.excite.0.weight" in self.tensors,
        )
        for network, candidate in RESNET_ARCHITECTURES.items():
            if candidate == architecture:
                return network
        raise UnsupportedLayoutError(f"the backbone, with {block_counts} blocks, is not habitat-baselines'")


def convert_weights(
    source: SourceWeights, policy: Policy, action_order: str, is_depth_first: bool
) -> dict[str, Tensor]:
    """Return a state dictionary with which `policy` computes the outputs of `source`.

    Args:
        source: Each of its tensors under `POLICY_PREFIXES` must be used.
        policy: Only its shapes are read, so it may be on the meta device.
        action_order: The letter of each of the source's action ids.
        is_depth_first: Whether an RGB-D source has depth before RGB.
    """
    source_names = {name: _get_source_name(name, source, policy) for name in policy.state_dict()}
    unused_names = {name for name in source.tensors if name.startswith(POLICY_PREFIXES)}
    if unused_names := unused_names - set(source_names.values()):
        raise UnsupportedLayoutError(f"auxnav's network has no counterpart of {min(unused_names)!r:.120}")
    weights = {}
    for name, expected in policy.state_dict().items():
        source_name = source_names[name]
        if source_name not in source.tensors:
            raise UnsupportedLayoutError(f"the tensor `{source_name}` is missing")
        tensor = source.tensors[source_name]
        if source.is_multion:
            tensor = _adapt_multion_shape(name, tensor, expected.shape)
        if source_name.startswith(_STATISTICS) and tensor.dim():
            tensor = tensor[0]
        if tensor.shape != expected.shape:
            height, width, _ = policy.preprocessor.image_shape
            raise UnsupportedLayoutError(
                f"the tensor `{source_name}` has the shape {tuple(source.tensors[source_name].shape)}, "
                f"and auxnav's network for {width}×{height} frames needs {tuple(expected.shape)}"
            )
        if not tensor.isfinite().all():
            raise UnsupportedLayoutError(f"the tensor `{source_name}` is not finite")
        weights[name] = tensor
    _reorder_actions(weights, action_order)
    if policy.encoder:
        _reorder_projection(weights, "encoder", policy.encoder.feature_map_shape)
    if is_depth_first:
        weights["encoder.stem.2.weight"] = weights["encoder.stem.2.weight"][:, _DEPTH_FIRST_CHANNELS]
        for name in weights.keys() & {"encoder.stem.1.mean", "encoder.stem.1.variance"}:
            weights[name] = weights[name][_DEPTH_FIRST_CHANNELS]
    if policy.settings.is_privileged:
        _reorder_oracle_map(weights, policy)
    return weights


def _get_source_name(name: str, source: SourceWeights, policy: Policy) -> str:
    """Return the source's name for the policy's tensor `name`."""
    rules = {
        r"actor\.": "action_distribution.linear.",
        r"critic\.": "critic.fc.",
        r"rnn\.(?:layers\.(\d)\.)?input_projection\.(?:(\d)\.)?(\w+)": rf"{_RNN}.\3_ih_l\1\2",
        r"rnn\.(?:layers\.(\d)\.)?hidden_projection\.(?:(\d)\.)?(\w+)": rf"{_RNN}.\3_hh_l\1\2",
        r"sensor_encoder\.goal_embedding\.": "net.tgt_embeding.",
        r"sensor_encoder\.goal_embedding$": "net.goal_embedding.weight",
        r"map\.encoder\.stem\.": "net.map_encoder.cnn.",
        r"map\.encoder\.projection\.0\.": "net.map_encoder.cnn.6.",
    }
    if policy.settings.map == "oracle":
        rules[r"map\.embeddings\.0\."] = "net.occupancy_embedding."
    rules[r"map\.embeddings\.\d\."] = "net.object_embedding."
    if source.is_resnet:
        rules |= _build_resnet_rules(policy.settings.network)
    else:
        rules |= {
            r"sensor_encoder\.action_embedding$": "net.action_embedding.weight",
            r"encoder\.stem\.": "net.visual_encoder.cnn.",
            r"encoder\.projection\.0\.": "net.visual_encoder.cnn.6.",
        }
    for pattern, template in rules.items():
        if match := re.match(pattern, name):
            source_name = match.expand(template) + name[match.end() :]
            return f"{source_name}0" if source_name.endswith("h_l") else source_name  # A one-layer GRU.
    raise AssertionError(f"no rule maps the tensor {name}")


def _build_resnet_rules(network: str) -> dict[str, str]:
    rules = {
        r"sensor_encoder\.action_embedding$": "net.prev_action_embedding.weight",
        r"encoder\.stem\.1\.(mean|var|count)\w*": rf"{_STATISTICS}._\1",
        r"encoder\.stem\.2\.": f"{_BACKBONE}.conv1.0.",
        r"encoder\.stem\.3\.": f"{_BACKBONE}.conv1.1.",
        r"encoder\.trunk\.": "net.visual_encoder.compression.",
        r"encoder\.projection\.0\.": "net.visual_fc.1.",
    }
    blocks = [
        f"{_BACKBONE}.layer{stage}.{block_index}"
        for stage, block_count in enumerate(RESNET_ARCHITECTURES[network].block_counts, 1)
        for block_index in range(block_count)
    ]
    for stem_index, block in enumerate(blocks, _FIRST_BLOCK_INDEX):
        rules[rf"encoder\.stem\.{stem_index}\.branch\.\d\.gate\."] = f"{block}.se.excite."
        rules[rf"encoder\.stem\.{stem_index}\.branch\."] = f"{block}.convs."
        rules[rf"encoder\.stem\.{stem_index}\.shortcut\."] = f"{block}.downsample."
    return rules


def _adapt_multion_shape(name: str, tensor: Tensor, expected_shape: torch.Size) -> Tensor:
    if tensor.dim() != 2:
        return tensor
    if name == "sensor_encoder.goal_embedding":
        return tensor[: expected_shape[0]]  # The oracle agents have a ninth row, which no goal selects.
    if name == "sensor_encoder.action_embedding":
        # multiON has no start token, and its first previous action is 0. This copy takes the token's row.
        return torch.cat([tensor[:1], tensor])
    return tensor


def _reorder_actions(weights: dict[str, Tensor], action_order: str) -> None:
    """Sort rows by internal action number, and move the start token from the first row to the last."""
    action_ids = [action_order.index(letter) for letter in ACTION_LETTERS]
    for name in ("actor.weight", "actor.bias"):
        weights[name] = weights[name][action_ids]
    if (embedding := weights.get("sensor_encoder.action_embedding")) is not None:
        weights["sensor_encoder.action_embedding"] = torch.cat([embedding[1:][action_ids], embedding[:1]])


def _reorder_projection(
    weights: dict[str, Tensor], encoder_name: str, feature_map_shape: tuple[int, ...]
) -> None:
    """The source flattens its feature map channels first, and auxnav channels last."""
    name = f"{encoder_name}.projection.0.weight"
    weights[name] = weights[name].unflatten(1, feature_map_shape).permute(0, 2, 3, 1).flatten(1)


def _reorder_oracle_map(weights: dict[str, Tensor], policy: Policy) -> None:
    """Account for the two differences in the map's use: its orientation, and its position in the RNN's input.

    multiON's window has the agent's heading down, and auxnav's has it up. The map's convolutions cover the
    window without padding or remainder, so rotating their kernels by 180° rotates their outputs exactly.
    """
    feature_map_shape = policy.map.get_submodule("encoder").feature_map_shape
    assert isinstance(feature_map_shape, tuple)
    for name, tensor in weights.items():
        if name.startswith("map.encoder.stem.") and name.endswith(".weight"):
            weights[name] = tensor.flip(2, 3)
    name = "map.encoder.projection.0.weight"
    weights[name] = weights[name].unflatten(1, feature_map_shape).flip(2, 3).flatten(1)
    _reorder_projection(weights, "map.encoder", feature_map_shape)

    name = next(name for name in weights if re.fullmatch(r"rnn\..*input_projection\..*weight", name))
    sizes = [policy.map.output_size, policy.sizes.visual, policy.sensor_encoder.output_size]
    map_columns, visual_columns, sensor_columns = weights[name].split(sizes, 1)
    weights[name] = torch.cat([visual_columns, map_columns, sensor_columns], 1)
