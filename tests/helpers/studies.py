"""Tiny studies and untrained runs, for the tests of studies and analyses."""

import re
from dataclasses import replace
from pathlib import Path

import yaml

from auxnav.agent.checkpoint import LAST_CHECKPOINT_NAME, Checkpoint, load_checkpoint
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import load_recipe
from auxnav.configs.study import load_study
from auxnav.training.analysis.run_groups import find_arms
from auxnav.training.model import TrainingModel
from auxnav.training.studies.results import open_results

STUDY_FILE = "mine.yaml"
STUDY_DIRECTORY = Path("runs/studies/mine")
TINY_STUDY_SETTINGS = {
    "edition": "short.yaml",
    "ppo": {"environments": 4, "rollout_steps": 8, "minibatches": 2},
    "agent": {"hidden_size": 16},
}


def write_short_edition(directory=Path()):
    (directory / "short.yaml").write_text("extends: pointnav\nmax_steps: 6\ncamera: {width: 64, height: 64}")


def write_study(**changes):
    """Write `STUDY_FILE` and its edition, and return the command that runs the study."""
    content = {
        "recipe": "pointnav",
        "settings": TINY_STUDY_SETTINGS,
        "arms": {"none": {"tasks": {}}, "taught": None},
        "steps": [32, 64],
        "seeds": 2,
        "episodes": 2,
    }
    write_short_edition()
    Path(STUDY_FILE).write_text(yaml.safe_dump({**content, **changes}, sort_keys=False))
    return "study", STUDY_FILE


def open_study_results():
    return open_results(*load_study(STUDY_FILE), STUDY_DIRECTORY)


def write_untrained_run(directory, recipe_name="pointnav", *overrides, step=0, max_steps=8):
    """Write a checkpoint with task heads, whose agent never selects STOP. Return `directory` as a path."""
    recipe = load_recipe(recipe_name, ["agent.hidden_size=16", "agent.stop_confidence=0.999", *overrides])
    edition = load_edition(recipe.edition)
    edition = edition.model_copy(
        update={"max_steps": max_steps, "camera": edition.camera.resize_to_width(64)}
    )
    tensors = TrainingModel(recipe, edition).state_dict()
    Checkpoint(recipe, edition, step, tensors).write_file(Path(directory, LAST_CHECKPOINT_NAME))
    return Path(directory)


def find_single_run(path):
    (arm,) = find_arms([Path(path)])
    (run,) = arm.runs
    return run


def update_stored_task(run_directory, task_name, **changes):
    """Change the settings of one task in the recipe of a run's last checkpoint."""
    path = Path(run_directory, LAST_CHECKPOINT_NAME)
    checkpoint = load_checkpoint(path)
    tasks = dict(checkpoint.recipe.tasks)
    tasks[task_name] = tasks[task_name].model_copy(update=changes)
    replace(checkpoint, recipe=checkpoint.recipe.model_copy(update={"tasks": tasks})).write_file(path)


def collapse_spaces(text):
    return re.sub(" +", " ", text)
