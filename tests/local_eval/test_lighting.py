"""`--lighting flat`, and videos of scenes whose cameras the agent does not use."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from auxnav import InputError, make_env
from tests.helpers.checkpoints import write_untrained_checkpoint
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY
from tests.helpers.scene_files import write_json

DATA_FLAGS = "--episodes", "episodes.json", "--scenes", "scenes"
EVAL_FLAGS = *DATA_FLAGS, "--edition", "short.yaml", "--out", "out"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a copy of a dataset whose GLB has vertex colors and no material."""
    shutil.copytree(HABITAT_REFERENCE_DIRECTORY / "vertex-color-glb", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 2")


def read_summary():
    return json.loads(Path("out/summary.json").read_text())


def test_eval_renders_vertex_colors_only_with_flat_lighting(run_cli, run_cli_expecting_error):
    command = "eval", "pretrained:pointnav-rgb", *EVAL_FLAGS
    message = run_cli_expecting_error(*command)
    for expected_text in ("room.glb", "without a material", "--lighting flat"):
        assert expected_text in message
    assert "flat lighting" in run_cli(*command, "--lighting", "flat", "--observations")
    assert read_summary()["lighting"] == "flat"
    assert "flat lighting" in Path("out/report.html").read_text()
    with np.load("out/observations/0.npz") as observations:
        assert observations["rgb"][0].min() > 0
        assert observations["rgb"][0].std() > 10


def test_eval_defaults_to_checkpoint_lighting(run_cli, run_cli_expecting_error):
    checkpoint = write_untrained_checkpoint(Path("a.safetensors"), "pointnav-rgb", "simulator.lighting=flat")
    run_cli("eval", checkpoint, *EVAL_FLAGS)
    assert read_summary()["lighting"] == "flat"
    assert "--lighting flat" in run_cli_expecting_error(
        "eval", checkpoint, *EVAL_FLAGS, "--lighting", "scene"
    )


def test_data_check_and_make_env_accept_flat_lighting(run_cli, run_cli_expecting_error):
    assert "1 error" in run_cli_expecting_error("data", "check", "pointnav-rgb", *DATA_FLAGS)
    assert " valid." in run_cli("data", "check", "pointnav-rgb", *DATA_FLAGS, "--lighting", "flat")
    with closing(make_env(episodes="episodes.json", scenes="scenes", lighting="flat")) as env:
        assert env.reset(seed=0)[0]["rgb"].any()
    with pytest.raises(InputError, match="needs `backend: builtin`"):
        make_env(episodes="episodes.json", scenes="scenes", backend="habitat", lighting="flat")


def test_train_passes_lighting_to_recipe(run_cli_expecting_error):
    assert "needs `backend: builtin`" in run_cli_expecting_error(
        "train", "pointnav", "--lighting", "flat", "--backend", "habitat"
    )


def write_lit_stage():
    settings = {"render_asset": "room.glb", "nav_asset": "room.navmesh", "up": [0, 0, 1], "front": [0, 1, 0]}
    write_json(Path("scenes/room.stage_config.json"), **settings, force_flat_shading=False)


@pytest.mark.parametrize(
    ("change_scene", "missing_cameras"),
    [(write_lit_stage, []), (Path("scenes/room.glb").unlink, ["rgb", "depth"])],
    ids=["lit", "no_mesh"],
)
def test_eval_writes_video_for_every_evaluable_scene(run_cli, caplog, change_scene, missing_cameras):
    change_scene()
    run_cli("eval", "oracle", *EVAL_FLAGS, "--videos", 1)
    assert Path("out/videos/0.mp4").stat().st_size > 0
    assert read_summary()["lighting"] == "scene"
    assert [key for key in ("rgb", "depth") if f"lacks its {key} camera" in caplog.text] == missing_cameras


def test_export_passes_lighting_to_parity_check(run_cli_expecting_error, monkeypatch):
    pytest.importorskip("onnxruntime")
    checkpoint = write_untrained_checkpoint(Path("a.safetensors"), "pointnav-rgb", "agent.hidden_size=32")
    lighting_names = []

    def reject_export(_, episodes, simulator_settings):
        lighting_names.append(simulator_settings.lighting)
        raise InputError("export", "stopped by the test", "")

    monkeypatch.setattr("auxnav.submission.export.Exporter.write_export", reject_export)
    for flags in ([], ["--lighting", "flat"]):
        run_cli_expecting_error("export", checkpoint, "--edition", "pointnav-2019", *DATA_FLAGS, *flags)
    assert lighting_names == ["scene", "flat"]
