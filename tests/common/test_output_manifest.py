import errno
import json
import multiprocessing
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from zipfile import ZipFile

import pytest

from auxnav.common.errors import OutputError
from auxnav.common.legacy_outputs import find_legacy_outputs
from auxnav.common.output_manifest import MANIFEST_FILE, OutputManifest
from tests.helpers.paths import REPOSITORY_ROOT

FORMAT_FIXTURES = REPOSITORY_ROOT / "tests/data/format_compatibility"


class SimulatedCrash(BaseException):
    pass


@pytest.fixture
def manifest(tmp_path):
    return OutputManifest(tmp_path / "output", "eval")


def write_plain_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


def test_write_file_replaces_own_file_and_leaves_no_temporary_files(manifest):
    manifest.check_writable("videos/0.mp4")
    assert not manifest.directory.exists()
    manifest.write_file("videos/0.mp4", b"first")
    manifest.write_file("videos/0.mp4", b"second")
    assert (manifest.directory / "videos/0.mp4").read_bytes() == b"second"
    assert manifest.list_files() == ["videos/0.mp4"]
    assert sorted(os.listdir(manifest.directory)) == [MANIFEST_FILE, "videos"]


@pytest.mark.parametrize("history", ["never written", "replaced", "removed", "other command", "symlink"])
def test_manifest_preserves_file_that_command_did_not_write(manifest, tmp_path, history):
    path = manifest.directory / "summary.json"
    content = b'{"episode_file": "has the marker of a legacy summary"}'
    if history == "replaced":
        content = b"user content"
    manifest.write_file("other.txt", b"")
    if history in ("replaced", "removed"):
        manifest.write_file(path.name, b"output")
    if history == "removed":
        manifest.remove_files(path.name)
    if history == "other command":
        OutputManifest(manifest.directory, "report").write_file(path.name, content)
    elif history == "symlink":
        manifest.write_file(path.name, content)
        path.symlink_to(path.rename(tmp_path / "moved.json"))
    else:
        path.write_bytes(content)

    for attempt in (manifest.check_writable, manifest.claim_files):
        with pytest.raises(OutputError, match="not written by auxnav eval"):
            attempt(path.name)
    with pytest.raises(OutputError, match=r"summary\.json"):
        manifest.write_files({"new.txt": b"", path.name: b"output"})
    manifest.remove_files(path.name)
    assert path.read_bytes() == content
    assert manifest.list_files() == ["other.txt"]


def test_write_files_backs_up_reports_merged_from_other_directory(tmp_path, caplog):
    manifest = OutputManifest(tmp_path, "study")
    contents = {"tables.md": b"Scores in percent on val", "curves.png": b"figure"}
    manifest.write_files(contents)
    merged_contents = {"tables.md": "Scores in percent on val, with other arms", "curves.png": "other figure"}
    write_plain_files(tmp_path, merged_contents)
    manifest.check_writable(*contents)
    assert not list(tmp_path.glob("*.backup-*"))
    manifest.write_files(contents)
    assert manifest.list_files() == sorted(contents)
    for name, content in merged_contents.items():
        (backup_path,) = tmp_path.glob(name.replace(".", ".backup-*."))
        assert backup_path.read_text() == content
        assert backup_path.name in caplog.text


def test_write_files_backs_up_unmarked_companion_without_manifest(tmp_path):
    contents = {"tables.md": "Scores in percent on val", "curves.png": "figure", "curves.csv": "user content"}
    write_plain_files(tmp_path, contents)
    OutputManifest(tmp_path, "study").write_files(dict.fromkeys(contents, b"output"))
    assert [path.read_text() for path in tmp_path.glob("*.backup-*")] == ["user content"]


def test_find_legacy_outputs_recognizes_current_runtime_files(tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "submission/runtime", tmp_path / "runtime")
    write_plain_files(tmp_path, {"agent/agent.json": '{"checkpoint_sha256": ""}'})
    expected_names = {f"runtime/{path.name}" for path in tmp_path.glob("runtime/*.py")}
    assert expected_names <= set(find_legacy_outputs(tmp_path))


def test_check_writable_rejects_wrong_path_types(manifest):
    write_plain_files(manifest.directory, {"videos": "", "report.html/page": ""})
    with pytest.raises(OutputError, match="videos: expected a directory"):
        manifest.check_writable("videos/0.mp4")
    with pytest.raises(OutputError, match="found a directory"):
        manifest.check_writable("report.html")


def test_manifest_survives_copying_directory(manifest, tmp_path):
    manifest.write_file("a/b.txt", b"content")
    copy = shutil.copytree(manifest.directory, tmp_path / "copy", copy_function=shutil.copyfile)
    assert OutputManifest(copy, "eval").is_owned("a/b.txt")


def test_write_files_stays_writable_after_crash_at_any_rename(tmp_path, monkeypatch):
    """Two crashes in succession, at every pair of positions among the 4 renames of a write."""
    replace_path = Path.replace

    def write_until_crash(manifest, content, crash_index):
        rename_indices = count()

        def replace_or_crash(source, target):
            if next(rename_indices) >= crash_index:
                raise SimulatedCrash
            return replace_path(source, target)

        with monkeypatch.context() as patch, pytest.raises(SimulatedCrash):
            patch.setattr(Path, "replace", replace_or_crash)
            manifest.write_files({"old": content, "new": content})

    for first_index in range(4):
        for second_index in range(4):
            manifest = OutputManifest(tmp_path / f"{first_index}-{second_index}", "eval")
            manifest.write_file("old", b"0")
            write_until_crash(manifest, b"1", first_index)
            write_until_crash(manifest, b"2", second_index)
            manifest.write_files({"old": b"3", "new": b"3"})
            assert manifest.list_files() == ["new", "old"]


def write_repeatedly(directory, writer_index):
    manifest = OutputManifest(directory, "study")
    for iteration in range(10):
        manifest.check_writable("shared")
        manifest.write_files({f"{writer_index}-{iteration}": b"", "shared": bytes([writer_index, iteration])})


def test_write_files_loses_no_entry_under_concurrency(tmp_path):
    process = multiprocessing.get_context("spawn").Process(target=write_repeatedly, args=(tmp_path, 0))
    process.start()
    while process.is_alive() and not (tmp_path / "shared").exists():
        process.join(0.001)
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(write_repeatedly, [tmp_path] * 3, [1, 2, 3]))
    process.join()
    assert process.exitcode == 0
    assert len(OutputManifest(tmp_path, "study").list_files()) == 4 * 10 + 1


def test_install_file_crosses_file_systems(manifest, tmp_path, monkeypatch):
    source = tmp_path / "staged"
    source.write_bytes(b"video")
    replace_path = Path.replace

    def replace_within_file_system(path, target):
        if path == source:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return replace_path(path, target)

    monkeypatch.setattr(Path, "replace", replace_within_file_system)
    manifest.install_files({"videos/0.mp4": source})
    assert (manifest.directory / "videos/0.mp4").read_bytes() == b"video"
    assert manifest.is_owned("videos/0.mp4")
    assert not source.exists()


def test_open_for_writing_owns_growing_file_and_records_final_content(manifest):
    with pytest.raises(SimulatedCrash), manifest.open_for_writing("log") as path:
        path.write_text("line")
        assert manifest.is_owned("log")
        raise SimulatedCrash
    assert manifest.is_owned("log")
    path.write_text("edited")
    assert not manifest.is_owned("log")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ({"format": 2}, "newer auxnav"),
        ({"format": "1"}, "positive integer"),
        ([], "not a valid output manifest"),
        ({"format": 1, "files": {"../a": {"command": "eval", "sha256": None}}}, "outside the directory"),
    ],
)
def test_list_files_rejects_invalid_manifest(manifest, content, expected_message):
    write_plain_files(manifest.directory, {MANIFEST_FILE: json.dumps(content)})
    with pytest.raises(OutputError, match=expected_message):
        manifest.list_files()


def test_find_legacy_outputs_recognizes_only_released_outputs(tmp_path):
    shutil.copytree(FORMAT_FIXTURES / "format-1/pointnav", tmp_path, dirs_exist_ok=True)
    shutil.copytree(FORMAT_FIXTURES / "results-1", tmp_path / "results")
    files_by_command = {
        "eval": {
            "summary.json": '{"episode_file": "val.json.gz"}',
            "episodes.jsonl": '{"final_position": [0, 0, 0]}',
            "report.html": "<!-- written by auxnav eval --><html>",
            "videos/0.mp4": "index written by auxnav eval --videos",
        },
        "report": {"comparison.htm": "<!-- written by auxnav report --><html>"},
        "study": {"tables.md": "Scores in percent on val", "curves.png": ""},
        "analyse": {"position.md": "# auxnav analyse position", "position.png": ""},
        "export": {"agent/agent.json": '{"checkpoint_sha256": ""}', "runtime/pipe.py": ""},
        "rehearse": {"rehearsal.json": '{"image_id": "", "official_fault": null}', "container.log": ""},
    }
    user_files = ["videos/1.mp4", "observations/1.npz", "openness.md", "openness.png", "runtime/custom.py"]
    write_plain_files(tmp_path, dict.fromkeys([*user_files, "results/notes-seed0.json"], "notes"))
    with ZipFile(tmp_path / "observations/0.npz", "w") as archive:
        archive.writestr("position.npy", "")
        archive.writestr("compass.npy", "")
    expected = {"observations/0.npz": "eval", "results/taught-seed0.json": "study"}
    expected |= dict.fromkeys(
        ["best.safetensors", "last.safetensors", "metrics.jsonl", "recipe.yaml"], "train"
    )
    for command, contents in files_by_command.items():
        write_plain_files(tmp_path, contents)
        expected |= dict.fromkeys(contents, command)
    assert find_legacy_outputs(tmp_path) == expected


def test_write_file_adopts_all_legacy_files_once(tmp_path):
    write_plain_files(tmp_path, {"tables.md": "Scores in percent on val", "curves.png": "figure"})
    manifest = OutputManifest(tmp_path, "study")
    manifest.write_file("tables.md", b"Reworded")
    assert manifest.list_files() == ["curves.png", "tables.md"]
    (tmp_path / "tables.md").write_text("Scores in percent on val, edited by the user")
    assert manifest.list_files() == ["curves.png"]
