"""Worker processes, for habitat-sim, which can abort, and for scene loading, which is slow.

`multiprocessing` would run a user's script again in each worker, and lose the output of native code that
aborts.
"""

from __future__ import annotations

import pickle
import signal
import subprocess
import sys
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import IO, Any, NamedTuple

from auxnav.common.errors import InputError
from auxnav.simulator.worker_runtime.server import open_reply_stream, serve_requests

_BOOTSTRAP_CODE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve_calls; serve_calls()"
_FAILURE_HINT = "Check the free memory and `auxnav doctor`; --debug shows the worker's full output."
_OUTPUT_TAIL_LINE_COUNT = 2
_OUTPUT_TAIL_MAX_LENGTH = 400

type Reply = tuple[object, Exception | str | None, str]  # The result, the error and its traceback.
type ReplyReader = Callable[[IO[bytes]], Reply]


class WorkerOutputError(Exception):
    """Carries a worker's traceback or output, as the `__cause__` of the error that reports its failure."""


class LaunchCommand(NamedTuple):
    arguments: list[str]
    environment: dict[str, str] | None = None  # None inherits this process's.


class WorkerProcess:
    """A process that starts at the first request, and ends at `close` or when this process exits."""

    def __init__(self, name: str, command: LaunchCommand) -> None:
        self._name = name
        self._command = command
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def has_exited(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def close(self) -> None:
        """Kill the process. A later request starts a new one."""
        if self._process:
            self._finalizer()
            self._process = None

    def _submit_request(self, subject: object, request: bytes, read_reply: ReplyReader) -> Future[Any]:
        """Queue a serialized request. A failure becomes an `InputError` whose source is `subject`."""
        process = self._process or self._start_process()
        return self._executor.submit(
            _exchange_messages, process, self._output_file, request, read_reply, subject, self._name
        )

    def _start_process(self) -> subprocess.Popen[bytes]:
        self._executor = ThreadPoolExecutor(1)
        self._output_file = tempfile.TemporaryFile()  # noqa: SIM115 (the finalizer closes it)
        self._process = subprocess.Popen(
            self._command.arguments,
            env=self._command.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output_file,
        )
        self._finalizer = weakref.finalize(
            self, _kill_process, self._process, self._executor, self._output_file
        )
        return self._process


class Worker(WorkerProcess):
    """Calls picklable functions in another process of this interpreter."""

    def __init__(self, name: str) -> None:
        super().__init__(name, LaunchCommand([sys.executable, "-c", _BOOTSTRAP_CODE, *sys.path]))

    def submit_call[Result](
        self, subject: object, function: Callable[..., Result], *arguments: object
    ) -> Future[Result]:
        """Queue a call. Calls run in order, and a failure becomes an `InputError` about `subject`."""
        return self._submit_request(subject, pickle.dumps((function, arguments)), pickle.load)


class WorkerPool:
    """Distributes calls over `worker_count` workers in turn. Each starts at its first call."""

    def __init__(self, name: str, worker_count: int) -> None:
        self._workers = deque(Worker(name) for _ in range(worker_count))

    def submit_call[Result](self, subject: object, function: Callable[[], Result]) -> Future[Result]:
        self._workers.rotate()
        return self._workers[0].submit_call(subject, function)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


def gather_results[Result](futures: Iterable[Future[Result]]) -> list[Result]:
    """Return the results in order, or raise the first failure as soon as it occurs."""
    futures = list(futures)
    for future in as_completed(futures):
        future.result()
    return [future.result() for future in futures]


def describe_exit(exit_status: int, output: str) -> str:
    """Return a predicate such as "exited with status 1, after printing: ...", from the end of `output`."""
    if exit_status < 0:
        description = f"was terminated by {signal.Signals(-exit_status).name}"
    else:
        description = f"exited with status {exit_status}"
    tail = " ".join(output.strip().splitlines()[-_OUTPUT_TAIL_LINE_COUNT:])[-_OUTPUT_TAIL_MAX_LENGTH:]
    return f"{description}, after printing: {tail}" if tail else description


def _exchange_messages(
    process: subprocess.Popen[bytes],
    output_file: IO[bytes],
    request: bytes,
    read_reply: ReplyReader,
    subject: object,
    worker_name: str,
) -> object:
    assert process.stdin and process.stdout
    try:
        process.stdin.write(request)
        process.stdin.flush()
        result, error, details = read_reply(process.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        exit_status = process.wait()
        output_file.seek(0)
        details = output_file.read().decode(errors="replace")
        error = describe_exit(exit_status, details)
    if error is None:
        return result
    if isinstance(error, str):
        error = InputError(subject, f"{worker_name} {error}", _FAILURE_HINT)
    raise error from WorkerOutputError(details)


def _kill_process(
    process: subprocess.Popen[bytes], executor: ThreadPoolExecutor, output_file: IO[bytes]
) -> None:
    process.kill()
    process.wait()
    executor.shutdown(wait=False, cancel_futures=True)
    for file in filter(None, (process.stdin, process.stdout, output_file)):
        with suppress(OSError):  # An unsent request may still be buffered.
            file.close()


def serve_calls() -> None:
    """Run the request loop in a `Worker`'s process."""
    with suppress(BrokenPipeError), open_reply_stream() as reply_stream:
        serve_requests(reply_stream, pickle.load, _write_reply, _is_user_facing)


def _write_reply(reply: object, stream: IO[bytes]) -> None:
    pickle.dump(reply, stream, pickle.HIGHEST_PROTOCOL)


def _is_user_facing(error: Exception) -> bool:
    return isinstance(error, InputError) or (isinstance(error, OSError) and bool(error.filename))
