import ctypes
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from auxnav.common.signals import TERMINATION_SIGNALS


def raise_in_ctypes_callback(signal_number):
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal_number))()


def raise_in_finalizer(signal_number):
    type("Finalized", (), {"__del__": lambda _: signal.raise_signal(signal_number)})()


def raise_in_bare_except(signal_number):
    with suppress(BaseException):
        signal.raise_signal(signal_number)


def raise_other_error(signal_number):
    raise_in_ctypes_callback(signal_number)
    raise RuntimeError("no compiled object yet")  # as numba does after losing llvmlite's callback


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "send_signal",
    [
        signal.raise_signal,
        raise_in_ctypes_callback,
        raise_in_finalizer,
        raise_in_bare_except,
        raise_other_error,
    ],
)
def test_main_exits_after_signal_in_any_context(run_cli, monkeypatch, send_signal, signal_number):
    events = []

    def load_recipe(*_):
        try:
            send_signal(signal_number)
            time.sleep(30)
            events.append("continued")
        finally:
            events.append("cleaned up")

    monkeypatch.setattr("auxnav.configs.recipe.load_recipe", load_recipe)
    # A shell starts a background job with SIGINT ignored.
    original_handler = signal.signal(signal_number, signal.default_int_handler)
    handlers = list(map(signal.getsignal, TERMINATION_SIGNALS))
    try:
        run_cli("train", "pointnav", status=128 + signal_number)
        assert list(map(signal.getsignal, TERMINATION_SIGNALS)) == handlers
    finally:
        signal.signal(signal_number, original_handler)
    assert events == ["cleaned up"]


def test_main_exits_silently_after_interrupt_during_imports():
    script = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt_import(event, values):
    if event == "import" and values[0] == "typer":
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt_import)
runpy.run_module("auxnav")
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr) == (128 + signal.SIGINT, "")


def test_main_reports_eof_error(run_cli_expecting_error, monkeypatch):
    def load_recipe(*_):
        raise EOFError("Ran out of input")

    monkeypatch.setattr("auxnav.configs.recipe.load_recipe", load_recipe)
    assert "EOFError: Ran out of input" in run_cli_expecting_error("train", "pointnav")
