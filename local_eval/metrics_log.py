"""Reads a training run's `metrics.jsonl`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from auxnav.common.errors import OutputError, translate_read_errors

METRICS_FILE_NAME = "metrics.jsonl"


def read_metrics(run_directory: Path) -> list[dict[str, Any]]:
    """Return one dictionary per update, each with `step` and `seconds`. A missing file gives no updates."""
    path = run_directory / METRICS_FILE_NAME
    updates = []
    hint = "Remove that line."
    with translate_read_errors(path, "metrics file", hint, OverflowError, error_type=OutputError):
        lines = path.read_bytes().rstrip().splitlines() if path.exists() else []
        for line_number, line in enumerate(lines, 1):
            try:
                update = dict(json.loads(line))
                updates.append({**update, "step": int(update["step"]), "seconds": float(update["seconds"])})
            except (ValueError, KeyError, TypeError) as error:
                # The last line is incomplete while training writes it, or if training was killed.
                if line_number < len(lines):
                    reason = f"line {line_number} is truncated or lacks `step` or `seconds`"
                    raise ValueError(reason) from error
    return updates
