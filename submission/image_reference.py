"""Validates image references, which are inserted into command lines and a Dockerfile."""

from __future__ import annotations

import re

from auxnav.common.errors import ConfigError

_REFERENCE_PATTERN = re.compile(
    r"([a-zA-Z0-9][a-zA-Z0-9.-]*(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?",
    re.ASCII,
)
_DIGEST_OR_PORT_PATTERN = re.compile("@|:.*/")


def validate_image_reference(reference: str) -> str:
    if not _REFERENCE_PATTERN.fullmatch(reference):
        hint = "Write NAME:TAG, with NAME in lower case."
        raise ConfigError(repr(reference), "not a valid image reference", hint)
    return reference


def validate_pushable_reference(reference: str) -> str:
    """Accept only the references that `evalai push` accepts."""
    validate_image_reference(reference)
    if reference.count(":") != 1 or _DIGEST_OR_PORT_PATTERN.search(reference):
        reason = "evalai accepts only NAME:TAG, with a tag and no registry port"
        raise ConfigError(reference, reason, "Add such a tag, as in `docker tag IMAGE mine:1`.")
    return reference
