"""The base class of versioned JSON files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, field_validator

from auxnav.common.errors import InputError, translate_read_errors
from auxnav.common.format_version import check_format_version
from auxnav.configs.validation import Settings, validate_settings


class StoredSchema(Settings):
    """Settings that are stored with a `format` key. A file without that key has format 1.

    A field's stored key is its alias, if it has one, so renaming a field needs no new format. To change the
    stored keys, increment `CURRENT_FORMAT` and override `migrate_content`.
    """

    CURRENT_FORMAT: ClassVar[int] = 1

    format: int = Field(default=0, validate_default=True)

    @field_validator("format")
    @classmethod
    def _fill_current_format(cls, stored_format: int) -> int:
        return stored_format or cls.CURRENT_FORMAT

    @classmethod
    def migrate_content(cls, content: dict[str, Any], stored_format: int) -> dict[str, Any]:
        """Convert `content` from `stored_format`, which may be the current one, to the current format."""
        return content

    @classmethod
    def parse_stored_content(
        cls, content: object, source: object, error_type: type[InputError] = InputError
    ) -> Self:
        """Validate decoded JSON of any supported format, or raise `error_type` for `source`."""
        if isinstance(content, dict):
            stored_format = check_format_version(
                content.get("format", 1), cls.CURRENT_FORMAT, source, error_type
            )
            content = {**cls.migrate_content(dict(content), stored_format), "format": cls.CURRENT_FORMAT}
        return validate_settings(cls, content, source, error_type=error_type)

    @classmethod
    def read_file(
        cls, path: Path, description: str, hint: str, error_type: type[InputError] = InputError
    ) -> Self:
        """Read a JSON file. `description` and `hint` are for the error if `path` is not readable JSON."""
        with translate_read_errors(path, description, hint, error_type=error_type):
            return cls.parse_stored_content(json.loads(path.read_bytes()), path, error_type)

    def serialize_json(self, indent: int | None = 2) -> bytes:
        return self.model_dump_json(indent=indent).encode() + b"\n"
