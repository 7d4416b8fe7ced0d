"""Content digests of files. Those of large files are cached on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from auxnav.common.atomic_write import write_atomically
from auxnav.common.cache_directory import get_cache_directory

_DIGEST_LENGTH = 16  # hexadecimal digits
_MIN_CACHED_FILE_BYTES = 1 << 18


def digest_bytes(content: bytes | bytearray) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def combine_digests(digests: Iterable[str]) -> str:
    """Return one digest that is independent of the order of `digests`."""
    return digest_bytes(" ".join(sorted(digests)).encode())


def digest_file(path: Path) -> str:
    """Return `digest_bytes` of the content of `path`."""
    return cache_result_by_inode(path, _hash_file)


def cache_result_by_inode(path: Path, compute: Callable[[Path], str]) -> str:
    """Return `compute(path)`. For a large file it is called again only if the inode has changed."""
    status = path.stat()
    if status.st_size < _MIN_CACHED_FILE_BYTES:
        return compute(path)
    inode_state = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    cache_file = (
        get_cache_directory() / "digests" / digest_bytes(f"{compute.__name__} {inode_state}".encode())
    )
    with suppress(OSError, ValueError):
        checksum, _, cached_value = cache_file.read_text().partition(" ")
        if checksum == digest_bytes(cached_value.encode()):
            return cached_value
    value = compute(path)
    with suppress(OSError):  # A read-only cache only costs time.
        write_atomically(cache_file, f"{digest_bytes(value.encode())} {value}".encode())
    return value


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]
