"""Reads and encodes episode files' JSON, within limits that bound the memory needed to parse it."""

from __future__ import annotations

import gzip
import json
import zlib
from contextlib import AbstractContextManager
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from auxnav.common.errors import DatasetError, translate_read_errors

JsonObject = dict[str, Any]

MAX_FILE_BYTES = 1 << 31
MAX_MAGNITUDE = 1e6  # Of a coordinate or distance.

_CHUNK_BYTES = 1 << 22
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_LEVEL = 3
# Episode files compress by a factor of 5 to 30.
_BASE_BYTES = 1 << 28
_MAX_COMPRESSION_RATIO = 200
# A parsed JSON value takes up to 100 bytes. An episode has about 30 values, or 6,000 with `shortest_paths`.
_BASE_VALUE_COUNT = 4_000_000
_MAX_VALUES_PER_EPISODE = 20_000
_MAX_VALUES_PER_STORED_BYTE = 16
_VALUE_DELIMITERS = (b",", b"[", b"{")
_EPISODE_MARKER = b'"start_position"'


def translate_episode_file_errors(path: Path) -> AbstractContextManager[None]:
    """Return a context manager that raises `DatasetError` if reading or decompressing `path` fails."""
    hint = "Pass a complete Habitat episode file (.json.gz or .json)."
    return translate_read_errors(path, "episode file", hint, zlib.error, error_type=DatasetError)


def open_document(path: Path) -> BufferedIOBase:
    """Open `path`, detecting gzip by content, because browsers decompress a download and keep its name."""
    with path.open("rb") as file:
        is_compressed = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    return gzip.open(path) if is_compressed else path.open("rb")


def read_json_bytes(path: Path) -> bytearray:
    """Return the decompressed content. Raise ValueError as soon as it exceeds a limit."""
    stored_bytes = path.stat().st_size
    max_bytes = min(MAX_FILE_BYTES, _BASE_BYTES + _MAX_COMPRESSION_RATIO * stored_bytes)
    content = bytearray()
    value_count = 0
    episode_count = 0
    with open_document(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            content += chunk
            if len(content) > max_bytes:
                raise ValueError(f"the file decompresses to more than {max_bytes >> 20:,} MiB")
            value_count += sum(map(chunk.count, _VALUE_DELIMITERS))
            episode_count += chunk.count(_EPISODE_MARKER)
            max_value_count = _BASE_VALUE_COUNT + min(
                _MAX_VALUES_PER_EPISODE * episode_count, _MAX_VALUES_PER_STORED_BYTE * stored_bytes
            )
            if value_count > max_value_count:
                raise ValueError(
                    f"the file has more than {max_value_count:,} JSON values, the limit for "
                    f"{episode_count:,} episodes in {stored_bytes:,} bytes"
                )
    return content


def read_document(path: Path) -> JsonObject:
    """Return one episode file's JSON. A top-level list of episodes is returned under the key `episodes`."""
    with translate_episode_file_errors(path):
        document = json.loads(read_json_bytes(path))
        if isinstance(document, list):
            document = {"episodes": document}
        if not isinstance(document, dict) or not isinstance(document.get("episodes"), list):
            raise ValueError("the JSON has no `episodes` list")
    return document


def encode_document(document: JsonObject, path: Path) -> bytes:
    """Return the JSON, gzipped if `path` ends in `.gz`."""
    content = json.dumps(document).encode()
    if path.suffix == ".gz":
        return gzip.compress(content, compresslevel=_GZIP_LEVEL, mtime=0)
    return content


def parse_vector(values: list[float], length: int, name: str) -> list[float]:
    """Return the JSON array `values`. Raise ValueError unless it holds `length` finite numbers."""
    if len(values) == length and all(
        type(value) in (int, float) and abs(value) < MAX_MAGNITUDE for value in values
    ):
        return values
    raise ValueError(f"has a `{name}` that is not {length} finite numbers")
