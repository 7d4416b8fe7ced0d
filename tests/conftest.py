import gc
import sys
from concurrent.futures import Future
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
from hypothesis import settings

from auxnav.cli.main import main
from auxnav.configs.edition import load_edition
from auxnav.tasks.dataset_generation import generate_dataset
from tests.helpers.episodes import write_corridor_scene
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY

# onnxruntime has no build for the newest Python.
collect_ignore = [] if find_spec("onnxruntime") else ["submission"]
# Triton and Mesa each contain LLVM, and the process crashes unless Triton is imported before habitat-sim.
if find_spec("habitat_sim") and find_spec("triton"):
    import_module("triton")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seed_torch():
    """Make a test's random samples independent of the tests that ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def edition():
    return load_edition("pointnav")


@pytest.fixture(scope="session")
def multion_edition():
    return load_edition("multion-2021")


@pytest.fixture(scope="session")
def two_story_scene():
    return HABITAT_REFERENCE_DIRECTORY / "scenes/two-storey.glb"


@pytest.fixture(scope="session")
def corridor_scene(tmp_path_factory):
    return write_corridor_scene(tmp_path_factory.mktemp("corridor"))


@pytest.fixture(scope="session")
def tiny_data_directory(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("tiny") / "data"
    generate_dataset(data_directory, scene_counts={"train": 2, "val": 2, "test": 1})
    return data_directory


@pytest.fixture
def workspace(tmp_path, tiny_data_directory, monkeypatch):
    """A temporary working directory whose ./data links to the tiny generated dataset."""
    (tmp_path / "data").symlink_to(tiny_data_directory)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def without_habitat(monkeypatch):
    monkeypatch.delenv("AUXNAV_HABITAT_PYTHON", raising=False)
    monkeypatch.setattr("auxnav.simulator.worker_runtime.installation.find_spec", lambda name: None)


def _run_main(monkeypatch, arguments):
    """Run the command line in this process, and return the argument of its `sys.exit`."""
    monkeypatch.setattr(sys, "argv", ["auxnav", *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_info:
        main()
    return exit_info.value.code


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """A function that runs a command, asserts its exit `status`, and returns its stdout."""

    def run_command(*arguments, status=0):
        assert _run_main(monkeypatch, arguments) == status
        return capsys.readouterr().out

    return run_command


@pytest.fixture
def run_cli_expecting_error(monkeypatch):
    """A function that runs a command, asserts that it fails with a one-line error, and returns that line."""

    def run_command(*arguments):
        message = _run_main(monkeypatch, arguments)
        assert isinstance(message, str)
        assert message.startswith("error: ")
        assert "\n" not in message
        return message

    return run_command


class _InlineWorker:
    """A `Worker` that calls each function in the submitting process."""

    def __init__(self, name):
        pass

    def submit_call(self, subject, function, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self):
        pass


@pytest.fixture
def inline_study_workers(monkeypatch):
    """Train a study's runs in this process, which saves the startup time of the workers."""
    monkeypatch.setattr("auxnav.training.studies.scheduler.Worker", _InlineWorker)
    monkeypatch.setattr("auxnav.training.studies.scheduler._initialize_worker", lambda *_: None)


def pytest_collection_finish():
    """Exclude the imported libraries' objects from garbage collections, and collect less often."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def small_inference_batch(monkeypatch):
    """Pad evaluation batches to 2 rows instead of 32, for tests that run one or two episodes at a time."""
    monkeypatch.setattr("auxnav.local_eval.runners.policy.CPU_ROW_COUNT", 2)
