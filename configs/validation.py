"""Validates mappings as frozen settings, with one-line errors that name the key."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, PydanticCustomError

from auxnav.common.errors import ConfigError, InputError
from auxnav.configs.yaml_loader import Blank

STRING_ANNOTATIONS = (str, str | None)

_GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_MAX_QUOTED_VALUE_LENGTH = 60
_BOOLEAN_ERROR = "unexpected_boolean"
# The start of pydantic's messages, as in "Input should be greater than 0" and "Tuple should have at least 1".
_PYDANTIC_SUBJECT = re.compile(r"^\w+ should ")


class Settings(BaseModel):
    """Frozen settings that reject unknown keys.

    A field's public key is its alias, if it has one: `name: Annotated[int, Field(alias="key")]`. Files,
    overrides, messages and the output of `model_dump` use public keys. Constructors, `model_copy` and the
    `include` and `exclude` arguments of `model_dump` use field names.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Reject a key of `update` that is not a field name. pydantic would store it and never read it."""
        unknown_names = set(update or ()) - set(type(self).model_fields) - set(self.model_extra or ())
        if unknown_names:
            raise TypeError(f"{type(self).__name__} has no fields named {sorted(unknown_names)}")
        return super().model_copy(update=update, deep=deep)

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_keys(cls, content: object) -> object:
        """A blank key takes its default. An unknown one is retained, so that it is reported."""
        if not isinstance(content, dict):
            return content
        allows_extra_keys = cls.model_config.get("extra") == "allow"
        return {
            key: value
            for key, value in content.items()
            if not (isinstance(value, Blank) and (allows_extra_keys or key in get_fields_by_key(cls)))
        }

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_scalar(cls, value: object, info: ValidationInfo) -> object:
        """Accept numbers as the docs print them: 5,000,000, and −0.01 with a Unicode minus sign."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        # pydantic would convert `yes` and `on` to 1.
        if isinstance(value, bool) and annotation not in (bool, bool | None):
            raise PydanticCustomError(_BOOLEAN_ERROR, "must not be a boolean")
        if not isinstance(value, str) or annotation in STRING_ANNOTATIONS:
            return value
        if annotation is float:
            return value.replace("\N{MINUS SIGN}", "-")
        return value.replace(",", "") if _GROUPED_INTEGER.fullmatch(value) else value


def get_fields_by_key(annotation: object) -> dict[str, FieldInfo]:
    """Return a pydantic model's fields by public key. Any other annotation has none."""
    fields: dict[str, FieldInfo] = getattr(annotation, "model_fields", {})
    return {field.alias or name: field for name, field in fields.items()}


def find_annotation(model: type[BaseModel], key_path: Sequence[str]) -> object:
    """Return the type of the value at the public `key_path` in `model`, or None if there is no such key."""
    annotation: object = model
    for key in key_path:
        fields = get_fields_by_key(annotation)
        if key in fields:
            annotation = fields[key].annotation
        elif get_origin(annotation) is dict:
            annotation = get_args(annotation)[-1]
        elif get_origin(annotation) is tuple:
            annotation = get_args(annotation)[0]
        else:
            return None
    return annotation


def validate_settings[ModelT: BaseModel](
    model: type[ModelT],
    content: object,
    source: object,
    prefix: str = "",
    *,
    error_type: type[InputError] = ConfigError,
) -> ModelT:
    """Build `model` from `content`, a mapping with public keys, or raise `error_type` for `source`.

    `prefix` is prepended to the key in the message, as in "tasks.cpca.". A field validator's `ValueError`
    must complete a sentence that starts with the key ("must be ..."). A model validator's names its own keys.
    """
    try:
        return model.model_validate(content, by_alias=True, by_name=False)
    except ValidationError as error:
        # A misspelled key also causes a "missing" error, so unknown keys are reported first.
        details = min(error.errors(), key=lambda candidate: candidate["type"] != "extra_forbidden")
    raise error_type(source, *_describe_validation_error(model, details, prefix))


def _describe_validation_error(model: type[BaseModel], details: ErrorDetails, prefix: str) -> tuple[str, str]:
    """Return the reason and the hint."""
    key_path = [str(component) for component in details["loc"]]
    key = prefix + ".".join(key_path)
    value = details["input"]
    if details["type"] == "extra_forbidden":
        known_keys = list(get_fields_by_key(find_annotation(model, key_path[:-1])))
        return f"unknown key `{key}`", _suggest_key(key_path[-1], known_keys)
    if details["type"] == "missing":
        return f"the key `{key}` is missing", "Add that key."
    if details["type"] == _BOOLEAN_ERROR:
        reason = f"`{key}` must not be a boolean, got {str(value).lower()}"
        return reason, "Correct that value: YAML also parses `yes`, `no`, `on` and `off` as booleans."
    message = _PYDANTIC_SUBJECT.sub("must ", details["msg"].removeprefix("Value error, "))
    if details["type"] == "value_error" and isinstance(value, dict):  # from a model validator
        return message, "Change one of those keys."
    subject = f"`{key}`" if key else "the content"
    return f"{subject} {message}, got {str(value)[:_MAX_QUOTED_VALUE_LENGTH]!r}", "Correct that value."


def _suggest_key(unknown_key: str, known_keys: list[str]) -> str:
    if matches := difflib.get_close_matches(unknown_key, known_keys, n=1):
        return f"Did you mean `{matches[0]}`?"
    return f"The valid keys are: {', '.join(known_keys) or 'none'}."


def diff_configs(old: object, new: object, key: str = "") -> list[str]:
    """Describe each value that differs between two nested mappings. `key` is their dotted key path."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return [] if old == new else [f"`{key}` was {_format_value(old)} and is now {_format_value(new)}"]
    prefix = f"{key}." if key else ""
    differences = []
    for child_key in {**old, **new}:
        differences += diff_configs(old.get(child_key), new.get(child_key), prefix + child_key)
    return differences


def _format_value(value: object) -> str:
    if value is None:
        return "absent"
    return "present" if isinstance(value, Mapping) else str(value)
