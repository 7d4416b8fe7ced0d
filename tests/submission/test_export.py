import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from auxnav import make_env
from auxnav.agent.checkpoint import load_checkpoint
from auxnav.agent.inference import InferencePolicy
from auxnav.configs.constants import FORWARD, LEFT, RIGHT
from auxnav.submission import export
from auxnav.submission.cache import get_cached_checkpoint_path
from auxnav.submission.onnx_export import export_onnx
from auxnav.submission.parity import compare_records
from auxnav.submission.runtime.onnx_policy import STATE_INPUT_PREFIX, OnnxPolicy
from auxnav.submission.schemas import AgentManifest
from tests.helpers.checkpoints import write_untrained_checkpoint
from tests.helpers.paths import REPOSITORY_ROOT

EXPORT_DIRECTORY = Path("build/submission")
RECIPES = [
    "pointnav",
    "pointnav-best",
    "pointnav-rgb-best",
    "pointnav-blind",
    "pointnav-paper",
    "pointnav-ddppo",
    "pointnav-ddppo agent.network=resnet-18 agent.image_size=64 agent.hidden_size=64",
    "pointnav-rgbd agent.image_size=84 agent.sample_actions=false",
    "multion",
    "multion-nomap",
    "multion-projneuralmap",
    "multion-paper-projneuralmap",
]


def make_records(*episodes):
    """Each episode is (actions, score), where the score is the value of all four metrics."""
    score_keys = ("success", "progress", "spl", "ppl")
    return [
        {"episode_id": "7", "scene_id": "a.glb", "actions": actions, **dict.fromkeys(score_keys, score)}
        for actions, score in episodes
    ]


@torch.no_grad()
@pytest.mark.parametrize("recipe", RECIPES)
def test_export_onnx_matches_torch_state_and_actions(workspace, recipe):
    checkpoint_path = write_untrained_checkpoint(workspace / "agent.safetensors", *recipe.split())
    policy = load_checkpoint(checkpoint_path).build_policy()
    if recipe == "multion":  # Otherwise the untrained detector writes nothing to the map.
        policy.map.goal_detector.classifier[-1].bias.data += 6.5
    inference_policy = InferencePolicy(policy)
    Path("agent.onnx").write_bytes(export_onnx(inference_policy, policy.edition))
    Path("agent.json").write_text("{}")
    assert [opset.version for opset in onnx.load("agent.onnx").opset_import] == [15]
    onnx_policy = OnnxPolicy(".")
    env = make_env(policy.edition.name, size=None)
    observations, _ = env.reset(seed=0)
    torch_state = inference_policy.create_initial_state(1)
    onnx_state = onnx_policy.create_initial_state()
    for env_action in (FORWARD, LEFT, FORWARD, FORWARD, RIGHT, RIGHT, FORWARD, FORWARD):
        arrays = {key: batch[0] for key, batch in observations.items()}
        tensors = {key: torch.from_numpy(observations[key]) for key in inference_policy.observation_keys}
        onnx_action, onnx_state = onnx_policy.step(arrays, onnx_state)
        torch_action, torch_state = inference_policy(tensors, torch_state)
        assert torch_action == onnx_action
        for name, value in onnx_state.items():
            expected = torch_state[name.removeprefix(STATE_INPUT_PREFIX)]
            assert np.isclose(expected, value, rtol=1e-4, atol=1e-3).mean() > 1 - 1e-4
        observations, *_ = env.step([env_action])
    if "map" in torch_state:
        assert onnx_state[STATE_INPUT_PREFIX + "map"].any()


@pytest.mark.usefixtures("small_inference_batch")
def test_export_writes_only_its_editions_files(run_cli, workspace):
    write_untrained_checkpoint(workspace / "multion.safetensors", "multion-nomap")
    flags = ("--edition", "multion-2022", "--limit", 1)
    stdout = run_cli("export", "multion.safetensors", "agent.stop_confidence=0.001", *flags)
    manifest = AgentManifest.model_validate_json((EXPORT_DIRECTORY / "agent/agent.json").read_bytes())
    assert load_checkpoint(get_cached_checkpoint_path(manifest)).recipe.agent.stop_confidence == 0.001
    assert "within 1.5 m of a goal, and must now be within 1 m" in stdout
    assert (EXPORT_DIRECTORY / "entry/configs/multinav_cyl.yaml").exists()

    checkpoint_path = write_untrained_checkpoint(workspace / "a.safetensors")
    stdout = run_cli("export", checkpoint_path, "--limit", 2, "--base", "my/base:1")
    assert "for pointnav-2019" in stdout
    assert "(100.000%)" in stdout
    assert sorted(path.name for path in (EXPORT_DIRECTORY / "entry").iterdir()) == [
        "agent.py",
        "submission.sh",
    ]
    dockerfile = (EXPORT_DIRECTORY / "Dockerfile").read_text()
    assert "ARG EDITION=pointnav-2019\nARG BASE=my/base:1\nARG EXPORT=.\n" in dockerfile
    assert json.loads((EXPORT_DIRECTORY / "agent/agent.json").read_text())["generated_houses_only"]
    files = [path for path in EXPORT_DIRECTORY.rglob("*") if path.is_file()]
    assert not [path for path in files if str(workspace).encode() in path.read_bytes()]


def test_export_keeps_previous_export_after_failure(run_cli, run_cli_expecting_error, workspace, monkeypatch):
    def export_with_other_seed(inference_policy, edition):
        return export_onnx(InferencePolicy(inference_policy.policy, seed=1), edition)

    checkpoint_path = write_untrained_checkpoint(workspace / "a.safetensors")
    graph_path = EXPORT_DIRECTORY / "agent/agent.onnx"
    run_cli("export", checkpoint_path, "--limit", 1)
    original_graph = graph_path.read_bytes()
    monkeypatch.setattr(export, "export_onnx", export_with_other_seed)
    error_line = run_cli_expecting_error("export", checkpoint_path, "--limit", 4)
    for phrase in ("differs from the checkpoint", "at step", "of episode"):
        assert phrase in error_line
    (EXPORT_DIRECTORY / "Dockerfile").write_text("FROM mine")
    assert "Dockerfile: the file has changed" in run_cli_expecting_error(
        "export", checkpoint_path, "--limit", 1
    )
    assert graph_path.read_bytes() == original_graph


@pytest.mark.parametrize(
    ("recipe", "flags", "expected_reason"),
    [
        ("multion-oraclemap", (), "oracle map"),
        ("multion-oracleegomap", (), "oracle map"),
        ("pointnav", ("--edition", "multion-2021"), "do not fit"),
        ("pointnav", ("--edition", "pointnav-small"), "no challenge has"),
        ("pointnav", ("--base", "debian\nRUN true"), "not a valid image reference"),
        ("pointnav", ("--base", "$(id)"), "not a valid image reference"),
        ("pointnav", ("--out", "."), "not an export"),
    ],
)
def test_export_rejects_invalid_input(run_cli_expecting_error, workspace, recipe, flags, expected_reason):
    checkpoint_path = write_untrained_checkpoint(workspace / "a.safetensors", recipe)
    assert expected_reason in run_cli_expecting_error("export", checkpoint_path, *flags)
    assert not Path("build").exists()


def test_compare_records_stops_at_first_divergence():
    parity = compare_records(make_records(("FFLLS", 1), ("FS", 0)), make_records(("FFRLLS", 0), ("FS", 0)))
    assert parity.step_count == 5
    assert parity.divergences == ["L for R at step 2 of episode 7 in a.glb"]
    assert "80.000%" in parity.describe_mismatch()


def test_compare_records_tolerates_small_score_difference():
    success = ("F" * 99 + "S", 1)
    failure = ("F" * 99 + "L", 0)
    actual = make_records(*[success] * 200)
    expected = make_records(*[success] * 197, *[failure] * 3)
    assert (
        compare_records(actual, expected).describe_mismatch()
        == "success is 1.000, and the checkpoint's is 0.985"
    )
    assert compare_records(actual[:-1], expected[:-1]).agreement == 1 - 2 / 19900
    assert compare_records(actual[:-2], expected[:-2]).describe_mismatch() is None


def test_wheel_contains_every_package_file(tmp_path):
    ignored = shutil.ignore_patterns(
        ".*", "data", "runs", "build", "tests", "docs", "*.egg-info", "__pycache__"
    )
    source = shutil.copytree(REPOSITORY_ROOT, tmp_path / "source", symlinks=True, ignore=ignored)
    command = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        source,
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        actual = {name: wheel.read(name) for name in wheel.namelist() if name.startswith("auxnav/")}
    expected = {
        (directory / name).relative_to(REPOSITORY_ROOT).as_posix(): (directory / name).read_bytes()
        for directory, _, names in (REPOSITORY_ROOT / "auxnav").walk(follow_symlinks=True)
        for name in names
        if directory.name != "__pycache__"
    }
    assert actual.keys() == expected.keys()
    assert actual == expected


def test_runtime_disables_telemetry_before_importing_onnxruntime(tmp_path):
    """With telemetry enabled, importing onnxruntime stores a device id in the home directory."""
    code = "import os, auxnav.submission.runtime.onnx_policy; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    stdout = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env={"HOME": str(tmp_path)})
    assert stdout.strip() == b"1"
    assert not list(tmp_path.iterdir())
