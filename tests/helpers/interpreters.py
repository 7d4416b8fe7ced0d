"""Interpreters that have none of auxnav's packages."""

import importlib.metadata
import os
import shlex
import sys
from pathlib import Path


def write_isolated_interpreter(directory, distributions, module_directories=()):
    """Return the launcher of a Python that imports only `distributions` and `module_directories`.

    AUXNAV_TEST_PYTHON39 may name a Python 3.9 that has the distributions. Otherwise this Python runs without
    its site-packages, from which the distributions are linked.
    """
    packages_directory = Path(directory, "packages")
    packages_directory.mkdir(parents=True)
    command = [os.environ.get("AUXNAV_TEST_PYTHON39")]
    if not command[0]:
        command = [sys.executable, "-S"]
        for distribution in map(importlib.metadata.distribution, distributions):
            for name in {file.parts[0] for file in distribution.files} - {".."}:
                (packages_directory / name).symlink_to(distribution.locate_file(name))
    search_path = os.pathsep.join(map(str, [packages_directory, *module_directories]))
    launcher = Path(directory, "python")
    # An inherited PYTHONPATH stays in effect, so that tests can detect one.
    launcher.write_text(
        f"#!/bin/sh\nexport PYTHONPATH=${{PYTHONPATH:+$PYTHONPATH:}}{shlex.quote(search_path)}\n"
        f'exec {shlex.join(command)} "$@"\n'
    )
    launcher.chmod(0o755)
    return launcher
