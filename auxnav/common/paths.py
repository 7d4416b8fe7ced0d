"""Resolves paths from command lines and configuration files."""

from __future__ import annotations

import os
from pathlib import Path


def expand_user_path(path: str | Path) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, do not raise for an unknown user, as in `~runs`."""
    return Path(os.path.expanduser(path))
