"""The stored keys of the resume state and of study results."""

import json
from pathlib import Path

import pytest

from auxnav.agent.checkpoint import Checkpoint
from auxnav.common.errors import CheckpointError, OutputError
from auxnav.common.python_sources import SourceFile
from auxnav.configs.recipe import Recipe
from auxnav.training.provenance import check_digests
from auxnav.training.studies.results import read_result
from auxnav.training.training_state import read_training_state
from tests.helpers.paths import REPOSITORY_ROOT

FORMAT_1_RESULT = REPOSITORY_ROOT / "tests/data/format_compatibility/results-1/taught-seed0.json"
FORMAT_1_DIGESTS = {
    "the `init` checkpoint": "a",
    "tasks/mine.py": "b",
    "modules/package/layers.py": "c",
    "the train episodes": "d",
    "the val scenes": "e",
    "the hall.navmesh (scene 0a1b2c)": "f",
}
FORMAT_2_DIGESTS = {
    "init": "a",
    "sources/tasks/mine.py": "b",
    "sources/modules/package/layers.py": "c",
    "episodes/train": "d",
    "scenes/val": "e",
    "navmeshes/0a1b2c/the hall.navmesh": "f",
}


def parse_state(edition, content):
    return read_training_state(Checkpoint(Recipe(), edition, 64, {}, content, Path("last.safetensors")))


def test_read_training_state_migrates_format_1(edition):
    content = {
        "seconds": 1.5,
        "val_score": 0.25,
        "best_val_score": 0.5,
        "awaiting_validation": {"loss/value": 0.125, "data/scenes_opened": 2},
        "input_digests": FORMAT_1_DIGESTS,
        "training_scenes": ["0a1b2c"],
    }
    state = parse_state(edition, content)
    assert (state.step, state.elapsed_seconds) == (64, 1.5)
    expected = {"format": 2, **content, "input_digests": FORMAT_2_DIGESTS}
    assert json.dumps(state.model_dump()) == json.dumps(expected)
    assert parse_state(edition, expected).model_dump() == expected


@pytest.mark.parametrize(
    ("content", "expected"), [({"format": 3}, "Upgrade auxnav"), ({"seconds": "x"}, "`seconds`")]
)
def test_read_training_state_rejects_invalid_content(edition, content, expected):
    with pytest.raises(CheckpointError, match=expected):
        parse_state(edition, content)


@pytest.mark.parametrize(("description", "key"), list(zip(FORMAT_1_DIGESTS, FORMAT_2_DIGESTS, strict=True)))
def test_check_digests_describes_changed_input(description, key):
    source_files = {description: SourceFile(Path(description), b"")}
    with pytest.raises(OutputError) as error_info:
        check_digests(FORMAT_2_DIGESTS, {key: "changed"}, source_files, Path("run"), "")
    assert error_info.value.reason.endswith(f": {description}")


def test_run_result_migrates_format_1_and_keeps_stored_keys(tmp_path):
    original = {**json.loads(FORMAT_1_RESULT.read_text()), "input_digests": FORMAT_1_DIGESTS}
    (tmp_path / "original.json").write_text(json.dumps(original))
    result = read_result(tmp_path / "original.json")
    result.write_file(tmp_path)
    stored = json.loads(result.get_result_path(tmp_path).read_text())
    assert set(stored) == {*original, "scored_episodes"}
    assert (stored["format"], stored["input_digests"]) == (2, FORMAT_2_DIGESTS)
    assert stored["points"] == [{**point, "is_stop_barred": False} for point in original["points"]]
    assert read_result(result.get_result_path(tmp_path)) == result
