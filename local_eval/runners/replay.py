"""Replays the actions of an `episodes.jsonl`."""

from __future__ import annotations

import json
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from auxnav.common.errors import AgentError, translate_read_errors
from auxnav.common.text import format_quantity
from auxnav.configs.config_files import list_builtin_configs
from auxnav.configs.constants import ACTION_LETTERS, STOP
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.validation import diff_configs
from auxnav.local_eval.runners.base import AgentRunner
from auxnav.local_eval.schemas import EPISODES_FILE_NAME, SUMMARY_FILE_NAME, EpisodeRecord
from auxnav.tasks.environment import BatchedNavigationEnv, Observations
from auxnav.tasks.episodes import Episodes

_POSITION_TOLERANCE_M = 0.05
_PROGRESS_TOLERANCE = 1e-3
# Under other values of these edition keys, the same actions give another trajectory or other goals.
_MOTION_KEYS = ("task", "body", "noise")

# A line of the replay file. It has `scene_id`, `episode_id`, `actions`, and any other keys of a record.
type _Recording = dict[str, Any]


class ReplayRunner(AgentRunner):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._recordings_by_episode: dict[tuple[str, str], deque[_Recording]] = defaultdict(deque)
        self._recordings: list[_Recording] = []  # In the order of `env.episodes`.
        hint = "Each line needs `scene_id`, `episode_id`, and `actions` in the letters F, L, R and S."
        with translate_read_errors(path, "replay file", hint, error_type=AgentError):
            for line_number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
                if line.strip():
                    self._add_recording(line, line_number)
        summary = _read_summary(path)
        self._recorded_edition = _get_recorded_edition(summary)
        noise_seed = summary.get("noise_seed")
        self.recorded_noise_seed = noise_seed if isinstance(noise_seed, int) else None

    def _add_recording(self, line: str, line_number: int) -> None:
        try:
            recording = json.loads(line)
            actions = recording["actions"]
            key = (str(recording["scene_id"]), str(recording["episode_id"]))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"line {line_number} is truncated or lacks a key") from error
        if not isinstance(actions, str) or not set(actions) <= set(ACTION_LETTERS):
            raise ValueError(f"line {line_number} has an unknown action")
        self._recordings_by_episode[key].append(recording)

    def attach_environment(self, env: BatchedNavigationEnv) -> None:
        episodes = env.episodes
        changes = self._list_edition_changes(env.edition, _MOTION_KEYS)
        # Sensor noise does not move the agent.
        if changes := [change for change in changes if not change.startswith(("`noise.rgb", "`noise.depth"))]:
            name = self._recorded_edition["name"]
            reason = (
                f"the actions were recorded under the edition {name}, not {env.edition.name}: {changes[0]}"
            )
            raise AgentError(self._path, reason, f"Use --edition {name}, with the same episodes.")
        self._recordings = [self._pop_recording(episodes, index) for index in range(len(episodes))]
        stop_letter = ACTION_LETTERS[STOP]
        for episode_index, recording in enumerate(self._recordings):
            actions = recording["actions"]
            if not actions.endswith(stop_letter) and len(actions) < env.edition.max_steps:
                reason = f"the actions for {episodes.describe_episode(episode_index)} end before the episode"
                raise AgentError(self._path, reason, f"Append {stop_letter} to them.")

    def _list_edition_changes(self, edition: Edition, keys: Sequence[str]) -> list[str]:
        """Compare only `keys`, and only those that the recording specifies."""
        settings = edition.model_dump(mode="json")
        changes = []
        for key in keys:
            if key in self._recorded_edition and key in settings:
                changes += diff_configs(self._recorded_edition[key], settings[key], key)
        return changes

    def _pop_recording(self, episodes: Episodes, episode_index: int) -> _Recording:
        """Episodes with the same scene and id consume their recordings in file order."""
        key = (episodes.scene_ids[episode_index], episodes.episode_ids[episode_index])
        if not self._recordings_by_episode[key]:
            reason = f"the file has no actions for {episodes.describe_episode(episode_index)}"
            raise AgentError(self._path, reason, "Use the episodes and the --limit of the recording.")
        return self._recordings_by_episode[key].popleft()

    def act(
        self, env: BatchedNavigationEnv, env_indices: np.ndarray, observations: Observations
    ) -> np.ndarray:
        steps = zip(env.episode_index[env_indices], env.step_count[env_indices], strict=True)
        letters = [self._recordings[episode_index]["actions"][step] for episode_index, step in steps]
        return np.array([ACTION_LETTERS.index(letter) for letter in letters])

    def has_finished(self, env: BatchedNavigationEnv, env_indices: np.ndarray) -> np.ndarray:
        """A recording may end on a successful FOUND before the last goal. The episode keeps its Progress."""
        action_counts = [len(self._recordings[index]["actions"]) for index in env.episode_index[env_indices]]
        return env.step_count[env_indices] == action_counts

    def explain_scores(self, records: Sequence[EpisodeRecord], edition: Edition) -> list[str]:
        diverged_count = sum(map(_has_diverged, self._recordings, records))
        if not diverged_count:
            return []
        keys = [key for key in self._recorded_edition if key != "name"]
        if changes := self._list_edition_changes(edition, keys):
            reason = (
                f"The actions were recorded under {self._recorded_edition['name']}: {'; '.join(changes)}."
            )
        else:
            reason = "Their edition, episode file, scenes or backend differ from the recording's."
        return [
            f"{diverged_count:,} of {format_quantity(len(records), 'episode')} "
            f"ended differently from the recording. {reason}"
        ]


def _read_summary(path: Path) -> dict[str, Any]:
    """Return the optional summary.json next to an evaluation's episodes.jsonl, or an empty mapping."""
    if path.name == EPISODES_FILE_NAME:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(path.with_name(SUMMARY_FILE_NAME).read_bytes()))
    return {}


def _get_recorded_edition(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the edition keys that are known from `summary`."""
    with suppress(ValueError, KeyError, TypeError):
        if "edition_settings" not in summary and summary["edition"] in list_builtin_configs("edition"):
            return load_edition(summary["edition"]).model_dump(mode="json")
        settings = {
            "name": summary["edition"],
            "task": summary["task"],
            **summary.get("edition_settings", {}),
        }
        with suppress(
            ValueError
        ):  # Validation adds the defaults of the keys that are newer than the summary.
            return Edition.model_validate(settings).model_dump(mode="json")
        return settings
    return {}


def _has_diverged(recording: _Recording, record: EpisodeRecord) -> bool:
    """Compare the final position and Progress. Return False if `recording` lacks them."""
    with suppress(KeyError, TypeError, ValueError):
        distance_m = math.dist(recording["final_position"], record["final_position"])
        has_same_progress = math.isclose(
            recording["progress"], record["progress"], abs_tol=_PROGRESS_TOLERANCE
        )
        return distance_m > _POSITION_TOLERANCE_M or not has_same_progress
    return False
