"""Parses YAML configuration within fixed time and memory limits."""

from __future__ import annotations

import re

import yaml

MAX_YAML_BYTES = 1 << 18
MAX_YAML_VALUES = 10_000
_MAX_QUOTED_KEY_LENGTH = 60

_STRING_TAG = "tag:yaml.org,2002:str"
_MERGE_TAG = "tag:yaml.org,2002:merge"
_NULL_TAG = "tag:yaml.org,2002:null"
_INTEGER_TAG = "tag:yaml.org,2002:int"
_FLOAT_TAG = "tag:yaml.org,2002:float"
_BLANK_TAG = "!blank"


class Blank(dict):
    """The value of a key that is followed by nothing. Unlike an explicit `null`, it changes no setting."""


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: str | None) -> yaml.MappingNode:
        """Reject duplicate and non-scalar keys, make every key a string, and tag blank values."""
        node = super().compose_mapping_node(anchor)
        key_names = set()
        for index, (key, value) in enumerate(node.value):
            line_number = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise ValueError(f"line {line_number}: a list or mapping is used as a key")
            if key.value in key_names:
                raise ValueError(f"line {line_number} repeats the key `{key.value[:_MAX_QUOTED_KEY_LENGTH]}`")
            key_names.add(key.value)
            if key.tag != _MERGE_TAG:  # YAML 1.1 parses the keys `off` and `0.1` as a boolean and a float
                node.value[index] = (yaml.ScalarNode(_STRING_TAG, key.value), value)
            if value.tag == _NULL_TAG and value.value == "":
                value.tag = _BLANK_TAG
        return node

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        """Parse 010 as decimal. YAML 1.1 parses it as the octal number 8."""
        digits = node.value.replace("_", "")
        return int(digits) if digits.isdecimal() else self.construct_yaml_int(node)


_Loader.add_constructor(_INTEGER_TAG, _Loader.construct_integer)
_Loader.add_constructor(_BLANK_TAG, lambda *_: Blank())
# YAML 1.1, which PyYAML implements, parses 2e6 as a string.
_Loader.add_implicit_resolver(
    _FLOAT_TAG, re.compile(r"^[-+]?[0-9][0-9_]*(\.[0-9]*)?[eE][-+]?[0-9]+$"), "-+0123456789"
)


def parse_yaml(text: str | bytes) -> object:
    """Parse one document, or raise `ValueError` with a one-line message."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_expanded_size(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        location = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{location}{error.problem}") from error
    except yaml.YAMLError as error:
        raise ValueError("the content is not UTF-8 text") from error


def _check_expanded_size(root: yaml.Node) -> None:
    """Count nodes before constructing them: aliases can expand a few lines to billions of values."""
    nodes = [root]
    character_count = 0
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            nodes += [value for _, value in node.value]
            character_count += sum(len(key.value) for key, _ in node.value)
        elif isinstance(node, yaml.SequenceNode):
            nodes += node.value
        else:
            character_count += len(node.value)
        if len(nodes) > MAX_YAML_VALUES:
            raise ValueError(f"the document expands to more than {MAX_YAML_VALUES:,} values")
        if character_count > MAX_YAML_BYTES:
            raise ValueError(f"the document expands to more than {MAX_YAML_BYTES >> 10} KiB")
