import gzip
import json

import pytest

from auxnav import InputError
from auxnav.tasks import episode_io
from auxnav.tasks.episode_io import read_document
from tests.helpers.episodes import make_pointnav_episode


def write_repeated_elements(path, element, count):
    """Write concatenated gzip members, so that the content is never held in memory."""
    member = gzip.compress(element * 100_000)
    path.write_bytes(gzip.compress(b'{"episodes":[') + member * (count // 100_000) + gzip.compress(b"{}]}"))
    return path


@pytest.mark.parametrize("element", [b"{},", b"[],", b"0,", b'{"start_position":[]},'])
def test_read_document_rejects_compression_bomb(tmp_path, element):
    count = 480_000_000 // len(element)
    with pytest.raises(InputError, match=r"bomb\.json\.gz.*JSON values"):
        read_document(write_repeated_elements(tmp_path / "bomb.json.gz", element, count))


def test_read_document_limits_compression_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr(episode_io, "_BASE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="decompresses to more than"):
        read_document(write_repeated_elements(tmp_path / "bomb.json.gz", b" ", 20_000_000))


def test_read_document_accepts_episodes_with_shortest_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(episode_io, "_BASE_VALUE_COUNT", 0)
    episodes = [
        make_pointnav_episode(
            shortest_paths=[[{"position": [index / 7, 0, step / 3], "action": 1} for step in range(500)]]
        )
        for index in range(20)
    ]
    path = tmp_path / "val.json.gz"
    path.write_bytes(gzip.compress(json.dumps({"episodes": episodes}).encode()))
    assert read_document(path)["episodes"] == episodes
