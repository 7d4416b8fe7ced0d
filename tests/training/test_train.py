import json
import re
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.common.output_manifest import OutputManifest
from auxnav.configs.config_files import list_builtin_configs
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import load_recipe
from auxnav.local_eval.episode_loop import run_episodes
from auxnav.training.model import TrainingModel
from auxnav.training.ppo import PpoUpdater
from auxnav.training.run_directory import RunDirectory
from auxnav.training.train import train
from tests.helpers.checkpoints import TINY_OVERRIDES, write_untrained_checkpoint
from tests.helpers.commands import read_json_lines
from tests.helpers.paths import REPOSITORY_ROOT

# Short episodes keep the validation of an untrained agent cheap.
TRAIN_OVERRIDES = (*TINY_OVERRIDES, "edition=short.yaml")
TRAIN = ("train", "pointnav", *TRAIN_OVERRIDES)
RUN_DIRECTORY = Path("runs/pointnav")
METRICS_PATH = RUN_DIRECTORY / "metrics.jsonl"


@pytest.fixture(autouse=True)
def short_edition(workspace):
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 12")


def write_task_file(loss_expression):
    """Write a task whose loss is `loss_expression`, and return the override that adds it as `bad`."""
    Path("bad.py").write_text(
        "from auxnav.training.auxiliary import AuxiliaryTask\n"
        "class Bad(AuxiliaryTask):\n"
        f"    def loss(self, batch): return {loss_expression}\n"
    )
    return "tasks.bad={weight: 1, file: bad.py}"


@pytest.mark.usefixtures("small_inference_batch")
@pytest.mark.parametrize("recipe_name", list_builtin_configs("recipe"))
def test_builtin_recipe_trains_and_validation_matches_eval(run_cli, monkeypatch, recipe_name):
    validation_records = []

    def record_validation(*arguments):
        for result in run_episodes(*arguments):
            validation_records.append(result.record)
            yield result

    monkeypatch.setattr("auxnav.training.validation.run_episodes", record_validation)
    recipe = load_recipe(recipe_name)
    Path("short.yaml").write_text(f"extends: {recipe.edition}\nmax_steps: 3")
    overrides = ("data.episodes=null", "init=null", "ppo.epochs=1", "validation.episodes=1")
    run_cli("train", recipe_name, *TRAIN_OVERRIDES, *overrides, "--steps", 30)
    run_directory = Path("runs", recipe_name)
    (record,) = read_json_lines(run_directory / "metrics.jsonl")
    loss_keys = {f"loss/{name}" for name in ("policy", "value", "entropy", *recipe.tasks)}
    assert loss_keys | {"step", "seconds", "time/simulating", "time/acting", "time/learning"} <= set(record)
    assert list(run_directory.glob("events.out.tfevents.*"))

    run_cli("eval", run_directory, "--limit", 1)
    summary = json.loads((run_directory / "eval/val-limit1/summary.json").read_text())
    assert summary["trained_steps"] == 32
    assert summary["privileged"] == ("oracle" in recipe_name)
    # An untrained agent's SPL is 0, so the actions and the final position are compared too.
    assert read_json_lines(run_directory / "eval/val-limit1/episodes.jsonl") == validation_records


def test_train_returns_result_and_records_manifest():
    recipe = load_recipe("pointnav", [*TRAIN_OVERRIDES, "steps=33"])
    edition = load_edition(recipe.edition)
    result = train(RunDirectory(RUN_DIRECTORY, recipe, edition), torch.device("cpu"))
    assert (result.run_directory, result.step, result.signal_number) == (RUN_DIRECTORY, 64, 0)
    assert result.best_val_score == read_json_lines(METRICS_PATH)[-1]["val/spl"]
    assert "generated houses" in result.dataset_name
    expected_files = ["best.safetensors", "last.safetensors", "metrics.jsonl", "recipe.yaml"]
    assert OutputManifest(RUN_DIRECTORY, "train").list_files() == expected_files


def test_train_resumes_run_that_manifest_does_not_list(run_cli):
    """The run's files are copied into a directory with another manifest, and its checkpoint is a symlink."""
    run_cli(*TRAIN, "--steps", 32, "--out", "original")
    OutputManifest(RUN_DIRECTORY, "report").write_file("comparison.html", b"")
    for name in ("best.safetensors", "metrics.jsonl", "recipe.yaml"):
        Path("original", name).rename(RUN_DIRECTORY / name)
    (RUN_DIRECTORY / "last.safetensors").symlink_to(Path("original/last.safetensors").absolute())
    run_cli(*TRAIN, "--steps", 64)
    assert [record["step"] for record in read_json_lines(METRICS_PATH)] == [32, 64]


@pytest.mark.parametrize(
    ("user_file", "expected"), [("out", "expected a directory"), ("out/recipe.yaml", "no last.safetensors")]
)
def test_train_rejects_output_path_with_user_file(run_cli_expecting_error, user_file, expected):
    Path(user_file).parent.mkdir(exist_ok=True)
    Path(user_file).write_text("notes")
    assert expected in run_cli_expecting_error(*TRAIN, "--out", "out")
    assert Path(user_file).read_text() == "notes"


def test_train_resizes_larger_frames_as_evaluation_does(run_cli, monkeypatch):
    rollouts = []
    update_policy = PpoUpdater.update_policy

    def record_rollout(updater, rollout, step):
        rollouts.append(rollout)
        return update_policy(updater, rollout, step)

    monkeypatch.setattr(PpoUpdater, "update_policy", record_rollout)
    for size in (64, 128):
        run_cli(
            "train",
            "pointnav-rgbd",
            *TRAIN_OVERRIDES,
            f"simulator.image_size={size}",
            "--steps",
            1,
            "--out",
            size,
        )
    images = [rollout.inputs.image[0].float() for rollout in rollouts]
    depth_labels = [rollout.labels["depth"][0] for rollout in rollouts]
    for native, resized in (images, depth_labels):
        assert 0 < (native - resized).abs().mean() < 0.1 * native.std()
    torch.testing.assert_close(images[1][..., 3], depth_labels[1].sqrt() * 6 - 2.5, atol=0.02, rtol=0)


def test_train_is_deterministic_for_seed(run_cli):
    weights = {}
    for name, seed in (("first", 1), ("repeat", 1), ("other", 2)):
        run_cli(*TRAIN, "--steps", 64, "--seed", seed, "--out", name)
        weights[name] = load_checkpoint(Path(name)).tensors["policy.actor.weight"]
    assert torch.equal(weights["first"], weights["repeat"])
    assert not torch.equal(weights["first"], weights["other"])


def test_train_reports_and_extends_finished_run(run_cli):
    run_cli(*TRAIN, "--steps", 160)
    assert "already finished" in run_cli(*TRAIN, "--steps", 160)
    recipe_path = RUN_DIRECTORY / "recipe.yaml"
    assert "already finished" in run_cli("train", recipe_path, "--out", RUN_DIRECTORY)
    run_cli(*TRAIN, "--steps", 192)
    recipe_path.write_text(recipe_path.read_text().replace("\nsteps: 192", "\nsteps: 224"))
    run_cli("train", recipe_path, "--out", RUN_DIRECTORY)
    assert [record["step"] for record in read_json_lines(METRICS_PATH)][-3:] == [160, 192, 224]


def test_restore_checkpoint_reproduces_next_optimizer_step(edition):
    recipe = load_recipe("pointnav", TINY_OVERRIDES)

    def build_model_and_optimizer():
        model = TrainingModel(recipe, edition)
        return model, PpoUpdater(model, recipe, torch.float32, None).optimizer

    def apply_random_gradients(model, optimizer, seed):
        torch.manual_seed(seed)
        for parameter in model.parameters():
            parameter.grad = torch.randn_like(parameter)
        optimizer.step()

    model, optimizer = build_model_and_optimizer()
    apply_random_gradients(model, optimizer, seed=1)
    run = RunDirectory(RUN_DIRECTORY, recipe, edition)
    run.state.step = 1
    run.save_last_checkpoint(model, optimizer)

    restored_model, restored_optimizer = build_model_and_optimizer()
    assert RunDirectory(RUN_DIRECTORY, recipe, edition).restore_checkpoint(restored_model, restored_optimizer)
    apply_random_gradients(model, optimizer, seed=2)
    apply_random_gradients(restored_model, restored_optimizer, seed=2)
    torch.testing.assert_close(restored_model.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_train_rejects_changed_recipe_and_locked_directory_without_writing(run_cli, run_cli_expecting_error):
    run_cli(*TRAIN, "--steps", 32)
    original_files = {path: path.read_bytes() for path in RUN_DIRECTORY.iterdir() if path.name != ".lock"}
    message = run_cli_expecting_error(*TRAIN, "ppo.gamma=0.5", "tasks.teacher=null", "--steps", 32)
    assert "`ppo.gamma` was 0.98 and is now 0.5" in message
    assert "`tasks.teacher` was present and is now absent" in message
    with FileLock(RUN_DIRECTORY / ".lock"):
        assert "another training" in run_cli_expecting_error(*TRAIN, "--steps", 64)
    assert {path: path.read_bytes() for path in original_files} == original_files


def test_train_loads_init_checkpoint(run_cli, run_cli_expecting_error):
    init_path = write_untrained_checkpoint(Path("start.safetensors"), "pointnav", *TINY_OVERRIDES, "seed=5")
    run_cli(*TRAIN, f"init={init_path}", "ppo.learning_rate=1e-9", "--steps", 32)
    expected_weights = load_checkpoint(init_path).get_tensors("policy.")
    torch.testing.assert_close(load_checkpoint(RUN_DIRECTORY).get_tensors("policy."), expected_weights)
    assert "do not fit" in run_cli_expecting_error(
        "train", "pointnav-rgb", *TINY_OVERRIDES, f"init={init_path}"
    )


def test_documented_task_trains_and_evaluates_without_its_file(run_cli):
    page = (REPOSITORY_ROOT / "docs/adding-a-task.md").read_text()
    Path("ideas").mkdir()
    for file_name, language in (("bump.py", "python"), ("bump.yaml", "yaml")):
        Path("ideas", file_name).write_text(re.search(f"```{language}\n(.*?)```", page, re.DOTALL).group(1))
    run_cli("train", "ideas/bump.yaml", *TRAIN_OVERRIDES, "--steps", 32)
    assert read_json_lines("runs/bump/metrics.jsonl")[0]["gradient/bump"] > 0
    Path("ideas/bump.py").unlink()
    assert "SPL" in run_cli("eval", "runs/bump", "--limit", 1)


def test_train_names_non_finite_loss_and_keeps_finite_checkpoint(run_cli_expecting_error):
    message = run_cli_expecting_error(*TRAIN, write_task_file("batch.belief.sum() * float('nan')"))
    assert "`loss/bad` is nan. Reduce `tasks.bad.weight` (1) or `ppo.learning_rate` (0.002)" in message
    assert all(tensor.isfinite().all() for tensor in load_checkpoint(RUN_DIRECTORY).tensors.values())


@pytest.mark.parametrize("loss_expression", ["batch.logits[..., 0]", "batch.belief.mean().detach()", "0.5"])
def test_train_rejects_invalid_loss_and_leaves_directory_reusable(
    run_cli, run_cli_expecting_error, loss_expression
):
    assert "the task bad" in run_cli_expecting_error(*TRAIN, write_task_file(loss_expression))
    assert "Trained" in run_cli(*TRAIN, "--steps", 32)


def test_train_disables_fully_annealed_task(run_cli):
    run_cli(*TRAIN, "tasks.teacher.fade_steps=40", "--steps", 96)
    assert ["loss/teacher" in record for record in read_json_lines(METRICS_PATH)] == [True, True, False]
