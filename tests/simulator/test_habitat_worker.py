"""The habitat workers, in an interpreter that has only NumPy and a fake habitat-sim."""

import io
import os
import pickle
import pickletools
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from auxnav import InputError, make_env
from auxnav.configs.edition import load_edition
from auxnav.simulator.habitat import get_installed_version, require_habitat
from auxnav.simulator.habitat.client import PathfinderWorker, RenderWorker
from auxnav.simulator.habitat.interpreter import INTERPRETER_VARIABLE
from auxnav.simulator.interface import ObjectInstances
from auxnav.simulator.worker_runtime.habitat_protocol import SceneFiles, read_message, write_message
from auxnav.tasks.multion import build_cylinder_models
from tests.helpers.interpreters import write_isolated_interpreter

FAKE_HABITAT_DIRECTORY = Path(__file__).with_name("fake_habitat")
CAMERA = load_edition("pointnav").camera.resize_to_width(8)
SCENE = SceneFiles(scene_id="a.glb", dataset_config=None, mesh=__file__)


@pytest.fixture(scope="module")
def habitat_python(tmp_path_factory):
    directory = tmp_path_factory.mktemp("habitat")
    metadata_directory = directory / "habitat_sim-0.3.3.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: habitat-sim\nVersion: 0.3.3\n")
    return write_isolated_interpreter(directory, ["numpy"], [FAKE_HABITAT_DIRECTORY, directory])


@pytest.fixture(autouse=True)
def select_interpreter(habitat_python, monkeypatch):
    monkeypatch.setenv(INTERPRETER_VARIABLE, str(habitat_python))


def encode_message(message):
    stream = io.BytesIO()
    write_message(message, stream)
    return stream.getvalue()


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24, dtype=np.uint8).reshape(2, 3, 4)[..., :3],
        np.arange(6.0).reshape(2, 3).T,
        np.broadcast_to(np.float32(2), (3,)),
        np.frombuffer(bytes(8), np.int64),
        np.empty((4, 0, 3)),
        np.array(True),
    ],
)
def test_message_round_trips_arrays_without_naming_a_class(array):
    content = encode_message({"images": (array, None)})
    assert not [opcode for opcode, _, _ in pickletools.genops(content) if "GLOBAL" in opcode.name]
    received, _ = read_message(io.BytesIO(content))["images"]
    np.testing.assert_array_equal(received, array, strict=True)
    assert received.flags.writeable


@pytest.mark.parametrize("value", [Path("a.glb"), np.float64(1), np.array([None]), CAMERA])
def test_message_rejects_other_types(value):
    with pytest.raises(TypeError, match="only builtin values"):
        encode_message([value])
    with pytest.raises(pickle.UnpicklingError, match="only builtin values"):
        read_message(io.BytesIO(pickle.dumps([value])))


def test_pathfinder_worker_returns_steps_and_paths():
    navmesh_paths = [Path(__file__)] * 2
    starts = np.zeros((2, 3))
    targets = np.array([(3, 0, 4), (0.1, 0, 0)])
    with closing(PathfinderWorker()) as worker:
        ends = worker.move_along_navmesh(navmesh_paths, starts, targets)
        distances_m, waypoints = worker.find_paths(navmesh_paths, starts, targets, 0.5)
        with pytest.raises(
            InputError, match=r"habitat-sim raised ValueError: cannot load the navmesh absent"
        ):
            worker.move_along_navmesh([Path("absent")], starts[:1], targets[:1])
    np.testing.assert_allclose(ends, [(1, 0, 4), (0.1, 0, 0)])
    np.testing.assert_allclose(distances_m, [5, 0.1])
    np.testing.assert_allclose(waypoints, [(0.3, 0, 0.4), (0.1, 0, 0)], atol=1e-6)


def test_render_worker_renders_each_pose_with_its_objects():
    positions = np.array([(2.5, 0, 0), (40, 0, 0), (5, 0, 0)], np.float32)
    yaws = np.array([1.0, 2.0, 3.0])
    categories = np.array([(0, 3, 3), (-1, -1, -1), (-1, 3, -1)])
    objects = ObjectInstances(build_cylinder_models(0.2), categories, np.zeros((3, 3, 3)), np.ones(3))
    worker = RenderWorker(CAMERA, ("rgb", "depth"))
    for _ in range(2):  # A restarted worker needs the meshes again.
        with closing(worker):
            images = worker.render_frames(SCENE, positions, yaws, objects).result()
        assert images["rgb"].shape == (3, 8, 8, 3)
        assert images["depth"].shape == (3, 8, 8, 1)
        assert images["depth"].dtype == np.float32
        assert images["rgb"][:, 0, 0].tolist() == [[1, 3, 0], [2, 0, 0], [3, 1, 0]]
        assert images["depth"][:, 0, 0, 0].tolist() == [0.25, 1, 0.5]


def test_render_worker_reports_abort_with_scene_and_output():
    with closing(RenderWorker(CAMERA, ("depth",))) as worker, pytest.raises(InputError) as error:
        worker.load_scene({**SCENE, "scene_id": "corrupt.glb"}).result()
    assert str(error.value).startswith("corrupt.glb: habitat-sim was terminated by SIGABRT, after printing: ")
    assert "cannot parse the mesh" in str(error.value)


def test_selected_interpreter_ignores_parent_import_paths(tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise ImportError('this is the NumPy of the parent')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONHOME", str(tmp_path))
    with closing(RenderWorker(CAMERA, ("depth",))) as worker:
        worker.render_empty_scene()
    assert get_installed_version() == "0.3.3"


def test_default_interpreter_uses_parent_import_paths(monkeypatch):
    monkeypatch.delenv(INTERPRETER_VARIABLE)
    monkeypatch.syspath_prepend(FAKE_HABITAT_DIRECTORY)
    was_imported = "habitat_sim" in sys.modules
    require_habitat()
    with closing(RenderWorker(CAMERA, ("depth",))) as worker:
        worker.render_empty_scene()
    assert ("habitat_sim" in sys.modules) == was_imported


def test_make_env_uses_selected_interpreter(workspace):
    with closing(make_env(sensors=("depth",), size=8, num_envs=2, backend="habitat")) as env:
        observations, _ = env.reset(seed=0)
    assert not np.ptp(observations["depth"], axis=(1, 2, 3)).any()  # The fake renders uniform images.


def test_habitat_python_option_overrides_variable_for_one_command(run_cli, habitat_python, monkeypatch):
    monkeypatch.setenv(INTERPRETER_VARIABLE, "absent")
    monkeypatch.setenv("PATH", "")  # `doctor` must not reach a container engine.
    monkeypatch.chdir(habitat_python.parent)
    stdout = run_cli("doctor", "--habitat-python", "./python")
    assert "habitat-sim rendered a frame" in stdout
    assert "0.3.3" in stdout
    assert os.environ[INTERPRETER_VARIABLE] == "absent"


@pytest.mark.parametrize(
    "command",
    [
        "train pointnav --backend habitat",
        "eval oracle --backend habitat",
        "data check --backend habitat",
        "data check --against habitat",
    ],
)
def test_commands_reject_missing_interpreter(run_cli_expecting_error, workspace, command):
    error_line = run_cli_expecting_error(*command.split(), "--habitat-python", "absent/python")
    assert "absent/python: no such executable file" in error_line


@pytest.mark.parametrize(
    ("script", "expected_reason"),
    [
        ("#!/bin/sh\necho 'bad option' >&2; exit 2", "not a usable Python: the program exited with status 2"),
        ("#!/bin/sh\necho 7", "not a usable Python"),
        ("no shebang", "cannot run this program"),
        (f'#!/bin/sh\nexec {sys.executable} -S "$@"', "habitat-sim is not installed in"),
    ],
)
def test_require_habitat_rejects_unusable_interpreter(tmp_path, monkeypatch, script, expected_reason):
    program = tmp_path / "python"
    program.write_text(script)
    program.chmod(0o755)
    monkeypatch.setenv(INTERPRETER_VARIABLE, str(program))
    with pytest.raises(InputError, match=expected_reason) as error:
        require_habitat()
    assert str(program) in str(error.value)
    assert "--habitat-python" in error.value.hint
