"""Notes on the causes of a low score. They are stored in summary.json and displayed with the scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from auxnav.common.text import format_quantity
from auxnav.configs.compatibility import list_rule_changes
from auxnav.configs.constants import ACTION_LETTERS, STOP
from auxnav.configs.edition import Edition
from auxnav.local_eval.episode_loop import EpisodeResult
from auxnav.local_eval.failure_modes import FAILURE_DESCRIPTIONS, SUCCESS, classify_outcome
from auxnav.local_eval.schemas import EpisodeRecord
from auxnav.tasks.episodes import Episodes

if TYPE_CHECKING:
    from auxnav.agent.checkpoint import Checkpoint

_LOW_SUCCESS = 0.25  # Below this Success, a note names the most frequent failure mode.
_MIN_FRACTION_WITHOUT_STOP = 0.25
_MIN_FLOOR_CHANGE_M = 1.5


def diagnose_scores(
    results: Sequence[EpisodeResult],
    edition: Edition,
    episodes: Episodes,
    checkpoint: Checkpoint | None,
    plans_on_one_floor: bool,
) -> list[str]:
    """Return the notes for `results`, which are in the order of `episodes`. Perfect Success has none.

    `plans_on_one_floor` is the `AgentRunner` attribute of that name.
    """
    records = [result.record for result in results]
    is_success = np.array([record["success"] for record in records], bool)
    if is_success.all():
        return []
    notes = []
    if is_success.mean() < _LOW_SUCCESS:
        notes.append(_describe_failure_mode(results, edition, episodes))
    if checkpoint:
        notes += describe_edition_changes(checkpoint.edition, edition)
        notes += describe_suppressed_stop(records, edition, checkpoint.recipe.agent.stop_confidence)
    if plans_on_one_floor:
        notes += _describe_other_floors(is_success, episodes)
    return notes


def describe_edition_changes(training_edition: Edition, edition: Edition) -> Iterator[str]:
    """Yield notes on how the rules of `edition` differ from those under which an agent was trained."""
    if changes := "; ".join(list_rule_changes(training_edition, edition)):
        yield f"The agent was trained under {training_edition.name}, not {edition.name}: {changes}."
    if edition.success_distance < training_edition.success_distance:
        yield (
            f"The agent learned to stop within {training_edition.success_distance:g} m of a goal, "
            f"and must now be within {edition.success_distance:g} m. Train it under {edition.name}."
        )


def describe_suppressed_stop(
    records: Sequence[EpisodeRecord], edition: Edition, stop_confidence: float
) -> list[str]:
    """Return one note if `stop_confidence` may have suppressed STOP in many episodes, and otherwise none."""
    count = sum(ACTION_LETTERS[STOP] not in record["actions"] for record in records)
    if stop_confidence == 0 or count < max(_MIN_FRACTION_WITHOUT_STOP * len(records), 1):
        return []
    action_name = edition.task_spec.stop_action_name
    return [
        f"The agent never called {action_name} in {count:,} of {format_quantity(len(records), 'episode')}. "
        f"`agent.stop_confidence` suppresses {action_name} at a probability below {stop_confidence:g}: "
        "compare with `auxnav eval AGENT agent.stop_confidence=0`."
    ]


def _describe_failure_mode(results: Sequence[EpisodeResult], edition: Edition, episodes: Episodes) -> str:
    counts = Counter(
        classify_outcome(
            result.record,
            result.path,
            edition,
            episodes.goal_counts[result.episode_index],
            result.path_estimate,
        )
        for result in results
    )
    del counts[SUCCESS]
    ((failure_mode, count),) = counts.most_common(1)
    description = FAILURE_DESCRIPTIONS[failure_mode]
    return (
        f'{count:,} of {format_quantity(len(results), "episode")} failed as "{failure_mode}". {description}'
    )


def _describe_other_floors(is_success: np.ndarray, episodes: Episodes) -> Iterator[str]:
    """Yield a note if a failed episode has a goal on another floor."""
    is_goal = np.arange(episodes.object_positions.shape[1]) < episodes.goal_counts[:, None]
    heights_m = episodes.object_positions[..., 1] - episodes.start_positions[:, 1:2]  # (N, K)
    mask = np.abs(heights_m * is_goal).max(1) > _MIN_FLOOR_CHANGE_M
    if not is_success[mask].all():
        yield (
            f"In {mask.sum():,} of {format_quantity(len(mask), 'episode')} a goal is on another floor, and "
            f"the agent's map classifies stairs as obstacles. Their Success is {is_success[mask].mean():.3f}."
        )
