"""The documented commands run at a tiny size. Those that need Habitat or containers are only parsed."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from string import Template

import pytest
from typer.main import get_command

from auxnav.agent.checkpoint_format import CheckpointMetadata
from auxnav.cli.app import app
from auxnav.configs import edition, study
from auxnav.configs.layers import merge_layers
from auxnav.configs.recipe import load_recipe
from auxnav.tasks.building_dataset import BuildingDataset
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.foreign_checkpoints import write_foreign_checkpoint
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.plugins import MAP_SOURCE, list_plugin_page_blocks

PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
# tests/submission/containers and tests/test_habitat.py run these commands.
PARSE_ONLY_PATTERN = re.compile(r"^(image|rehearse|push|doctor)\b|--(backend|against) habitat")
TINY_STEP_COUNT = 32
TINY_EPISODE_STEP_COUNT = 4
TINY_ARGUMENTS = {
    "train": [*TINY_OVERRIDES, "ppo.epochs=1", "--steps", str(TINY_STEP_COUNT)],
    "eval": ["--limit", "1"],
    "export": ["--limit", "1"],
    "analyse": ["--limit", "2"],
}
SLURM_VARIABLES = {"SLURM_ARRAY_TASK_ID": 0, "SLURM_ARRAY_TASK_COUNT": 2}
AGENT_SOURCE = "class MyAgent:\n    def reset(self): pass\n    def act(self, observations): return 0\n"


def expand_make_command(words):
    """Return the auxnav command lines that the make command `words` would run."""
    environment = {"PATH": os.environ["PATH"]}  # Exclude the variables of an enclosing `make test ARGS=...`.
    output = subprocess.check_output([*words, "--dry-run"], cwd=REPOSITORY_ROOT, env=environment, text=True)
    return [shlex.split(line) for line in output.splitlines() if "/auxnav " in line]


def extract_auxnav_arguments(page):
    """Yield the argument list of each auxnav command in the shell blocks of `page`."""
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            expanded_line = Template(line.removesuffix(" &")).safe_substitute(SLURM_VARIABLES)
            words = shlex.split(expanded_line, comments=True)
            for command in expand_make_command(words) if words[:1] == ["make"] else [words]:
                indices = [i for i, word in enumerate(command) if word in ("auxnav", ".venv/bin/auxnav")]
                if indices:
                    yield command[indices[0] + 1 :]


def assert_arguments_parse(arguments):
    command = get_command(app)
    while hasattr(command, "commands"):
        command = command.commands[arguments[0]]
        arguments = arguments[1:]
    parsed_values = str(command.make_context("auxnav", list(arguments)).params.values())
    assert [word for word in arguments if not word.startswith("--") and word not in parsed_values] == []


def create_missing_runs(run_cli, arguments):
    """Create the run and study directories in `arguments` that another page's commands produce."""
    directories = [Path(word) for word in arguments if word.startswith("runs/")]
    for directory in directories:
        if directory.exists():
            continue
        if directory.parent.name == "studies":
            run_cli("study", directory.name)
        else:
            run_cli("train", "pointnav", *TINY_ARGUMENTS["train"], "--out", directory)
            run_cli("eval", directory, *TINY_ARGUMENTS["eval"])


@pytest.fixture
def example_files(tmp_path, tiny_data_directory, monkeypatch):
    """Change to a directory that has the scenes, episodes and agent that the pages assume."""
    monkeypatch.chdir(tmp_path)
    houses = Path(shutil.copytree(tiny_data_directory, "data"), "scene_datasets/houses").resolve()
    episodes = Path("data/datasets/pointnav/houses").resolve()
    episodes.with_name("gibson").symlink_to(episodes)
    for episode_file in (
        Path("habitat-challenge-data/gibson.val_mini.json.gz"),
        Path("external/val.json.gz"),
    ):
        shutil.copytree(houses, episode_file.with_name("houses"))
        shutil.copy(episodes / "v1/val/val.json.gz", episode_file)
    for split in ("train", "val"):
        Path("my-scenes", split).mkdir(parents=True)
        for path in houses.glob(f"{split}-000.*"):
            shutil.copy(path, f"my-scenes/{split}")
    shutil.copy(houses / "train-000.glb", "house.glb")
    shutil.copy(houses / "val-000.glb", "office.glb")
    BuildingDataset.create(Path("data"), seed=156, scene_counts={"train": 1, "val": 1, "test": 1})
    write_foreign_checkpoint("ckpt.49.pth", "baseline-blind")
    Path("agent.py").write_text(AGENT_SOURCE)
    Path("recency_map.py").write_text(MAP_SOURCE)
    for name, text in zip(("recency.yaml", "maps.yaml"), list_plugin_page_blocks("yaml"), strict=True):
        Path(name).write_text(text)


@pytest.fixture
def tiny_studies(monkeypatch):
    """Reduce every study to one tiny run of its first arm."""
    load_study = study.load_study

    def load_tiny_study(*arguments):
        study_config, recipes = load_study(*arguments)
        arm, recipe = next(iter(recipes.items()))
        tiny_recipe = load_recipe("pointnav", [*TINY_OVERRIDES, f"steps={TINY_STEP_COUNT}"])
        recipe_values = merge_layers(recipe.model_dump(), tiny_recipe.model_dump(include={"steps", "ppo"}))
        study_config = study_config.model_copy(
            update={
                "steps": (TINY_STEP_COUNT,),
                "seeds": 1,
                "episodes": 1,
                "arms": {arm: None},
                "baseline": None,
            }
        )
        return study_config, {arm: recipe.model_validate(recipe_values)}

    monkeypatch.setattr(study, "load_study", load_tiny_study)


@pytest.fixture
def short_editions(monkeypatch):
    """Reduce the step limit of every edition, including those stored in checkpoints."""
    validate_settings = edition.validate_settings
    update = {"max_steps": TINY_EPISODE_STEP_COUNT}

    def validate_and_shorten(*arguments, **keywords):
        settings = validate_settings(*arguments, **keywords)
        if isinstance(settings, CheckpointMetadata):
            return settings.model_copy(update={"edition": settings.edition.model_copy(update=update)})
        if isinstance(settings, edition.Edition):
            return settings.model_copy(update=update)
        return settings

    monkeypatch.setattr(edition, "validate_settings", validate_and_shorten)
    monkeypatch.setattr("auxnav.configs.stored_schema.validate_settings", validate_and_shorten)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```sh" in page.read_text()], ids=lambda page: page.stem
)
def test_page_commands_run_in_order(
    run_cli, example_files, tiny_studies, short_editions, inline_study_workers, page
):
    commands = list(extract_auxnav_arguments(page))
    assert commands
    for arguments in commands:
        if PARSE_ONLY_PATTERN.search(" ".join(arguments)):
            assert_arguments_parse(arguments)
            continue
        if arguments[0] != "train":
            create_missing_runs(run_cli, arguments)
        assert run_cli(*arguments, *TINY_ARGUMENTS.get(arguments[0], ()))
