"""Serves an agent over stdin and stdout, so that a container needs no network.

A request is one JSON line, `{"first": bool, "arrays": [[key, dtype, shape], ...]}`, followed by the raw bytes
of each array. A reply is `REPLY_MARKER` and one JSON line. The first reply is the handshake, and each later
one answers a request. `submission/schemas.py` defines their keys, which existing images keep sending.
"""

import json
import sys
import time
import traceback
from typing import IO, Dict, Iterator, Mapping, Tuple

import numpy as np

from .agents import ChallengeAgent, format_exception

PROTOCOL_FORMAT = 1
ENABLE_VARIABLE = "AUXNAV_PIPE"  # If set in the environment, this protocol replaces the image's evaluator.
REPLY_MARKER = b"\x1eauxnav "  # Distinguishes a reply from the image's other output.


def encode_request(observations: Mapping[str, np.ndarray], is_first_step: bool) -> bytes:
    layouts = [[key, array.dtype.str, array.shape] for key, array in observations.items()]
    header = json.dumps({"first": is_first_step, "arrays": layouts}).encode() + b"\n"
    return b"".join([header] + [array.tobytes() for array in observations.values()])


def serve_agent(agent: ChallengeAgent, handshake: Mapping[str, object]) -> None:
    """Answer requests until stdin is closed. Exit with status 1 if the agent raises."""
    _write_reply(handshake)
    for observations, is_first_step in _read_requests(sys.stdin.buffer):
        start_time = time.perf_counter()
        try:
            action = agent.request_action(observations, is_first_step)
            _write_reply({"answer": action, "seconds": time.perf_counter() - start_time})
        except Exception as error:
            traceback.print_exc()
            _write_reply({"raised": format_exception(error)})
            sys.exit(1)
    agent.end_episodes()


def _read_requests(stream: IO[bytes]) -> Iterator[Tuple[Dict[str, np.ndarray], bool]]:
    for line in iter(stream.readline, b""):
        header = json.loads(line.decode())
        observations = {}
        for key, dtype, shape in header["arrays"]:
            byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
            observations[key] = np.frombuffer(stream.read(byte_count), dtype).reshape(shape)
        yield observations, header["first"]


def _write_reply(reply: Mapping[str, object]) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(REPLY_MARKER + json.dumps(reply).encode() + b"\n")
    sys.stdout.buffer.flush()
