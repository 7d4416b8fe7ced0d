"""Checks the `format` key of a stored file."""

from __future__ import annotations

from auxnav.common.errors import InputError


def check_format_version(
    stored_format: object, current_format: int, source: object, error_type: type[InputError] = InputError
) -> int:
    """Return `stored_format` if it is between 1 and `current_format`, and otherwise raise `error_type`."""
    if type(stored_format) is not int or stored_format < 1:
        reason = f"`format` must be a positive integer, got {stored_format!r:.60}"
        raise error_type(source, reason, "Use an unmodified file that auxnav wrote.")
    if stored_format > current_format:
        reason = (
            f"the file has format {stored_format}, from a newer auxnav; this one reads up to {current_format}"
        )
        raise error_type(source, reason, "Upgrade auxnav.")
    return stored_format
