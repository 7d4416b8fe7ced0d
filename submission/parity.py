"""Compares an exported agent with its checkpoint, episode by episode."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from auxnav.agent.policy import Policy
from auxnav.common.text import format_quantity
from auxnav.configs.recipe import SimulatorSettings
from auxnav.local_eval.evaluate import evaluate
from auxnav.local_eval.output_directory import stage_evaluation
from auxnav.local_eval.runners.policy import PolicyRunner
from auxnav.local_eval.schemas import EpisodeRecord, get_score
from auxnav.local_eval.writers import write_results
from auxnav.submission.runtime_runner import RuntimeRunner
from auxnav.tasks.episodes import Episodes
from auxnav.tasks.measures import SCORE_KEYS

MIN_AGREEMENT = 0.999
SCORE_TOLERANCE = 0.01
_ROUNDING_MARGIN = 1e-9


class ParityResult(NamedTuple):
    episode_count: int
    step_count: int  # The steps at which both agents had the same observations.
    divergences: list[str]  # The first differing action of each episode that has one.
    scores: dict[str, float]
    checkpoint_scores: dict[str, float]

    @property
    def agreement(self) -> float:
        return 1 - len(self.divergences) / self.step_count

    def describe_mismatch(self) -> str | None:
        """Return None if the actions and the scores agree within the tolerances."""
        if self.agreement < MIN_AGREEMENT:
            return (
                f"{self}, which is below {MIN_AGREEMENT:.1%}; the first difference is {self.divergences[0]}"
            )
        # In a small sample, one action that differs through rounding can change a whole episode's score.
        tolerance = max(SCORE_TOLERANCE, 1 / self.episode_count)
        for key, score in self.scores.items():
            if abs(score - self.checkpoint_scores[key]) > tolerance + _ROUNDING_MARGIN:
                return f"{key} is {score:.3f}, and the checkpoint's is {self.checkpoint_scores[key]:.3f}"
        return None

    def __str__(self) -> str:
        equal_count = self.step_count - len(self.divergences)
        return (
            f"{equal_count:,} of {self.step_count:,} actions ({self.agreement:.3%}) are the checkpoint's, "
            f"over {format_quantity(self.episode_count, 'episode')}"
        )


def compare_records(
    records: Sequence[EpisodeRecord], checkpoint_records: Sequence[EpisodeRecord]
) -> ParityResult:
    """The simulator is deterministic, so the observations are equal up to the first differing action."""
    equal_count = 0
    divergences = []
    for record, checkpoint_record in zip(records, checkpoint_records, strict=True):
        actions = record["actions"]
        expected_actions = checkpoint_record["actions"]
        step = _measure_common_prefix(actions, expected_actions)
        equal_count += step
        if actions != expected_actions:
            divergences.append(
                f"{actions[step : step + 1]} for {expected_actions[step : step + 1]} "
                f"at step {step} of episode {record['episode_id']} in {record['scene_id']}"
            )
    return ParityResult(
        episode_count=len(records),
        step_count=equal_count + len(divergences),
        divergences=divergences,
        scores=_compute_mean_scores(records),
        checkpoint_scores=_compute_mean_scores(checkpoint_records),
    )


def _measure_common_prefix(first: str, second: str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(first), len(second)))


def _compute_mean_scores(records: Sequence[EpisodeRecord]) -> dict[str, float]:
    keys = [key for key in (*SCORE_KEYS, "softspl") if key in records[0]]
    return {key: sum(get_score(record, key) for record in records) / len(records) for key in keys}


def compare_with_checkpoint(
    exported_runner: RuntimeRunner,
    policy: Policy,
    seed: int,
    episodes: Episodes,
    simulator_settings: SimulatorSettings,
    output_directory: Path | None = None,
) -> ParityResult:
    """Evaluate both agents. With `output_directory`, store the results in its image/ and checkpoint/."""
    records = []
    for name, runner in (("image", exported_runner), ("checkpoint", PolicyRunner(policy, seed))):
        result = evaluate(
            runner,
            exported_runner.edition,
            episodes,
            metadata={"agent": name, "seed": seed},
            simulator_settings=simulator_settings,
            noise_seed=seed,
        )
        if output_directory:
            with stage_evaluation(output_directory / name) as staging_directory:
                write_results(staging_directory, result)
        records.append(result.episodes)
    return compare_records(*records)
