"""Computes the training speed from the lines of `metrics.jsonl`."""

from collections.abc import Mapping, Sequence

WARM_UP_UPDATE_COUNT = 2

_ESTIMATED_STEPS_PER_SECOND = 3000
_MIN_STEP_COUNT = 32_768  # four updates of `pointnav`

type Update = Mapping[str, float]


def estimate_step_count(seconds: float) -> int:
    """Return the `steps` of a `pointnav` run that takes about `seconds` and is long enough to time."""
    return max(round(seconds * _ESTIMATED_STEPS_PER_SECOND), _MIN_STEP_COUNT)


def compute_steps_per_second(first: Update, last: Update) -> float:
    return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])


def compute_run_rate(updates: Sequence[Update]) -> float:
    """Return the steps per second of a finished run, without its warm-up and its final validation."""
    return compute_steps_per_second(updates[WARM_UP_UPDATE_COUNT - 1], updates[-2])
