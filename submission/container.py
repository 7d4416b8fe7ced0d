"""A running container, whose I/O goes through threads so that every wait has a timeout."""

from __future__ import annotations

import queue
import subprocess
import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress

from auxnav.submission.container_engine import ContainerEngine, Image
from auxnav.submission.runtime.stdio_protocol import REPLY_MARKER

_EXIT_TIMEOUT_SECONDS = 10
_MAX_QUOTED_LINE_LENGTH = 300


class Container:
    """Runs without a network. `log_lines` collects all of its output except the replies."""

    def __init__(
        self, engine: ContainerEngine, image: Image, flags: Sequence[str], arguments: Sequence[str]
    ) -> None:
        self._engine = engine
        self._name = f"auxnav-{uuid.uuid4().hex[:12]}"
        command = engine.build_run_command(self._name, ["--interactive", *flags], image, arguments)
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        self.log_lines: list[str] = []
        # None marks the end of either stream.
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=target, daemon=True)
            for target in (self._write_stdin, self._read_stdout, self._read_stderr)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def last_log_line(self) -> str:
        lines = (line.strip() for line in reversed(self.log_lines))
        return next(filter(None, lines), "no output")[:_MAX_QUOTED_LINE_LENGTH]

    def format_log(self) -> str:
        return "".join(line + "\n" for line in self.log_lines)

    def send_request(self, request: bytes) -> None:
        self._requests.put(request)

    def receive_reply(self, timeout_seconds: float) -> bytes | None:
        """Return the next reply, or None once stdout is closed. Raise `TimeoutError` if neither happens."""
        try:
            return self._replies.get(timeout=timeout_seconds)
        except queue.Empty:
            raise TimeoutError from None

    def close(self, graceful: bool = True) -> int:
        """Close stdin and return the exit status. Kill the container, after a timeout if `graceful`."""
        self._requests.put(None)
        try:
            self._process.wait(_EXIT_TIMEOUT_SECONDS if graceful else 0)
        except subprocess.TimeoutExpired:
            self._engine.run_subcommand("kill", self._name)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_TIMEOUT_SECONDS)
            self._process.kill()
            self._engine.run_subcommand("rm", "--force", self._name)
        for thread in self._threads:
            thread.join(_EXIT_TIMEOUT_SECONDS)
        return self._process.wait()

    def _write_stdin(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as stream:
            for request in iter(self._requests.get, None):
                stream.write(request)
                stream.flush()

    def _read_stdout(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            for line in stream:
                other_output, marker, reply = line.partition(REPLY_MARKER)
                if other_output:
                    self._append_log_line(other_output)
                if marker:
                    self._replies.put(reply)
        self._replies.put(None)

    def _read_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            for line in stream:
                self._append_log_line(line)

    def _append_log_line(self, line: bytes) -> None:
        self.log_lines.append(line.decode(errors="replace").rstrip())
