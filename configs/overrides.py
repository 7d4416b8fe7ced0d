"""Parses `key=value` command-line overrides."""

from __future__ import annotations

from pydantic import BaseModel

from auxnav.common.errors import ConfigError
from auxnav.configs.layers import Layer, expand_dotted_keys
from auxnav.configs.validation import STRING_ANNOTATIONS, find_annotation
from auxnav.configs.yaml_loader import parse_yaml

_YAML_NULLS = ("null", "Null", "NULL", "~")
_QUOTES = ("'", '"')


def parse_override(override: str, model: type[BaseModel]) -> Layer:
    """Return `override` as a layer for `model`. The value is parsed as YAML, unless the key's type is `str`.

    A path such as `{split}.json`, `2024` or `run #2` is therefore used verbatim.
    """
    key, separator, text = map(str.strip, override.partition("="))
    try:
        if not separator:
            raise ValueError("`=` is missing")
        if not text:
            raise ValueError("the key has no value; `null` unsets a key")
        is_string_key = find_annotation(model, key.split(".")) in STRING_ANNOTATIONS
        is_verbatim = is_string_key and text not in _YAML_NULLS and not text.startswith(_QUOTES)
        return expand_dotted_keys({key: text if is_verbatim else parse_yaml(text)})
    except (ValueError, RecursionError) as error:
        hint = "Use the form key=value, such as ppo.epochs=2."
        raise ConfigError(override, f"not a valid override ({error})", hint) from error
