"""Shares the episodes of a CPU evaluation between processes, since a step's small operators thread poorly.

Processes claim episodes and publish results through files in a temporary directory. The main process runs
episodes too, so it never waits for a worker to start.
"""

from __future__ import annotations

import logging
import math
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, closing
from pathlib import Path

from auxnav.common.allocator import reuse_freed_memory
from auxnav.common.threads import get_thread_count, use_thread_count
from auxnav.configs.recipe import SimulatorSettings
from auxnav.local_eval.episode_loop import EpisodeResult, run_episodes
from auxnav.local_eval.runners.base import AgentRunner
from auxnav.simulator.builtin import BuiltinSimulator
from auxnav.simulator.worker import Worker
from auxnav.tasks.environment import BatchedNavigationEnv

_MAX_PROCESS_COUNT = 16  # Each takes about 0.5 GiB, besides its scenes.
# The sum of the episodes' step limits that repays the seconds in which a worker starts.
_MIN_STEP_LIMIT_PER_PROCESS = 75_000
_POLL_INTERVAL_SECONDS = 0.05

_logger = logging.getLogger(__name__)

type EnvFactory = Callable[[], BatchedNavigationEnv]


class _EpisodeExchange:
    """The claims and results of all processes, in a private `directory`."""

    def __init__(self, directory: Path) -> None:
        self._claim_directory = directory / "claims"
        self._result_directory = directory / "results"
        self._claim_directory.mkdir()
        self._result_directory.mkdir()

    def claim_episode(self, episode_index: int) -> bool:
        """Return True for exactly one caller."""
        try:
            (self._claim_directory / str(episode_index)).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def publish_result(self, result: EpisodeResult) -> None:
        path = self._claim_directory / f"{result.episode_index}.pickle"
        path.write_bytes(pickle.dumps(result))
        path.rename(self._result_directory / path.name)

    def collect_results(self) -> Iterator[EpisodeResult]:
        """Yield the results that were published since the previous call."""
        for path in self._result_directory.iterdir():
            yield pickle.loads(path.read_bytes())
            path.unlink()


def select_process_count(runner: AgentRunner, env: BatchedNavigationEnv, settings: SimulatorSettings) -> int:
    """Return the number of processes, this one included, for the episodes of `env`, which is on the CPU."""
    episodes = env.episodes
    process_count = min(
        get_thread_count(),
        _MAX_PROCESS_COUNT,
        math.ceil(len(episodes) / len(env.env_indices)),
        len(episodes) * env.edition.max_steps // _MIN_STEP_LIMIT_PER_PROCESS,
    )
    if process_count < 2 or not isinstance(env.simulator, BuiltinSimulator):
        return 1
    # Each process may load every scene, and all copies together must fit in the memory limit.
    scene_pool = env.simulator.scene_pool
    scene_pool.set_resident_scenes(scene_pool.register_scenes(episodes.scene_list[:1]).tolist())
    if dataset_bytes := env.simulator.max_scene_bytes * len(episodes.scene_list):
        process_count = min(process_count, int(settings.memory_gib * 2**30 / dataset_bytes))
    if process_count < 2 or not runner.supports_workers(get_thread_count() // process_count):
        return 1
    return process_count


def run_episodes_in_processes(
    runner: AgentRunner, env: BatchedNavigationEnv, create_env: EnvFactory, process_count: int
) -> Generator[EpisodeResult]:
    """Like `run_episodes`. `create_env` must be picklable, and return an environment like `env`."""
    missing_indices = set(range(len(env.episodes)))
    with closing(_share_episodes(runner, env, create_env, process_count)) as results:
        for result in results:
            missing_indices.remove(result.episode_index)
            yield result
            if not missing_indices:
                return
    # A worker has failed. If the cause is an invalid input, this process raises the same error.
    yield from run_episodes(runner, env, claim_episode=missing_indices.__contains__)


def _share_episodes(
    runner: AgentRunner, env: BatchedNavigationEnv, create_env: EnvFactory, process_count: int
) -> Generator[EpisodeResult]:
    """Yield the results of all processes, until every worker has returned or failed."""
    thread_count = max(get_thread_count() // process_count, 1)
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="auxnav-eval-"))
        exchange = _EpisodeExchange(Path(directory))
        futures = [
            stack.enter_context(closing(Worker("an evaluation worker"))).submit_call(
                env.episodes.file, _run_worker, runner, create_env, exchange, thread_count
            )
            for _ in range(process_count - 1)
        ]
        stack.enter_context(use_thread_count(thread_count))
        for result in run_episodes(runner, env, claim_episode=exchange.claim_episode):
            yield result
            yield from exchange.collect_results()
        while wait(futures, _POLL_INTERVAL_SECONDS).not_done:
            yield from exchange.collect_results()
        yield from exchange.collect_results()
        for error in filter(None, (future.exception() for future in futures)):
            _logger.warning("The main process takes over the episodes of a failed worker: %s", error)


def _run_worker(
    runner: AgentRunner, create_env: EnvFactory, exchange: _EpisodeExchange, thread_count: int
) -> None:
    reuse_freed_memory()
    with use_thread_count(thread_count), closing(create_env()) as env:
        runner.attach_environment(env)
        for result in run_episodes(runner, env, claim_episode=exchange.claim_episode):
            exchange.publish_result(result)
