"""Exceptions for invalid input, and context managers that translate I/O errors into them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(Exception):
    """An error that the user can correct. `str(error)` is one line: "SOURCE: REASON. HINT".

    Attributes:
        source: The file, key or flag that is invalid.
        reason: What is wrong with `source`.
        hint: How to correct it, as one or more sentences.
    """

    def __init__(self, source: object, reason: object, hint: str) -> None:
        super().__init__(source, reason, hint)  # Pickling passes `args` to the constructor.
        self.source = source
        self.reason = str(reason)
        self.hint = hint

    def __str__(self) -> str:
        reason = self.reason.rstrip(".")
        terminator = "" if reason.endswith("?") else "."
        return " ".join(f"{self.source}: {reason}{terminator} {self.hint}".splitlines())


class ConfigError(InputError):
    """An invalid recipe, edition, study, override or option."""


class DatasetError(InputError):
    """An invalid episode file or split."""


class SceneError(InputError):
    """An invalid or unsupported mesh, texture, scene config or navmesh."""


class CheckpointError(InputError):
    """A checkpoint that is invalid, or incompatible with its requested use."""


class AgentError(InputError):
    """A user's agent that cannot be constructed, raises an exception or returns an invalid action."""


class OutputError(InputError):
    """An output path that cannot be read or written without losing data."""


class DependencyError(InputError):
    """A missing or failing package, program or device."""


class SubmissionError(InputError):
    """An image or a challenge phase that fails a check."""


@contextmanager
def translate_read_errors(
    path: Path,
    description: str,
    hint: str,
    *parse_errors: type[Exception],
    error_type: type[InputError] = InputError,
) -> Iterator[None]:
    """Raise `error_type` if opening or parsing `path` fails.

    `description` names the file type, such as "episode file". `parse_errors` are the parser's exception
    types, in addition to `ValueError`, `EOFError` and `RecursionError`.
    """
    parse_errors = (ValueError, EOFError, RecursionError, *parse_errors)
    try:
        yield
    except FileNotFoundError:
        raise error_type(path, f"no such {description}", hint) from None
    except OSError as error:
        raise error_type(path, f"cannot read this {description} ({error.strerror or error})", hint) from error
    except parse_errors as error:
        raise error_type(path, f"not a valid {description} ({error})", hint) from error


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Set an `OSError`'s filename to `path`. ENOSPC has no filename, and others may name a temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
