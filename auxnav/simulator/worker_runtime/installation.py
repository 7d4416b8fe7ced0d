"""Finds Habitat's packages in the running interpreter, without importing them."""

from __future__ import annotations

import os
from importlib.metadata import distributions
from importlib.util import find_spec

_MODULE_NAMES = {"habitat-sim": "habitat_sim", "habitat-lab": "habitat"}


def describe_installation() -> dict[str, str]:
    """Return the version of each installed Habitat package, by distribution name.

    A source build that is only on `sys.path` has no metadata, and its version is "unknown".
    """
    versions = {}
    for package, module_name in _MODULE_NAMES.items():
        if find_spec(module_name) is not None:
            versions[package] = next((found.version for found in distributions(name=package)), "unknown")
    return versions


def locate_packages() -> dict[str, str]:
    """Return the directory of each installed Habitat package, by distribution name."""
    specs = {package: find_spec(module_name) for package, module_name in _MODULE_NAMES.items()}
    return {package: os.path.dirname(spec.origin) for package, spec in specs.items() if spec and spec.origin}
