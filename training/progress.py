"""The progress bar of a training run."""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import NamedTuple, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from auxnav.training.training_state import TrainingState

_LINE_INTERVAL_SECONDS = 30
_RATE_WINDOW_UPDATE_COUNT = 200
_BAR_WIDTH = 12


class _RateSample(NamedTuple):
    step: int
    elapsed_seconds: float


class _ErrorSuppressingStream:
    """An unbuffered text stream that ignores write errors, so that a closed terminal cannot end training."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.encoding = stream.encoding

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, text: str) -> int:
        with suppress(OSError):
            print(text, end="", file=self._stream, flush=True)
        return len(text)

    def flush(self) -> None:
        pass


@contextmanager
def open_progress_bar(
    state: TrainingState, total_steps: int, metric_name: str, is_visible: bool
) -> Iterator[Callable[[], None]]:
    """Yield a function that displays `state`. If stderr is not a terminal, it prints periodic lines."""
    stream = cast(TextIO, _ErrorSuppressingStream(sys.stderr))
    console = Console(file=stream, quiet=not is_visible, highlight=False, soft_wrap=True)
    samples = deque([_RateSample(state.step, state.elapsed_seconds)], maxlen=_RATE_WINDOW_UPDATE_COUNT)
    last_line_seconds = -math.inf
    columns = (BarColumn(bar_width=_BAR_WIDTH), TextColumn("{task.description}"))
    with Progress(*columns, console=console, auto_refresh=False, disable=not console.is_terminal) as bar:
        task_id = bar.add_task(
            "Compiling and taking the first steps", total=total_steps, completed=state.step
        )

        def show_progress() -> None:
            nonlocal last_line_seconds
            oldest = samples[0]
            if state.step == oldest.step:  # A run that resumes with a validation has no rate yet.
                return
            steps_per_second = (state.step - oldest.step) / (state.elapsed_seconds - oldest.elapsed_seconds)
            samples.append(_RateSample(state.step, state.elapsed_seconds))
            text = _format_status(state, total_steps, steps_per_second, metric_name)
            bar.update(task_id, completed=state.step, description=text, refresh=True)
            is_line_due = state.elapsed_seconds - last_line_seconds >= _LINE_INTERVAL_SECONDS
            if (is_line_due or state.step >= total_steps) and not console.is_terminal:
                console.print(text)
                last_line_seconds = state.elapsed_seconds

        yield show_progress


def _format_status(state: TrainingState, total_steps: int, steps_per_second: float, metric_name: str) -> str:
    remaining_time = timedelta(seconds=round(max(total_steps - state.step, 0) / steps_per_second))
    score = "-" if state.val_score is None else f"{state.val_score:.3f}"
    return (
        f"{state.step:,}/{total_steps:,}  {steps_per_second:,.0f} steps/s  {remaining_time} left"
        f"  val {metric_name.upper()} {score}"
    )
