"""Converts termination signals to `Interrupted`, and resends a signal whose exception Python discards."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_REDELIVERY_DELAY_SECONDS = 0.05
_SIGNAL_EXIT_STATUS_BASE = 128  # the shell convention


class Interrupted(KeyboardInterrupt):
    """Raised for each termination signal, so that `finally` blocks remove containers and partial files.

    Python discards an exception that is raised inside a ctypes callback or a finalizer, and numba's compiler
    runs many of both. If this exception is destroyed inside `exit_on_signal`, the signal is therefore resent.
    """

    def __init__(self, signal_number: int, scope: _SignalScope) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self._signal_number = signal_number
        self._scope = scope

    def __del__(self) -> None:
        if self._scope.is_active:
            timer = threading.Timer(
                _REDELIVERY_DELAY_SECONDS, self._scope.resend_signal, [self._signal_number]
            )
            timer.daemon = True
            timer.start()


class _SignalScope:
    def __init__(self) -> None:
        self.is_active = True
        self.signal_number = 0

    def raise_interrupt(self, signal_number: int, _: FrameType | None) -> NoReturn:
        self.signal_number = signal_number
        raise Interrupted(signal_number, self)

    def resend_signal(self, signal_number: int) -> None:
        if self.is_active:
            signal.pthread_kill(threading.main_thread().ident or 0, signal_number)


def get_signal_exit_status(signal_number: int) -> int:
    return _SIGNAL_EXIT_STATUS_BASE + signal_number


@contextmanager
def handle_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[dict[int, Any]]:
    """Install `handler` for the termination signals that are not ignored, as SIGHUP is under nohup.

    Yield the previous handlers by signal number. Only the main thread can install a handler.
    """
    candidates = TERMINATION_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    signal_numbers = [number for number in candidates if signal.getsignal(number) != signal.SIG_IGN]
    previous_handlers: dict[int, Any] = {number: signal.signal(number, handler) for number in signal_numbers}
    try:
        yield previous_handlers
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


@contextmanager
def exit_on_signal() -> Iterator[None]:
    """After a signal, exit with status 128 + its number, whatever exception the interruption became."""
    scope = _SignalScope()
    previous_hook = sys.unraisablehook

    def report_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
        if not isinstance(unraisable.exc_value, Interrupted):
            previous_hook(unraisable)

    sys.unraisablehook = report_unraisable
    with handle_signals(scope.raise_interrupt):
        try:
            yield
        finally:
            scope.is_active = False
            sys.unraisablehook = previous_hook
            if scope.signal_number:
                sys.exit(get_signal_exit_status(scope.signal_number))
