"""Writes a run's metrics to `metrics.jsonl` and to TensorBoard."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from auxnav.common.atomic_write import write_atomically
from auxnav.common.errors import translate_write_errors
from auxnav.local_eval.metrics_log import METRICS_FILE_NAME, read_metrics

_EVENT_FILE_PATTERN = "events.out.tfevents.*"
_EVENT_QUEUE_SIZE = 1024  # more than one update's scalars, so that `add_scalar` does not block


class MetricsWriter:
    """Appends one record per update."""

    def __init__(self, run_directory: Path, last_step: int) -> None:
        """Discard the records after `last_step`, because a resumed run repeats those updates."""
        self._run_directory = run_directory
        self._metrics_path = run_directory / METRICS_FILE_NAME
        retained_records = [record for record in read_metrics(run_directory) if record["step"] <= last_step]
        write_atomically(self._metrics_path, b"".join(map(_encode_record, retained_records)))
        with translate_write_errors(run_directory):
            self._event_writer = _open_event_writer(run_directory, purge_step=last_step + 1)
        self._previous_excepthook = threading.excepthook
        threading.excepthook = self._handle_thread_exception

    def write_metrics(self, step: int, elapsed_seconds: float, metrics: Mapping[str, float]) -> None:
        with translate_write_errors(self._metrics_path), self._metrics_path.open("ab") as file:
            file.write(_encode_record({"step": step, "seconds": elapsed_seconds, **metrics}))
        with translate_write_errors(self._run_directory):
            for key, value in metrics.items():
                self._event_writer.add_scalar(key, value, step)
            self._event_writer.flush()  # A killed process would lose the events that are still queued.

    def close(self) -> None:
        with suppress(OSError):  # The queue is empty, unless `write_metrics` has already raised this error.
            self._event_writer.close()
        threading.excepthook = self._previous_excepthook

    def _handle_thread_exception(self, arguments: threading.ExceptHookArgs) -> None:
        """Omit the traceback of an I/O error in TensorBoard's thread, which `write_metrics` raises again."""
        is_event_thread = type(arguments.thread).__module__.startswith("tensorboard.")
        if not (is_event_thread and isinstance(arguments.exc_value, OSError)):
            self._previous_excepthook(arguments)


def _open_event_writer(run_directory: Path, purge_step: int) -> SummaryWriter:
    """Open an event file that sorts last, because TensorBoard reads and purges in the order of file names.

    A name consists of the time in seconds, the host name, the process id and a counter.
    """
    previous_paths = set(run_directory.glob(_EVENT_FILE_PATTERN))
    writer = SummaryWriter(str(run_directory), purge_step=purge_step, max_queue=_EVENT_QUEUE_SIZE)
    if max(run_directory.glob(_EVENT_FILE_PATTERN), default=None) in previous_paths:
        writer.close()
        time.sleep(1)
        writer = SummaryWriter(str(run_directory), purge_step=purge_step, max_queue=_EVENT_QUEUE_SIZE)
    return writer


def _encode_record(record: Mapping[str, float]) -> bytes:
    return json.dumps(record).encode() + b"\n"
