"""`auxnav convert`, and the use of its result by the other commands."""

import json
from pathlib import Path

import pytest
import torch

from auxnav.agent.checkpoint import load_checkpoint
from tests.helpers import foreign_checkpoints as foreign

CASE_NAME = "baseline-rgbd"


@pytest.fixture
def source_path(workspace):
    """A checkpoint whose 128×96 frames are resized to 64×48, and whose episodes have 4 steps."""
    config = foreign.build_habitat_config(foreign.Case("baseline", (), (96, 128), shortest_edge=48))
    config["habitat"]["environment"]["max_episode_steps"] = 4
    return foreign.write_foreign_checkpoint(Path("ckpt.pth"), CASE_NAME, config=config)


def test_converted_checkpoint_evaluates_and_fine_tunes(run_cli, source_path):
    stdout = run_cli("convert", source_path, "--out", "out/agent.safetensors")
    assert "auxnav train out/agent.recipe.yaml" in stdout
    run_cli("eval", "out/agent.safetensors", "--limit", 2)
    overrides = "ppo.rollout_steps=4", "ppo.learning_rate=1e-5", "validation.episodes=1"
    run_cli("train", "out/agent.recipe.yaml", *overrides, "--steps", 16, "--out", "run")
    initial = load_checkpoint(Path("out/agent.safetensors"))
    trained = load_checkpoint(Path("run/last.safetensors"))
    assert (trained.recipe.agent, trained.edition) == (initial.recipe.agent, initial.edition)
    changes = torch.stack(
        [(trained.tensors[name] - tensor).abs().max() for name, tensor in initial.tensors.items()]
    )
    assert 0 < changes.max() < 1e-3


def test_converted_checkpoint_exports(run_cli, workspace):
    pytest.importorskip("onnxruntime")
    config = foreign.build_habitat_config(foreign.Case("baseline", ()))
    transforms = {"resize": {"type": "Resize", "size": [48, 64]}}
    config["habitat_baselines"]["rl"]["policy"] = {"obs_transforms": transforms}
    foreign.write_foreign_checkpoint("ckpt.pth", CASE_NAME, config=config)
    run_cli("convert", "ckpt.pth", "--edition", "pointnav-2019", "--out", "agent.safetensors")
    run_cli("export", "agent.safetensors", "--limit", 2)
    assert json.loads(Path("build/submission/agent/agent.json").read_text())["generated_houses_only"] is False


def test_convert_never_replaces_other_content(run_cli, run_cli_expecting_error, source_path):
    arguments = "convert", source_path, "--out", "agent.safetensors"
    assert run_cli(*arguments) == run_cli(*arguments)
    Path("agent.safetensors").unlink()
    Path("agent.recipe.yaml").write_text("edited")
    assert "agent.recipe.yaml: this path exists" in run_cli_expecting_error(*arguments)
    assert Path("agent.recipe.yaml").read_text() == "edited"
    assert not Path("agent.safetensors").exists()
    assert "does not end in .safetensors" in run_cli_expecting_error(
        "convert", source_path, "--out", source_path
    )


def test_eval_of_pickle_names_convert_command(run_cli_expecting_error, source_path):
    assert "auxnav convert ckpt.pth --out ckpt.safetensors" in run_cli_expecting_error("eval", source_path)
