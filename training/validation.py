"""Evaluates the policy on the val sample during training."""

from __future__ import annotations

import time
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from auxnav.agent.policy import Policy
from auxnav.local_eval.diagnosis import describe_suppressed_stop
from auxnav.local_eval.episode_loop import run_episodes
from auxnav.local_eval.runners.policy import PolicyRunner
from auxnav.local_eval.schemas import get_score
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.measures import SCORE_KEYS
from auxnav.training.distributed import DistributedContext
from auxnav.training.signals import SignalHandler


class ValidationResult(NamedTuple):
    metrics: dict[str, float]  # `val/SCORE` and `time/validating`
    notes: list[str]  # diagnostics of the scores


def validate_policy(
    policy: Policy, env: BatchedNavigationEnv, signal_handler: SignalHandler
) -> ValidationResult | None:
    """Evaluate a float32 copy of `policy` with the edition's camera, as `auxnav eval` does.

    The scores cover the episodes of all ranks. Return None if any rank received a termination signal.
    """
    start_time = time.perf_counter()
    with torch.random.fork_rng(devices=[]):
        policy_copy = Policy(policy.settings, policy.edition, policy.plugin_classes)
        runner = PolicyRunner(policy_copy)
    policy_copy.load_state_dict(policy.state_dict())
    runner.attach_environment(env)

    rank_records = []
    with closing(env):  # Idle workers would keep their scenes in memory.
        for episode_result in run_episodes(runner, env):
            rank_records.append(episode_result.record)
            if signal_handler.signal_number:
                break
    if signal_handler.gather_signal_number():
        return None

    records_by_rank = DistributedContext.get_current().all_gather_object(rank_records)
    records = [record for gathered_records in records_by_rank for record in gathered_records]
    metrics = {
        f"val/{key}": float(np.mean([get_score(record, key) for record in records])) for key in SCORE_KEYS
    }
    notes = describe_suppressed_stop(records, policy.edition, policy.settings.stop_confidence)
    metrics["time/validating"] = time.perf_counter() - start_time
    return ValidationResult(metrics, notes)
