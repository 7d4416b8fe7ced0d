"""The pretrained checkpoints in the package."""

import json
from pathlib import Path

import pytest
import torch

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.configs.recipe import load_recipe
from auxnav.training.auxiliary.loader import load_trained_tasks
from auxnav.training.fit_heads import fit_heads
from tests.helpers.checkpoints import TINY_OVERRIDES, write_untrained_checkpoint
from tests.helpers.paths import REPOSITORY_ROOT

RECIPE_NAMES = {"pointnav": "pointnav-best", "pointnav-rgb": "pointnav-rgb-polish", "multion": "multion-best"}
MAX_CHECKPOINT_BYTES = 5_000_000


@pytest.mark.parametrize("name", RECIPE_NAMES)
def test_pretrained_checkpoint_is_small_and_matches_documented_recipe(name):
    checkpoint = load_checkpoint(Path(f"pretrained:{name}"))
    assert checkpoint.path.stat().st_size < MAX_CHECKPOINT_BYTES
    assert not checkpoint.recipe.agent.is_privileged
    assert checkpoint.recipe == load_recipe(RECIPE_NAMES[name])
    assert f"make train RECIPE={RECIPE_NAMES[name]}" in (REPOSITORY_ROOT / "docs/results.md").read_text()


@pytest.mark.parametrize("name", RECIPE_NAMES)
@pytest.mark.usefixtures("small_inference_batch")
def test_pretrained_agent_reaches_goals_and_writes_results_under_runs(run_cli, workspace, name):
    Path("short.yaml").write_text(f"extends: {load_recipe(RECIPE_NAMES[name]).edition}\nmax_steps: 600")
    run_cli("eval", f"pretrained:{name}", "--split", "train", "--limit", 6, "--edition", "short.yaml")
    summary_path = Path(f"runs/pretrained-{name}/eval/train-short.yaml-limit6/summary.json")
    summary = json.loads(summary_path.read_text())
    assert summary["agent"] == f"pretrained:{name}"
    assert summary["ppl"] > 0.4
    assert f"runs/pretrained-{name}" in run_cli("report", f"pretrained:{name}")


@pytest.mark.parametrize("name", RECIPE_NAMES)
def test_pretrained_checkpoint_has_heads_of_all_active_tasks(name):
    checkpoint = load_checkpoint(Path(f"pretrained:{name}"))
    tasks = checkpoint.recipe.tasks
    expected = {task for task in tasks if tasks[task].is_builtin_and_active(checkpoint.step)}
    assert load_trained_tasks(checkpoint, checkpoint.build_policy()).keys() == expected


def test_fit_heads_adds_heads_without_changing_policy(workspace):
    path = write_untrained_checkpoint(Path("a.safetensors"), "multion-nomap", *TINY_OVERRIDES)
    fit_heads(path, Path("b.safetensors"), steps=16, val_steps=16)
    original = load_checkpoint(path)
    fitted = load_checkpoint(Path("b.safetensors"))
    assert all(torch.equal(tensor, fitted.tensors[name]) for name, tensor in original.tensors.items())
    assert {"direction", "distance"} <= load_trained_tasks(fitted, fitted.build_policy()).keys()


def test_export_of_pretrained_agent_matches_checkpoint(run_cli, workspace):
    assert "(100.000%)" in run_cli("export", "pretrained:pointnav", "--limit", 2)
