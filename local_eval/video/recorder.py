"""Renders video frames by replaying an evaluated episode's actions, so recording cannot change a score."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from itertools import repeat

import numpy as np
from PIL import Image

from auxnav.agent.predictions import ACTION_NAMES
from auxnav.common.errors import InputError
from auxnav.configs.constants import ACTION_LETTERS, STOP
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import SimulatorSettings
from auxnav.local_eval.episode_loop import EpisodeResult
from auxnav.local_eval.failure_modes import classify_outcome
from auxnav.local_eval.overlay import Overlay
from auxnav.local_eval.schemas import get_score
from auxnav.local_eval.top_down_map import TopDownMapBuilder
from auxnav.local_eval.video.compositor import FrameCompositor
from auxnav.local_eval.video.mp4 import FRAMES_PER_SECOND
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.episodes import Episodes
from auxnav.tasks.measures import SCORE_TITLES

_logger = logging.getLogger(__name__)

# Tried in order for each video, since a scene may lack textures or, for a blind agent, a mesh.
_CAMERA_SETS = (("rgb", "depth"), ("depth",), ())


class VideoRecorder:
    """Replays episodes in its own environment. A camera that cannot be rendered is omitted with a warning."""

    def __init__(
        self,
        edition: Edition,
        episodes: Episodes,
        settings: SimulatorSettings,
        overlay: Overlay,
        agent_sensors: Collection[str],
        noise_seed: int = 0,
    ) -> None:
        self._edition = edition
        self._episodes = episodes
        self._noise_seed = noise_seed
        # Flat lighting changes no frame that an agent observed; it only makes lit scenes renderable.
        is_builtin = settings.backend == "builtin"
        self._settings = settings.model_copy(update={"lighting": "flat"}) if is_builtin else settings
        self._overlay = overlay
        self._agent_sensors = agent_sensors
        self._envs_by_cameras: dict[tuple[str, ...], BatchedNavigationEnv] = {}
        self._logged_warnings: set[str] = set()

    def close(self) -> None:
        for env in self._envs_by_cameras.values():
            env.close()

    def render_frames(self, result: EpisodeResult, agent_title: str) -> Iterator[Image.Image]:
        """Yield one frame before each action, then the final frame for one second."""
        edition = self._edition
        env = self._load_episode(result.episode_index)
        title = f"{agent_title}, {env.episodes.describe_episode(0)}, {env.episodes.dataset_name}"
        top_down_map = TopDownMapBuilder(env).build_map(0, result.path)
        compositor = FrameCompositor(
            top_down_map, self._overlay, title, self._agent_sensors, result.path_estimate
        )
        action_names = {**ACTION_NAMES, STOP: edition.task_spec.stop_action_name}

        env.start_episodes(env.env_indices, np.array([0]))
        previous_action = STOP
        for action in map(ACTION_LETTERS.index, result.record["actions"]):
            yield compositor.render_frame(env, previous_action, action_names[action])
            env.step(env.env_indices, np.array([action]))
            previous_action = action
        outcome = classify_outcome(
            result.record, result.path, edition, env.episodes.goal_counts[0], result.path_estimate
        )
        score = get_score(result.record, edition.primary_metric)
        status = f"{outcome}, {SCORE_TITLES[edition.primary_metric]} {score:.2f}"
        yield from repeat(compositor.render_frame(env, previous_action, status), FRAMES_PER_SECOND)

    def _load_episode(self, episode_index: int) -> BatchedNavigationEnv:
        """Return an environment with only this episode, and with as many cameras as its scene allows."""
        for cameras in _CAMERA_SETS[:-1]:
            try:
                return self._load_with_cameras(episode_index, cameras)
            except InputError as error:
                self._log_warning_once(f"A video lacks its {cameras[0]} camera: {error}")
        return self._load_with_cameras(episode_index, _CAMERA_SETS[-1])

    def _load_with_cameras(self, episode_index: int, cameras: tuple[str, ...]) -> BatchedNavigationEnv:
        if cameras not in self._envs_by_cameras:
            sensors = {*cameras, *self._overlay.sensors}
            env = BatchedNavigationEnv(
                self._edition, None, 1, sensors, simulation=self._settings, noise_seed=self._noise_seed
            )
            self._envs_by_cameras[cameras] = env
        env = self._envs_by_cameras[cameras]
        env.set_episodes(self._episodes.select_rows(np.array([episode_index])))
        env.simulator.scene_pool.set_resident_scenes([int(env.episode_tensors.scene_indices[0])])
        return env

    def _log_warning_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            _logger.warning(message)
