import pytest

pytestmark = pytest.mark.usefixtures("without_habitat")

STATUS_COLUMN = 17
DESCRIPTION_COLUMN = 26


@pytest.fixture
def run_doctor(run_cli, tmp_path, monkeypatch):
    """A function that returns the output by component, with only the shell `scripts` on the PATH."""

    def run_with_programs(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
            (tmp_path / name).chmod(0o755)
        for variable in ("PATH", "HOME"):
            monkeypatch.setenv(variable, str(tmp_path))
        monkeypatch.delenv("AUXNAV_ENGINE", raising=False)
        lines = run_cli("doctor").replace("\n" + " " * DESCRIPTION_COLUMN, " HINT ").splitlines()
        return {line[:STATUS_COLUMN].strip(): line[STATUS_COLUMN:] for line in lines}

    return run_with_programs


def test_doctor_gives_hint_for_each_missing_component(run_doctor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = run_doctor(docker="exit 1")
    assert {"Python", "torch", "CUDA", "EGL", "habitat-lab"} < set(results)
    assert "`docker info` fails" in results["container engine"]
    for component in (
        "habitat-sim",
        "container engine",
        "evalai",
        "generated houses",
        "Gibson",
        "Matterport3D",
    ):
        assert results[component].startswith("missing")
    assert all(line.startswith("ok") != ("HINT" in line) for line in results.values())


def test_doctor_finds_installed_components_without_printing_token(run_doctor, workspace):
    (workspace / ".evalai").mkdir()
    (workspace / ".evalai/token.json").write_text('{"token": "s3cret"}')
    results = run_doctor(docker="exit 1", podman="exit 0", evalai="exit 1")
    for component in ("container engine", "evalai", "generated houses"):
        assert results[component].startswith("ok")
    assert "podman" in results["container engine"]
    assert "s3cret" not in str(results)
