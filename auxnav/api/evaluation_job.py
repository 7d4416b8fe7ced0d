"""One evaluation of a resolved agent: selects its episodes, runs them and writes the results."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from auxnav.api.agent_resolution import ResolvedAgent
from auxnav.api.lighting import resolve_lighting
from auxnav.common.contention import start_contention_monitor
from auxnav.common.errors import ConfigError, InputError
from auxnav.configs.recipe import DataSettings, SimulatorSettings
from auxnav.configs.validation import validate_settings
from auxnav.local_eval.evaluate import EvaluationResult, ObservationCallback, evaluate
from auxnav.local_eval.output_directory import build_directory_name, stage_evaluation
from auxnav.local_eval.overlay import Overlay
from auxnav.local_eval.writers import (
    write_observations,
    write_report,
    write_results,
    write_trajectories,
    write_videos,
)
from auxnav.tasks.dataset_loading import load_split
from auxnav.tasks.leakage import label_seen_scenes

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """The flags of `auxnav eval` that select the episodes and configure the simulator."""

    preset: str | None  # None selects the agent's dataset.
    split: str
    episode_file: Path | None
    scene_directory: Path | None
    max_episode_count: int | None
    seed: int
    backend: str
    device: str
    lighting: str | None  # None selects the recipe's.
    worker_count: int | None = None
    memory_gib: float = SimulatorSettings().memory_gib
    batch_size: int | None = None


class EvaluationJob:
    """The constructor validates `options` and reads the episodes."""

    def __init__(self, agent: ResolvedAgent, options: EvaluationOptions) -> None:
        self._agent = agent
        self._options = options
        self._recipe = agent.checkpoint.recipe if agent.checkpoint else None
        settings = {
            "backend": options.backend,
            "lighting": resolve_lighting(options.lighting, self._recipe, options.backend),
            "workers": options.worker_count,
            "memory_gib": options.memory_gib,
        }
        self._simulator_settings = validate_settings(SimulatorSettings, settings, "eval")
        data = agent.data
        if options.preset:
            if options.episode_file or options.scene_directory:
                reason = "a preset selects both the episodes and the scenes"
                raise ConfigError("eval", reason, "Omit the preset, or the episode file and scene directory.")
            data = validate_settings(DataSettings, {"preset": options.preset}, "eval")
        self._has_other_preset = (data.is_default, data.preset) != (agent.data.is_default, agent.data.preset)
        data = data.replace_paths(options.episode_file, options.scene_directory)
        self._episodes = load_split(data, options.split, agent.edition).sample_evenly(
            options.max_episode_count
        )
        if agent.checkpoint:
            self._episodes = label_seen_scenes(self._episodes, agent.checkpoint.training_scenes)

    @property
    def default_directory(self) -> Path:
        """An output directory named after the split and every non-default option that can change a score."""
        options = self._options
        lighting = self._simulator_settings.lighting
        settings = {
            "edition": self._agent.edition.name if self._agent.has_other_edition else None,
            "preset": options.preset if self._has_other_preset else None,
            "episodes": options.episode_file,
            "scenes": options.scene_directory,
            "backend": None if options.backend == "builtin" else options.backend,
            "lighting": None
            if lighting == resolve_lighting(None, self._recipe, options.backend)
            else lighting,
            "device": None if options.device == "auto" else options.device,
            "limit": options.max_episode_count,
            "seed": options.seed,
            "overrides": self._agent.metadata.get("overrides"),
        }
        return self._agent.results_directory / "eval" / build_directory_name(options.split, settings)

    def run_episodes(self, observation_callback: ObservationCallback | None = None) -> EvaluationResult:
        start_contention_monitor()
        options = self._options
        return evaluate(
            self._agent.runner,
            self._agent.edition,
            self._episodes,
            metadata={"seed": options.seed, "limit": options.max_episode_count, **self._agent.metadata},
            simulator_settings=self._simulator_settings,
            noise_seed=options.seed,
            batch_size=options.batch_size,
            device=options.device,
            checkpoint=self._agent.checkpoint,
            observation_callback=observation_callback,
        )

    def run_and_write(
        self,
        output_directory: Path,
        *,
        video_count: int = 0,
        video_size_px: tuple[int, int | None] | None = None,
        trajectory_count: int = 0,
        figure_format: str = "pdf",
        saves_observations: bool = False,
        archive_previous: bool = False,
    ) -> tuple[EvaluationResult, list[int]]:
        """Return the result, and the indices of the episodes that have videos.

        The directory's previous evaluation is replaced only on success.
        """
        overlay = self._build_overlay() if video_count else None
        with stage_evaluation(
            output_directory,
            has_report=True,
            has_observations=saves_observations,
            archive_previous=archive_previous,
        ) as staging_directory:
            save_observations = partial(write_observations, staging_directory)
            result = self.run_episodes(save_observations if saves_observations else None)
            video_indices = write_videos(
                staging_directory, result, video_count, output_directory, overlay, video_size_px
            )
            write_trajectories(staging_directory, result, trajectory_count, output_directory, figure_format)
            write_report(staging_directory, result, video_indices)
            write_results(staging_directory, result)
        return result, video_indices

    def _build_overlay(self) -> Overlay | None:
        """Return the source of the predictions and maps in videos, or None if the agent provides none."""
        if not self._agent.checkpoint:
            return None
        from auxnav.training.policy_visualizer import PolicyVisualizer

        try:
            return PolicyVisualizer(self._agent.checkpoint, self._agent.edition)
        except InputError as error:
            _logger.warning("The videos omit the agent's predictions: %s", error)
            return None
