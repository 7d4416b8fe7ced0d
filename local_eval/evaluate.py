"""Evaluates an agent on a set of episodes. It returns records, which `writers` can store."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, cast

import numpy as np

from auxnav.common.progress import track_progress
from auxnav.configs.edition import Edition
from auxnav.configs.edition_digest import serialize_edition_for_digest
from auxnav.configs.recipe import SimulatorSettings
from auxnav.configs.sensors import IMAGE_SENSOR_KEYS
from auxnav.local_eval.device import select_device
from auxnav.local_eval.diagnosis import diagnose_scores
from auxnav.local_eval.episode_loop import EpisodeResult, run_episodes
from auxnav.local_eval.episode_workers import run_episodes_in_processes, select_process_count
from auxnav.local_eval.runners.base import AgentRunner
from auxnav.local_eval.schemas import SUMMARY_FORMAT, EpisodeRecord, EvaluationSummary
from auxnav.local_eval.summary import find_scene_aliases, summarize_scores
from auxnav.local_eval.top_down_map import TopDownMapBuilder
from auxnav.simulator.habitat import get_installed_version
from auxnav.tasks.environment import BatchedNavigationEnv, Observations
from auxnav.tasks.episode_validation import find_off_navmesh_episodes
from auxnav.tasks.episodes import Episodes
from auxnav.tasks.geodesics import require_scorable_episodes

if TYPE_CHECKING:
    from auxnav.agent.checkpoint import Checkpoint

DEFAULT_BATCH_SIZE = 64
DEFAULT_GPU_BATCH_SIZE = 256
_BATCH_SIZE_WITH_OBSERVATIONS = 4  # One episode's observations can take 200 MB.

_DIGEST_LENGTH = 16
_DIGEST_FIXED_POINT_SCALE = 1000
_RECORDED_PACKAGES = ("auxnav", "numba", "numpy", "torch")

type ObservationCallback = Callable[[int, Sequence[Observations]], None]


@dataclass(frozen=True, eq=False, repr=False)
class EvaluationResult:
    """`summary` and `episodes` are the results. The other fields are inputs of the report and the videos."""

    summary: EvaluationSummary
    episode_results: list[EpisodeResult]  # In the order of `dataset`, without observations.
    edition: Edition
    dataset: Episodes
    simulator_settings: SimulatorSettings
    agent_sensors: tuple[str, ...]
    map_builder: TopDownMapBuilder  # Reuses the evaluation's navmeshes, which are slow to load and check.

    @property
    def episodes(self) -> list[EpisodeRecord]:
        """The lines of episodes.jsonl."""
        return [result.record for result in self.episode_results]


def evaluate(
    runner: AgentRunner,
    edition: Edition,
    episodes: Episodes,
    *,
    metadata: Mapping[str, object] | None = None,
    simulator_settings: SimulatorSettings | None = None,
    noise_seed: int = 0,
    batch_size: int | None = None,
    device: str = "cpu",
    checkpoint: Checkpoint | None = None,
    observation_callback: ObservationCallback | None = None,
) -> EvaluationResult:
    """Run each of `episodes` once under `edition`. No result file is written.

    Args:
        metadata: Values for the optional keys of `EvaluationSummary`, which identify the agent.
        noise_seed: The seed of the edition's noise, unless the runner replays a recording that has its own.
        batch_size: The number of concurrent episodes in each process. It does not change any result.
        device: "cpu", "cuda" or "auto".
        checkpoint: The source of the runner's policy. It enables the notes on that agent's limitations.
        observation_callback: Called when an episode ends, with its index and its observations after the
            reset and after each action, RGB and depth included. The evaluator then releases them.
    """
    settings = simulator_settings or SimulatorSettings()
    keep_observations = observation_callback is not None
    gpu = select_device(device, runner, edition, episodes, settings, keep_observations)
    batch_size = batch_size or _get_default_batch_size(gpu is not None, keep_observations)
    env_count = min(batch_size, runner.max_batch_size or batch_size, len(episodes))
    sensors = {*runner.sensors, *IMAGE_SENSOR_KEYS} if keep_observations else set(runner.sensors)
    if runner.recorded_noise_seed is not None:
        noise_seed = runner.recorded_noise_seed
    create_env = partial(
        BatchedNavigationEnv,
        edition,
        episodes,
        env_count,
        sensors,
        simulation=settings,
        noise_seed=noise_seed,
    )

    with ExitStack() as stack:
        # The episode checks and the maps query the CPU's simulator, also in a GPU evaluation.
        cpu_env = stack.enter_context(closing(create_env()))
        require_scorable_episodes(cpu_env.simulator, edition, episodes)
        env = stack.enter_context(closing(create_env(device=gpu))) if gpu else cpu_env
        runner.attach_environment(env)
        process_count = 1 if gpu or keep_observations else select_process_count(runner, env, settings)
        if process_count > 1:
            finished_episodes = run_episodes_in_processes(runner, env, create_env, process_count)
        else:
            finished_episodes = run_episodes(runner, env, keep_observations)
        stack.enter_context(closing(finished_episodes))
        results = _collect_results(finished_episodes, len(episodes), observation_callback)
        # Free the meshes, since `map_builder` keeps a reference to the simulator.
        env.simulator.scene_pool.set_resident_scenes([])
        off_navmesh_count = len(find_off_navmesh_episodes(cpu_env.simulator, episodes))

    records = [result.record for result in results]
    scene_aliases = find_scene_aliases(episodes)
    notes = diagnose_scores(results, edition, episodes, checkpoint, runner.plans_on_one_floor)
    notes += runner.explain_scores(records, edition)
    summary = {
        "format": SUMMARY_FORMAT,
        "edition": edition.name,
        "task": edition.task,
        **summarize_scores(records, scene_aliases),
        "scene_aliases": scene_aliases,
        "notes": notes,
        **(metadata or {}),
        "privileged": runner.is_privileged,
        "edition_settings": edition.model_dump(mode="json"),
        "data": episodes.dataset_name,
        "episode_file": str(episodes.file),
        "digests": _compute_digests(edition, episodes),
        "backend": settings.backend,
        "lighting": settings.lighting,
        "versions": _get_versions(settings),
        "device": "cuda" if gpu else "cpu",
        "off_navmesh_episodes": off_navmesh_count,
    }
    if edition.noise.is_enabled:
        summary["noise_seed"] = noise_seed
    if env.sensor_noise and env.sensor_noise.depth_table_name:
        summary["depth_noise_table"] = env.sensor_noise.depth_table_name
    return EvaluationResult(
        summary=cast(EvaluationSummary, summary),
        episode_results=results,
        edition=edition,
        dataset=episodes,
        simulator_settings=settings,
        agent_sensors=runner.sensors,
        map_builder=TopDownMapBuilder(cpu_env),
    )


def _get_default_batch_size(uses_gpu: bool, keep_observations: bool) -> int:
    if keep_observations:
        return _BATCH_SIZE_WITH_OBSERVATIONS
    return DEFAULT_GPU_BATCH_SIZE if uses_gpu else DEFAULT_BATCH_SIZE


def _collect_results(
    finished_episodes: Iterable[EpisodeResult],
    episode_count: int,
    observation_callback: ObservationCallback | None,
) -> list[EpisodeResult]:
    """Return the results in the order of their episodes, without their observations."""
    results = []
    for result in track_progress(finished_episodes, "Evaluating", episode_count):
        if observation_callback is not None:
            observation_callback(result.episode_index, tuple(result.observations))
            result.observations.clear()
        results.append(result)
    return sorted(results, key=lambda result: result.episode_index)


def _compute_digests(edition: Edition, episodes: Episodes) -> dict[str, str]:
    """Identify the rules and the episodes by content, since their names can be reused."""
    columns = (
        episodes.start_positions,
        episodes.start_yaws,
        episodes.goal_counts,
        episodes.object_positions,
        episodes.categories,
    )
    # Rounded, since another machine's trigonometric functions may differ in the last bit.
    fixed_point_columns = [np.rint(column.astype(float) * _DIGEST_FIXED_POINT_SCALE) for column in columns]
    contents = {
        "edition": serialize_edition_for_digest(edition),
        "episodes": b"".join(column.astype("<i8").tobytes() for column in fixed_point_columns),
    }
    return {key: hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH] for key, content in contents.items()}


def _get_versions(settings: SimulatorSettings) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    versions.update({package: version(package) for package in _RECORDED_PACKAGES})
    if settings.backend == "habitat":
        versions["habitat-sim"] = get_installed_version()
    return versions
