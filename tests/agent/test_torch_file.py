"""Reading `torch.save` files: equal to `torch.load` on valid input, inert and bounded on any other."""

import io
import os
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from auxnav.agent.conversion.torch_file import read_torch_file
from auxnav.common.errors import CheckpointError

both_formats = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


class DirectoryCreator:
    """Unpickling an instance creates the directory `path`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ckpt.pth"


def write_archive(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(f"archive/{name}", content)


@both_formats
@pytest.mark.parametrize("protocol", [2, 4])
def test_read_torch_file_returns_saved_tensors(path, is_zip, protocol):
    storage = torch.randn(40)
    weights = {
        "offset view": storage[4:28].view(4, 6),
        "transposed": storage.view(5, 8).T,
        "half": torch.randn(3).half(),
        "bfloat16": torch.randn(3).bfloat16(),
        "scalar": torch.tensor(7),
        "parameter": torch.nn.Parameter(torch.randn(2, 2)),
    }
    content = {
        "optimizer": {0: torch.randn(5).double()},
        "state_dict": weights,
        "other": (np.ones(2), {1}, b"x"),
    }
    torch.save(content, path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    expected = {name: tensor.float() for name, tensor in weights.items()}
    torch.testing.assert_close(read_torch_file(path).weights, expected, rtol=0, atol=0)


@both_formats
def test_read_torch_file_does_not_run_pickled_calls(path, is_zip):
    marker = path.with_name("created")
    call = DirectoryCreator(marker)
    content = {"state_dict": {"weight": torch.ones(2), "call": call}, "config": call}
    torch.save(content, path, _use_new_zipfile_serialization=is_zip)
    assert list(read_torch_file(path).weights) == ["weight"]
    path.write_bytes(pickle.dumps(call))
    with pytest.raises(CheckpointError, match="did not write"):
        read_torch_file(path)
    assert not marker.exists()
    pickle.loads(path.read_bytes())
    assert marker.exists()


@both_formats
def test_read_torch_file_rejects_every_truncation(path, is_zip):
    torch.save({"weight": torch.ones(8)}, path, _use_new_zipfile_serialization=is_zip)
    content = path.read_bytes()
    for length in range(0, len(content), 3):
        path.write_bytes(content[:length])
        with pytest.raises(CheckpointError, match="not a valid PyTorch checkpoint"):
            read_torch_file(path)


@both_formats
def test_read_torch_file_raises_only_checkpoint_errors_for_corrupt_bytes(path, is_zip):
    torch.save(
        {"weight": torch.ones(2, 2), "config": {"a": [1]}}, path, _use_new_zipfile_serialization=is_zip
    )
    content = path.read_bytes()
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(600):
        corrupt = bytearray(content)
        corrupt[rng.integers(len(content))] = rng.integers(256)
        path.write_bytes(corrupt)
        try:
            read_torch_file(path)
        except CheckpointError:
            rejected_count += 1
    assert rejected_count > 100


def write_compression_bomb(path):
    write_archive(path, {"data.pkl": bytes(2**24)}, zipfile.ZIP_DEFLATED)


def write_understated_compression_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(2**24))
        archive.infolist()[0].file_size = 100


def write_stride_bomb(path):
    torch.save({"weight": torch.ones(1).expand(2**20, 2**20)}, path)


def write_aliasing_bomb(path):
    torch.save(dict.fromkeys(map(str, range(5000)), torch.ones(2**14)), path)


def write_memo_bomb(path):
    write_archive(
        path, {"data.pkl": pickle.EMPTY_DICT + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f" + pickle.STOP}
    )


def write_length_bomb(path):
    write_archive(path, {"data.pkl": pickle.BINBYTES8 + (2**40).to_bytes(8, "little")})


def write_hash_bomb(path):
    """A dictionary whose key is a tuple with 2**100 leaves."""
    doubling = pickle.BINPUT + b"\0" + pickle.BINGET + b"\0" + pickle.TUPLE2
    program = pickle.EMPTY_DICT + pickle.NONE + doubling * 100 + pickle.NONE + pickle.SETITEM + pickle.STOP
    write_archive(path, {"data.pkl": program})


def write_large_memo_index(path):
    """Unbounded indices can all have one hash, which makes each insertion into the memo linear."""
    write_archive(path, {"data.pkl": pickle.EMPTY_DICT + pickle.PUT + b"%d\n" % (2**61 - 1) + pickle.STOP})


def write_short_storage(path):
    buffer = io.BytesIO()
    torch.save({"weight": torch.ones(8)}, buffer)
    write_archive(path, {"data.pkl": zipfile.ZipFile(buffer).read("archive/data.pkl"), "data/0": bytes(4)})


def write_oversized_file(path):
    path.touch()
    os.truncate(path, 2**31 + 1)


@pytest.mark.parametrize(
    ("write_file", "reason"),
    [
        (write_compression_bomb, "the archive expands"),
        (write_understated_compression_bomb, "CRC"),
        (write_stride_bomb, "the tensors expand"),
        (write_aliasing_bomb, "the tensors expand"),
        (write_memo_bomb, "no state dictionary"),
        (write_length_bomb, "expected 1099511627776 bytes"),
        (write_hash_bomb, "no state dictionary"),
        (write_large_memo_index, "memo index"),
        (write_short_storage, "outside its storage"),
        (write_oversized_file, "exceeds the limit"),
        (Path.mkdir, "cannot read"),
    ],
)
def test_read_torch_file_rejects_invalid_sizes_in_bounded_memory(path, write_file, reason):
    write_file(path)
    tracemalloc.start()
    try:
        with pytest.raises(CheckpointError, match=reason):
            read_torch_file(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
