"""Reads the JSON of a .glb or .gltf file."""

from __future__ import annotations

import json
import re
import struct
from pathlib import Path

from auxnav.simulator.render.gltf_document import GltfDocument, Span

MAX_JSON_BYTES = 64 << 20  # not counting data URIs
MAX_GLTF_BYTES = 1 << 30

_GLB_MAGIC = b"glTF\x02\0\0\0"
_GLB_HEADER_BYTES = 20  # including the JSON chunk's header
_CHUNK_HEADER_BYTES = 8
_BASE64_PAYLOAD = re.compile(rb";base64,[A-Za-z0-9+/\\=]*")


def read_glb(path: Path) -> GltfDocument:
    file_bytes = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(_GLB_HEADER_BYTES)
        if len(header) < _GLB_HEADER_BYTES or not header.startswith(_GLB_MAGIC):
            raise ValueError("the file does not start with the magic number and version of a glTF 2 binary")
        stated_bytes, json_bytes = struct.unpack_from("<II", header, len(_GLB_MAGIC))
        if (required_bytes := max(stated_bytes, _GLB_HEADER_BYTES + json_bytes)) > file_bytes:
            raise ValueError(f"the file is truncated, at {file_bytes:,} of {required_bytes:,} bytes")
        if json_bytes > MAX_JSON_BYTES:
            raise ValueError(f"the JSON chunk is larger than {MAX_JSON_BYTES >> 20} MiB")
        document = json.loads(file.read(json_bytes))
    start = _GLB_HEADER_BYTES + json_bytes + _CHUNK_HEADER_BYTES
    return GltfDocument(path, document, Span(path, start, max(file_bytes - start, 0)))


def read_gltf(path: Path) -> GltfDocument:
    if path.stat().st_size > MAX_GLTF_BYTES:
        raise ValueError(f"the file is larger than {MAX_GLTF_BYTES >> 20} MiB")
    content = path.read_bytes()
    if content.startswith(_GLB_MAGIC):
        return read_glb(path)
    payload_bytes = sum(match.end() - match.start() for match in _BASE64_PAYLOAD.finditer(content))
    if len(content) - payload_bytes > MAX_JSON_BYTES:
        raise ValueError(f"the JSON is larger than {MAX_JSON_BYTES >> 20} MiB")
    document = json.loads(content)
    if not str(version := document["asset"]["version"]).startswith("2"):
        raise ValueError(f"expected glTF version 2, got {version}")
    return GltfDocument(path, document, Span(b"", 0, 0))
