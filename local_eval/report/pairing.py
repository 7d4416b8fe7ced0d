"""Groups evaluations of the same episodes under the same rules, and computes their paired differences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from auxnav.common.text import format_quantity
from auxnav.configs.task_spec import get_task_spec
from auxnav.local_eval.report.run_loader import Run, StoredEvaluation
from auxnav.local_eval.schemas import ScoreSummary, StoredSummary
from auxnav.local_eval.summary import format_agent_name, summarize_scores
from auxnav.tasks.leakage import SEEN_SCENES_SUFFIX
from auxnav.tasks.measures import SCORE_KEYS

_GEODESIC_TOLERANCE_M = 0.01


class ComparisonEntry(NamedTuple):
    run_index: int
    evaluation: StoredEvaluation
    scores: ScoreSummary
    difference: ScoreSummary | None  # From the group's first entry, paired by episode.

    @property
    def name(self) -> str:
        summary = self.evaluation.summary
        suffix = SEEN_SCENES_SUFFIX if summary.dataset_name.endswith(SEEN_SCENES_SUFFIX) else ""
        return format_agent_name(self.evaluation.directory, summary.is_privileged) + suffix


class EvaluationGroup(NamedTuple):
    """Evaluations that can be paired by episode."""

    entries: list[ComparisonEntry]
    mismatch_note: str | None  # Why this group cannot be paired with the first group.

    @property
    def title(self) -> str:
        summary = self.entries[0].evaluation.summary
        dataset_name = summary.dataset_name.removesuffix(
            SEEN_SCENES_SUFFIX
        )  # The entry's name has the suffix.
        return (
            f"{format_quantity(summary.episode_count, 'episode')}, {dataset_name}, edition {summary.edition}"
        )

    @property
    def score_keys(self) -> tuple[str, ...]:
        return get_task_spec(self.entries[0].evaluation.summary.task).reported_metrics


def group_evaluations(runs: Sequence[Run]) -> list[EvaluationGroup]:
    """Partition the distinct evaluations of `runs` into groups, ordered by decreasing size."""
    evaluations_by_directory = {
        evaluation.directory.resolve(): (run_index, evaluation)
        for run_index, run in enumerate(runs)
        for evaluation in run.evaluations
    }
    partitions: list[list[ComparisonEntry]] = []
    for run_index, evaluation in evaluations_by_directory.values():
        records = [dict(episode) for episode in evaluation.episodes]
        scores = summarize_scores(records, evaluation.summary.scene_aliases)
        for entries in partitions:
            baseline = entries[0].evaluation
            if not _find_mismatch(baseline, evaluation):
                difference = _compute_paired_difference(baseline, evaluation)
                entries.append(ComparisonEntry(run_index, evaluation, scores, difference))
                break
        else:
            partitions.append([ComparisonEntry(run_index, evaluation, scores, None)])
    partitions.sort(key=len, reverse=True)

    groups = []
    for entries in partitions:
        first_entry = partitions[0][0]
        reason = _find_mismatch(first_entry.evaluation, entries[0].evaluation)
        note = f"Not paired with {first_entry.name}: {reason}." if reason else None
        groups.append(EvaluationGroup(entries, note))
    return groups


def _find_mismatch(baseline: StoredEvaluation, evaluation: StoredEvaluation) -> str | None:
    """Return the reason that two evaluations cannot be paired, if any. Digests take precedence over names."""
    expected = baseline.summary
    actual = evaluation.summary
    has_other_edition_name = expected.edition != actual.edition
    if _has_other_digest(expected, actual, "edition", default=has_other_edition_name):
        if has_other_edition_name:
            return f"the edition is {actual.edition}, not {expected.edition}"
        return "the rules differ"
    has_other_dataset_name = expected.dataset_name != actual.dataset_name
    has_other_episodes = _has_other_digest(expected, actual, "episodes", default=has_other_dataset_name)
    if has_other_episodes and has_other_dataset_name:
        return f"the dataset is {actual.dataset_name}, not {expected.dataset_name}"
    if expected.episode_count != actual.episode_count:
        return f"the episode count is {actual.episode_count:,}, not {expected.episode_count:,}"
    if has_other_episodes or _list_episode_keys(baseline) != _list_episode_keys(evaluation):
        return "the episodes differ"
    for baseline_episode, episode in zip(baseline.episodes, evaluation.episodes, strict=True):
        if abs(baseline_episode.shortest_path - episode.shortest_path) > _GEODESIC_TOLERANCE_M:
            return "the shortest paths differ, so the scenes or the episodes differ"
    return None


def _has_other_digest(expected: StoredSummary, actual: StoredSummary, key: str, default: bool) -> bool:
    """Return `default` if either summary lacks the digest `key`."""
    if key in expected.digests and key in actual.digests:
        return expected.digests[key] != actual.digests[key]
    return default


def _list_episode_keys(evaluation: StoredEvaluation) -> list[tuple[str, str]]:
    return [(episode.scene_id, episode.episode_id) for episode in evaluation.episodes]


def _compute_paired_difference(baseline: StoredEvaluation, evaluation: StoredEvaluation) -> ScoreSummary:
    records = []
    for baseline_episode, episode in zip(baseline.episodes, evaluation.episodes, strict=True):
        differences = {key: getattr(episode, key) - getattr(baseline_episode, key) for key in SCORE_KEYS}
        records.append({"scene_id": baseline_episode.scene_id, **differences})
    return summarize_scores(records, baseline.summary.scene_aliases, value_range=(-1, 1))
