"""Naming and crash-safe replacement of evaluation directories."""

import errno
import itertools
import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

from auxnav.common.output_manifest import MANIFEST_FILE, OutputManifest
from auxnav.local_eval.output_directory import build_directory_name, recover_evaluation, stage_evaluation
from tests.helpers.episodes import make_pointnav_episode, write_gzipped_episodes


def read_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_evaluation(directory, seed, archive_previous=True):
    with stage_evaluation(directory, archive_previous=archive_previous) as staging_directory:
        (staging_directory / "episodes.jsonl").write_text(json.dumps({"steps": seed}))
        (staging_directory / "summary.json").write_text(json.dumps({"seed": seed}))


@pytest.fixture
def eval_arguments(workspace, corridor_scene):
    write_gzipped_episodes(Path("e.json.gz"), make_pointnav_episode())
    return "eval", "oracle", "--episodes", "e.json.gz", "--scenes", corridor_scene.parent


@pytest.mark.parametrize("flags", [(), ("--observations",)])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_eval_keeps_previous_evaluation_after_failure(
    run_cli, run_cli_expecting_error, eval_arguments, monkeypatch, flags, error
):
    def raise_error(*_):
        raise error

    run_cli(*eval_arguments, "--out", "out", *flags)
    expected = read_files("out")
    monkeypatch.setattr("auxnav.local_eval.writers.render_evaluation_page", raise_error)
    if isinstance(error, OSError):
        assert "No space left" in run_cli_expecting_error(
            *eval_arguments, "--out", "out", "--seed", 1, *flags
        )
    else:
        run_cli(*eval_arguments, "--out", "out", "--seed", 1, *flags, status=130)
    assert read_files("out") == expected


def test_eval_uses_separate_default_directories_for_different_settings(run_cli, workspace):
    shutil.copy("data/datasets/pointnav/houses/v1/test/test.json.gz", "test.json.gz")
    run_cli("eval", "oracle", "--split", "test", "--edition", "pointnav")
    expected = read_files("runs/oracle/eval/test")
    for flags in (("--limit", 2), ("--limit", 2, "--seed", 1), ("--limit", 2, "--edition", "pointnav-2019")):
        run_cli("eval", "oracle", "--split", "test", *flags)
    run_cli("eval", "oracle", "--episodes", "test.json.gz")
    assert read_files("runs/oracle/eval/test") == expected
    assert {path.parent.name for path in Path("runs/oracle/eval").glob("*/summary.json")} == {
        "test",
        "test-limit2",
        "test-limit2-seed1",
        "test-pointnav-2019-limit2",
        build_directory_name("test", {"episodes": Path("test.json.gz")}),
    }


def test_eval_archives_evaluation_of_edited_episode_file(run_cli, eval_arguments):
    for _ in range(2):
        run_cli(*eval_arguments)
    (directory,) = Path("runs/oracle/eval").iterdir()
    expected = read_files(directory)
    write_gzipped_episodes(Path("e.json.gz"), make_pointnav_episode(goal=(1, 0, -3)))
    run_cli(*eval_arguments)
    (archive,) = Path("runs/oracle/eval").glob("*-previous-*")
    assert read_files(archive) == expected != read_files(directory)


def test_build_directory_name_distinguishes_unsafe_values():
    names = {build_directory_name("val", {"edition": value}) for value in ("a/b", "a b", "a_b", "a" * 300)}
    assert len(names) == 4
    assert all("/" not in name and len(name) < 128 for name in names)


def read_owned_files(parent_directory):
    """Return the content of each file that the manifests in `parent_directory` list."""
    return {
        (directory.name, name): (directory / name).read_bytes()
        for directory in parent_directory.iterdir()
        for name in OutputManifest(directory, "eval").list_files()
    }


def test_stage_evaluation_loses_nothing_when_killed_at_any_rename(tmp_path, monkeypatch):
    """Copying the tree before each rename gives the states that SIGKILL can leave."""
    write_evaluation(tmp_path / "live/val", seed=1)
    previous_files = read_files(tmp_path / "live/val")
    snapshot_indices = itertools.count()

    def snapshot_and_rename(rename, source, target):
        shutil.copytree(tmp_path / "live", tmp_path / f"killed-{next(snapshot_indices):02}")
        rename(source, target)

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, partial(snapshot_and_rename, getattr(os, name)))
        write_evaluation(tmp_path / "live/val", seed=2)
    expected_files = read_owned_files(tmp_path / "live")
    assert len(expected_files) == 4  # Two in the output directory, and two in the archive.
    uncommitted_snapshot, *committed_snapshots = sorted(tmp_path.glob("killed-*"))
    assert previous_files.items() <= read_files(uncommitted_snapshot / "val").items()
    assert len(committed_snapshots) > len(expected_files)
    for snapshot in committed_snapshots:
        recover_evaluation(snapshot / "val")
        assert read_owned_files(snapshot) == expected_files
        assert read_files(snapshot / "val") == read_files(tmp_path / "live/val")
    write_evaluation(uncommitted_snapshot / "val", seed=2)
    assert read_files(uncommitted_snapshot) == read_files(tmp_path / "live")


def test_stage_evaluation_removes_new_directories_after_failure(tmp_path):
    with pytest.raises(KeyboardInterrupt), stage_evaluation(tmp_path / "runs/oracle/eval/val"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_stage_evaluation_deletes_files_that_new_evaluation_lacks(run_cli, eval_arguments):
    run_cli(*eval_arguments, "--out", "out", "--observations")
    Path("out/notes.txt").write_text("user content")
    write_evaluation(Path("out"), seed=0, archive_previous=False)
    assert set(read_files("out")) == {MANIFEST_FILE, "episodes.jsonl", "summary.json", "notes.txt"}


@pytest.mark.parametrize("name", ["summary.json", "episodes.jsonl", "report.html", "observations/3.npz"])
def test_eval_rejects_user_file_with_output_name(run_cli, run_cli_expecting_error, eval_arguments, name):
    run_cli(*eval_arguments, "--out", "out")
    path = Path("out", name)
    path.parent.mkdir(exist_ok=True)
    path.write_text("user content")
    expected_files = read_files("out")
    message = run_cli_expecting_error(*eval_arguments, "--out", "out", "--observations")
    assert name in message
    assert "--out" in message
    assert read_files("out") == expected_files


def test_eval_replaces_evaluation_without_manifest(run_cli, eval_arguments):
    """auxnav 0.1.0 wrote no manifest, and `cp out/*` omits it."""
    run_cli(*eval_arguments, "--out", "out", "--observations")
    Path("out", MANIFEST_FILE).unlink()
    run_cli(*eval_arguments, "--out", "out", "--seed", 1)
    assert set(read_files("out")) == {MANIFEST_FILE, "episodes.jsonl", "summary.json", "report.html"}
    assert json.loads(Path("out/summary.json").read_text())["seed"] == 1


def test_eval_backs_up_report_that_editor_saved(run_cli, eval_arguments):
    run_cli(*eval_arguments, "--out", "out")
    report_path = Path("out/report.html")
    edited_content = report_path.read_bytes().replace(b"\n", b"\r\n")
    report_path.write_bytes(edited_content)
    run_cli(*eval_arguments, "--out", "out")
    (backup_path,) = Path("out").glob("report.backup-*.html")
    assert backup_path.read_bytes() == edited_content != report_path.read_bytes()


def test_report_replaces_comparison_without_manifest(run_cli, eval_arguments):
    run_cli(*eval_arguments, "--out", "out")
    run_cli("report", "out", "--out", "pages/comparison.html")
    Path("pages", MANIFEST_FILE).unlink()
    run_cli("report", "out", "--out", "pages/comparison.html")
    assert OutputManifest(Path("pages"), "report").is_owned("comparison.html")


def test_eval_rejects_directory_in_use(run_cli_expecting_error, eval_arguments):
    with stage_evaluation(Path("out")):
        assert "another evaluation is writing here" in run_cli_expecting_error(
            *eval_arguments, "--out", "out"
        )
