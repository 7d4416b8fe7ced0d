"""Converts any exception to a one-line error with a source, a reason and a hint."""

from __future__ import annotations

import sysconfig
import traceback
from pathlib import Path

from auxnav.common.errors import ConfigError, DependencyError, InputError, OutputError

_MAX_MESSAGE_LENGTH = 300


def convert_to_input_error(error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    if hasattr(error, "format_message"):  # A usage error's class depends on the typer release.
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "auxnav"
        if getattr(error, "option_name", None) == "--plugin" and command.endswith((" train", " study")):
            hint = "Name the file in the recipe instead, as in `agent.map: {file: PATH}`."
            return ConfigError(command, "this command has no option --plugin", hint)
        return ConfigError(command, error.format_message(), f"Run `{command} --help`.")
    if isinstance(error, (FileExistsError, NotADirectoryError)):
        hint = "Move that file, or choose another directory."
        return OutputError(error.filename, "expected a directory, but found a file", hint)
    if isinstance(error, OSError):
        hint = "Check the path, its permissions and the free disk space."
        return InputError(error.filename or "writing", error.strerror or error, hint)
    if isinstance(error, ModuleNotFoundError):
        hint = "Install the package with pip. If it has no build for this Python version, use an older one."
        return DependencyError(error.name, "this command needs a package that is not installed", hint)
    message = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH]
    if isinstance(error, MemoryError) or "out of memory" in message or "can't allocate memory" in message:
        hint = "Reduce the number of environments, the batch size or the image size."
        return InputError("memory", f"an allocation failed ({message or 'MemoryError'})", hint)
    frames = traceback.extract_tb(error.__traceback__)
    # The innermost frame outside the libraries is in auxnav or in a user's auxiliary task.
    frame = [frame for frame in frames if not _is_library_file(frame.filename)][-1]
    hint = "Run the command again with --debug for the traceback."
    return InputError(f"{frame.filename}, line {frame.lineno}", f"{type(error).__name__}: {message}", hint)


def _is_library_file(filename: str) -> bool:
    is_installed = "site-packages" in filename or filename.startswith((sysconfig.get_path("stdlib"), "<"))
    return is_installed and not filename.startswith(str(Path(__file__).parents[1]))
