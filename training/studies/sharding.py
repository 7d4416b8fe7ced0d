"""Partitions a study's runs among independent commands, such as the tasks of a job array."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from auxnav.common.errors import ConfigError
from auxnav.training.studies.results import RunResult


class Shard(NamedTuple):
    shard_index: int
    shard_count: int

    def select_runs(self, results: Sequence[RunResult]) -> list[RunResult]:
        """Return this shard's `results`, in their order. The selection ignores which runs are finished.

        Arms differ in cost, so each arm's seeds are distributed round-robin.
        """
        names = [result.name for result in sorted(results, key=lambda result: result.arm)]
        selected_names = set(names[self.shard_index :: self.shard_count])
        return [result for result in results if result.name in selected_names]


def parse_shard(text: str) -> Shard:
    """Parse the value of `--shard`, which is INDEX/COUNT."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        reason = f"expected INDEX/COUNT with 0 <= INDEX < COUNT, but found `{text}`"
        raise ConfigError("--shard", reason, "Number the shards from 0, as `sbatch --array=0-3` does for 4.")
    return Shard(int(match[1]), int(match[2]))
