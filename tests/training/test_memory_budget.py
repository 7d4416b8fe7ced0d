import pytest
import torch

from auxnav import InputError
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import load_recipe
from auxnav.training import memory_budget
from auxnav.training.memory_budget import GIB, check_update_memory, estimate_update_bytes
from auxnav.training.model import TrainingModel
from auxnav.training.ppo import PpoUpdater
from tests.helpers.checkpoints import TINY_OVERRIDES


@pytest.fixture(autouse=True)
def fixed_memory_capacity(monkeypatch):
    monkeypatch.setattr(memory_budget, "get_memory_capacity", lambda device: 78 * GIB)


@pytest.mark.parametrize(
    "overrides",
    [
        "pointnav ppo.environments=65536 ppo.rollout_steps=4096",
        "pointnav-blind ppo.environments=65536 ppo.rollout_steps=4096",
        "pointnav ppo.environments=65536 ppo.rollout_steps=2 simulator.image_size=1024",
    ],
)
def test_train_rejects_oversized_update(run_cli_expecting_error, tmp_path, monkeypatch, overrides):
    monkeypatch.chdir(tmp_path)
    assert "GiB, and this machine has 78.0 GiB" in run_cli_expecting_error(
        "train", *overrides.split(), "device=cpu"
    )
    assert list(tmp_path.iterdir()) == []


def test_build_model_rejects_oversized_network(edition, monkeypatch):
    monkeypatch.setattr(memory_budget, "get_memory_capacity", lambda device: GIB)
    recipe = load_recipe("pointnav", ["agent.image_size=1024", "agent.hidden_size=512"])
    with pytest.raises(InputError, match=r"the network needs at least 2\.0 GiB"):
        memory_budget.build_model(recipe, edition, torch.device("cpu"))


@pytest.mark.parametrize("recipe_name", ["pointnav-rgbd", "multion"])
def test_check_update_memory_accepts_large_gpu_batch(recipe_name):
    recipe = load_recipe(
        recipe_name, ["ppo.environments=16384", "ppo.rollout_steps=32", "ppo.minibatches=16"]
    )
    model = TrainingModel(recipe, load_edition(recipe.edition))
    check_update_memory(model, recipe, torch.bfloat16, torch.device("cuda"))
    assert estimate_update_bytes(model, recipe, torch.bfloat16) > 16384 * 32 * 64 * 64 * 4 * 2  # the images


def test_estimate_update_bytes_is_tight_lower_bound(run_cli, workspace, edition, monkeypatch):
    """The reference is the size of a real rollout and of the tensors that autograd saves for a minibatch."""
    overrides = [
        *TINY_OVERRIDES,
        "ppo.rollout_steps=64",
        "ppo.minibatches=1",
        "precision=float32",
        "device=cpu",
    ]
    storage_bytes = {}
    original_update = PpoUpdater.update_policy

    def record_tensor(tensor):
        storage_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    def record_update(updater, rollout, step):
        for tensor in (*rollout.inputs, *rollout.labels.values()):
            record_tensor(tensor)
        with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
            return original_update(updater, rollout, step)

    monkeypatch.setattr(PpoUpdater, "update_policy", record_update)
    run_cli("train", "pointnav", *overrides, "--steps", 1)
    recipe = load_recipe("pointnav", overrides)
    estimated_bytes = estimate_update_bytes(TrainingModel(recipe, edition), recipe, torch.float32)
    assert 0.6 < estimated_bytes / sum(storage_bytes.values()) < 1.1
