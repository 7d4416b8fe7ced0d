"""Ends a rank whose peer or launcher has died without closing a connection."""

from __future__ import annotations

import os
import signal
import sys
import threading
from contextlib import suppress
from datetime import timedelta

from torch import distributed

from auxnav.common.errors import DependencyError

PEER_FAILURE_HINT = "Check the other ranks' output and machines. The same command resumes the run."

_INTERVAL_SECONDS = 2.0
# Heartbeats pause while native code holds the GIL, and ranks can start minutes apart.
_TIMEOUT_SECONDS = 300.0


class HeartbeatMonitor:
    """Increments this rank's counter in torchrun's store, and monitors the next rank's, until `close`.

    After a power or network failure, a collective operation blocks until its own timeout, which must outlast
    the slowest validation. Python cannot interrupt it, so the monitor exits the process.
    """

    def __init__(self, rank: int, world_size: int) -> None:
        self._rank = rank
        self._peer_rank = (rank + 1) % world_size
        self._peer_heartbeat_count = 0
        self._launcher_pid = os.getppid() if distributed.is_torchelastic_launched() else None
        self._closed = threading.Event()
        # Separate threads, because a request blocks if the store's machine has failed.
        self._threads = [
            threading.Thread(target=target, daemon=True)
            for target in (self._exchange_heartbeats, self._monitor_peer_and_launcher)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join(_INTERVAL_SECONDS)

    def _exchange_heartbeats(self) -> None:
        with suppress(distributed.DistError):  # The peer's count stops changing, which causes the timeout.
            # The process group's own connection is locked while it waits for a key.
            store = distributed.TCPStore(
                os.environ["MASTER_ADDR"],
                int(os.environ["MASTER_PORT"]),
                timeout=timedelta(seconds=_TIMEOUT_SECONDS),
                wait_for_workers=False,
            )
            while not self._closed.wait(_INTERVAL_SECONDS):
                store.add(f"auxnav/heartbeat/{self._rank}", 1)
                self._peer_heartbeat_count = store.add(f"auxnav/heartbeat/{self._peer_rank}", 0)

    def _monitor_peer_and_launcher(self) -> None:
        previous_count = 0
        idle_seconds = 0.0  # A sum of intervals, which excludes the time for which the job is suspended.
        while not self._closed.wait(_INTERVAL_SECONDS):
            if self._launcher_pid not in (None, os.getppid()):
                # torchrun was killed. Its ranks would otherwise keep training, and hold the run's lock.
                self._launcher_pid = None
                os.kill(os.getpid(), signal.SIGTERM)
            count = self._peer_heartbeat_count
            idle_seconds = idle_seconds + _INTERVAL_SECONDS if count == previous_count else 0.0
            previous_count = count
            if idle_seconds >= _TIMEOUT_SECONDS:
                reason = f"no heartbeat from rank {self._peer_rank} for {_TIMEOUT_SECONDS:g} seconds"
                error = DependencyError(f"rank {self._rank}", reason, PEER_FAILURE_HINT)
                print(f"error: {error}", file=sys.stderr, flush=True)
                os._exit(1)
