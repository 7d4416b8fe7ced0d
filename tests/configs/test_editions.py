import sys
from dataclasses import replace

import pytest

import auxnav.tasks
from auxnav.common.errors import CheckpointError, ConfigError
from auxnav.configs import task_spec
from auxnav.configs.compatibility import adopt_conventions, check_edition_compatibility, list_rule_changes
from auxnav.configs.config_files import list_builtin_configs
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.recipe import load_recipe

THIRD_TASK_MODULE = """
from auxnav.configs.task_spec import TaskSpec, register_task_spec

register_task_spec(TaskSpec(
    name="fetch", display_name="Fetch", default_edition="fetch.yaml", dataset_directory="fetch/{variant}",
    goal_categories=("cup", "ball"), max_object_count=2, has_point_goal=True,
))
"""


@pytest.fixture
def extend_pointnav(tmp_path):
    def load_extended_edition(text):
        path = tmp_path / "pointnav.yaml"
        path.write_text(f"extends: pointnav\n{text}")
        return load_edition(str(path))

    return load_extended_edition


@pytest.mark.parametrize("name", list_builtin_configs("edition"))
def test_navmesh_builder_default_matches_challenge_and_stored_edition(name):
    edition = load_edition(name)
    expected = "habitat-0.3.4" if name in ("pointnav", "pointnav-small") else "habitat-0.3.3"
    assert edition.navmesh_builder == expected
    if not edition.has_locobot_navmesh:  # These editions are newer than the key, and set it themselves.
        assert Edition.model_validate(edition.model_dump(exclude={"navmesh_builder"})) == edition


@pytest.mark.parametrize(
    ("agent", "height_m", "depth_range_m"),
    [
        ("nomap", 1.5, (0.5, 5)),
        ("oraclemap", 1.5, (0.5, 5)),
        ("oracleegomap", 1.5, (0.5, 5)),
        ("projneuralmap", 0.88, (0, 10)),
    ],
)
def test_paper_recipe_uses_published_embodiment(agent, height_m, depth_range_m):
    edition = load_edition(load_recipe(f"multion-paper-{agent}").edition)
    assert edition.embodiment.height == height_m
    assert (edition.camera.min_depth, edition.camera.max_depth) == depth_range_m
    assert edition.camera.mount_height_m == 0.88


def test_load_edition_never_gives_user_file_a_builtin_name(extend_pointnav):
    edition = extend_pointnav("name: pointnav\nbody: {turn: 15}")
    assert edition.name == "pointnav.yaml"
    assert (edition.embodiment.turn_angle_deg, edition.embodiment.forward_step_m) == (15, 0.25)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("task: objectnav", "`task` must be 'pointnav' or 'multion', got 'objectnav'"),
        ("task: a.b", "`task` must be"),
        ("body.turn: 0", "`body.turn` must be greater than 0"),
        ("embodiment.turn: 15", "unknown key `embodiment`"),
        ("body.turn_angle_deg: 15", "unknown key `body.turn_angle_deg`"),
        ("camera.elevaton: 1", "Did you mean `elevation`"),
        ("actions: SFLL", "`actions` must be a permutation"),
        ("goals: 2", "exceed PointNav's limit of 1"),
        ("task: multion\nstored_shortest_path: true", "`stored_shortest_path` must be false"),
        ("camera.min_depth: 10", "must be less than `camera.max_depth`"),
    ],
)
def test_load_edition_reports_public_key(extend_pointnav, text, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        extend_pointnav(text)


@pytest.mark.parametrize(
    ("name", "directory", "sensor_keys"),
    [
        ("pointnav-2019", "pointnav/houses/v1", ("pointgoal",)),
        ("multion-2020", "multinav/houses/3_ON_2020", ("multiobjectgoal", "gps", "compass")),
        ("multion-2022", "multinav/houses/5_ON_CYL", ("multiobjectgoal", "gps", "compass")),
        ("multion-small", "multinav/houses/3_ON_6m", ("multiobjectgoal", "gps", "compass")),
    ],
)
def test_task_spec_gives_dataset_directory_and_sensor_keys(name, directory, sensor_keys):
    edition = load_edition(name)
    assert edition.generated_dataset_directory == f"datasets/{directory}"
    assert edition.vector_sensor_keys == sensor_keys


def test_load_edition_imports_task_module_by_name(extend_pointnav, tmp_path, monkeypatch):
    (tmp_path / "fetch.py").write_text(THIRD_TASK_MODULE)
    monkeypatch.setattr(auxnav.tasks, "__path__", [str(tmp_path)])
    monkeypatch.setattr(task_spec, "_TASK_SPECS", dict(task_spec._TASK_SPECS))
    edition = extend_pointnav("task: fetch\ngoals: 2")
    del sys.modules["auxnav.tasks.fetch"]
    assert edition.generated_dataset_directory == "datasets/fetch/2_ON"
    assert edition.vector_sensor_keys == ("pointgoal_with_gps_compass", "multiobjectgoal")
    with pytest.raises(ConfigError, match="different task is registered"):
        task_spec.register_task_spec(replace(edition.task_spec, max_object_count=3))


@pytest.mark.parametrize("name", ["task", "environment", "__init__", "os", "pointnav.os", "../cli/main"])
def test_load_edition_imports_no_module_for_unknown_task(extend_pointnav, monkeypatch, name):
    imported_names = []
    monkeypatch.setattr(task_spec, "import_module", imported_names.append)
    with pytest.raises(ConfigError, match="must be 'pointnav' or 'multion'"):
        extend_pointnav(f"task: {name}")
    assert not imported_names


@pytest.mark.parametrize(
    ("text", "checkpoint_difference", "graph_difference"),
    [
        ("actions: FLRS\nmax_steps: 9\nbody.sliding: false", None, None),
        ("camera: {width: 64, height: 64}", None, "camera.width"),
        ("camera.height: 128", "camera.aspect", "camera.height"),
        ("cylinder_radius: 0.2", "cylinder_radius", None),
        ("body.step: 0.5", "body.step", "body.step"),
        ("camera.elevation: 1", "camera.elevation", "camera.elevation"),
        ("task: multion", "task", "task"),
    ],
)
def test_check_edition_compatibility_names_difference(
    edition, extend_pointnav, text, checkpoint_difference, graph_difference
):
    other_edition = extend_pointnav(text)
    for fixed_resolution, key in ((False, checkpoint_difference), (True, graph_difference)):
        if key is None:
            check_edition_compatibility(edition, other_edition, "agent", fixed_resolution=fixed_resolution)
            continue
        with pytest.raises(CheckpointError, match=f"`{key}` was"):
            check_edition_compatibility(edition, other_edition, "agent", fixed_resolution=fixed_resolution)


def test_conventions_are_adopted_and_not_listed_as_rule_changes(edition, extend_pointnav):
    edition_2019 = load_edition("pointnav-2019")
    adopted = adopt_conventions(edition, edition_2019)
    assert (adopted.name, adopted.action_order, adopted.goal_sensor) == ("pointnav", "FLRS", "pointgoal")
    assert list_rule_changes(edition, edition_2019) == []
    assert list_rule_changes(edition, extend_pointnav("max_steps: 9")) == ["`max_steps` was 500 and is now 9"]
