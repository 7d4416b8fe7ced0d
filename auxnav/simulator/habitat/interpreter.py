"""Selects and inspects the Python interpreter in which habitat-sim runs."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Literal

from auxnav.common.errors import DependencyError
from auxnav.simulator import worker_runtime
from auxnav.simulator.worker import LaunchCommand, describe_exit
from auxnav.simulator.worker_runtime.installation import describe_installation, locate_packages

INTERPRETER_VARIABLE = "AUXNAV_HABITAT_PYTHON"
SELECTION_HINT = (
    f"Set --habitat-python or {INTERPRETER_VARIABLE} to a Python 3.9 or newer that has habitat-sim, "
    "such as CONDA_ENVIRONMENT/bin/python."
)

_RUNTIME_DIRECTORY = str(Path(worker_runtime.__file__).parent)
_INSPECTION_TIMEOUT_SECONDS = 60
_DEFAULT_VARIABLES = {
    "LP_NUM_THREADS": "0",  # Workers share the cores, so Mesa renders fastest in the calling thread.
    "MAGNUM_LOG": "quiet",
    "HABITAT_SIM_LOG": "quiet",
}


@contextmanager
def use_interpreter(path: str) -> Iterator[None]:
    """Select the interpreter for this process, and for the study workers that it starts."""
    previous_path = os.environ.get(INTERPRETER_VARIABLE)
    os.environ[INTERPRETER_VARIABLE] = path
    try:
        yield
    finally:
        if previous_path is None:
            del os.environ[INTERPRETER_VARIABLE]
        else:
            os.environ[INTERPRETER_VARIABLE] = previous_path


def find_selected_interpreter() -> str | None:
    """Return the absolute path of the interpreter that the user selected, or None by default."""
    selection = os.environ.get(INTERPRETER_VARIABLE)
    if not selection:
        return None
    executable = shutil.which(os.path.expanduser(selection))
    if not executable:
        raise DependencyError(selection, "no such executable file", SELECTION_HINT)
    # Resolving symlinks would leave a virtual environment.
    return os.path.abspath(executable)


def build_launch_command(
    interpreter: str | None, mode: Literal["serve", "describe", "locate"]
) -> LaunchCommand:
    """Return the command that runs `worker_runtime` in `interpreter`, or in this one if that is None."""
    environment = {**_DEFAULT_VARIABLES, **os.environ}
    if interpreter is None:
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    else:
        # PYTHONPATH, PYTHONHOME and the like describe this interpreter, whose packages would break the other.
        environment = {name: value for name, value in environment.items() if not name.startswith("PYTHON")}
    return LaunchCommand([interpreter or sys.executable, _RUNTIME_DIRECTORY, mode], environment)


def find_installed_packages() -> dict[str, str]:
    """Return the versions of "habitat-sim" and "habitat-lab" in the selected interpreter, where installed."""
    interpreter = find_selected_interpreter()
    return _inspect_interpreter(interpreter, "describe") if interpreter else describe_installation()


def find_habitat_sim_directory() -> Path | None:
    """Return the directory of the package `habitat_sim` in the selected interpreter, if it is installed."""
    interpreter = find_selected_interpreter()
    directories = _inspect_interpreter(interpreter, "locate") if interpreter else locate_packages()
    return Path(directories["habitat-sim"]) if "habitat-sim" in directories else None


@cache
def _inspect_interpreter(interpreter: str, mode: Literal["describe", "locate"]) -> dict[str, str]:
    command = build_launch_command(interpreter, mode)
    try:
        process = subprocess.run(
            command.arguments,
            env=command.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_INSPECTION_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DependencyError(interpreter, f"cannot run this program ({error})", SELECTION_HINT) from error
    try:
        return dict(json.loads(process.stdout.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        reason = f"not a usable Python: the program {describe_exit(process.returncode, process.stderr)}"
        raise DependencyError(interpreter, reason, SELECTION_HINT) from None
