import pytest
import yaml

from auxnav.common.errors import ConfigError
from auxnav.configs.config_files import list_builtin_configs
from auxnav.configs.recipe import load_recipe


def test_load_recipe_applies_overrides():
    recipe = load_recipe("pointnav", ["ppo.learning_rate=1e-4", "steps=2_000_000", "tasks.teacher=0"])
    assert (recipe.ppo.learning_rate, recipe.steps, recipe.tasks["teacher"].weight) == (1e-4, 2_000_000, 0)
    assert load_recipe("pointnav", ["steps=2e6"]).steps == 2_000_000
    assert load_recipe("pointnav", ["tasks={}"]).tasks == {}
    assert set(load_recipe("pointnav", ["tasks.teacher=null"]).tasks) == set(recipe.tasks) - {"teacher"}


def test_load_recipe_maps_public_keys_to_field_names():
    recipe = load_recipe("pointnav", ["init=2024", "aids.forgiving=true", "ppo.environments=1,024"])
    assert recipe.initial_checkpoint == "2024"
    assert recipe.training_overrides.continue_after_wrong_stop
    assert recipe.ppo.environment_count == 1024
    assert recipe.model_dump()["aids"] == {"max_steps": None, "forgiving": True, "brightness": 0}


def test_load_recipe_passes_field_name_to_task_as_option():
    entry = load_recipe("pointnav", ["tasks.teacher.anneal_steps=5"]).tasks["teacher"]
    assert (entry.anneal_steps, entry.model_extra) == (600_000, {"anneal_steps": 5})


def test_load_recipe_accepts_byte_order_mark_and_crlf(tmp_path):
    path = tmp_path / "custom.yaml"
    path.write_bytes("\ufeffextends: pointnav\r\nppo:\r\n  epochs: 3\r\n".encode())
    assert load_recipe(str(path)) == load_recipe("pointnav", ["ppo.epochs=3"])


@pytest.mark.parametrize("name", list_builtin_configs("recipe"))
def test_load_recipe_round_trips_dumped_recipe(tmp_path, name):
    recipe = load_recipe(name)
    path = tmp_path / "dumped.yaml"
    path.write_text(yaml.safe_dump(recipe.model_dump(mode="json")))
    assert load_recipe(str(path)) == recipe


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("ppo: {epoch: 2}", "unknown key `ppo.epoch`. Did you mean `epochs`"),
        ("aids: {forgivng: true}", "unknown key `aids.forgivng`. Did you mean `forgiving`"),
        ("ppo: {environment_count: 8}", "unknown key `ppo.environment_count`. Did you mean `environments`"),
        ("training_overrides: {}", "unknown key `training_overrides`"),
        ("ppo: {epochs: two}", "`ppo.epochs` must be a valid integer"),
        ("ppo: {environments: 0}", "`ppo.environments` must be greater than 0, got '0'"),
        ("ppo: {epochs: yes}", "`ppo.epochs` must not be a boolean, got true"),
        ("ppo: {learning_rate: .nan}", "finite"),
        ("ppo: {environments: 2}", "`ppo.minibatches` (8) exceeds `ppo.environments` (2)"),
        ("agent: {sensors: [lidar]}", "'rgb' or 'depth'"),
        ("tasks: {teacher: {wieght: 1}}", "`tasks.teacher.weight` is missing"),
        ("seed: 1\nseed: 2", "line 2 repeats the key `seed`"),
        ("ppo:\n\tepochs: 2", "line 2"),
        ("- pointnav", "does not map keys"),
        ("extends: invalid.yaml", "extends itself"),
        ("seed: !!python/object/apply:print [1]", "line 1"),
        ("seed: &a [*a, *a]", "more than 10,000 values"),
        ("seed: " + "[" * 3000, "not a valid recipe"),
    ],
    ids=lambda value: value[:20],
)
def test_load_recipe_names_file_and_invalid_key(tmp_path, text, expected_message):
    path = tmp_path / "invalid.yaml"
    path.write_text(text)
    with pytest.raises(ConfigError, match=r"invalid\.yaml") as error:
        load_recipe(str(path))
    assert expected_message in str(error.value)
