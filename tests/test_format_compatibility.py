"""Checkpoints of every format load, and give the same outputs. Never rewrite an existing `format-N/`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from auxnav import InputError
from auxnav.agent.checkpoint import load_checkpoint
from auxnav.agent.checkpoint_format import CHECKPOINT_FORMAT, migrate_tensor_name
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import load_recipe
from auxnav.training.model import TrainingModel
from tests.helpers.commands import read_json_lines
from tests.helpers.paths import REPOSITORY_ROOT

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests/data/format_compatibility"
CHECKPOINT_PATHS = sorted(path for path in FIXTURE_DIRECTORY.glob("format-*/*") if path.suffix != ".json")
RUN_DIRECTORIES = [path for path in CHECKPOINT_PATHS if path.is_dir()]
# By "RECIPE OVERRIDE...": the model's tensors in order, each as its names in format 1, 2 and so on.
TENSOR_NAMES = json.loads((FIXTURE_DIRECTORY / "tensor-names.json").read_text())


def format_fixture_id(path):
    return f"{path.parent.name}/{path.stem}"


@torch.no_grad()
def compute_outputs_on_noise(path):
    """Return the logits and the value at each of six steps with seeded random observations."""
    policy = load_checkpoint(path).build_policy()
    rng = np.random.RandomState(0)
    state = policy.create_initial_state(1)
    rows = []
    for action in (1, 2, 1, 0, 3, 1):
        observations = {
            "rgb": rng.randint(0, 256, (1, 256, 256, 3), "u1"),
            "depth": rng.uniform(0.1, 0.4, (1, 256, 256, 1)).astype("f4"),
            "oracle_map": rng.randint(0, 3, (1, 50, 50, 3), "u1"),
            "pointgoal_with_gps_compass": rng.uniform(0.5, 3, (1, 2)).astype("f4"),
            "gps": rng.uniform(-1, 1, (1, 2)).astype("f4"),
            "compass": rng.uniform(-3, 3, (1, 1)).astype("f4"),
            "multiobjectgoal": rng.randint(0, 8, (1, 1), "i8"),
        }
        tensors = {key: torch.from_numpy(value) for key, value in observations.items()}
        _, outputs, state = policy.step(tensors, state)
        state = policy.set_previous_action(state, torch.tensor([action]))
        rows.append([*outputs.logits.flatten().tolist(), outputs.values.item()])
    return rows


def read_metadata(path):
    return json.loads(safetensors.safe_open(path, "pt").metadata()["auxnav"])


def test_every_format_has_run_fixture():
    expected = {f"format-{index + 1}" for index in range(CHECKPOINT_FORMAT)}
    assert {path.parent.name for path in RUN_DIRECTORIES} == expected
    for path in RUN_DIRECTORIES:
        assert path.parent.name == f"format-{read_metadata(path / 'last.safetensors')['format']}"


@pytest.mark.parametrize("path", CHECKPOINT_PATHS, ids=format_fixture_id)
def test_stored_checkpoint_reproduces_recorded_outputs(path):
    expected = json.loads((path.parent / "outputs.json").read_text())[path.stem]
    np.testing.assert_allclose(compute_outputs_on_noise(path), expected, atol=2e-4)


@pytest.mark.parametrize("run_directory", RUN_DIRECTORIES, ids=format_fixture_id)
def test_stored_run_resumes_with_its_optimizer_state(run_cli, workspace, run_directory):
    shutil.copytree(run_directory, "run")
    assert "from step 64" in run_cli("train", Path("run/recipe.yaml"), "--steps", 96, "--out", "run")
    assert [metrics["step"] for metrics in read_json_lines("run/metrics.jsonl")] == [32, 64, 96]
    tensors = safetensors.torch.load_file("run/last.safetensors")
    adam_step_counts = {int(tensor) for name, tensor in tensors.items() if name.endswith(".step")}
    assert adam_step_counts == {3 * 2}, "three updates of two minibatches"


@pytest.mark.parametrize("run_directory", RUN_DIRECTORIES, ids=format_fixture_id)
def test_train_initializes_from_stored_checkpoint(run_cli, workspace, run_directory):
    overrides = f"init={run_directory}", "ppo.learning_rate=1e-12", "seed=1"
    run_cli("train", run_directory / "recipe.yaml", *overrides, "--steps", 32, "--out", "run")
    expected = load_checkpoint(run_directory).get_tensors("policy.")
    torch.testing.assert_close(load_checkpoint(Path("run")).get_tensors("policy."), expected)


@pytest.mark.parametrize("arguments", TENSOR_NAMES, ids=lambda arguments: arguments.split()[0])
def test_model_tensor_names_match_every_format(arguments):
    """A failure here means that renaming an attribute has changed the format."""
    recipe_name, *overrides = arguments.split()
    recipe = load_recipe(recipe_name, overrides)
    actual = list(TrainingModel(recipe, load_edition(recipe.edition)).state_dict())
    assert actual == [names[CHECKPOINT_FORMAT - 1] for names in TENSOR_NAMES[arguments]]
    for stored_format in range(1, CHECKPOINT_FORMAT):
        stored_names = [names[stored_format - 1] for names in TENSOR_NAMES[arguments]]
        assert [migrate_tensor_name(name, stored_format, recipe) for name in stored_names] == actual


@pytest.mark.parametrize(
    ("stored_name", "expected"),
    [
        ("optimiser.policy.gates.exp_avg", "optimizer.policy.goal_gates.exp_avg"),
        (
            "optimiser.task_quantised_depth.classify.bias.step",
            "optimizer.task_quantised_depth.classifier.bias.step",
        ),
        ("task_cpca.judge.weight", "task_cpca.judge.weight"),
        ("optimiser.task_cpca.judge.weight.step", "optimizer.task_cpca.judge.weight.step"),
        ("task_cpca.policy.memory.from_input.weight", "task_cpca.policy.memory.from_input.weight"),
    ],
)
def test_migrate_tensor_name_maps_optimizer_state_and_skips_user_tasks(stored_name, expected):
    recipe = load_recipe("pointnav", ["tasks.quantised_depth=1", "tasks.cpca={weight: 1, file: mine.py}"])
    assert migrate_tensor_name(stored_name, 1, recipe) == expected


def test_save_writes_current_format_and_round_trips(tmp_path):
    original = load_checkpoint(FIXTURE_DIRECTORY / "format-1/pointnav/last.safetensors")
    path = tmp_path / "saved.safetensors"
    original.write_file(path)
    metadata = read_metadata(path)
    assert list(metadata) == ["format", "recipe", "edition", "step", "training"]
    assert metadata["format"] == CHECKPOINT_FORMAT
    loaded = load_checkpoint(path)
    for field in ("recipe", "edition", "step", "training"):
        assert getattr(loaded, field) == getattr(original, field)
    torch.testing.assert_close(loaded.tensors, original.tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": CHECKPOINT_FORMAT + 1}, "newer"),
        ({"step": -1}, "`step`"),
        ({"training": []}, "`training`"),
    ],
)
def test_load_checkpoint_rejects_invalid_metadata(tmp_path, changes, message):
    metadata = read_metadata(FIXTURE_DIRECTORY / "format-2/pointnav/best.safetensors") | changes
    path = tmp_path / "invalid.safetensors"
    safetensors.torch.save_file({}, path, {"auxnav": json.dumps(metadata)})
    with pytest.raises(InputError, match=message):
        load_checkpoint(path)
