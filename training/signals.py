"""Defers termination signals, so that training can finish its update and save a checkpoint."""

from __future__ import annotations

import signal
from contextlib import ExitStack
from types import FrameType

from auxnav.common.signals import handle_signals
from auxnav.training.distributed import DistributedContext


class SignalHandler:
    """Records the latest termination signal until `close`. A second SIGINT interrupts immediately."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._stack = ExitStack()
        self._previous_handlers = self._stack.enter_context(handle_signals(self._record_signal))

    def gather_signal_number(self) -> int:
        """Return the highest `signal_number` of all ranks, or 0. This is a collective operation."""
        return max(DistributedContext.get_current().all_gather_object(self.signal_number))

    def close(self) -> None:
        self._stack.close()

    def _record_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if signal_number == self.signal_number == signal.SIGINT:
            previous_handler = self._previous_handlers[signal_number]
            if not callable(previous_handler):
                raise KeyboardInterrupt
            previous_handler(signal_number, frame)
        self.signal_number = signal_number
