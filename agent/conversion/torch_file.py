"""Reads the two formats of `torch.save` without unpickling, in memory proportional to the file's size."""

from __future__ import annotations

import io
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from auxnav.agent.conversion.pickle_parser import PERSISTENT_ID, PickledObject, get_items, parse_pickle
from auxnav.common.errors import CheckpointError, translate_read_errors

_INVALID_FILE_HINT = "Pass a complete .pth file that habitat-baselines or multiON saved."
_ZIP_MAGIC = b"PK\x03\x04"
_PICKLE_MAGIC = b"\x80"
_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_LEGACY_LENGTH_BYTES = 8
_MAX_FILE_BYTES = 2**31
# Weights barely compress, and a tensor is no larger than its storage unless its strides repeat elements.
_MAX_EXPANSION_RATIO = 4
_MAX_TENSOR_RANK = 4
_MAX_TENSOR_COUNT = 10_000
_STORAGE_DTYPES = {
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


class TorchFile(NamedTuple):
    weights: dict[str, Tensor]  # Contiguous float32 copies of the state dictionary's tensors.
    content: dict[str, Any]  # The top-level dictionary, as `parse_pickle` returns it.
    is_legacy_format: bool  # Whether the file has the format that PyTorch wrote before version 1.6.


def read_torch_file(path: Path) -> TorchFile:
    """Read a state dictionary that is the file's content or the value of its key `state_dict`."""
    parse_errors = zipfile.BadZipFile, zlib.error, LookupError, TypeError, RuntimeError, OverflowError
    with translate_read_errors(
        path, "PyTorch checkpoint", _INVALID_FILE_HINT, *parse_errors, error_type=CheckpointError
    ):
        with path.open("rb") as file:
            size_bytes = path.stat().st_size
            if size_bytes > _MAX_FILE_BYTES:
                raise ValueError(f"its size exceeds the limit of {_MAX_FILE_BYTES:,} bytes")
            data = file.read(size_bytes)
        max_bytes = _MAX_EXPANSION_RATIO * size_bytes
        is_legacy_format = not data.startswith(_ZIP_MAGIC)
        root, storages = _read_legacy_file(data) if is_legacy_format else _read_zip_file(data, max_bytes)
        content = get_items(root)
        weights = _read_tensors(get_items(content.get("state_dict", content)), storages, max_bytes)
    return TorchFile(weights, content, is_legacy_format)


def _read_zip_file(data: bytes, max_bytes: int) -> tuple[object, dict[str, bytearray]]:
    """Return the parsed pickle, and each storage's bytes by key."""
    members = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > max_bytes:
            raise ValueError(f"the archive expands to more than {_MAX_EXPANSION_RATIO} times its size")
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("the archive uses a compression method other than deflate")
            with archive.open(member) as file:
                # Without a size, `read` decompresses before it truncates to the declared size.
                members[member.filename.partition("/")[2]] = bytearray(file.read(member.file_size))
    if "data.pkl" not in members:
        raise ValueError("the archive has no data.pkl")
    if members.get("byteorder", b"little") != b"little":
        raise ValueError("the tensors are big-endian")
    root = parse_pickle(io.BytesIO(members["data.pkl"]))
    return root, {name.removeprefix("data/"): content for name, content in members.items()}


def _read_legacy_file(data: bytes) -> tuple[object, dict[str, bytearray]]:
    """The file has five pickles, then the element count and the bytes of each storage that the last lists."""
    file = io.BytesIO(data)
    if not data.startswith(_PICKLE_MAGIC) or parse_pickle(file) != _LEGACY_MAGIC_NUMBER:
        raise ValueError("torch.save did not write the file")
    parse_pickle(file)  # The format's version.
    parse_pickle(file)  # The sizes of the writer's C types.
    references: list[PickledObject] = []
    root = parse_pickle(file, references)
    dtypes = {key: dtype for dtype, key in map(_parse_storage_reference, references)}
    keys = parse_pickle(file)
    if not isinstance(keys, list) or not all(isinstance(key, str) and key in dtypes for key in keys):
        raise ValueError("the list of storages is malformed")
    storages = {}
    for key in keys:
        length_field = file.read(_LEGACY_LENGTH_BYTES)
        size_bytes = int.from_bytes(length_field, "little") * dtypes[key].itemsize
        if len(length_field) < _LEGACY_LENGTH_BYTES or size_bytes > len(data) - file.tell():
            raise ValueError("the file is truncated")
        storages[key] = bytearray(file.read(size_bytes))
    return root, storages


def _parse_storage_reference(reference: object) -> tuple[torch.dtype, str]:
    """Return the storage's element type and key."""
    match reference:
        case PickledObject(name, ("storage", PickledObject(type_name), str(key), *_)):
            if name == PERSISTENT_ID and type_name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[type_name], key
    raise ValueError("a tensor has an unsupported storage type")


def _read_tensors(
    state_dict: dict[str, Any], storages: dict[str, bytearray], max_bytes: int
) -> dict[str, Tensor]:
    """Return the values of `state_dict` that are tensors."""
    if len(state_dict) > _MAX_TENSOR_COUNT:
        raise ValueError(f"the state dictionary has more than {_MAX_TENSOR_COUNT:,} entries")
    tensors = {}
    total_bytes = 0
    for name, value in state_dict.items():
        match value:
            case PickledObject("torch._utils._rebuild_parameter", (tensor, *_)):
                value = tensor
        match value:
            case PickledObject("torch._utils._rebuild_tensor_v2", (reference, offset, shape, strides, *_)):
                if len(shape) > _MAX_TENSOR_RANK or not all(type(size) is int and size > 0 for size in shape):
                    raise ValueError(f"the tensor {name!r:.80} has an unsupported shape")
                total_bytes += math.prod(shape) * torch.float32.itemsize
                if total_bytes > max_bytes:
                    raise ValueError(f"the tensors expand to more than {_MAX_EXPANSION_RATIO} times its size")
                dtype, key = _parse_storage_reference(reference)
                try:
                    view = torch.frombuffer(storages[key], dtype=dtype).as_strided(shape, strides, offset)
                except (KeyError, RuntimeError, TypeError, ValueError) as error:
                    raise ValueError(f"the tensor {name!r:.80} is outside its storage") from error
                tensors[name] = view.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    if not tensors:
        raise ValueError("it has no state dictionary, at the top level or under `state_dict`")
    return tensors
