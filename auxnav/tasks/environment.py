"""The batched environment that training, evaluation and `make_env` share."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from auxnav.common.array_namespace import Array, Device, get_array_namespace
from auxnav.common.coordinates import compute_distance_and_bearing, project_to_agent_frame, wrap_angle
from auxnav.configs.constants import ORACLE_MAP, STOP
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import RewardSettings, SimulatorSettings, TrainingOverrides
from auxnav.configs.sensors import IMAGE_SENSOR_KEYS
from auxnav.simulator.array_backend import (
    SKIPPED_SCENE,
    Mask,
    assign_masked,
    cast_array,
    compact_rows,
    invalidate_cuda_graphs,
    make_range,
    make_zeros,
    to_device,
    where_rows,
)
from auxnav.simulator.backends import open_simulator
from auxnav.tasks.actuation import ActuationModel, NoiselessActuation, NoisyActuation
from auxnav.tasks.color_jitter import ColorJitter
from auxnav.tasks.custom_label import LabelSpec
from auxnav.tasks.episode_tensors import build_episode_tensors
from auxnav.tasks.episodes import Episodes
from auxnav.tasks.fog_of_war import FogOfWar
from auxnav.tasks.geodesics import get_goal_geodesics
from auxnav.tasks.labels import get_labels
from auxnav.tasks.measures import compute_scores, compute_soft_scores
from auxnav.tasks.noise.random_keys import ACTUATION_STREAM, NoiseKeys
from auxnav.tasks.noise.sensor_noise import SensorNoise
from auxnav.tasks.rewards import RewardFunction, Transition, build_reward_terms, has_visibility_terms
from auxnav.tasks.task import FOG_OF_WAR_SENSOR, get_task

if TYPE_CHECKING:
    from auxnav.tasks.simulator_state import SimulatorState

Observations = dict[str, Array]

_COLLISION_TOLERANCE_M2 = 1e-5  # habitat-sim's, on the squared length of a move.
# habitat-lab keeps the previous geodesic distance while `np.allclose` holds with these tolerances.
_POSITION_ABSOLUTE_TOLERANCE_M = 1e-4
_POSITION_RELATIVE_TOLERANCE = 1e-5


class StepResult(NamedTuple):
    """Each field has the shape (N,). As with Gymnasium's `TimeLimit`, a step may terminate and truncate."""

    rewards: Array
    terminated: Array  # The last goal was found, or a STOP failed.
    truncated: Array  # The step limit was reached.
    done: Array  # `terminated | truncated`


class BatchedNavigationEnv:
    """Runs one episode in each of `env_count` environments. Methods act on the N rows `env_indices`.

    The public state arrays have a row per environment. They are privileged: labels and the oracle read them,
    and an agent must not.
    """

    def __init__(
        self,
        edition: Edition,
        episodes: Episodes | None,
        env_count: int,
        sensors: Collection[str] = (),
        image_size: int | None = None,
        reward: RewardSettings | None = None,
        overrides: TrainingOverrides | None = None,
        rng: np.random.Generator | None = None,
        simulation: SimulatorSettings | None = None,
        device: Device = None,
        noise_seed: int = 0,
    ) -> None:
        """Open the simulator and allocate the state.

        Args:
            episodes: None if `set_episodes` is called later, as by an `EpisodeIterator`.
            sensors: The optional sensors to compute: "rgb", "depth", ORACLE_MAP and FOG_OF_WAR_SENSOR.
            image_size: The image width in pixels. None keeps the edition's.
            rng: The generator of the brightness, exposure and color jitter.
            device: The torch device of all arrays, or None for NumPy arrays.
            noise_seed: With the episode, it determines the edition's noise.
        """
        reward = reward or RewardSettings()
        self.edition = edition
        self.task = get_task(edition.task)
        self.device = device
        self.env_indices: Array = make_range(env_count, device)
        self.camera = edition.camera.resize_to_width(image_size)
        self._sensors = sensors
        self._overrides = overrides or TrainingOverrides()
        self._rng = rng or np.random.default_rng(0)
        self._labels = get_labels(edition.task)
        self._actuation: ActuationModel = NoiselessActuation(edition.embodiment)
        if edition.noise.actuation != "none":
            self._actuation = NoisyActuation(edition.embodiment, edition.noise, device)

        has_fog_of_war = self.task.has_hidden_goals and (
            has_visibility_terms(reward) or FOG_OF_WAR_SENSOR in sensors or ORACLE_MAP in sensors
        )
        reward_terms = build_reward_terms(reward, has_fog_of_war)
        self._reward_function = RewardFunction(reward_terms, use_float64=has_fog_of_war)
        image_keys = [key for key in IMAGE_SENSOR_KEYS if key in sensors]
        if has_fog_of_war and image_keys == ["rgb"]:
            image_keys.append("depth")  # The fog of war detects the visible objects in the depth image.
        simulation = simulation or SimulatorSettings()
        self.noise_keys = NoiseKeys(noise_seed, env_count, device) if edition.noise.is_enabled else None
        self.sensor_noise = None
        if self.noise_keys and set(edition.noise.noisy_sensors) & set(image_keys):
            self.sensor_noise = SensorNoise(edition, self.camera, image_keys, self.noise_keys, device)
        render_camera = self.sensor_noise.render_camera if self.sensor_noise else self.camera
        self.simulator = open_simulator(simulation, edition, render_camera, image_keys)

        self.episode_index = make_zeros(env_count, int, device)  # A row of `episodes` and `episode_tensors`.
        self.position = make_zeros((env_count, 3), np.float32, device)
        self.yaw = make_zeros(env_count, float, device)
        self.step_count = make_zeros(env_count, int, device)
        self.found_goal_count = make_zeros(env_count, int, device)
        self.just_found_goal = make_zeros(env_count, bool, device)  # On the latest step.
        self.collided: Array = make_zeros(env_count, bool, device)  # On the latest step.
        self.geodesic_distance_m: Array = make_zeros(env_count, np.float32, device)  # To the current goal.
        self.waypoint = make_zeros((env_count, 3), np.float32, device)  # One step along the shortest path.
        self._collision_count = make_zeros(env_count, int, device)
        self._path_length_m = make_zeros(env_count, float, device)
        self._path_length_to_last_goal_m = make_zeros(env_count, float, device)
        self._geodesic_origin = make_zeros((env_count, 3), np.float32, device)
        self._brightness = make_zeros(env_count, float, device)
        self._color_jitter = None
        if "rgb" in sensors and (self._overrides.exposure_jitter or self._overrides.color_jitter):
            self._color_jitter = ColorJitter(self._overrides, self._rng, env_count, device)
        self.fog_of_war = FogOfWar(self.simulator, self.episode_index) if has_fog_of_war else None
        if episodes is not None:
            self.set_episodes(episodes)

    def set_episodes(self, episodes: Episodes) -> None:
        """Replace the table that `episode_index` and `start_episodes` refer to."""
        self.episodes = episodes
        self.episode_tensors = build_episode_tensors(episodes, self.simulator, self.device)
        invalidate_cuda_graphs(self.device)
        brightness = np.ones(len(episodes))
        if jitter := self._overrides.brightness_jitter:
            brightness += jitter * self._rng.uniform(-1, 1, len(episodes))
        self._episode_brightness = to_device(brightness, self.device)
        if self._color_jitter:
            self._color_jitter.sample_episode_gains(len(episodes))
        if self.fog_of_war:
            self.fog_of_war.set_episodes(episodes, self.episode_tensors)
        if self.noise_keys:
            self.noise_keys.set_episodes(episodes)

    def set_pixel_stride(self, stride: int) -> None:
        """Allow the images to have only the pixels `[stride // 2 :: stride, stride // 2 :: stride]`."""
        # Depth noise reads neighboring pixels, so its input is always the full frame.
        (self.sensor_noise or self.simulator).set_pixel_stride(stride)

    def close(self) -> None:
        self.simulator.close()

    def start_episodes(self, env_indices: Array, episode_indices: Array, reset_mask: Mask = None) -> None:
        """Start the episodes `episode_indices` in `env_indices`, in the rows where `reset_mask` is true."""
        reset_mask, env_indices, episode_indices = compact_rows(reset_mask, env_indices, episode_indices)
        initial_values = (
            (self.episode_index, episode_indices),
            (self.position, self.episode_tensors.start_positions[episode_indices]),
            (self.yaw, self.episode_tensors.start_yaws[episode_indices]),
            (self._brightness, self._episode_brightness[episode_indices]),
            # `False` converts to the zero of every dtype without promoting it.
            (self.step_count, False),
            (self.found_goal_count, False),
            (self.just_found_goal, False),
            (self.collided, False),
            (self._collision_count, False),
            (self._path_length_m, False),
            (self._path_length_to_last_goal_m, False),
        )
        for array, values in initial_values:
            assign_masked(array, env_indices, reset_mask, values)
        self._update_geodesics(env_indices, reset_mask)
        if self._color_jitter:
            self._color_jitter.start_episodes(env_indices, episode_indices, reset_mask)
        if self.noise_keys:
            self.noise_keys.start_episodes(env_indices, episode_indices, reset_mask)
        if self.fog_of_war:
            positions = self.position[env_indices]
            self.fog_of_war.start_episodes(env_indices, reset_mask, positions, self.yaw[env_indices])

    def step(self, env_indices: Array, actions: Array, is_enabled: Mask = None) -> StepResult:
        """Take the (N,) `actions`.

        Where `is_enabled` is false, the state does not change and the result is undefined.
        """
        transition = self._apply_actions(env_indices, actions, is_enabled)
        goal_counts = self.episode_tensors.goal_counts[self.episode_index[env_indices]]
        terminated = self.found_goal_count[env_indices] == goal_counts
        if not self._overrides.continue_after_wrong_stop:
            terminated |= transition.is_failed_stop
        truncated = self.step_count[env_indices] >= (self._overrides.max_steps or self.edition.max_steps)
        done = terminated | truncated
        if self.task.spec.has_multiple_goals:
            self._update_geodesics(env_indices, transition.is_successful_stop & ~done)
        return StepResult(self._reward_function(transition), terminated, truncated, done)

    def get_observations(self, env_indices: Array, is_enabled: Mask = None) -> Observations:
        """Return each sensor's readings. On a device, images are empty where `is_enabled` is false."""
        episodes = self.episode_tensors.select_rows(self.episode_index[env_indices])
        positions = self.position[env_indices]
        yaws = self.yaw[env_indices]
        objects = self.task.get_object_instances(self.edition, episodes, self._brightness[env_indices])
        scene_indices = where_rows(is_enabled, episodes.scene_indices, SKIPPED_SCENE)
        images = self.simulator.render(scene_indices, positions, yaws, objects)
        if self._color_jitter:
            images["rgb"] = self._color_jitter.apply_gains(images["rgb"], env_indices)
        observations = images
        if self.sensor_noise:
            observations = self.sensor_noise.add_noise(images, env_indices, self.step_count[env_indices])
        gps = project_to_agent_frame(positions - episodes.start_positions, episodes.start_yaws)
        observations["gps"] = cast_array(get_array_namespace(yaws).stack(gps, 1), np.float32)
        observations["compass"] = cast_array(wrap_angle(yaws - episodes.start_yaws)[:, None], np.float32)
        observations |= self.task.observe_goal(self, env_indices, positions, yaws)
        if self.fog_of_war and "depth" in observations:
            depth = (
                self.sensor_noise.get_true_depth(images["depth"]) if self.sensor_noise else images["depth"]
            )
            self.fog_of_war.detect_objects_in_depth(
                env_indices, positions, yaws, depth, self.camera, self.edition.cylinder_radius
            )
        if self.fog_of_war and ORACLE_MAP in self._sensors:
            observations[ORACLE_MAP] = self.fog_of_war.render_oracle_map(env_indices, positions, yaws)
        return observations

    def compute_label(self, label: LabelSpec, observations: Observations) -> Array:
        """Return `label` for all environments, whose current observations are `observations`."""
        if isinstance(label, str):
            return self._labels[label].compute(self, observations)
        return label.compute_values(self)

    @cached_property
    def simulator_state(self) -> SimulatorState:
        """The view that a `CustomLabel` receives. The first access imports torch."""
        from auxnav.tasks.simulator_state import SimulatorState

        return SimulatorState(self)

    def compute_episode_metrics(self, env_indices: Array, done: Mask = None) -> dict[str, Array]:
        """Return the scores and statistics of finished episodes. Rows where `done` is false are undefined."""
        episodes = self.episode_tensors.select_rows(self.episode_index[env_indices])
        episodes = episodes._replace(scene_indices=self.get_scene_indices(env_indices, done))
        goal_geodesics_m = get_goal_geodesics(self.simulator, self.edition, episodes)
        scores = compute_scores(
            goal_geodesics_m,
            self.found_goal_count[env_indices],
            self._path_length_to_last_goal_m[env_indices],
        )
        shortest_paths_m = cast_array(goal_geodesics_m, float).sum(1)
        if self.edition.has_soft_spl:
            distances_m = self.geodesic_distance_m[env_indices]
            scores |= compute_soft_scores(shortest_paths_m, distances_m, self._path_length_m[env_indices])
        return {
            **scores,
            "steps": self.step_count[env_indices],
            "collisions": self._collision_count[env_indices],
            "path_length": self._path_length_m[env_indices],
            "shortest_path": shortest_paths_m,
            "final_position": self.position[env_indices],
        }

    def get_scene_indices(self, env_indices: Array, mask: Mask = None) -> Array:
        """Return each environment's index in the scene pool, or SKIPPED_SCENE where `mask` is false."""
        scene_indices = self.episode_tensors.scene_indices[self.episode_index[env_indices]]
        return where_rows(mask, scene_indices, SKIPPED_SCENE)

    def get_goal_indices(self, env_indices: Array) -> Array:
        """Return the current goal's index in its episode. Unlike MultiON's goal sensor, it does not lag."""
        last_indices = self.episode_tensors.goal_counts[self.episode_index[env_indices]] - 1
        return get_array_namespace(env_indices).minimum(self.found_goal_count[env_indices], last_indices)

    def get_goal_positions(self, env_indices: Array) -> Array:
        goal_indices = self.get_goal_indices(env_indices)
        return self.episode_tensors.object_positions[self.episode_index[env_indices], goal_indices]

    def is_goal_known(self, env_indices: Array) -> Array:
        """Return whether an agent with perfect memory could know where its current goal is."""
        return self.task.is_goal_known(self, env_indices)

    def is_at_goal(self, env_indices: Array) -> Array:
        """Return whether STOP would succeed."""
        return self.task.is_within_success_distance(self.edition, self.geodesic_distance_m[env_indices])

    def _apply_actions(self, env_indices: Array, actions: Array, is_enabled: Mask) -> Transition:
        """Update the state, except for the geodesic to the goal that follows a successful STOP."""
        required_fields = self._reward_function.required_fields
        optional_fields = {}
        previous_distance_m = self.geodesic_distance_m[env_indices]
        if "was_goal_known" in required_fields:
            optional_fields["was_goal_known"] = self.is_goal_known(env_indices)
        if "heading_improvement_rad" in required_fields:
            previous_error_rad = self._compute_heading_error(env_indices)
        if "traveled_distance_m" in required_fields:
            previous_path_length_m = self._path_length_m[env_indices]

        actions = where_rows(is_enabled, actions, STOP)
        is_moving = actions != STOP
        is_stopping = where_rows(is_enabled, ~is_moving, False)
        self._move_agents(*compact_rows(is_moving, env_indices, actions))
        self.collided[env_indices] &= is_moving
        self._collision_count[env_indices] += self.collided[env_indices]
        self.step_count[env_indices] += is_moving | is_stopping
        is_successful_stop = is_stopping & self.is_at_goal(env_indices)
        assign_masked(self.just_found_goal, env_indices, is_enabled, is_successful_stop)
        self.found_goal_count[env_indices] += is_successful_stop
        path_length_m = self._path_length_m[env_indices]
        assign_masked(self._path_length_to_last_goal_m, env_indices, is_successful_stop, path_length_m)

        if "heading_improvement_rad" in required_fields:
            error_rad = self._compute_heading_error(env_indices)
            optional_fields["heading_improvement_rad"] = previous_error_rad - error_rad
        if "traveled_distance_m" in required_fields:
            optional_fields["traveled_distance_m"] = path_length_m - previous_path_length_m
        if self.fog_of_war:
            optional_fields["revealed_cell_count"] = self.fog_of_war.update_visibility(
                env_indices, self.position[env_indices], self.yaw[env_indices]
            )
        return Transition(
            previous_distance_m=previous_distance_m,
            distance_m=self.geodesic_distance_m[env_indices],
            is_successful_stop=is_successful_stop,
            is_failed_stop=is_stopping & ~is_successful_stop,
            **optional_fields,
        )

    def _compute_heading_error(self, env_indices: Array) -> Array:
        """Return the absolute angle in radians between the heading and the waypoint, or 0 at the goal."""
        offsets = self.waypoint[env_indices] - self.position[env_indices]
        _, bearings_rad = compute_distance_and_bearing(offsets, self.yaw[env_indices])
        return abs(bearings_rad) * ~self.is_at_goal(env_indices)

    def _move_agents(self, is_moving: Mask, env_indices: Array, actions: Array) -> None:
        """As in Habitat, a turn also queries the navmesh, which may snap the start position onto it."""
        starts = self.position[env_indices]
        keys = None
        if self.noise_keys:
            keys = self.noise_keys.derive_step_keys(
                env_indices, self.step_count[env_indices], ACTUATION_STREAM
            )
        motion = self._actuation.compute_motion(actions, self.yaw[env_indices], keys)
        targets = starts + motion.translation_m
        scene_indices = self.get_scene_indices(env_indices, is_moving)
        ends = self.simulator.move_along_navmesh(scene_indices, starts, targets)
        squared_distances = ((ends - starts) ** 2).sum(1)
        intended_squared_distances = ((targets - starts) ** 2).sum(1)
        self.collided[env_indices] = squared_distances + _COLLISION_TOLERANCE_M2 < intended_squared_distances
        self._path_length_m[env_indices] += get_array_namespace(env_indices).sqrt(squared_distances)
        self.position[env_indices] = ends
        self.yaw[env_indices] += motion.rotation_rad
        tolerances_m = _POSITION_ABSOLUTE_TOLERANCE_M + _POSITION_RELATIVE_TOLERANCE * abs(ends)
        has_moved = (abs(ends - self._geodesic_origin[env_indices]) > tolerances_m).any(1)
        self._update_geodesics(env_indices, has_moved)

    def _update_geodesics(self, env_indices: Array, mask: Mask) -> None:
        """Recompute the distance and the waypoint to the current goal, in the rows where `mask` is true."""
        mask, env_indices = compact_rows(mask, env_indices)
        if not len(env_indices):
            return
        scene_indices = self.get_scene_indices(env_indices, mask)
        positions = self.position[env_indices]
        goals = self.get_goal_positions(env_indices)
        distances_m, waypoints = self.simulator.find_paths(scene_indices, positions, goals)
        if self.edition.search_from_goal:
            distances_m, _ = self.simulator.find_paths(scene_indices, goals, positions)
        assign_masked(self._geodesic_origin, env_indices, mask, positions)
        assign_masked(self.geodesic_distance_m, env_indices, mask, distances_m)
        assign_masked(self.waypoint, env_indices, mask, waypoints)
