import json
from typing import Annotated

import pytest
from pydantic import Field

from auxnav.common.errors import OutputError
from auxnav.configs.stored_schema import StoredSchema


class Measurement(StoredSchema):
    CURRENT_FORMAT = 2

    distance_m: Annotated[float, Field(alias="metres")]

    @classmethod
    def migrate_content(cls, content, stored_format):
        return {"metres": content["centimetres"] / 100} if stored_format == 1 else content


def test_stored_schema_round_trips_with_stored_keys(tmp_path):
    measurement = Measurement(distance_m=2)
    path = tmp_path / "measurement.json"
    path.write_bytes(measurement.serialize_json())
    assert json.loads(path.read_bytes()) == {"format": 2, "metres": 2}
    assert Measurement.read_file(path, "measurement", "Delete the file.") == measurement


def test_parse_stored_migrates_content_without_format_key():
    assert Measurement.parse_stored_content({"centimetres": 50}, "file") == Measurement(distance_m=0.5)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ({"format": 3, "new_key": 1}, "format 3, from a newer auxnav; this one reads up to 2. Upgrade"),
        ({"format": True}, "`format` must be a positive integer"),
        ({"format": 2, "distance_m": 1}, "unknown key `distance_m`"),
        ([], "the content must be a valid dictionary"),
    ],
)
def test_parse_stored_rejects_invalid_content(content, expected_message):
    with pytest.raises(OutputError, match=expected_message):
        Measurement.parse_stored_content(content, "file", OutputError)


def test_model_copy_rejects_public_key():
    with pytest.raises(TypeError, match="metres"):
        Measurement(distance_m=2).model_copy(update={"metres": 3})
