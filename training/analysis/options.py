"""The arguments of every analysis."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from auxnav.training.analysis.run_groups import Arm

_DEFAULT_EPISODE_COUNT = 250  # Desai (2021) counts collisions in this many episodes.


class AnalysisOptions(NamedTuple):
    arms: list[Arm]
    work_directory: Path  # for outputs other than the table and the figure
    max_episode_count: int | None  # `--limit`
    job_count: int | None
    initialize_worker: Callable[[], None]  # called once in each training process
    log: Callable[[str], None]  # prints one progress line

    @property
    def val_episode_count(self) -> int:
        return self.max_episode_count or _DEFAULT_EPISODE_COUNT
