"""Video files, their panels, and the predictions and maps that they display."""

import json
import weakref
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from PIL import Image, ImageColor

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.common.coordinates import project_to_agent_frame
from auxnav.common.output_manifest import MANIFEST_FILE, OutputManifest
from auxnav.configs.constants import FORWARD, LEFT, RIGHT, STOP
from auxnav.configs.recipe import AuxiliaryTaskSettings
from auxnav.local_eval import palette
from auxnav.local_eval.runners.policy import PolicyRunner
from auxnav.local_eval.top_down_map import TopDownMapBuilder
from auxnav.local_eval.video.map_panels import GroundTruthMapPanel
from auxnav.local_eval.video.mp4 import FRAMES_PER_SECOND, write_mp4
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.training.model import TrainingModel
from auxnav.training.policy_visualizer import PolicyVisualizer
from tests.helpers.checkpoints import write_untrained_checkpoint
from tests.helpers.commands import read_json_lines
from tests.helpers.episodes import (
    load_episodes,
    make_multion_episode,
    make_pointnav_episode,
    write_gzipped_episodes,
)
from tests.helpers.markers import BACKENDS
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY


class OverlayState(NamedTuple):
    overlay: PolicyVisualizer
    env: BatchedNavigationEnv
    predictions: dict  # Of the last step, by title.


@pytest.fixture
def data_flags(corridor_scene, tmp_path, monkeypatch):
    """The flags that select three short episodes."""
    monkeypatch.chdir(tmp_path)
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 5")
    goals = [(1, 0, -1.75), (3, 0, -3), (1, 0, -1.5)]
    write_gzipped_episodes(Path("e.json.gz"), *(make_pointnav_episode(goal=goal) for goal in goals))
    return "--edition", "short.yaml", "--episodes", "e.json.gz", "--scenes", corridor_scene.parent


def write_checkpoint_with_heads(path, recipe, *overrides):
    """Write an untrained checkpoint that includes its auxiliary tasks' weights, and return it."""
    checkpoint = load_checkpoint(write_untrained_checkpoint(path, recipe, "agent.hidden_size=32", *overrides))
    head_tensors = TrainingModel(checkpoint.recipe, checkpoint.edition).state_dict()
    replace(checkpoint, tensors={**head_tensors, **checkpoint.tensors}).write_file(path)
    return load_checkpoint(path)


def run_overlay(checkpoint, scene, actions):
    """Replay `actions` in `scene` while the checkpoint's overlay observes each step."""
    edition = checkpoint.edition
    overlay = PolicyVisualizer(checkpoint, edition)
    start = (0.4, 0, -2.4)
    goal = (1.5, 0, -3.5)
    has_point_goal = edition.task_spec.has_point_goal
    entry = make_pointnav_episode(start, goal) if has_point_goal else make_multion_episode(start, red=goal)
    path = write_gzipped_episodes(checkpoint.path.with_name("episode.json.gz"), entry)
    env = BatchedNavigationEnv(edition, load_episodes(path, scene.parent, edition.task), 1, overlay.sensors)
    env.start_episodes(env.env_indices, env.env_indices)
    predictions = overlay.update_predictions(env, env.get_observations(env.env_indices), STOP)
    for action in actions:
        env.step(env.env_indices, np.array([action]))
        predictions = overlay.update_predictions(env, env.get_observations(env.env_indices), action)
    return OverlayState(overlay, env, {prediction.title: prediction for prediction in predictions})


def list_file_names(directory):
    return {path.name for path in Path(directory).iterdir()}


@pytest.mark.parametrize("backend", BACKENDS)
def test_eval_writes_h264_video_without_changing_results(run_cli, data_flags, backend):
    write_checkpoint_with_heads(Path("a.safetensors"), "pointnav")
    arguments = ("eval", "a.safetensors", *data_flags, "--backend", backend)
    run_cli(*arguments, "--out", "without")
    run_cli(*arguments, "--videos", 1, "--out", "with")
    for name in ("episodes.jsonl", "summary.json"):
        assert Path("without", name).read_bytes() == Path("with", name).read_bytes()
    (video_path,) = Path("with/videos").iterdir()
    with closing(imageio_ffmpeg.read_frames(str(video_path))) as reader:
        metadata, *frames = reader
    assert metadata["codec"] == "h264"
    assert metadata["pix_fmt"].startswith("yuv420p")
    step_count = read_json_lines("with/episodes.jsonl")[int(video_path.stem)]["steps"]
    assert len(frames) == step_count + FRAMES_PER_SECOND


def test_write_mp4_retains_constant_number_of_frames(tmp_path):
    references = []

    def generate_frames():
        for brightness in range(20):
            assert sum(reference() is not None for reference in references) <= 2
            frame = Image.new("RGB", (16, 16), (brightness,) * 3)
            references.append(weakref.ref(frame))
            yield frame

    write_mp4(tmp_path / "video.mp4", generate_frames())
    assert len(references) == 20


def test_write_mp4_marks_video_for_directory_without_manifest(tmp_path):
    write_mp4(tmp_path / "videos/0.mp4", iter([Image.new("RGB", (16, 16))]))
    assert OutputManifest(tmp_path, "eval").list_files() == ["videos/0.mp4"]


def test_eval_records_worst_and_best_episodes_and_deletes_only_own_videos(run_cli, data_flags):
    run_cli("eval", "goal-follower", *data_flags, "--videos", 2, "--out", "out")
    # Episode 1 is the failure, and episode 0 is the longer of two with SPL 1.
    assert list_file_names("out/videos") == {"1.mp4", "0.mp4"}
    assert "videos/1.mp4" in Path("out/report.html").read_text()
    Path("out/videos/0.mp4").rename("out/videos/renamed.mp4")
    Path("out/videos/2.mp4").write_text("user content")
    run_cli("eval", "oracle", *data_flags, "--out", "out")
    assert list_file_names("out/videos") == {"renamed.mp4", "2.mp4"}


@pytest.mark.parametrize("name", ["videos/1.mp4", "videos/1.mp4/notes.txt", "videos"])
def test_eval_skips_video_that_would_replace_user_file(run_cli, data_flags, caplog, name):
    path = Path("out", name)
    path.parent.mkdir(parents=True)
    path.write_text("user content")
    run_cli("eval", "goal-follower", *data_flags, "--videos", 1, "--out", "out")
    assert "A video was skipped: out/videos" in caplog.text
    assert path.read_text() == "user content"
    assert json.loads(Path("out/summary.json").read_text())["agent"] == "goal-follower"
    assert ".mp4" not in Path("out/report.html").read_text()


@pytest.mark.parametrize("script", ["", '#!/bin/sh\n[ "$1" = -version ] && echo ffmpeg version 1'])
def test_eval_finishes_without_videos_when_ffmpeg_fails(run_cli, data_flags, monkeypatch, caplog, script):
    Path("ffmpeg").write_text(script)
    Path("ffmpeg").chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(Path("ffmpeg").absolute()))
    assert "videos/" not in run_cli("eval", "oracle", *data_flags, "--videos", 1, "--out", "out")
    assert "A video was skipped" in caplog.text
    assert "ffmpeg" in caplog.text
    assert list_file_names("out") == {MANIFEST_FILE, "episodes.jsonl", "report.html", "summary.json"}
    assert ".mp4" not in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("recipe", "map_name", "layer_name", "inside_point", "outside_point"),
    [
        ("pointnav", "trail", "walked", (0.4, -2.4), (2.5, -2.4)),
        ("pointnav", "planner", "blocked", (1.0, -4.02), (0.6, -3.2)),
        ("multion", "geometric", "blocked", (1.0, -4.02), (0.6, -3.2)),
        ("multion-projneuralmap", "projected", "features", (1.0, -4.0), (0.4, 0.5)),
        ("multion-oraclemap", "oracle", "cylinder_red", (1.5, -3.5), (-1.5, -3.5)),
        ("multion-oracleegomap", "oracle-ego", "cylinder_red", (1.5, -3.5), (-1.5, -3.5)),
    ],
)
def test_sample_map_layers_aligns_with_world_frame(
    tmp_path, corridor_scene, recipe, map_name, layer_name, inside_point, outside_point
):
    checkpoint = write_checkpoint_with_heads(tmp_path / "a.safetensors", recipe, f"agent.map={map_name}")
    overlay, env, _ = run_overlay(checkpoint, corridor_scene, [RIGHT, FORWARD, RIGHT])
    offsets = np.array([[x, 0, z] for x, z in (inside_point, outside_point)]) - env.position
    layers = overlay.sample_map_layers(*project_to_agent_frame(offsets, env.yaw))
    inside_value, outside_value = layers[layer_name]
    assert inside_value > 0.1
    assert outside_value == 0
    assert set(layers) <= set(palette.MAP_LAYER_COLORS)


def test_overlay_predictions_match_evaluated_policy_and_labels(tmp_path, corridor_scene):
    checkpoint = write_checkpoint_with_heads(tmp_path / "a.safetensors", "pointnav", "tasks.dense_depth=1")
    _, env, predictions = run_overlay(checkpoint, corridor_scene, [])
    assert predictions["Previous action"].target is None
    runner = PolicyRunner(checkpoint.build_policy())
    runner.attach_environment(env)
    actions = []
    for _ in range(4):
        actions += runner.act(env, env.env_indices, env.get_observations(env.env_indices)).tolist()
        env.step(env.env_indices, np.array(actions[-1:]))

    _, env, predictions = run_overlay(checkpoint, corridor_scene, actions[:-1])
    with torch.no_grad():
        probabilities = checkpoint.build_policy().actor(runner._states[0]["belief"][0]).softmax(0)
    assert predictions["Policy"].probabilities == pytest.approx(probabilities.numpy(), abs=1e-4)
    assert predictions["Previous action"].target == actions[-2]
    assert predictions["Path length"].target_m == env.geodesic_distance_m[0]
    assert predictions["Quantised depth"].target * 10 == pytest.approx(1.125)  # The center of the wall's bin.
    assert predictions["Dense depth"].predicted.shape == predictions["Dense depth"].target.shape


def test_overlay_labels_goal_direction_distance_and_visibility(tmp_path, corridor_scene):
    checkpoint = write_checkpoint_with_heads(tmp_path / "a.safetensors", "multion")
    predictions = run_overlay(checkpoint, corridor_scene, [RIGHT] * 4 + [FORWARD]).predictions
    direction = predictions["Goal's direction"]
    assert direction.class_names[direction.target] == "left"
    assert predictions["Goal seen"].target == 1
    assert predictions["Goal's distance"].target == 1


def test_overlay_orders_ranges_from_left_to_right(tmp_path, corridor_scene):
    overrides = ("agent.map=planner", "tasks.ranges=1")
    checkpoint = write_checkpoint_with_heads(tmp_path / "a.safetensors", "pointnav-rgb", *overrides)
    ranges_m = run_overlay(checkpoint, corridor_scene, [LEFT]).predictions["Ranges"].target_m
    assert ranges_m[0] > ranges_m[-1] > 1


def test_overlay_displays_only_builtin_tasks_with_stored_weights(tmp_path, corridor_scene):
    policy_only_checkpoint = load_checkpoint(write_untrained_checkpoint(tmp_path / "policy.safetensors"))
    assert list(run_overlay(policy_only_checkpoint, corridor_scene, []).predictions) == ["Policy"]

    checkpoint = write_checkpoint_with_heads(tmp_path / "a.safetensors", "pointnav")
    (tmp_path / "user_task.py").write_text("raise SystemExit")
    user_task = AuxiliaryTaskSettings(weight=1, file=str(tmp_path / "user_task.py"))
    tasks = {
        **checkpoint.recipe.tasks,
        "path_length": user_task,
        "user_task": user_task,
        "unknown": AuxiliaryTaskSettings(weight=1),
    }
    checkpoint = replace(checkpoint, recipe=checkpoint.recipe.model_copy(update={"tasks": tasks}))
    predictions = run_overlay(checkpoint, corridor_scene, []).predictions
    assert set(predictions) == {"Policy", "Quantised depth", "Previous action"}


def test_eval_omits_heads_with_mismatched_shapes_from_videos(run_cli, data_flags, caplog):
    checkpoint = write_checkpoint_with_heads(Path("a.safetensors"), "pointnav")
    tensors = {**checkpoint.tensors, "task_path_length.head.0.bias": torch.zeros(3)}
    replace(checkpoint, tensors=tensors).write_file(checkpoint.path)
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 2")
    run_cli("eval", "a.safetensors", *data_flags, "--videos", 1, "--out", "out")
    assert "`path_length`" in caplog.text
    assert list_file_names("out/videos")


def test_top_down_map_splits_cross_floor_episode(edition):
    episodes = load_episodes(
        HABITAT_REFERENCE_DIRECTORY / "cases/pointnav-two-storey/episodes.json.gz",
        HABITAT_REFERENCE_DIRECTORY / "scenes",
    )
    height_changes_m = episodes.object_positions[:, 0, 1] - episodes.start_positions[:, 1]
    episodes = episodes.select_rows(np.array([height_changes_m.argmax(), abs(height_changes_m).argmin()]))
    env = BatchedNavigationEnv(edition, episodes, 1)
    builder = TopDownMapBuilder(env)
    cross_floor_map = builder.build_map(0, episodes.start_positions[:1])
    single_floor_map = builder.build_map(1, episodes.start_positions[1:])
    segments = cross_floor_map.shortest_path
    assert cross_floor_map.floor_indices == [segment.floor_index for segment in segments] == [0, 1]
    assert [marker.floor_index for marker in cross_floor_map.markers] == [1]
    assert len(single_floor_map.floor_indices) == 1

    env.start_episodes(env.env_indices, env.env_indices)
    geodesic_m = env.geodesic_distance_m[0]
    length_m = sum(np.linalg.norm(np.diff(segment.points, axis=0), axis=1).sum() for segment in segments)
    assert np.sqrt(geodesic_m**2 - height_changes_m.max() ** 2) - 1 < length_m < geodesic_m

    size_px = 400
    pixels = np.asarray(GroundTruthMapPanel(cross_floor_map, size_px).render_panel(env))
    goal_center, agent_center = (
        np.argwhere((pixels == ImageColor.getrgb(color)).all(2)).mean(0)
        for color in (palette.GOAL, palette.TEXT)
    )
    # Each floor occupies one half of the panel.
    assert ((goal_center < size_px / 2) != (agent_center < size_px / 2)).any()
