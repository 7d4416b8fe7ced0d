"""Images and records of format 1, which were recorded from an image that auxnav 0.1.0 built."""

import gzip
import json
import shlex
from contextlib import closing

import numpy as np
import pytest

from auxnav import InputError
from auxnav.submission.cache import require_verified_image
from auxnav.submission.container_engine import ContainerEngine, Image
from auxnav.submission.container_runner import ContainerRunner
from auxnav.submission.runtime_runner import ImageError
from auxnav.submission.schemas import AgentManifest, VerificationRecord
from tests.helpers.paths import REPOSITORY_ROOT

RECORDING_DIRECTORY = REPOSITORY_ROOT / "tests/data/format_compatibility/image-1"


def read_recorded_json(name):
    return json.loads((RECORDING_DIRECTORY / name).read_text())


def start_replayed_image(directory, stdout):
    """Return a runner whose fake engine prints `stdout`, and saves the requests as `directory`/stdin."""
    inspection = {"Id": "a" * 64, "Size": 1, "Config": {"Labels": read_recorded_json("labels.json")}}
    (directory / "inspection").write_text(json.dumps([inspection]))
    (directory / "stdout").write_bytes(stdout)
    program = directory / "engine"
    program.write_text(
        f"#!/bin/sh\ncd {shlex.quote(str(directory))}\n"
        'if [ "$1" = image ]; then cat inspection; else cat stdout; cat > stdin; fi\n'
    )
    program.chmod(0o755)
    engine = ContainerEngine(str(program))
    return ContainerRunner(engine, engine.inspect_image("old:1"))


def test_container_runner_exchanges_format_1_messages(tmp_path):
    depth = np.full((256, 256, 1), 0.5, np.float32)
    with closing(start_replayed_image(tmp_path, (RECORDING_DIRECTORY / "stdout.txt").read_bytes())) as runner:
        assert runner.handshake.manifest == AgentManifest.parse_stored_content(
            read_recorded_json("agent.json"), ""
        )
        assert runner.handshake.manifest.trained_steps == 3_002_368
        assert runner.sensors == ("depth",)
        action_ids = [
            runner.request_action({"depth": depth, "pointgoal": np.float32([3, bearing])}, step == 0, "")
            for step, bearing in enumerate((0, 1.5, -1.5))
        ]
        with pytest.raises(
            ImageError, match="at step 0, the agent raised ValueError: the agent needs `depth`"
        ):
            runner.request_action({"pointgoal": np.float32([3, 0])}, True, "at step 0")
    assert action_ids == [0, 3, 2]
    assert runner.ms_per_step == pytest.approx(3.906, abs=1e-3)
    assert (tmp_path / "stdin").read_bytes() == gzip.decompress(
        (RECORDING_DIRECTORY / "stdin.bin.gz").read_bytes()
    )


def test_container_runner_rejects_newer_protocol(tmp_path):
    stdout = (RECORDING_DIRECTORY / "stdout.txt").read_bytes().replace(b"{", b'{"format": 2, ', 1)
    with pytest.raises(InputError, match=r"^old:1: .*Upgrade auxnav"):
        start_replayed_image(tmp_path, stdout)


def test_require_verified_reads_format_1_record(submission_cache_directory):
    content = read_recorded_json("rehearsal.json")
    path = submission_cache_directory / "rehearsals" / f"{content['image_id']}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    result = require_verified_image(Image("old:1", content["image_id"], 1, {}))
    assert result.uses_stub_base
    assert (result.episode_count, result.step_count) == (2, 169)


def test_verification_record_keeps_format_1_keys():
    content = read_recorded_json("rehearsal.json")
    rewritten = json.loads(VerificationRecord.parse_stored_content(content, "").serialize_json())
    assert rewritten.pop("format") == rewritten["passed"]["manifest"].pop("format") == 1
    assert rewritten == content
