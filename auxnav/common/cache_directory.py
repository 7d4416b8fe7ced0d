"""Locates the cache of compiled code and preprocessed scenes."""

from __future__ import annotations

import os
import stat
import tempfile
from pathlib import Path

import platformdirs

from auxnav.common.errors import OutputError

CACHE_DIRECTORY_HINT = "Set AUXNAV_CACHE to a directory that you own."


def get_cache_directory() -> Path:
    """Return `AUXNAV_CACHE`, else the user's cache directory. Its content is always safe to delete."""
    if configured_path := os.environ.get("AUXNAV_CACHE"):
        return Path(configured_path)
    default_directory = platformdirs.user_cache_path("auxnav")
    existing_ancestor = next(filter(os.path.exists, (default_directory, *default_directory.parents)))
    if os.access(existing_ancestor, os.W_OK):
        return default_directory
    return _create_private_directory()  # The home directory is read-only, as in many containers.


def _create_private_directory() -> Path:
    """Machine code is loaded from the cache, so no other user may have access to the directory."""
    directory = Path(tempfile.gettempdir(), f"auxnav-{os.getuid()}")
    directory.mkdir(stat.S_IRWXU, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        reason = "other users could modify the compiled code in this cache directory"
        raise OutputError(directory, reason, CACHE_DIRECTORY_HINT)
    return directory
