import shutil
import struct

import pytest

from tests.helpers.episodes import make_pointnav_episode, write_gzipped_episodes

pytestmark = pytest.mark.usefixtures("without_habitat")

GLB_JSON_LENGTH_OFFSET = 12
GLB_HEADER_BYTES = 28  # the file header, and the headers of the JSON and binary chunks


def test_data_check_accepts_generated_dataset(run_cli, workspace):
    stdout = run_cli("data", "check", "multion")
    assert "1,000 episodes in 2 scenes" in stdout
    assert "100 episodes in 2 scenes" in stdout


def test_data_check_lists_every_error(run_cli_expecting_error, corridor_scene, tmp_path, capsys):
    (tmp_path / "content").mkdir()
    write_gzipped_episodes(
        tmp_path / "val.json.gz",
        make_pointnav_episode(),
        make_pointnav_episode(episode_id="unreachable", goal=(11, 0, -1)),
        make_pointnav_episode(episode_id="goalless", goals=[]),
        make_pointnav_episode(scene_id="missing.glb"),
        make_pointnav_episode(scene_id="missing.glb"),
    )
    (tmp_path / "content/a.json.gz").write_text("<html>")
    write_gzipped_episodes(
        tmp_path / "content/b.json.gz",
        make_pointnav_episode(scene_id="deleted.glb"),
        make_pointnav_episode(episode_id="trivial", goal=(1, 0, -1)),
        make_pointnav_episode(goal=(1, 0, -3)),
    )
    assert "6 errors" in run_cli_expecting_error(
        "data", "check", "--episodes", tmp_path / "val.json.gz", "--scenes", corridor_scene.parent
    )
    *error_lines, summary_line = capsys.readouterr().out.splitlines()
    expected_messages = (
        "goalless in hall.glb has 0 goals",
        "missing.glb: no such",
        "unreachable in hall.glb has no path",
        "a.json.gz: not a valid",
        "deleted.glb: no such",
        "trivial in hall.glb starts on its goal",
    )
    for line, expected_message in zip(error_lines, expected_messages, strict=True):
        assert expected_message in line
    assert "2 episodes in 1 scene are" in summary_line


def test_data_check_reports_corrupt_binary_chunk(run_cli_expecting_error, corridor_scene, tmp_path, capsys):
    shutil.copy(corridor_scene.with_suffix(".navmesh"), tmp_path)
    content = corridor_scene.read_bytes()
    binary_offset = GLB_HEADER_BYTES + struct.unpack_from("<I", content, GLB_JSON_LENGTH_OFFSET)[0]
    (tmp_path / "hall.glb").write_bytes(content[:binary_offset].ljust(len(content), b"\xff"))
    episode_file = write_gzipped_episodes(tmp_path / "episodes.json.gz", make_pointnav_episode())
    assert "1 error" in run_cli_expecting_error(
        "data", "check", "--episodes", episode_file, "--scenes", tmp_path
    )
    assert "hall.glb: not a valid scene" in capsys.readouterr().out


def test_data_check_does_not_generate_missing_dataset(run_cli_expecting_error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "2 errors" in run_cli_expecting_error("data", "check")
    assert not list(tmp_path.iterdir())
