"""Runs, studies and checkpoints of agents with plugins, and the examples."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from auxnav import InputError
from auxnav.agent.agents import PointNavAgent
from auxnav.agent.checkpoint import load_checkpoint
from auxnav.training.analysis.run_groups import find_arms
from auxnav.training.fit_heads import fit_heads
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.plugins import (
    EXAMPLES_DIRECTORY,
    MAP_SOURCE,
    PLUGIN_FLAGS,
    SHORT_TRAINING,
    SOURCES,
    load_pretrained_resnet,
    write_plugin_recipe,
)
from tests.helpers.studies import STUDY_DIRECTORY, TINY_STUDY_SETTINGS, write_short_edition, write_study

RUN = Path("runs/all")
IMPORT_MARKER = Path("imported")
MARKED_MAP_SOURCE = f"""{MAP_SOURCE}
    def sample_layers(self, state, map_readout, forward_m, right_m):
        return dict(recency=state["recency"].gather(1, self.grid.compute_cell_indices(forward_m, right_m)))

import pathlib
pathlib.Path("{IMPORT_MARKER}").touch()
"""
PLUGIN_PATHS = [Path(word) for word in PLUGIN_FLAGS[1::2]]


@pytest.fixture
def recipe_path(workspace, run_cli):
    """The recipe of a finished run in `RUN`. Importing its map creates `IMPORT_MARKER`."""
    path = write_plugin_recipe(map=MARKED_MAP_SOURCE)
    run_cli("train", path, *SHORT_TRAINING)
    IMPORT_MARKER.unlink()
    return path


def test_eval_imports_only_named_files_with_stored_digests(recipe_path, run_cli, run_cli_expecting_error):
    message = run_cli_expecting_error("eval", RUN, *PLUGIN_FLAGS[:4])
    assert "`agent.map` needs the code in my_map.py" in message
    assert "--plugin FILE" in message
    assert "my_encoder.py" in run_cli_expecting_error("eval", RUN, *PLUGIN_FLAGS[2:])
    assert "my_encoder.py" in run_cli_expecting_error("analyse", "collisions", RUN)
    assert "my_encoder.py" in run_cli_expecting_error("analyse", "pretraining", RUN)
    assert "absent.py: no such plugin file" in run_cli_expecting_error("eval", RUN, "--plugin", "absent.py")
    with pytest.raises(InputError, match="plugins="):
        PointNavAgent(RUN)
    with pytest.raises(InputError, match="stores no digest of my_encoder"):
        replace(load_checkpoint(RUN, PLUGIN_PATHS), training={}).build_policy()

    Path("mine/my_map.py").write_text(f"{MARKED_MAP_SOURCE}# edited\n")
    message = run_cli_expecting_error("eval", RUN, *PLUGIN_FLAGS)
    assert "mine/my_map.py: the file differs" in message
    assert f"{RUN}/sources/agent/map.py" in message
    shutil.copy("mine/my_map.py", "renamed.py")
    message = run_cli_expecting_error("eval", RUN, *PLUGIN_FLAGS[:4], "--plugin", "renamed.py")
    assert "matches none of the given files (mine/my_encoder.py, mine/my_recurrent.py, renamed.py)" in message
    assert not IMPORT_MARKER.exists()

    flags = (*PLUGIN_FLAGS, "--plugin", RUN / "sources/agent/map.py")
    run_cli("eval", RUN, *flags, "--limit", 2, "--videos", 1, "--out", "results")
    assert IMPORT_MARKER.exists()
    run_cli("analyse", "collisions", RUN, *flags, "--limit", 2)


@pytest.mark.parametrize("command", ["train", "study"])
def test_plugin_option_in_training_command_names_recipe_key(command, workspace, run_cli_expecting_error):
    assert "`agent.map: {file: PATH}`" in run_cli_expecting_error(command, "mine.yaml", "--plugin", "map.py")


def test_retraining_from_checkpoint_uses_verified_files(recipe_path):
    copies = list(RUN.glob("sources/agent/*.py"))
    shutil.rmtree("mine")
    ((run,),) = (arm.runs for arm in find_arms([RUN], copies))
    assert set(run.resolve_plugins().recipe.agent.plugin_files.values()) == {
        path.resolve() for path in copies
    }
    observations = {"depth": torch.rand(64, 64, 1).numpy(), "pointgoal_with_gps_compass": [1, 0]}
    assert PointNavAgent(RUN, plugins=copies).act(observations)["action"] in range(4)


def test_train_resumes_with_moved_files_and_rejects_changes(recipe_path, run_cli, run_cli_expecting_error):
    first_tensors = load_checkpoint(RUN).tensors
    Path("mine").rename("moved")
    command = ("train", "moved/all.yaml", *SHORT_TRAINING[:-1], 64)
    assert "`agent.map.decay` was absent" in run_cli_expecting_error(*command, "agent.map.decay=0.5")
    assert "Resuming" in run_cli(*command)
    tensors = load_checkpoint(RUN / "last.safetensors").tensors
    for name in ("encoder.convolution.weight", "rnn.positions", "map.embedding.weight"):
        assert not torch.equal(tensors[f"policy.{name}"], first_tensors[f"policy.{name}"])
    frozen_name = "policy.encoder.convolution.bias"
    assert torch.equal(tensors[frozen_name], first_tensors[frozen_name])

    Path("moved/my_map.py").write_text(MAP_SOURCE)
    assert f"since training began: {Path('moved/my_map.py').resolve()}" in run_cli_expecting_error(*command)
    run_cli("train", "moved/all.yaml", f"init={RUN}", *SHORT_TRAINING, "precision=bfloat16", "--out", "tuned")


def test_fit_heads_imports_no_file_of_checkpoint(recipe_path):
    with pytest.raises(InputError, match=r"my_encoder\.py"):
        fit_heads(RUN, Path("fitted.safetensors"))
    assert not IMPORT_MARKER.exists()

    checkpoint = load_checkpoint(Path("pretrained:multion"))
    task = checkpoint.recipe.tasks["seen"].model_copy(update={"file": "mine/my_map.py"})
    recipe = checkpoint.recipe.model_copy(update={"tasks": {"seen": task}})
    replace(checkpoint, recipe=recipe).write_file(Path("task.safetensors"))
    with pytest.raises(InputError, match=r"my_map\.py, which fit_heads never runs"):
        fit_heads(Path("task.safetensors"), Path("fitted.safetensors"))
    assert not IMPORT_MARKER.exists()


def test_changed_imported_module_stops_eval_and_resume(workspace, run_cli, run_cli_expecting_error):
    path = write_plugin_recipe(map=f"import plugin_constants\n{MAP_SOURCE}")
    Path("mine/plugin_constants.py").write_text("SIZE = 1")
    run_cli("train", path, *SHORT_TRAINING)
    load_checkpoint(RUN, PLUGIN_PATHS).build_policy()
    Path("mine/plugin_constants.py").write_text("SIZE = 2")
    with pytest.raises(InputError, match=r"plugin_constants\.py has changed"):
        load_checkpoint(RUN, PLUGIN_PATHS).build_policy()
    resume_command = ("train", path, *SHORT_TRAINING[:-1], 64)
    assert "mine/plugin_constants.py" in run_cli_expecting_error(*resume_command)

    load_checkpoint(RUN, [*PLUGIN_PATHS, RUN / "sources/agent/map.py"]).build_policy()
    assert sys.modules["plugin_constants"].SIZE == 1

    Path("mine/plugin_constants.py").unlink()
    Path("mine/plugin_constants").mkdir()
    assert "was a local file in training" in run_cli_expecting_error(*resume_command)


def test_makefile_passes_plugins_of_users_recipe(tmp_path):
    directory = tmp_path / "my recipes"
    command = ["make", "--dry-run", "local-eval", f"RECIPE={write_plugin_recipe(directory)}"]
    command.append(f"VENV={sys.prefix}")
    plan = subprocess.check_output(command, cwd=REPOSITORY_ROOT, env={"PATH": os.environ["PATH"]}, text=True)
    expected_flags = [word for key in SOURCES for word in ("--plugin", str(directory / f"my_{key}.py"))]
    assert shlex.split(plan.splitlines()[-1])[-6:] == expected_flags


@pytest.mark.parametrize("name", ["timm_encoder", "transformer_core"])
@pytest.mark.usefixtures("small_inference_batch")
def test_example_trains_in_study_and_evaluates(workspace, run_cli, inline_study_workers, name):
    if name == "timm_encoder":
        load_pretrained_resnet()
    plugin_path = EXAMPLES_DIRECTORY / f"{name}.py"
    assert len(plugin_path.read_text().splitlines()) < 60
    arms = {name: {"recipe": str(plugin_path.with_suffix(".yaml")), "agent.image_size": 36}}
    settings = {**TINY_STUDY_SETTINGS, "precision": "float32"}
    run_cli(*write_study(arms=arms, settings=settings, steps=[32], seeds=1))
    assert name in (STUDY_DIRECTORY / "tables.md").read_text()

    run_directory = STUDY_DIRECTORY / f"runs/{name}-seed0"
    (copy_path,) = run_directory.glob("sources/agent/*.py")
    assert copy_path.read_bytes() == plugin_path.read_bytes()
    result = json.loads((STUDY_DIRECTORY / f"results/{name}-seed0.json").read_text())
    assert str(copy_path.relative_to(run_directory)) in result["input_digests"]
    run_cli("eval", run_directory, "--plugin", plugin_path, "--limit", 2, "--out", "results")
    expected_episodes = (run_directory / "eval/val-32/episodes.jsonl").read_text()
    assert Path("results/episodes.jsonl").read_text() == expected_episodes


def test_timm_example_downloads_weights_only_for_new_run(workspace, run_cli, monkeypatch):
    reference = load_pretrained_resnet().eval()
    write_short_edition()
    plugin_path = EXAMPLES_DIRECTORY / "timm_encoder.py"
    overrides = ("edition=short.yaml", "agent.encoder.frozen=true", "agent.encoder.stage=1")
    command = ("train", plugin_path.with_suffix(".yaml"), *overrides, *SHORT_TRAINING[:-1])
    run_cli(*command, 32)

    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: pytest.fail("a download"))
    run_cli(*command, 64)
    encoder = load_checkpoint(Path("runs/timm_encoder/last.safetensors"), plugin_path).build_policy().encoder
    images = torch.rand(2, 64, 64, 3)
    standardized = (images - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    expected = reference.forward_intermediates(
        standardized.permute(0, 3, 1, 2), [1], intermediates_only=True
    )[0]
    torch.testing.assert_close(encoder(images).feature_grid, expected)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU is available")
def test_plugins_train_in_cuda_graphs_and_evaluate_on_both_devices(workspace, run_cli, caplog):
    run_cli("train", write_plugin_recipe(), *SHORT_TRAINING[:-1], 256, "device=cuda", "precision=auto")
    for device in ("cuda", "cpu"):
        run_cli("eval", RUN, *PLUGIN_FLAGS, "--device", device, "--limit", 4, "--out", device)
    assert "without CUDA graphs" not in caplog.text
