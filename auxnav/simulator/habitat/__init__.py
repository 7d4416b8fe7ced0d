"""The habitat backend. habitat-sim is installed separately, and is imported only by worker processes."""

from __future__ import annotations

import sys

from auxnav.common.errors import DependencyError
from auxnav.simulator.habitat.interpreter import (
    SELECTION_HINT,
    find_installed_packages,
    find_selected_interpreter,
)


def is_installed() -> bool:
    """Return whether the selected interpreter has habitat-sim."""
    return "habitat-sim" in find_installed_packages()


def require_habitat() -> None:
    if not is_installed():
        interpreter = find_selected_interpreter() or sys.executable
        raise DependencyError(
            "the habitat backend", f"habitat-sim is not installed in {interpreter}", SELECTION_HINT
        )


def get_installed_version() -> str:
    """Return habitat-sim's version in the selected interpreter."""
    return find_installed_packages().get("habitat-sim", "unknown")
