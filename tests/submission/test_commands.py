"""The checks that precede any access to a container engine or a server."""

import sys

import pytest

from auxnav.submission.evalai_client import find_evalai_python
from auxnav.submission.official_evaluator import build_mount_flags


@pytest.fixture(autouse=True)
def add_program(tmp_path, monkeypatch):
    """Make `tmp_path` the only directory on the PATH, so that no real engine runs."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("AUXNAV_ENGINE", raising=False)

    def write_program(name, script):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)

    return write_program


@pytest.mark.parametrize("command", ["image run", "rehearse mine:1", "eval image:mine:1"])
def test_commands_report_missing_or_stopped_engine(run_cli_expecting_error, add_program, command):
    assert "Install Docker or podman" in run_cli_expecting_error(*command.split())
    add_program("docker", "#!/bin/sh\nexit 1\n")
    assert "`docker info` fails" in run_cli_expecting_error(*command.split())


@pytest.mark.parametrize(
    "reference", ["mine", "localhost:5000/mine:1", "localhost:5000/mine", "Mine:1", "a:1;id"]
)
@pytest.mark.parametrize("command", ["image run --tag", "rehearse", "push --phase p"])
def test_commands_reject_unpushable_reference_first(run_cli_expecting_error, command, reference):
    assert "NAME:TAG" in run_cli_expecting_error(*command.split(), reference)


def test_push_requires_phase_and_evalai(run_cli_expecting_error):
    assert "--phase: the slug is empty" in run_cli_expecting_error("push", "mine:1", "--phase", "")
    assert "python3.9 evalai==1.3.18" in run_cli_expecting_error("push", "mine:1", "--phase", "p")


def test_push_reports_evalai_import_error(run_cli_expecting_error, add_program, tmp_path, monkeypatch):
    add_program("evalai", f"#!{sys.executable}\n")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    error_line = run_cli_expecting_error("push", "mine:1", "--phase", "p")
    assert "evalai: the package does not import (ModuleNotFoundError" in error_line


@pytest.mark.parametrize("shebang", ["#!{}\n", "#!{} -E\n", '#!/bin/sh\n\'\'\'exec\' "{}" "$0" "$@"\n'])
def test_find_evalai_python_reads_shebang(add_program, shebang):
    add_program("evalai", shebang.format(sys.executable))
    assert find_evalai_python("evalai") == sys.executable


def test_build_mount_flags_mounts_symlink_targets(tmp_path):
    for directory in ("data/scene_datasets", "scans/mp3d", "objects"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "data/scene_datasets/mp3d").symlink_to(tmp_path / "scans/mp3d")
    (tmp_path / "data/objects").symlink_to("../objects")
    assert set(build_mount_flags(tmp_path / "data", "/starter/data")) == {
        f"--volume={tmp_path}/data:/starter/data:ro",
        f"--volume={tmp_path}/objects:/starter/objects:ro",
        f"--volume={tmp_path}/scans/mp3d:{tmp_path}/scans/mp3d:ro",
    }
