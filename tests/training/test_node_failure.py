"""The failure of a machine, a rank or torchrun during distributed training."""

import os
import signal
import time
from contextlib import closing
from pathlib import Path
from queue import Queue

import pytest
from torch.distributed import TCPStore

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.local_eval.metrics_log import read_metrics
from auxnav.training import heartbeat
from auxnav.training.distributed import DistributedContext
from auxnav.training.heartbeat import HeartbeatMonitor
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.nodes import create_namespaces, kill_node, start_nodes
from tests.helpers.studies import write_short_edition

RUN_DIRECTORY = Path("run")
STEPS_PER_UPDATE = 32
OVERRIDES = [*TINY_OVERRIDES, "edition=short.yaml", "device=cpu", "ppo.epochs=1", "ppo.decay_steps=1e9"]
COMMAND = ["train", "pointnav", *OVERRIDES, "validation.every_steps=64", "--out", str(RUN_DIRECTORY)]
EXIT_TIMEOUT_SECONDS = 60
HEARTBEAT_TIMEOUT_SECONDS = 0.5


def list_logged_steps():
    return [record["step"] for record in read_metrics(RUN_DIRECTORY)]


def wait_until_logged(step, nodes):
    while step not in list_logged_steps():
        assert all(node.is_alive() for node in nodes), [path.read_text() for path in Path().glob("node*.log")]
        time.sleep(0.05)


def test_train_resumes_from_last_checkpoint_after_each_node_is_killed(
    workspace, run_cli, small_inference_batch
):
    write_short_edition()
    saved_step = 0
    with create_namespaces() as namespaces:
        for killed_index, survivor_index in ((1, 0), (0, 1)):
            with start_nodes(namespaces, COMMAND) as nodes:
                wait_until_logged(saved_step + 3 * STEPS_PER_UPDATE, nodes)
                kill_node(nodes[killed_index])
                nodes[survivor_index].join(EXIT_TIMEOUT_SECONDS)
                assert nodes[survivor_index].exitcode == 1
            lines = Path(f"node{survivor_index}.log").read_text().splitlines()
            (error_line,) = [line for line in lines if line.startswith("error: ")]
            assert error_line.startswith(f"error: rank {survivor_index}: communication with another rank")
            assert error_line.endswith("The same command resumes the run.")
            assert not saved_step or f"from step {saved_step:,}." in Path("node0.log").read_text()
            previous_step = saved_step
            saved_step = load_checkpoint(RUN_DIRECTORY / "last.safetensors").step
            assert saved_step > previous_step

    final_step = saved_step + STEPS_PER_UPDATE
    assert f"from step {saved_step:,}." in run_cli(*COMMAND, "--steps", final_step)
    assert list_logged_steps() == list(range(STEPS_PER_UPDATE, final_step + 1, STEPS_PER_UPDATE))


@pytest.fixture
def exit_statuses(monkeypatch):
    """Serve a store on the loopback interface. The queue receives the monitors' calls of `os._exit`."""
    store = TCPStore("127.0.0.1", 0, is_master=True)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", str(store.port))
    monkeypatch.setattr(heartbeat, "_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(heartbeat, "_TIMEOUT_SECONDS", HEARTBEAT_TIMEOUT_SECONDS)
    statuses = Queue()
    monkeypatch.setattr(os, "_exit", statuses.put)
    yield statuses  # A `return` would release `store`.


def test_heartbeat_monitor_exits_only_after_peer_stops(exit_statuses, capsys):
    with closing(HeartbeatMonitor(0, 2)):
        with closing(HeartbeatMonitor(1, 2)):
            time.sleep(2 * HEARTBEAT_TIMEOUT_SECONDS)
            assert exit_statuses.empty()
        assert exit_statuses.get(timeout=EXIT_TIMEOUT_SECONDS) == 1
    assert capsys.readouterr().err.startswith("error: rank 0: no heartbeat from rank 1 for 0.5 seconds. ")


def test_heartbeat_monitor_terminates_rank_after_torchrun_exits(exit_statuses, monkeypatch):
    sent_signals = Queue()
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setattr(os, "kill", lambda *arguments: sent_signals.put(arguments))
    with closing(HeartbeatMonitor(0, 1)):
        monkeypatch.setattr(os, "getppid", lambda: -1)
        assert sent_signals.get(timeout=EXIT_TIMEOUT_SECONDS) == (os.getpid(), signal.SIGTERM)


def test_train_rejects_ranks_that_read_different_checkpoints(workspace, run_cli_expecting_error, monkeypatch):
    write_short_edition()
    monkeypatch.setattr(DistributedContext, "all_gather_object", lambda _, step: [64, step])
    assert "from step 64, and rank 1 from step 0" in run_cli_expecting_error(*COMMAND)
    assert not RUN_DIRECTORY.exists()
