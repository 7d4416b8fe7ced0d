"""Every built-in study completes, at a tiny size and on the generated houses."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from auxnav.configs.config_files import list_builtin_configs
from auxnav.configs.layers import merge_layers
from auxnav.configs.recipe import Recipe
from auxnav.configs.study import load_study
from auxnav.configs.validation import validate_settings
from auxnav.training.studies.report import write_report
from auxnav.training.studies.results import open_results
from tests.helpers.commands import read_json_lines
from tests.helpers.paths import REPOSITORY_ROOT

STEP_COUNT = 8
TINY_SETTINGS = {
    "steps": STEP_COUNT,
    "device": "cpu",
    "data": {"episodes": None},
    "agent": {"hidden_size": 8},
    "ppo": {"environments": 2, "rollout_steps": 4, "minibatches": 1, "epochs": 1},
}


@pytest.fixture(scope="module")
def result_cache():
    """Results by recipe and split, so that an arm that several studies share trains once."""
    return {}


def make_tiny_recipe(recipe):
    edition_path = Path(f"short-{recipe.edition}.yaml")
    edition_path.write_text(f"extends: {recipe.edition}\nmax_steps: 2")
    content = merge_layers(recipe.model_dump(), {**TINY_SETTINGS, "edition": str(edition_path)})
    # DD-PPO's compression layer has more channels for a smaller image.
    max_image_size = 130 if recipe.agent.network == "resnet" else 64
    content["agent"]["image_size"] = min(recipe.agent.image_size, max_image_size)
    for task_settings in content["tasks"].values():
        if "channels" in task_settings:
            task_settings["channels"] = [32] * len(task_settings["channels"])
    return validate_settings(Recipe, content, "tiny recipe")


def write_final_report(results, *arguments):
    """Skip the reports between runs, which the last one replaces. test_study.py checks those."""
    return write_report(results, *arguments) if all(result.is_finished for result in results) else ""


@pytest.mark.usefixtures("small_inference_batch")
@pytest.mark.parametrize("study_name", list_builtin_configs("study"))
def test_builtin_study_completes(
    run_cli, workspace, inline_study_workers, monkeypatch, result_cache, study_name
):
    study, recipes = load_study(study_name)
    assert len({recipe.model_dump_json() for recipe in recipes.values()}) == len(recipes)
    editions = {recipe.edition for recipe in recipes.values()}
    # Marza et al. compare ProjNeuralMap under the 2021 edition with the other agents under the 2020 edition.
    assert len(editions) == 1 or editions == {"multion-2020", "multion-2021"}

    tiny_study = study.model_copy(update={"steps": (STEP_COUNT,), "seeds": 1, "episodes": 1})
    tiny_recipes = {arm: make_tiny_recipe(recipe) for arm, recipe in recipes.items()}
    monkeypatch.setattr("auxnav.configs.study.load_study", lambda *_: (tiny_study, tiny_recipes))
    monkeypatch.setattr("auxnav.training.studies.report.write_report", write_final_report)
    study_directory = Path("runs/studies", study_name)
    for arm, recipe in tiny_recipes.items():
        if cached_result := result_cache.get((recipe.model_dump_json(), study.split)):
            cached_result.model_copy(update={"arm": arm}).write_file(study_directory)

    run_cli("study", study_name, "--jobs", 1)
    tables = (study_directory / "tables.md").read_text()
    assert "generated houses" in tables
    assert "runs are finished" not in tables
    assert Image.open(study_directory / "curves.png").width > 1000
    for result in open_results(tiny_study, tiny_recipes, study_directory):
        assert [point.trained_steps for point in result.evaluations] == [STEP_COUNT]
        assert f"| {result.arm} " in tables
        cache_key = (result.recipe.model_dump_json(), study.split)
        if cache_key not in result_cache:
            result_cache[cache_key] = result
            (record,) = read_json_lines(result.get_run_directory(study_directory) / "metrics.jsonl")
            assert {f"loss/{name}" for name in result.recipe.tasks} < set(record)
    shutil.rmtree(study_directory / "runs", ignore_errors=True)  # All studies' runs would take 1 GB.


@pytest.mark.parametrize("study_name", ["pointnav-small", "multion-small"])
def test_write_report_reproduces_published_tables(tmp_path, study_name):
    study, recipes = load_study(study_name, revision=1)
    published_directory = REPOSITORY_ROOT / "docs/results" / study_name
    write_report(open_results(study, recipes, published_directory), study.baseline, tmp_path)
    assert (tmp_path / "tables.md").read_text() == (published_directory / "tables.md").read_text()
