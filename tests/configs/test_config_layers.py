"""Each supported syntax changes the setting that it names, and no other."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from auxnav import InputError
from auxnav.configs.edition import load_edition
from auxnav.configs.layers import expand_dotted_keys
from auxnav.configs.recipe import load_recipe
from auxnav.configs.study import load_study

POINTNAV_TASKS = {"quantised_depth", "inverse_dynamics", "path_length", "teacher"}


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_yaml(text, name="custom.yaml"):
    Path(name).write_text(text)
    return name


def load_extended_recipe(text):
    return load_recipe(write_yaml(f"extends: pointnav\n{text}\n"))


def build_alias_bomb(template):
    lines = ["a0: &a0 {x: 1}"]
    lines += [
        f"a{level}: &a{level} " + template.format(", ".join([f"*a{level - 1}"] * 9)) for level in range(1, 12)
    ]
    return "\n".join(lines)


@pytest.mark.parametrize(
    "text",
    [
        "tasks:\n  # cpca: 0.1",
        "tasks:\n  teacher:\n    # weight: 2",
        "tasks: {teacher: {}}",
        "tasks.teacher.fade_steps:",
        "ppo: {}",
        "ppo:",
        "ppo:\n  learning_rate:",
        "aids:",
        "aids:\n  forgiving:",
    ],
)
def test_load_recipe_ignores_blank_and_empty_sections(text):
    recipe = load_extended_recipe(text)
    assert recipe == load_recipe("pointnav")
    assert set(recipe.tasks) == POINTNAV_TASKS
    assert recipe.ppo.learning_rate == 2e-3


@pytest.mark.parametrize(
    ("text", "expected_tasks"),
    [
        ("tasks: {}", set()),
        ("tasks: null", set()),
        ("tasks.teacher: null", POINTNAV_TASKS - {"teacher"}),
        ("tasks: {}\ntasks.cpca: 0.1", {"cpca"}),
        ("tasks.cpca: 0.1\ntasks: {}", {"cpca"}),
        ("tasks:\ntasks.cpca: 0.1", POINTNAV_TASKS | {"cpca"}),
    ],
)
def test_load_recipe_removes_tasks_only_explicitly(text, expected_tasks):
    assert set(load_extended_recipe(text).tasks) == expected_tasks


def test_load_recipe_expands_dotted_keys():
    recipe = load_extended_recipe("ppo.learning_rate: 1e-4\nppo: {epochs: 2}\ntasks: {teacher.weight: 3}")
    assert (recipe.ppo.learning_rate, recipe.ppo.epochs, recipe.ppo.gamma) == (1e-4, 2, 0.98)
    assert (recipe.tasks["teacher"].weight, recipe.tasks["teacher"].anneal_steps) == (3, 600_000)


def test_load_recipe_parses_numbers_as_documented():
    recipe = load_extended_recipe("steps: 5,000,000\nseed: 010\nreward.step: \N{MINUS SIGN}0.02")
    assert (recipe.steps, recipe.seed, recipe.reward.step) == (5_000_000, 10, -0.02)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("ppo.epochs: 2\nppo: {epochs: 3}", "`ppo.epochs` is set twice"),
        ("taks:", "unknown key `taks`. Did you mean `tasks`"),
        ("tasks: {cpca: }", "`tasks.cpca.weight` is missing"),
        ("reward.success: 2,500", "valid number"),
        ("data.episodes: {split}.json", "Quote a value"),
        (build_alias_bomb("[{}]") + "\n? *a11\n: 1", "a list or mapping is used as a key"),
        (build_alias_bomb("{{<<: [{}]}}"), "more than 10,000 values"),
        (f"a: &a {'x' * 10_000}\nseed: [{'*a, ' * 5_000}]", "more than 256 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_load_recipe_rejects_ambiguous_and_oversized_files(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_extended_recipe(text)


@pytest.mark.parametrize(
    "path", ["{split}.json", "{split}", "a #1/{split}.json", "[a]/{split}", "a: {split}"]
)
def test_parse_override_keeps_paths_verbatim(path):
    for text in (path, f"'{path}'"):
        assert load_recipe("pointnav", [f"data.episodes={text}"]).data.episodes == path


def test_parse_override_handles_numeric_paths_and_empty_values():
    assert load_recipe("pointnav", ["data.scenes=2024"]).data.scenes == "2024"
    assert load_recipe("pointnav", ["ppo={}"]) == load_recipe("pointnav")
    with pytest.raises(InputError, match="the key has no value"):
        load_recipe("pointnav", ["tasks="])


@given(st.dictionaries(st.tuples(*[st.sampled_from("abc")] * 3), st.integers()), st.randoms())
def test_expand_dotted_keys_matches_nested_form(leaves, random):
    expected = {}
    dotted = {}
    for (first, second, third), value in leaves.items():
        expected.setdefault(first, {}).setdefault(second, {})[third] = value
        if random.random() < 0.5:
            dotted[f"{first}.{second}.{third}"] = value
        else:
            dotted.setdefault(first, {})[f"{second}.{third}"] = value
    assert expand_dotted_keys(dotted) == expected


def test_load_edition_accepts_dotted_keys_and_blank_sections():
    edition = load_edition(write_yaml("extends: pointnav\nbody.turn: 15\ncamera:\n"))
    assert (edition.embodiment.turn_angle_deg, edition.embodiment.forward_step_m) == (15, 0.25)
    assert edition.camera == load_edition("pointnav").camera


def test_load_study_accepts_documented_forms():
    text = "recipe: pointnav\nsteps: 256\nepisodes: all\nsettings:\narms:\n  off:\n  0.1: {ppo.clip: 0.1}\n"
    study, recipes = load_study(write_yaml(text))
    assert (study.steps, study.episodes) == ((256,), None)
    assert {arm: recipe.ppo.clip for arm, recipe in recipes.items()} == {"off": 0.2, "0.1": 0.1}


def test_load_study_retains_settings_of_base_study():
    base = {"recipe": "pointnav", "steps": [256], "settings": {"tasks": {}}, "arms": {"a": {"ppo.epochs": 3}}}
    write_yaml(yaml.safe_dump(base), "base.yaml")
    recipe = load_study(write_yaml("extends: base.yaml\nsettings.tasks.cpca: 0.1\narms:\n  a:\n"))[1]["a"]
    assert (set(recipe.tasks), recipe.ppo.epochs) == ({"cpca"}, 3)
