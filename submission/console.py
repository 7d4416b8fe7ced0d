"""Formats the status lines of `auxnav rehearse` and `auxnav push`."""

from __future__ import annotations

from collections.abc import Mapping

from auxnav.configs.edition import load_edition
from auxnav.tasks.measures import SCORE_TITLES

BYTES_PER_GIB = 1 << 30
_LABEL_WIDTH = 11


def print_status(label: str, message: str) -> None:
    print(label.ljust(_LABEL_WIDTH) + message, flush=True)


def format_scores(scores: Mapping[str, float], edition_name: str) -> str:
    keys = load_edition(edition_name).reported_metrics
    return ", ".join(f"{SCORE_TITLES[key]} {scores[key]:.3f}" for key in keys if key in scores)


def format_size(size_bytes: int) -> str:
    return f"{size_bytes / BYTES_PER_GIB:.2f} GiB"
