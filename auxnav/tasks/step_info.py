"""The entries of a Gymnasium `info` that describe the current observation: labels, pose and ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import overload

import numpy as np
from numpy.typing import DTypeLike

from auxnav.common.array_namespace import Array, is_on_host
from auxnav.common.errors import ConfigError
from auxnav.configs.edition import Edition
from auxnav.simulator.array_backend import to_host
from auxnav.tasks.custom_label import CustomLabel, LabelSpec, index_labels
from auxnav.tasks.environment import BatchedNavigationEnv, Observations
from auxnav.tasks.labels import get_labels, list_label_names
from auxnav.tasks.measures import SCORE_KEYS

type Info = dict[str, Array]

# The other keys of `info`, including those that Gymnasium's and Stable-Baselines3's wrappers add.
_RESERVED_KEYS = (
    *SCORE_KEYS,
    *("steps", "collisions", "path_length", "shortest_path", "final_position", "episode_id", "scene_id"),
    *("is_success", "episode", "final_obs", "final_info", "terminal_observation"),
)


class DeferredStrings(Sequence[str]):
    """`strings[indices]` for a tensor of `indices`. Only reading an element synchronizes with the device."""

    def __init__(self, strings: np.ndarray, indices: Array) -> None:
        self._strings = strings
        self._indices = indices

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...
    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        return np.asarray(self)[index]  # type: ignore[return-value]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        self._indices = to_host(self._indices)
        return np.asarray(self._strings[self._indices], dtype)

    def __repr__(self) -> str:
        return repr(np.asarray(self).tolist())


def parse_labels(labels: Sequence[LabelSpec], edition: Edition) -> Mapping[str, LabelSpec]:
    """Check `make_env`'s argument `labels`, and return its elements by name."""
    builtin_labels = get_labels(edition.task)
    hint = f"Pass a list of `CustomLabel`s and of names from: {', '.join(builtin_labels)}."
    if isinstance(labels, str | CustomLabel):
        raise ConfigError("make_env", "`labels` is a single label", hint)
    for label in labels:
        if not (isinstance(label, CustomLabel) or (isinstance(label, str) and label in builtin_labels)):
            raise ConfigError("make_env", f"{edition.task_spec.display_name} has no label {label!r}", hint)
    return index_labels(labels, [*list_label_names(), *_RESERVED_KEYS, *edition.reported_metrics])


def build_step_info(
    env: BatchedNavigationEnv, labels: Mapping[str, LabelSpec], observations: Observations
) -> Info:
    """Return `labels`, `pose`, `episode_id` and `scene_id` for all environments, with their `_KEY` masks."""
    info = {"pose": env.compute_label("pose", observations)}
    for name, label in labels.items():
        values = env.compute_label(label, observations)
        # A label may be the environment's own array, which the next step overwrites.
        info[name] = values.copy() if is_on_host(values) else values.clone()
    for key, strings in (("episode_id", env.episodes.episode_ids), ("scene_id", env.episodes.scene_ids)):
        if env.device is None:
            info[key] = strings[env.episode_index]
        else:
            info[key] = DeferredStrings(strings, env.episode_index.clone())
    return info | {f"_{key}": env.env_indices >= 0 for key in info}
