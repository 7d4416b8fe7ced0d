"""The number formats of console output, HTML reports, tables and figures."""

from __future__ import annotations

from collections.abc import Sequence

_SI_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def format_si_number(value: float) -> str:
    """Format `value` with an SI prefix if its magnitude is at least 1000: 1500000 is "1.5M"."""
    for unit, prefix in _SI_PREFIXES:
        if abs(value) >= unit:
            return f"{value / unit:g}{prefix}"
    return f"{value:g}"


def format_step_count(step_count: float, digit_count: int = 4) -> str:
    """Round `step_count` to `digit_count` significant digits, and format it with an SI prefix."""
    return format_si_number(float(f"{step_count:.{digit_count}g}"))


def format_score(score: float, is_signed: bool = False) -> str:
    """Format `score` with three decimals. Set `is_signed` for a difference of scores."""
    return f"{score:+.3f}" if is_signed else f"{score:.3f}"


def format_interval(bounds: Sequence[float], is_signed: bool = False) -> str:
    lower, upper = bounds
    return f"{format_score(lower, is_signed)} to {format_score(upper, is_signed)}"
