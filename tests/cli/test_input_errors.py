"""Each invalid input gives a one-line error that names it, before any output is written."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from auxnav import InputError
from tests.helpers.checkpoints import TINY_OVERRIDES, write_untrained_checkpoint
from tests.helpers.episodes import make_multion_episode, make_pointnav_episode, write_gzipped_episodes

SCENE_DIRECTORY = "data/scene_datasets/houses"
EPISODE_DIRECTORY = "data/datasets/pointnav/houses/v1"


@pytest.fixture(scope="module")
def untrained_checkpoint_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("untrained") / "agent.safetensors"
    write_untrained_checkpoint(path)
    return path


@pytest.fixture(autouse=True)
def isolated_workspace(
    tmp_path, tiny_data_directory, untrained_checkpoint_path, monkeypatch, without_habitat
):
    """Provide a copy of the dataset and a checkpoint, and assert that no default output directory appears."""
    shutil.copytree(tiny_data_directory, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    shutil.copy(untrained_checkpoint_path, "agent.safetensors")
    yield
    assert not Path("runs").exists()
    assert not Path("agent").exists()


def corrupt_file(path, corruption):
    if corruption == "missing":
        Path(path).unlink()
    else:
        content = Path(path).read_bytes()
        Path(path).write_bytes(
            {"truncated": content[: len(content) // 2], "empty": b"", "text": b"<html>404"}[corruption]
        )


@pytest.mark.parametrize("corruption", ["missing", "truncated", "empty", "text"])
@pytest.mark.parametrize(
    "path",
    [
        f"{SCENE_DIRECTORY}/val-001.glb",
        f"{SCENE_DIRECTORY}/val-001.navmesh",
        f"{EPISODE_DIRECTORY}/val/val.json.gz",
    ],
)
def test_cli_names_corrupt_dataset_file(run_cli_expecting_error, path, corruption):
    corrupt_file(path, corruption)
    if corruption == "missing" and path.endswith(".navmesh"):  # The navmesh is rebuilt if the mesh exists.
        path = path.replace(".navmesh", ".glb")
        corrupt_file(path, corruption)
    assert path in run_cli_expecting_error("eval", "agent.safetensors")
    assert path in run_cli_expecting_error("train", "pointnav", *TINY_OVERRIDES)


@pytest.mark.parametrize("corruption", ["missing", "truncated", "empty", "text"])
def test_cli_names_corrupt_checkpoint(run_cli_expecting_error, corruption):
    corrupt_file("agent.safetensors", corruption)
    assert "agent.safetensors" in run_cli_expecting_error("eval", "agent.safetensors")
    assert "agent.safetensors" in run_cli_expecting_error("train", "pointnav", "init=agent.safetensors")


def test_eval_rejects_foreign_and_newer_checkpoints(run_cli_expecting_error, monkeypatch):
    safetensors.torch.save_file({"weight": torch.ones(1)}, "bare.safetensors")
    assert "a bare state dictionary" in run_cli_expecting_error("eval", "bare.safetensors")
    torch.save({"weight": torch.ones(1)}, "pickled.pth")
    torch.save({"weight": torch.ones(1)}, "old.pth", _use_new_zipfile_serialization=False)
    assert all("is a pickle" in run_cli_expecting_error("eval", name) for name in ("pickled.pth", "old.pth"))
    content = Path("agent.safetensors").read_bytes()
    Path("later.safetensors").write_bytes(content.replace(b"facing", b"flying"))
    assert "newer auxnav (unknown key `recipe.reward.flying`)" in run_cli_expecting_error(
        "eval", "later.safetensors"
    )
    monkeypatch.setattr("auxnav.agent.checkpoint.CHECKPOINT_FORMAT", 0)
    assert "newer" in run_cli_expecting_error("eval", "agent.safetensors")


@pytest.mark.parametrize(
    ("entry", "expected_message"),
    [
        (make_pointnav_episode(goal=(11, 0, -1)), "no path"),
        (make_pointnav_episode(start=(50, 0, 50)), "no path"),
        (make_pointnav_episode(goal=(1, 0, -1)), "starts on its goal"),
        (make_pointnav_episode(start=(float("nan"), 0, 0)), "`start_position` that is not 3 finite"),
        (make_pointnav_episode(goal=(1, float("inf"), 0)), "`goal` that is not 3 finite"),
        (make_pointnav_episode(start=(1, 0)), "not 3 finite"),
        (make_pointnav_episode(start_rotation=[0, 0, 0, 0]), "of zero"),
        (make_pointnav_episode(start_rotation=[1, 0, 0, 0]), "tilts"),
        (make_pointnav_episode(goals=[]), "0 goals"),
        (make_pointnav_episode(goals=None), "not have the structure"),
        (make_pointnav_episode(goals=[{}]), "no `position`"),
    ],
)
def test_eval_rejects_invalid_episode(run_cli_expecting_error, corridor_scene, entry, expected_message):
    episode_file = write_gzipped_episodes(Path("e.json.gz"), make_pointnav_episode(episode_id="fine"), entry)
    message = run_cli_expecting_error(
        "eval", "oracle", "--episodes", episode_file, "--scenes", corridor_scene.parent
    )
    assert "e.json.gz: episode 7 in hall.glb" in message
    assert expected_message in message


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train pointnv", "pointnav-rgb"),
        ("train pointnav ppo.lr=1", "unknown key `ppo.lr`"),
        ("train pointnav ppo.epochs", "key=value"),
        ("train pointnav tasks.depth=1", "quantised_depth"),
        ("train pointnav tasks.path_length.hiden_size=8", "Did you mean `hidden_size`"),
        ("train pointnav agent.sensors=[]", "blind"),
        ("train pointnav tasks.x.weight=1 tasks.x.file=x.py", "x.py: no such"),
        ("train pointnav --out agent.safetensors", "agent.safetensors"),
        ("train pointnav tasks.teachr=null", "unknown key `tasks.teachr`"),
        ("train pointnav data.episodes=one.json.gz", "evaluated on its training episodes"),
        ("train pointnav tasks.direction=1", "needs MultiON"),
        ("train pointnav agent.map=oracle", "only MultiON"),
        ("train multion tasks={}", "tasks.goal_detection=1"),
        ("train multion agent.map=none", "tasks.goal_detection=null"),
        ("train multion agent.sensors=[rgb]", "needs depth"),
        ("eval goal-follower --edition multion-2021", "where its goal is"),
        ("eval agent.safetensors --edition multion-2021", "`task` was pointnav and is now multion"),
        ("data episodes --goals 2", "exceed PointNav's limit of 1"),
        ("data episodes nowhere", "nowhere: no .glb"),
        ("eval orcale", "oracle"),
        ("eval pretrained:pointnv", "pretrained:pointnav, "),
        ("eval oracle --split vall", "the splits: train, val, test"),
        ("eval replay:~nobody-here/x", "no such replay file"),
        ("train pointnav --steps 1.5", "`steps`"),
        ("train pointnav-rgb-best tasks.ranges=0", "tasks.ranges=1"),
        ("eval oracle --out agent.safetensors", "a file"),
        ("study pointnav-small --out agent.safetensors", "a file"),
        ("report agent.safetensors", "a file"),
        ("report data --out data", "found a directory"),
        ("evl oracle", "No such command 'evl'"),
        ("train", "Run `auxnav train --help`"),
        ("train pointnav --step 5", "--steps"),
        ("eval oracle --limit 0", "--limit"),
        ("data generate --seed x", "Run `auxnav data generate --help`"),
        ("train pointnav-rgb agent.map=planner", "tasks.ranges=1"),
        ("train multion agent.map=planner", "needs a point goal"),
        ("eval oracle --edition pointnv", "no such edition"),
        ("eval oracle --split valid", "valid.json.gz"),
        ("eval oracle --split val --episodes x", "one of them"),
        ("eval oracle --backend habitat", "habitat-sim is not installed"),
        ("train pointnav --backend habitat", "habitat-sim is not installed"),
        ("data check --against habitat", "habitat-sim is not installed"),
        ("train pointnav-gibson", "gibson/v1/train/train.json.gz: no such"),
        ("eval python:absent:Agent", "No module named 'absent'"),
        ("eval python:json:Agent", "no attribute 'Agent'"),
        ("eval python:json", "python:agent:MyAgent"),
        ("eval python:json:JSONEncoder", "no act()"),
        ("eval python:json:loads", "Add s=VALUE"),
        ("eval replay:absent.jsonl", "absent.jsonl"),
    ],
)
def test_cli_explains_invalid_arguments(run_cli_expecting_error, command, expected_message):
    assert expected_message in run_cli_expecting_error(*command.split())


@pytest.mark.parametrize(
    ("actions", "episode_id", "expected_message"),
    [("FF", 7, "end before the episode"), ("FXS", 7, "line 1"), ("S", 8, "no actions")],
)
def test_eval_rejects_mismatched_replay(
    run_cli_expecting_error, corridor_scene, actions, episode_id, expected_message
):
    Path("r.jsonl").write_text(
        f'{{"scene_id": "hall.glb", "episode_id": {episode_id}, "actions": "{actions}"}}'
    )
    episode_file = write_gzipped_episodes(Path("e.json.gz"), make_pointnav_episode())
    assert expected_message in run_cli_expecting_error(
        "eval", "replay:r.jsonl", "--episodes", episode_file, "--scenes", corridor_scene.parent
    )


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("eval oracle", "summary.json"),
        ("eval oracle", "episodes.jsonl"),
        ("eval oracle --observations", "observations/0.npz"),
        ("study pointnav-small", "tables.md"),
        ("study pointnav-small", "curves.png"),
        ("analyse position agent.safetensors", "position.png"),
        ("train pointnav", "recipe.yaml"),
    ],
)
def test_cli_does_not_overwrite_user_file(run_cli_expecting_error, command, name):
    user_file = Path("output", name)
    user_file.parent.mkdir(parents=True)
    user_file.write_text('{"user": 1}')
    assert user_file.name in run_cli_expecting_error(*command.split(), "--out", "output")
    assert user_file.read_text() == '{"user": 1}'


def test_eval_deletes_only_own_observation_files(run_cli):
    run_cli("eval", "oracle", "--limit", 1, "--observations", "--out", "custom")
    Path("custom/observations/5.npz").write_text("custom")
    run_cli("eval", "oracle", "--limit", 1, "--out", "custom")
    assert [path.name for path in Path("custom/observations").iterdir()] == ["5.npz"]


def test_debug_flag_propagates_exception(run_cli):
    with pytest.raises(InputError):
        run_cli("train", "nothing", "--debug")


def test_train_reports_line_of_exception_in_user_task(run_cli_expecting_error):
    Path("custom.py").write_text(
        "from auxnav.training.auxiliary import AuxiliaryTask\nimport torch\n"
        "class Custom(AuxiliaryTask):\n"
        "    def __init__(self, sizes, options): torch.nn.Linear(-1, 1)\n"
    )
    assert "custom.py, line 4: RuntimeError" in run_cli_expecting_error(
        "train", "pointnav", "tasks.m={weight: 1, file: custom.py}"
    )


def test_main_prints_one_line_and_exits_with_status_1():
    process = subprocess.run(
        [sys.executable, "-m", "auxnav", "train", "nothing"], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (1, "", 1)


@pytest.mark.parametrize(
    ("entry", "edition", "expected_message"),
    [
        (make_multion_episode(guitar=(1, 0, -3)), "multion-2022", "unknown category 'cylinder_guitar'"),
        (
            make_multion_episode(red=(1, 0, -3), distractors={"x": (1, 0, -2)}),
            "multion-2022",
            "unknown category",
        ),
        (make_multion_episode(red=(1, 0, -3), blue=(11, 0, -1)), "multion-2021", "no path"),
        (
            make_multion_episode(red=(1, 0, -3), blue=(1, 0, -3)),
            "multion-2021",
            "two goals at the same position",
        ),
        (make_multion_episode(red=(1, 0, -3)), "pointnav", "is a MultiON episode"),
        (make_pointnav_episode(), "multion-2021", "is a PointNav episode"),
    ],
)
def test_eval_rejects_episode_incompatible_with_edition(
    run_cli_expecting_error, corridor_scene, entry, edition, expected_message
):
    episode_file = write_gzipped_episodes(Path("e.json.gz"), entry)
    message = run_cli_expecting_error(
        "eval", "oracle", "--edition", edition, "--episodes", episode_file, "--scenes", corridor_scene.parent
    )
    assert "e.json.gz: episode 7 in hall.glb" in message
    assert expected_message in message


@pytest.mark.parametrize(
    ("change", "key"), [("body: {turn: 15}", "body.turn"), ("camera: {hfov: 79}", "camera.hfov")]
)
def test_eval_rejects_checkpoint_incompatible_with_edition(run_cli_expecting_error, change, key):
    Path("other.yaml").write_text(f"extends: pointnav\n{change}")
    message = run_cli_expecting_error("eval", "agent.safetensors", "--edition", "other.yaml")
    assert "agent.safetensors: " in message
    assert "sensors or actions do not fit" in message
    assert key in message


def test_train_rejects_image_with_too_few_rows(run_cli_expecting_error):
    Path("wide.yaml").write_text("extends: pointnav\ncamera: {width: 640, height: 360}")
    assert "image height of 27" in run_cli_expecting_error(
        "train", "pointnav-paper", "edition=wide.yaml", "agent.image_size=48"
    )
