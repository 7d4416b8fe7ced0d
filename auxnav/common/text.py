"""Formats values for messages."""

from __future__ import annotations


def format_quantity(count: int, noun: str) -> str:
    """Return `count` and the singular `noun`, with an "s" unless `count` is 1: "1,000 episodes"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
