"""Neither batching nor worker processes change an episode's result."""

import os
from pathlib import Path

import pytest
import torch

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.configs.recipe import DataSettings, SimulatorSettings
from auxnav.local_eval import episode_workers
from auxnav.local_eval.evaluate import evaluate
from auxnav.local_eval.runners.baselines import GoalFollowerRunner
from auxnav.local_eval.runners.policy import PolicyRunner
from auxnav.local_eval.runners.rounding_probe import RoundingProbe
from auxnav.tasks.dataset_loading import load_split
from auxnav.tasks.environment import BatchedNavigationEnv

pytestmark = pytest.mark.usefixtures("workspace")


@pytest.fixture
def checkpoint():
    return load_checkpoint(Path("pretrained:pointnav"))


@pytest.fixture
def two_processes(monkeypatch):
    monkeypatch.setattr(episode_workers, "get_thread_count", lambda: 2)
    monkeypatch.setattr(episode_workers, "_MIN_STEP_LIMIT_PER_PROCESS", 1)


def split_episodes_by_parity(monkeypatch):
    """Leave the odd episodes to the worker, which would otherwise start too late to claim any."""
    original_run = episode_workers.run_episodes
    main_indices = []

    def run_even_episodes(runner, env, claim_episode):
        is_takeover = bool(main_indices)
        for result in original_run(
            runner, env, claim_episode=lambda index: (is_takeover or index % 2 == 0) and claim_episode(index)
        ):
            main_indices.append(result.episode_index)
            yield result

    monkeypatch.setattr(episode_workers, "run_episodes", run_even_episodes)
    return main_indices


def test_evaluate_in_processes_matches_full_padding(checkpoint, two_processes, monkeypatch):
    edition = checkpoint.edition.model_copy(update={"max_steps": 70})
    episodes = load_split(DataSettings(), "val", edition).sample_evenly(6)
    with monkeypatch.context() as patch:
        patch.setattr(RoundingProbe, "is_equivalent", lambda *_: False)
        expected = evaluate(PolicyRunner(checkpoint.build_policy()), edition, episodes).episodes
    assert len({record["steps"] for record in expected}) > 1  # Rows are compacted.

    main_indices = split_episodes_by_parity(monkeypatch)
    thread_count = torch.get_num_threads()
    actual = evaluate(PolicyRunner(checkpoint.build_policy()), edition, episodes, batch_size=2).episodes
    assert actual == expected
    assert sorted(main_indices) == [0, 2, 4]
    assert torch.get_num_threads() == thread_count


class CrashingRunner(GoalFollowerRunner):
    """Its copy terminates the worker that unpickles it."""

    def supports_workers(self, thread_count):
        return True

    def __reduce__(self):
        return os._exit, (3,)


def test_evaluate_takes_over_episodes_of_failed_worker(edition, two_processes, monkeypatch, caplog):
    edition = edition.model_copy(update={"max_steps": 10})
    episodes = load_split(DataSettings(), "val", edition).sample_evenly(6)
    expected = evaluate(GoalFollowerRunner(), edition, episodes).episodes
    split_episodes_by_parity(monkeypatch)
    assert evaluate(CrashingRunner(), edition, episodes, batch_size=2).episodes == expected
    assert "exited with status 3" in caplog.text


@pytest.mark.parametrize(("memory_gib", "expected_count"), [(4, 2), (1e-5, 1)])
def test_select_process_count_respects_memory_limit(edition, two_processes, memory_gib, expected_count):
    settings = SimulatorSettings(memory_gib=memory_gib)
    episodes = load_split(DataSettings(), "val", edition)
    env = BatchedNavigationEnv(edition, episodes, 2, ["depth"], simulation=settings)
    assert episode_workers.select_process_count(CrashingRunner(), env, settings) == expected_count


def test_rounding_probe_detects_layer_that_depends_on_row_count(checkpoint):
    def change_last_bit(module, arguments, output):
        return output.nextafter(output + 1) if len(output) == 8 else output

    policy = checkpoint.build_policy()
    policy.map.encoder[0].register_forward_hook(change_last_bit)
    probe = RoundingProbe(policy, 16)
    assert probe.is_equivalent(16, torch.get_num_threads())
    assert not probe.is_equivalent(8, torch.get_num_threads())
