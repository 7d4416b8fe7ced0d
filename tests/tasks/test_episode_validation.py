from pathlib import Path

import pytest

from tests.helpers.episodes import make_multion_episode
from tests.helpers.rooms import (
    create_room_episode,
    read_summary,
    write_episode_file,
    write_room,
    write_room_navmesh,
)

DATA_FLAGS = ("--episodes", "episodes.json", "--scenes", "scenes")
OFF_NAVMESH_EPISODES = [
    create_room_episode(episode_id=0, goal=(9, 0.1, 2)),
    create_room_episode(episode_id=1, goal=(6, 3.1, 3)),
    create_room_episode(episode_id=2, start=(-1.5, 0.1, 2)),
    create_room_episode(episode_id=3, start=(-0.1, 0, 2)),  # Within the tolerances.
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_room(Path("scenes"))


def test_data_check_names_off_navmesh_points(run_cli_expecting_error, capsys):
    write_episode_file(Path("episodes.json"), *OFF_NAVMESH_EPISODES)
    assert "3 errors" in run_cli_expecting_error("data", "check", *DATA_FLAGS)
    lines = capsys.readouterr().out.splitlines()
    assert "episode 0 in room.glb has its goal 1.00 m outside the navmesh" in lines[0]
    assert "episode 1 in room.glb has its goal 3.00 m above the navmesh" in lines[1]
    assert "episode 2 in room.glb has its start 1.50 m outside the navmesh" in lines[2]


def test_data_check_names_off_navmesh_multion_goal(run_cli_expecting_error, capsys):
    write_room_navmesh(Path("scenes/room.r0.10-h0.88.navmesh"), height=0.88)
    entry = make_multion_episode(
        (1, 0, 1), distractors={"green": (20, 0, 0)}, red=(4, 0, 2), blue=(7, -1, 4.5)
    )
    write_episode_file(Path("episodes.json"), {**entry, "scene_id": "room.glb"})
    assert "1 error" in run_cli_expecting_error("data", "check", "multion", *DATA_FLAGS)
    assert "its goal 2 0.50 m outside and 1.10 m below the navmesh" in capsys.readouterr().out


def test_eval_prints_and_records_off_navmesh_count(run_cli):
    write_episode_file(Path("episodes.json"), *OFF_NAVMESH_EPISODES)
    stdout = run_cli("eval", "goal-follower", *DATA_FLAGS, "--out", "out")
    assert "3 of 4 episodes have a start or goal off the navmesh" in stdout
    summary = read_summary(Path("out"))
    assert (summary["episodes"], summary["off_navmesh_episodes"]) == (4, 3)


def test_data_check_names_duplicates_by_content(run_cli_expecting_error, capsys):
    write_episode_file(
        Path("episodes.json"),
        create_room_episode(episode_id="original"),
        create_room_episode(episode_id="original", goal=(5, 0.1, 3)),
        create_room_episode(episode_id="turned", start_rotation=[0, 1, 0, 0]),
        create_room_episode(episode_id="copy", start_rotation=[0, 0, 0, -2]),
    )
    write_episode_file(Path("content/room.json"), create_room_episode(episode_id="moved"))
    assert "2 errors" in run_cli_expecting_error("data", "check", *DATA_FLAGS)
    lines = capsys.readouterr().out.splitlines()
    assert "episode copy in room.glb is a duplicate of episode original." in lines[0]
    assert "episode moved in room.glb is a duplicate of episode original of episodes.json" in lines[1]
