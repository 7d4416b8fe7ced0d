"""After a crash, a signal or a full disk, the same command resumes the run."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.training import train
from auxnav.training.ppo import PpoUpdater
from auxnav.training.rollout import RolloutCollector
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.commands import read_json_lines

TRAIN = ("train", "pointnav", *TINY_OVERRIDES, "edition=short.yaml", "validation.every_steps=64")
RUN_DIRECTORY = Path("runs/pointnav")
METRICS_PATH = RUN_DIRECTORY / "metrics.jsonl"
CHECKPOINT_PATH = RUN_DIRECTORY / "last.safetensors"


@pytest.fixture(autouse=True)
def short_edition(workspace):
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 6")


def assert_run_is_consistent(total_steps):
    """Assert that each update was logged and applied exactly once, with the scheduled learning rate."""
    records = read_json_lines(METRICS_PATH)
    expected_steps = list(range(32, total_steps + 1, 32))
    assert [record["step"] for record in records] == expected_steps
    assert [record["step"] for record in records if "val/spl" in record] == expected_steps[1::2]
    expected_learning_rates = [2e-3 * (1 - (step - 32) / total_steps) for step in expected_steps]
    np.testing.assert_allclose([record["learning_rate"] for record in records], expected_learning_rates)
    events = EventAccumulator(str(RUN_DIRECTORY)).Reload().Scalars("loss/value")
    assert [event.step for event in events] == expected_steps
    tensors = load_checkpoint(CHECKPOINT_PATH).tensors
    assert tensors["optimizer.policy.actor.weight.step"] == 2 * len(expected_steps)
    assert not list(RUN_DIRECTORY.glob(".*.partial"))


def inject_on_call(monkeypatch, owner, function_name, call_number, callback):
    """Call `callback` before call `call_number`, counted from 1, of the function `owner.function_name`."""
    original_function = getattr(owner, function_name)
    call_count = 0

    def call_with_injection(*arguments):
        nonlocal call_count
        call_count += 1
        if call_count == call_number:
            callback()
        return original_function(*arguments)

    monkeypatch.setattr(owner, function_name, call_with_injection)


def raise_simulated_crash():
    raise RuntimeError("simulated crash")


def wait_for_metric_records(process, record_count):
    while process.poll() is None:
        if METRICS_PATH.exists() and METRICS_PATH.read_bytes().count(b"\n") >= record_count:
            return
        time.sleep(0.005)


@pytest.mark.parametrize(
    ("owner", "function_name", "call_number", "saved_step"),
    [
        (PpoUpdater, "update_policy", 4, 64),
        (train, "validate_policy", 2, 128),
        (train, "validate_policy", 3, 192),
    ],
)
def test_train_resumes_from_last_checkpoint_after_crash(
    run_cli, run_cli_expecting_error, monkeypatch, owner, function_name, call_number, saved_step
):
    inject_on_call(monkeypatch, owner, function_name, call_number, raise_simulated_crash)
    assert "RuntimeError: simulated crash" in run_cli_expecting_error(*TRAIN, "--steps", 192)
    (RUN_DIRECTORY / ".last.safetensors.1.partial").touch()
    assert f"from step {saved_step}" in run_cli(*TRAIN, "--steps", 192)
    assert_run_is_consistent(192)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(
    ("owner", "function_name", "saved_step"),
    [(PpoUpdater, "update_policy", 32), (train, "validate_policy", 64)],
)
def test_train_saves_every_step_on_signal(
    run_cli, monkeypatch, signal_number, owner, function_name, saved_step
):
    previous_handler = signal.signal(signal_number, signal.default_int_handler)  # nohup ignores SIGHUP.
    inject_on_call(monkeypatch, owner, function_name, 1, lambda: signal.raise_signal(signal_number))
    try:
        stdout = run_cli(*TRAIN, "--steps", 128, status=128 + signal_number)
    finally:
        signal.signal(signal_number, previous_handler)
    assert f"Stopped by {signal_number.name}, with step {saved_step} saved" in stdout
    run_cli(*TRAIN, "--steps", 128)
    assert_run_is_consistent(128)


def test_train_restores_random_streams_on_resume(run_cli, run_cli_expecting_error, monkeypatch):
    collect_rollout = RolloutCollector.collect_rollout
    random_samples = []

    def record_random_samples(collector, step_count):
        random_samples.append((collector._rng.random(), torch.rand(1).item()))
        return collect_rollout(collector, step_count)

    monkeypatch.setattr(RolloutCollector, "collect_rollout", record_random_samples)
    run_cli(*TRAIN, "--steps", 128, "--out", "uninterrupted")
    inject_on_call(monkeypatch, train, "validate_policy", 1, raise_simulated_crash)
    run_cli_expecting_error(*TRAIN, "--steps", 128)
    run_cli(*TRAIN, "--steps", 128)
    assert random_samples[:4] == random_samples[4:]
    assert len(set(random_samples)) == 4


@pytest.mark.parametrize(
    ("max_file_bytes", "failing_file"), [(0, "metrics.jsonl"), (100_000, "last.safetensors")]
)
def test_train_reports_full_disk_and_keeps_checkpoint(
    run_cli, run_cli_expecting_error, monkeypatch, max_file_bytes, failing_file
):
    """RLIMIT_FSIZE simulates the full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    inject_on_call(monkeypatch, PpoUpdater, "update_policy", 3, limit_file_size)
    try:
        message = run_cli_expecting_error(*TRAIN, "--steps", 128)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{failing_file}: {os.strerror(errno.EFBIG)}" in message
    assert "from step 64" in run_cli(*TRAIN, "--steps", 128)
    assert_run_is_consistent(128)


@pytest.mark.parametrize("open_channel", [os.openpty, os.pipe])
def test_train_saves_every_step_after_output_closes(open_channel):
    """SIGHUP arrives several updates after the reader closes, so some writes fail first."""
    reader_descriptor, writer_descriptor = open_channel()
    command = [sys.executable, "-m", "auxnav", *TRAIN, "validation.every_steps=1e9"]
    restore_sighup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=writer_descriptor, stderr=writer_descriptor, preexec_fn=restore_sighup
    ) as process:
        if open_channel is os.openpty:  # A pipe must close earlier: only the first update writes to it.
            wait_for_metric_records(process, 2)
        os.close(reader_descriptor)
        wait_for_metric_records(process, 8)
        process.send_signal(signal.SIGHUP)
    os.close(writer_descriptor)
    assert load_checkpoint(CHECKPOINT_PATH).step == read_json_lines(METRICS_PATH)[-1]["step"] >= 256


def test_train_resumes_after_sigkill(run_cli):
    command = [*TRAIN, "--steps", "1280"]
    for record_count, delay_seconds in ((3, 0.013), (12, 0.041)):
        with subprocess.Popen([sys.executable, "-m", "auxnav", *command]) as process:
            wait_for_metric_records(process, record_count)
            time.sleep(delay_seconds)
            process.kill()
        assert process.returncode == -signal.SIGKILL
        last_logged_step = json.loads(METRICS_PATH.read_bytes().rsplit(b"\n", 2)[-2])["step"]
        assert load_checkpoint(CHECKPOINT_PATH).step >= last_logged_step // 64 * 64
    run_cli(*command)
    assert_run_is_consistent(1280)
