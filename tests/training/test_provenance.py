"""A result is tied to its data and code, and held-out data do not overlap the training data."""

import gzip
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.configs.recipe import load_recipe
from auxnav.training import auxiliary, user_sources
from auxnav.training.auxiliary.loader import list_builtin_tasks
from auxnav.training.user_sources import BUILTIN_AUXILIARY_MODULES, BUILTIN_TASKS, read_user_sources
from tests.helpers.checkpoints import TINY_OVERRIDES, write_untrained_checkpoint
from tests.helpers.commands import read_json_lines
from tests.helpers.corridor_dataset import edit_mesh, write_corridor_dataset, write_split

RECIPE = """
extends: pointnav
edition: short.yaml
data: {episodes: "{split}.json.gz", scenes: scenes}
tasks: {}
tasks.mine: {weight: 1, file: loss.py}
"""
LOSS = """
from auxnav.training.auxiliary import AuxiliaryTask
class Mine(AuxiliaryTask):
    def loss(self, batch): return batch.belief.square().mean()
"""
TRAIN = ("train", "mine.yaml", *TINY_OVERRIDES, "--out", "run")
STUDY = ("study", "study.yaml", "--out", "study")


def edit_loss():
    Path("loss.py").write_text(LOSS.replace("square", "abs"))


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def provenance_workspace(tmp_path, corridor_scene, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corridor_dataset(corridor_scene)
    Path("short.yaml").write_text("extends: pointnav\nmax_steps: 3")
    Path("mine.yaml").write_text(RECIPE)
    Path("loss.py").write_text(LOSS)
    settings = dict(
        override.split("=") for override in TINY_OVERRIDES if not override.startswith("validation")
    )
    study = {
        "recipe": "mine.yaml",
        "settings": settings,
        "arms": {"a": {}},
        "steps": [32],
        "seeds": 1,
        "episodes": 500,
    }
    Path("study.yaml").write_text(yaml.safe_dump(study))


def test_train_and_study_reject_changed_input(run_cli, run_cli_expecting_error, inline_study_workers):
    run_cli(*STUDY)
    shutil.copytree("study/runs/a-seed0", "run")
    original_files = read_files(".")
    stored_files = read_files("run") | read_files("study")
    edits = {
        Path("loss.py").resolve(): edit_loss,
        "the train episodes": lambda: write_split("train", "a", -3),
        "the val episodes": lambda: write_split("val", "b", -3),
        "the train scenes": lambda: edit_mesh(Path("scenes/a.glb")),
        "b.navmesh": lambda: shutil.copy("scenes/b.r0.10-h0.88.navmesh", "scenes/b.navmesh"),
    }
    finished_run = ("train", "run/recipe.yaml", "--out", "run")
    extended_run = (*finished_run, "ppo.decay_steps=64", "--steps", 64)
    for expected_name, edit_input in edits.items():
        edit_input()
        for command in (finished_run, extended_run, STUDY, (*STUDY, "--report-only")):
            assert f"have changed since training began: {expected_name}" in run_cli_expecting_error(*command)
        assert read_files("run") | read_files("study") == stored_files
        for path, content in original_files.items():
            path.write_bytes(content)
    assert "already finished" in run_cli(*finished_run)


def test_train_and_study_accept_moved_data(run_cli, run_cli_expecting_error, inline_study_workers):
    run_cli(*STUDY)
    finished_run = (
        "train",
        "study/runs/a-seed0/recipe.yaml",
        "data.scenes=moved",
        "--out",
        "study/runs/a-seed0",
    )
    Path("mine.yaml").write_text(RECIPE.replace("scenes: scenes", "scenes: moved"))
    for command in (finished_run, STUDY):
        assert "data.scenes` was scenes and is now moved" in run_cli_expecting_error(*command)
    shutil.move("scenes", "moved")
    assert "already finished" in run_cli(*finished_run)
    assert "0 still to finish" in run_cli(*STUDY)
    edit_mesh(Path("moved/a.glb"))
    for command in (finished_run, STUDY):
        assert "data.scenes` was scenes and is now moved" in run_cli_expecting_error(*command)


def test_train_and_study_report_suppressed_stop(run_cli, run_cli_expecting_error, inline_study_workers):
    assert "suppresses STOP" in run_cli_expecting_error(*TRAIN, "agent.stop_confidence=1", "--steps", 32)
    Path("mine.yaml").write_text(RECIPE + "agent.stop_confidence: 0.99")
    assert "Last validation: The agent never called STOP in 1 of 1" in run_cli(*TRAIN, "--steps", 32)
    assert "may have lowered the scores of a: at 32 steps" in run_cli(*STUDY)


def test_train_resumes_with_stored_copy_of_source(run_cli):
    run_cli(*TRAIN, "--steps", 32)
    Path("loss.py").write_bytes(b"\xef\xbb\xbf" + LOSS.replace("\n", "\r\n").encode())
    Path("val.json.gz").write_bytes(gzip.decompress(Path("val.json.gz").read_bytes()))
    assert "already finished" in run_cli(*TRAIN, "--steps", 32)
    edit_loss()
    assert "Resuming" in run_cli(*TRAIN, "tasks.mine.file=run/sources/tasks/mine.py", "--steps", 64)
    assert Path("run/sources/tasks/mine.py").read_text() == LOSS


def test_train_records_digests_of_run_stored_without_them(run_cli, run_cli_expecting_error):
    run_cli(*TRAIN, "--steps", 32)
    checkpoint = load_checkpoint(Path("run/last.safetensors"))
    replace(checkpoint, training={"seconds": 1.0}).write_file(checkpoint.path)
    write_split("val", "a", -3)
    assert "seen scenes" in run_cli(*TRAIN, "--steps", 64)
    edit_loss()
    assert "loss.py" in run_cli_expecting_error(*TRAIN, "--steps", 96)


def test_train_rejects_changed_init_only_when_finished(run_cli, run_cli_expecting_error):
    command = (*TRAIN, "init=start.safetensors")
    write_untrained_checkpoint(Path("start.safetensors"), "pointnav", *TINY_OVERRIDES)
    run_cli(*command, "--steps", 32)
    write_untrained_checkpoint(Path("start.safetensors"), "pointnav", *TINY_OVERRIDES, "seed=1")
    assert "the `init` checkpoint" in run_cli_expecting_error(*command, "--steps", 32)
    assert "Resuming" in run_cli(*command, "--steps", 64)


def test_study_does_not_mix_datasets(run_cli, run_cli_expecting_error, inline_study_workers):
    run_cli(*STUDY)
    Path("study.yaml").write_text(Path("study.yaml").read_text().replace("seeds: 1", "seeds: 2"))
    result = json.loads(Path("study/results/a-seed0.json").read_text())

    legacy_result = {**result, "data": "other houses"}
    del legacy_result["input_digests"]
    Path("study/results/a-seed0.json").write_text(json.dumps(legacy_result))
    assert "evaluated on other houses" in run_cli_expecting_error(*STUDY)

    Path("study/results/a-seed0.json").write_text(json.dumps(result))
    Path("train.json.gz").unlink()
    assert "Only 1 of 2 runs" in run_cli(*STUDY, "--report-only")
    result["recipe"]["seed"] = 1
    result["input_digests"]["episodes/train"] = "0" * 16
    Path("study/results/a-seed1.json").write_text(json.dumps(result))
    assert "the train episodes" in run_cli_expecting_error(*STUDY, "--report-only")


def test_read_user_sources_follows_local_imports():
    Path("loss.py").write_text("import json, torch, auxnav\ndef f():\n    from package import layers")
    Path("package").mkdir()
    files = {"__init__": "", "layers": "from .weights import SCALE", "weights": "import loss", "unused": ""}
    for name, text in files.items():
        Path("package", f"{name}.py").write_text(text)
    expected = {f"modules/package/{name}.py" for name in ("__init__", "layers", "weights")}
    assert set(read_user_sources(load_recipe("mine.yaml"))) == {"tasks/mine.py", "modules/loss.py", *expected}


def test_builtin_module_lists_match_auxiliary_directory():
    assert sorted(BUILTIN_TASKS) == list_builtin_tasks()
    assert {path.stem for path in Path(auxiliary.__file__).parent.glob("*.py")} == BUILTIN_AUXILIARY_MODULES


def test_read_user_sources_excludes_builtin_files(tmp_path, monkeypatch):
    builtin_file = Path(auxiliary.__file__).with_name("cpca.py")
    assert (
        read_user_sources(load_recipe("pointnav", [f"tasks.copy={{weight: 1, file: {builtin_file}}}"])) == {}
    )

    directory = tmp_path / "auxiliary"
    directory.mkdir()
    monkeypatch.setattr(user_sources, "_AUXILIARY_DIRECTORY", directory)
    for name in ("base", "direction", "_layers"):
        (directory / f"{name}.py").touch()
    (directory / "mine.py").write_text("from .base import AuxiliaryTask\nfrom . import _layers, direction")
    sources = read_user_sources(load_recipe("pointnav", ["tasks.mine=1"]))
    assert set(sources) == {"tasks/mine.py", "modules/_layers.py"}


def test_commands_reject_identical_splits(run_cli_expecting_error, capsys):
    shutil.copy("train.json.gz", "val.json.gz")
    for command in (TRAIN, (*TRAIN, "data.allow_seen_scenes=true"), STUDY):
        assert (
            "val.json.gz: this split shares 1 of its episodes with train.json.gz"
            in run_cli_expecting_error(*command)
        )
    assert not Path("run").exists()
    assert "1 error" in run_cli_expecting_error("data", "check", "mine.yaml")
    assert "this split shares 1 of its episodes" in capsys.readouterr().out


def test_seen_scenes_need_recipe_key_and_are_labeled(run_cli, run_cli_expecting_error, inline_study_workers):
    write_split("test", "b", -3)
    write_split("val", "copy", -3)
    assert "set data.allow_seen_scenes=true" in run_cli_expecting_error(*TRAIN)
    assert "set data.allow_seen_scenes=true" in run_cli_expecting_error(*STUDY)
    Path("mine.yaml").write_text(RECIPE + "data.allow_seen_scenes: true")
    assert "(seen scenes)" in run_cli(*TRAIN, "--steps", 32)
    assert "(seen scenes), 1 episode." in run_cli(*STUDY)
    assert "(seen scenes)" in run_cli("eval", "run", "--out", "val")
    for name in ("summary.json", "report.html"):
        assert "(seen scenes)" in Path("val", name).read_text()
    run_cli("report", "val", "--out", "comparison.html")
    assert "val (seen scenes)" in Path("comparison.html").read_text()
    assert "seen scenes" not in run_cli("eval", "run", "--split", "test")


def test_train_prints_new_schedule_on_extension(run_cli):
    assert "schedule" not in run_cli(*TRAIN, "--steps", 64)
    expected = "from 0 to 0.001 at step 64, and falls linearly to zero at step 128 instead of 64"
    assert expected in run_cli(*TRAIN, "--steps", 128)
    learning_rates = [record["learning_rate"] for record in read_json_lines("run/metrics.jsonl")]
    assert learning_rates == pytest.approx([2e-3, 1e-3, 1e-3, 5e-4])


def test_train_rejects_zero_learning_rate_with_working_hint(run_cli, run_cli_expecting_error):
    assert "the learning rate is zero" in run_cli_expecting_error(*TRAIN, "ppo.decay_steps=32", "--steps", 33)
    run_cli(*TRAIN, "ppo.decay_steps=64", "--steps", 32)
    assert "another recipe" in run_cli_expecting_error(*TRAIN, "ppo.decay_steps=128", "--steps", 64)
    command = (*TRAIN, "ppo.decay_steps=64", "--steps", 96)
    assert "Set ppo.decay_steps=96 or more" in run_cli_expecting_error(*command)
    assert "New schedule" in run_cli(*command, "ppo.decay_steps=96")
    learning_rates = [record["learning_rate"] for record in read_json_lines("run/metrics.jsonl")]
    assert learning_rates == pytest.approx([2e-3, 2e-3 * 2 / 3, 2e-3 / 3])
