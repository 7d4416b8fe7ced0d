"""Atomic file replacement: a reader finds the old content or the new, never a partial file."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from auxnav.common.errors import translate_write_errors


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`, creating its parent directories."""
    with open_atomically(path) as file:
        file.write(content)


def move_atomically(source: Path, target: Path) -> None:
    """Move the file `source` to `target`, which may be on another file system."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with source.open("rb") as source_file, open_atomically(target) as target_file:
            shutil.copyfileobj(source_file, target_file)
        source.unlink()


def remove_partial_writes(path: Path) -> None:
    """Delete the temporary files of killed writers of `path`. The caller must exclude other writers."""
    for partial_path in path.parent.glob(f".{path.name}.*.partial"):
        partial_path.unlink()


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the context exits without an exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with translate_write_errors(path):
        try:
            with partial_path.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)
