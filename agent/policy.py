"""The recurrent actor-critic policy."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from auxnav.agent.encoders import Encoder, EncoderOutput
from auxnav.agent.localization import (
    ODOMETRY_FRAME,
    POSE_SIZE,
    OdometryPoseEstimator,
    build_pose_estimator,
    compute_goal_from_pose,
)
from auxnav.agent.maps import build_map
from auxnav.agent.maps.base import SpatialMap
from auxnav.agent.plugin_checks import check_plugins
from auxnav.agent.plugin_loader import PluginClasses, build_plugin
from auxnav.agent.plugins import EncoderSpec, MapSpec, RecurrentSpec
from auxnav.agent.preprocessing import PolicyInputs, Preprocessor
from auxnav.agent.presets import get_preset
from auxnav.agent.recurrent import RecurrentCore, build_recurrent_core
from auxnav.agent.sensor_encoders import SensorEncoder
from auxnav.agent.state import AgentState, Observations
from auxnav.common.errors import ConfigError
from auxnav.configs.constants import ACTION_COUNT, STOP
from auxnav.configs.edition import Camera, Edition
from auxnav.configs.plugin_settings import PluginSettings
from auxnav.configs.recipe import AgentSettings
from auxnav.configs.sensors import IMAGE_SENSOR_KEYS

_ACTOR_INIT_GAIN = 0.01
_CRITIC_INIT_GAIN = 1.0
_GOAL_GATE_INIT_STD = 0.7


class PolicyOutputs(NamedTuple):
    feature_map: Tensor  # (T, N, channels, height, width): the encoder's last spatial features.
    visual_embedding: Tensor  # (T, N, sizes.visual)
    belief: Tensor  # (T, N, sizes.belief): the recurrent state after each step.
    logits: Tensor  # (T, N, ACTION_COUNT)
    values: Tensor  # (T, N)


class FeatureSizes(NamedTuple):
    """The trailing shapes of the features that auxiliary tasks get. For a blind agent the first two are 0."""

    feature_map: tuple[int, ...]  # (channels, height, width)
    visual: int
    goal: int
    belief: int


class Policy(nn.Module):
    """Feeds the image, map and sensor embeddings to a recurrent core with linear actor and critic heads.

    The attribute names are the tensor names in checkpoints, and the order of construction determines the
    initial weights for a seed.
    """

    def __init__(
        self, settings: AgentSettings, edition: Edition, plugin_classes: PluginClasses | None = None
    ) -> None:
        """`plugin_classes` is the result of `import_plugins(settings)`. The policy imports no file itself."""
        super().__init__()
        self.plugin_classes = plugin_classes or {}
        self.settings = settings
        self.edition = edition
        self.preset = get_preset(settings.network)
        self.preprocessor = Preprocessor(settings, edition, self.preset.input_encoding)
        self.pose_estimator = build_pose_estimator(settings, edition)
        goal_size = self.preprocessor.goal_size

        self.encoder = self._build_image_encoder() if settings.sensors else None
        self.map = self._build_map()
        self.sensor_encoder = self._build_sensor_encoder()
        visual_size = self.encoder.output_size if self.encoder else 0
        rnn_input_size = visual_size + self.map.output_size + self.sensor_encoder.output_size
        self.rnn = self._build_recurrent_core(rnn_input_size)
        feature_map_shape = self.encoder.feature_map_shape if self.encoder else (0, 0, 0)
        self.sizes = FeatureSizes(feature_map_shape, visual_size, goal_size, self.rnn.state_size)

        self.actor = nn.Linear(settings.hidden_size, ACTION_COUNT)
        self.critic = nn.Linear(settings.hidden_size, 1)
        for head, gain in ((self.actor, _ACTOR_INIT_GAIN), (self.critic, _CRITIC_INIT_GAIN)):
            nn.init.orthogonal_(head.weight, gain)  # type: ignore[arg-type]
            nn.init.zeros_(head.bias)
        self.actor.bias.data[STOP] = self.preset.initial_stop_logit

        self.goal_gates = None
        if self.encoder and settings.goal_gates:
            gates = torch.randn(goal_size, self.encoder.grid_shape[0]) * _GOAL_GATE_INIT_STD
            self.goal_gates = nn.Parameter(gates)

        modules = {"encoder": self.encoder, "recurrent": self.rnn, "map": self.map}
        self._plugins = [module for key, module in modules.items() if module and key in self.plugin_classes]
        if self._plugins:
            self._set_plugin_mode(is_training=False)
            check_plugins(self, rnn_input_size)

    @property
    def sensors(self) -> tuple[str, ...]:
        """The keys of the observations that it reads in addition to `edition.vector_sensor_keys`."""
        uses_odometry = isinstance(self.pose_estimator, OdometryPoseEstimator)
        return (*(IMAGE_SENSOR_KEYS if uses_odometry else self.settings.sensors), *self.privileged_sensors)

    @property
    def privileged_sensors(self) -> tuple[str, ...]:
        """The keys of the observations that it reads and that the edition does not provide."""
        pose_sensors = ("gps", "compass") if self.settings.localization == "true-pose" else ()
        return (*self.map.privileged_sensors, *pose_sensors)

    @property
    def device(self) -> torch.device:
        return self.actor.weight.device

    def create_initial_state(self, batch_size: int) -> AgentState:
        """Return the state at the start of an episode, on the policy's device."""
        with self.device:
            return {
                "belief": torch.zeros(batch_size, self.sizes.belief),
                "previous_action": torch.zeros(batch_size, ACTION_COUNT),
                "pose": torch.zeros(batch_size, POSE_SIZE),
                **self.pose_estimator.create_initial_state(batch_size),
                **self.map.create_initial_state(batch_size),
            }

    def get_pixel_stride(self, camera: Camera) -> int:
        """Return the spacing of the pixels that it reads in `camera`'s frames."""
        uses_odometry = isinstance(self.pose_estimator, OdometryPoseEstimator)
        return 1 if uses_odometry else self.preprocessor.get_pixel_stride(camera)

    def resize_observations(self, observations: Observations) -> dict[str, Tensor]:
        """Reduce the camera's frames to the sizes that `step` needs. A second call changes nothing."""
        resized = self.preprocessor.resize_observations(observations)
        if isinstance(self.pose_estimator, OdometryPoseEstimator) and ODOMETRY_FRAME not in observations:
            resized[ODOMETRY_FRAME] = self.pose_estimator.odometry.build_frame(observations)
            for key in set(IMAGE_SENSOR_KEYS) - set(self.settings.sensors):
                del resized[key]
        return resized

    def forward(self, inputs: PolicyInputs, belief: Tensor, episode_starts: Tensor) -> PolicyOutputs:
        """Recompute the outputs for stored (T, N) `inputs`, without updating any map.

        `belief` is the (N, sizes.belief) recurrent state before the first step, and the (T, N) mask
        `episode_starts` is true at the first step of an episode.
        """
        flat_inputs = PolicyInputs(*(tensor.flatten(0, 1) for tensor in inputs))
        if torch.is_grad_enabled():
            self.prepare_update(flat_inputs.image)
        else:
            self._set_plugin_mode(is_training=False)
        features = self.encode_images(flat_inputs.image, flat_inputs.goal)
        return self._compute_outputs(flat_inputs, features, belief, episode_starts)

    def step(
        self, observations: Observations, state: AgentState, dtype: torch.dtype = torch.float32
    ) -> tuple[PolicyInputs, PolicyOutputs, AgentState]:
        """Process one step's `observations`. Return the (N,) inputs, the (1, N) outputs and the next state.

        Maps in `state` are modified in place. Pass the next state to `set_previous_action` once the actions
        are selected. `dtype` is that of the surrounding autocast.
        """
        self._set_plugin_mode(is_training=False)
        observations = self.resize_observations(observations)
        pose, estimator_state = self.pose_estimator.estimate_pose(observations, state)
        if self.edition.has_constant_goal:
            observations[self.edition.goal_sensor] = compute_goal_from_pose(pose)
        inputs = self.preprocessor.build_inputs(observations, state, pose)
        # Autocast would cast it anyway, and the cast image is smaller to store.
        image = inputs.image.to(dtype)
        features = self.encode_images(image, inputs.goal)
        with torch.autocast(pose.device.type, enabled=False):
            update = self.map.update_state(observations, inputs, features.feature_grid, pose, state)
        inputs = inputs._replace(image=image, map_inputs=update.map_inputs, map_readout=update.map_readout)
        episode_starts = torch.zeros_like(pose[None, :, 0], dtype=torch.bool)  # The caller resets `state`.
        outputs = self._compute_outputs(inputs, features, state["belief"], episode_starts)
        next_state = {**state, **estimator_state, **update.state, "belief": outputs.belief[0], "pose": pose}
        return inputs, outputs, next_state

    @staticmethod
    def set_previous_action(state: AgentState, actions: Tensor) -> AgentState:
        """Return a shallow copy of `state` that records the (N,) `actions`."""
        one_hot = actions[:, None] == torch.arange(ACTION_COUNT, device=actions.device)
        return {**state, "previous_action": one_hot.float()}

    def prepare_update(self, images: Tensor) -> None:
        """Call this before a pass with gradients over the (N, H, W, C) `images` of a training minibatch."""
        self._set_plugin_mode(is_training=True)
        if self.encoder:
            self.encoder.update_statistics(self._convert_for_encoder(images))

    def encode_images(self, images: Tensor, goals: Tensor) -> EncoderOutput:
        """Encode (N, H, W, C) `images`, gated by (N, sizes.goal) `goals`. A blind agent's result is empty."""
        if self.encoder:
            gates = None if self.goal_gates is None else 1 + goals @ self.goal_gates
            return self.encoder(self._convert_for_encoder(images), gates)
        empty = images.new_zeros(len(images), 0, 0, 0)
        return EncoderOutput(empty, empty, empty.flatten(1))

    def _compute_outputs(
        self, inputs: PolicyInputs, features: EncoderOutput, belief: Tensor, episode_starts: Tensor
    ) -> PolicyOutputs:
        """`inputs` and `features` have the leading axis T × N, and `episode_starts` is (T, N)."""

        def unflatten_time(tensor: Tensor) -> Tensor:
            return tensor.reshape(*episode_starts.shape, *tensor.shape[1:])

        embeddings = [
            features.embedding,
            self.map(inputs, features.feature_grid),
            self.sensor_encoder(inputs),
        ]
        rnn_inputs = torch.cat([embedding for embedding in embeddings if embedding.shape[1]], 1)
        beliefs = self.rnn(unflatten_time(rnn_inputs), belief, episode_starts)
        if beliefs.dtype != belief.dtype:  # A user's core may return the dtype of autocast.
            beliefs = beliefs.to(belief.dtype)
        with torch.autocast(beliefs.device.type, enabled=False):
            hidden = beliefs[..., : self.settings.hidden_size]
            logits = self.actor(hidden)
            values = self.critic(hidden)[..., 0]
        return PolicyOutputs(
            unflatten_time(features.feature_map), unflatten_time(features.embedding), beliefs, logits, values
        )

    def _convert_for_encoder(self, images: Tensor) -> Tensor:
        """A user's encoder receives the same range under every `agent.network`."""
        return self.preprocessor.convert_to_unit_range(images) if self.settings.encoder else images

    def _set_plugin_mode(self, is_training: bool) -> None:
        """Enable a user's dropout and batch statistics only in updates, so that episodes are independent."""
        for module in self._plugins:
            if module.training != is_training:
                module.train(is_training)

    def _build_map(self) -> SpatialMap:
        settings = self.settings
        camera = self.preprocessor.camera
        if not isinstance(settings.map, PluginSettings):
            return build_map(settings, self.edition, camera, self.encoder)
        grid_shape = self.encoder.grid_shape if self.encoder else (0, 0, 0)
        spec = MapSpec(camera, self.edition, settings.sensors, grid_shape, self.preprocessor.goal_size)
        return build_plugin("map", self.plugin_classes, settings.map, spec)

    def _build_recurrent_core(self, input_size: int) -> RecurrentCore:
        settings = self.settings
        if isinstance(settings.recurrent, PluginSettings):
            spec = RecurrentSpec(input_size, settings.hidden_size)
            return build_plugin("recurrent", self.plugin_classes, settings.recurrent, spec)
        cell_type = settings.recurrent or self.preset.recurrent_cell_type
        return build_recurrent_core(cell_type, input_size, settings.hidden_size, settings.recurrent_layers)

    def _build_image_encoder(self) -> Encoder:
        if self.settings.encoder:
            spec = EncoderSpec(
                self.preprocessor.image_shape, self.settings.sensors, self.settings.hidden_size
            )
            return build_plugin("encoder", self.plugin_classes, self.settings.encoder, spec)
        height = self.preprocessor.camera.height
        if height < self.preset.min_image_height:
            reason = (
                f"`agent.image_size` is {self.settings.image_size}, which gives an image height of {height}, "
                f"and the network {self.settings.network} needs at least {self.preset.min_image_height}"
            )
            raise ConfigError("recipe", reason, "Increase `agent.image_size`.")
        return self.preset.build_image_encoder(self.preprocessor.image_shape, self.settings)

    def _build_sensor_encoder(self) -> SensorEncoder:
        has_point_goal = self.edition.task_spec.has_point_goal
        encoder_class = self.preset.point_goal_encoder if has_point_goal else self.preset.goal_id_encoder
        return encoder_class(self.preprocessor.goal_size, self.preprocessor.motion_size)
