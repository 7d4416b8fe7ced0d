"""W&B's TensorBoard sync, offline."""

import json
import struct
from pathlib import Path

import pytest

import auxnav
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.commands import read_json_lines

# An offline run is a LevelDB log of protobuf records, after a file header.
FILE_HEADER_BYTES = 7
BLOCK_BYTES = 32768
CHUNK_HEADER = struct.Struct("<IHB")  # checksum, length, type
FINAL_CHUNK_TYPES = (1, 4)  # a whole record, and the last part of one


def read_history(path):
    """Return the rows that `wandb sync` would upload."""
    from wandb.proto.wandb_internal_pb2 import Record

    content = path.read_bytes()
    offset = FILE_HEADER_BYTES
    payload = b""
    rows = []
    while offset < len(content):
        if -offset % BLOCK_BYTES < CHUNK_HEADER.size:
            offset += -offset % BLOCK_BYTES
        _, length, chunk_type = CHUNK_HEADER.unpack_from(content, offset)
        offset += CHUNK_HEADER.size + length
        payload += content[offset - length : offset]
        if chunk_type in FINAL_CHUNK_TYPES:
            items = Record.FromString(payload).history.item
            rows.append(
                {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}
            )
            payload = b""
    return [row for row in rows if row]


def test_wandb_receives_metrics_through_tensorboard_sync(workspace, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(workspace))
    wandb = pytest.importorskip("wandb")
    settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True)
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 3")
    try:
        with wandb.init(project="auxnav", sync_tensorboard=True, settings=settings) as run:
            assert run.offline
            auxnav.train("pointnav-blind", [*TINY_OVERRIDES, "edition=short.yaml", "steps=64"])
    finally:
        wandb.tensorboard.unpatch()
        wandb.teardown()

    (log_path,) = workspace.glob("wandb/offline-run-*/*.wandb")
    history = read_history(log_path)
    records = read_json_lines("runs/pointnav-blind/metrics.jsonl")
    assert [row["global_step"] for row in history] == [32, 64]
    for row, record in zip(history, records, strict=True):
        expected = {key: value for key, value in record.items() if key not in ("step", "seconds")}
        assert {"ppo/approx_kl", "ppo/clip_fraction", "ppo/explained_variance"} < expected.keys()
        assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-5, abs=1e-6)
