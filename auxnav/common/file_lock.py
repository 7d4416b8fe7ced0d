"""An exclusive lock between threads and processes that leaves no file behind."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Lustre without the `flock` mount option, and NFS without a lock daemon.
_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Block until `path` is locked, and delete it on exit. The kernel releases a killed process's lock.

    On a file system that does not support locks, no lock is taken.
    """
    while True:
        with path.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in _UNSUPPORTED_ERRNOS:
                    raise
            # The previous holder may have deleted the file while this process waited for the lock.
            if not _is_linked(file.fileno(), path):
                continue
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return


def _is_linked(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
