"""A stored run or study resumes with the version of the built-in files that it started with."""

import json
import lzma
import shutil
from pathlib import Path

import pytest
import yaml

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.configs import config_files
from auxnav.configs.recipe import Recipe, load_recipe
from auxnav.configs.study import load_study
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.studies import STUDY_DIRECTORY, write_short_edition, write_study

# Every built-in recipe and study arm, as commit 2a53908 resolved it.
RELEASED_CONFIGS = json.loads(
    lzma.decompress(
        (REPOSITORY_ROOT / "tests/data/format_compatibility/builtin-configs-1.json.xz").read_bytes()
    )
)


@pytest.fixture
def publish_release(tmp_path, monkeypatch):
    """A function that simulates a release which changes `pointnav`'s `ppo.epochs` from 1 to 3."""

    def publish():
        directory = tmp_path / "configs"
        shutil.copytree(config_files._CONFIGS_DIRECTORY, directory)
        path = directory / "recipes/pointnav.yaml"
        stored_path = directory / f"revisions/{config_files.CURRENT_REVISION}/recipes/pointnav.yaml"
        stored_path.parent.mkdir(parents=True)
        shutil.copy(path, stored_path)
        content = yaml.safe_load(path.read_text())
        content["ppo"]["epochs"] = 3
        path.write_text(yaml.safe_dump(content))
        monkeypatch.setattr(config_files, "_CONFIGS_DIRECTORY", directory)
        monkeypatch.setattr(config_files, "CURRENT_REVISION", config_files.CURRENT_REVISION + 1)

    return publish


def test_load_recipe_at_revision_1_equals_released_recipes():
    for name, content in RELEASED_CONFIGS["recipes"].items():
        assert load_recipe(name, revision=1) == Recipe.model_validate(content), name


def test_load_study_at_revision_1_equals_released_arms():
    for name, arms in RELEASED_CONFIGS["studies"].items():
        _, recipes = load_study(name, revision=1)
        assert recipes == {arm: Recipe.model_validate(content) for arm, content in arms.items()}, name


def test_train_resumes_with_stored_revision(workspace, run_cli, run_cli_expecting_error, publish_release):
    write_short_edition()
    command = "train", "pointnav", *TINY_OVERRIDES, "edition=short.yaml"
    run_cli(*command, "--steps", 32)
    publish_release()

    assert "from step 32" in run_cli(*command, "--steps", 64)
    assert load_checkpoint(Path("runs/pointnav/last.safetensors")).recipe.ppo.epochs == 1
    assert "another recipe" in run_cli_expecting_error(*command, "ppo.clip=0.1")
    run_cli(*command, "--steps", 32, "--out", "new")
    assert load_checkpoint(Path("new/last.safetensors")).recipe.ppo.epochs == 3


@pytest.mark.parametrize("has_result_file", [True, False])
def test_study_adds_seed_with_stored_revision(
    workspace, run_cli, inline_study_workers, publish_release, has_result_file
):
    settings = {"arms": {"none": {"tasks": {}}}, "steps": [32]}
    run_cli(*write_study(**settings, seeds=1), "--jobs", 1)
    if not has_result_file:
        shutil.rmtree(STUDY_DIRECTORY / "results")
    publish_release()

    run_cli(*write_study(**settings, seeds=2), "--jobs", 1)
    assert load_checkpoint(STUDY_DIRECTORY / "runs/none-seed1/last.safetensors").recipe.ppo.epochs == 1
