"""The request loop of a worker. Requests arrive on stdin, and replies leave on the original stdout."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO

_PARENT_POLL_SECONDS = 0.5
_STDOUT_FD = 1
_STDERR_FD = 2


def open_reply_stream() -> IO[bytes]:
    """Set up this process as a worker, and return its private stream to the parent.

    From then on, everything that Python or native code prints goes to stderr, and the process exits as soon
    as its parent has exited, even during a call.
    """
    # A terminal or a scheduler signals the process group, and the parent needs its workers to save its state.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=partial(_exit_when_orphaned, os.getppid()), daemon=True).start()
    reply_stream = os.fdopen(os.dup(_STDOUT_FD), "wb")
    os.dup2(_STDERR_FD, _STDOUT_FD)
    return reply_stream


def serve_requests(
    reply_stream: IO[bytes],
    read_request: Callable[[IO[bytes]], tuple[Callable[..., object], tuple[object, ...]]],
    write_reply: Callable[[object, IO[bytes]], None],
    is_forwardable: Callable[[Exception], bool] = lambda error: False,
) -> None:
    """Call each requested function, and reply `(result, error, traceback)`, until stdin is closed.

    `error` is None on success, the exception itself if `is_forwardable`, and otherwise its description.
    """
    with suppress(EOFError, BrokenPipeError):
        while True:
            write_reply(_call_function(*read_request(sys.stdin.buffer), is_forwardable), reply_stream)
            reply_stream.flush()


def _call_function(
    function: Callable[..., object],
    arguments: tuple[object, ...],
    is_forwardable: Callable[[Exception], bool],
) -> tuple[object, Exception | str | None, str]:
    try:
        return function(*arguments), None, ""
    except Exception as error:
        description = f"raised {type(error).__name__}: {error}"
        return None, error if is_forwardable(error) else description, traceback.format_exc()


def _exit_when_orphaned(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)
