import hashlib

import pytest

from auxnav.configs.config_files import list_builtin_configs
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.edition_digest import ADDED_KEYS, FORMAT_1_KEYS, serialize_edition_for_digest

# `digests.edition` in stored summaries. Never change a value: evaluations are paired by it.
STORED_DIGESTS = {
    "multion-2020": "e472533b5796757e",
    "multion-2021": "f4004ea20c5e8e11",
    "multion-2022": "ee7ac4cdcdff4d58",
    "multion-small": "1545cdf478fe9b4d",
    "pointnav-2019": "5425a34d0d1ab8ca",
    "pointnav-2020": "0f880260f404744e",
    "pointnav-2021": "c2016d2c6d8df2d4",
    "pointnav-small": "da694614bbd438e6",
    "pointnav": "e83c81766f82db37",
}


def compute_digest(edition):
    return hashlib.sha256(serialize_edition_for_digest(edition)).hexdigest()[:16]


@pytest.mark.parametrize("name", list_builtin_configs("edition"))
def test_edition_digest_equals_stored_digest(name):
    assert compute_digest(load_edition(name)) == STORED_DIGESTS[name]


def test_edition_digest_lists_every_edition_key(edition):
    keys = []
    for key, value in edition.model_dump().items():
        keys += [f"{key}.{child_key}" for child_key in value] if isinstance(value, dict) else [key]
    assert sorted(keys) == sorted(["name", *FORMAT_1_KEYS, *ADDED_KEYS])


def test_edition_digest_ignores_name_and_new_field(edition):
    class ExtendedEdition(Edition):
        weather: str = "none"

    extended = ExtendedEdition(**{**edition.model_dump(), "name": "other"})
    assert compute_digest(extended) == STORED_DIGESTS["pointnav"]


def test_serialize_edition_for_digest_keeps_number_format_and_appends_added_key(tmp_path):
    path = tmp_path / "custom.yaml"
    path.write_text("extends: pointnav\nnavmesh_builder: habitat-0.3.3\ncamera.min_depth: 1e-7")
    content = serialize_edition_for_digest(load_edition(str(path)))
    assert b'"min_depth":1e-7,"max_depth":10.0}' in content
    assert content.endswith(b'"stored_shortest_path":false,"navmesh_builder":"habitat-0.3.3"}')
