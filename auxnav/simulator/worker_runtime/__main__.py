"""Entry point for the interpreter that has Habitat: `python worker_runtime {serve,describe,locate}`."""

import importlib
import importlib.util
import json
import sys
from pathlib import Path

_PACKAGE_NAME = "auxnav_worker_runtime"


def _register_package() -> None:
    """Make this directory importable as a package. Its parent on `sys.path` would shadow `habitat`."""
    spec = importlib.util.spec_from_file_location(_PACKAGE_NAME, Path(__file__).with_name("__init__.py"))
    assert spec is not None
    sys.modules[_PACKAGE_NAME] = importlib.util.module_from_spec(spec)


def main() -> None:
    del sys.path[0]  # This directory, whose modules could shadow those that habitat-sim imports.
    _register_package()
    if sys.argv[1] in ("describe", "locate"):
        installation = importlib.import_module(f"{_PACKAGE_NAME}.installation")
        inspect = (
            installation.locate_packages if sys.argv[1] == "locate" else installation.describe_installation
        )
        print("\n" + json.dumps(inspect()))
        return
    server = importlib.import_module(f"{_PACKAGE_NAME}.server")
    # habitat-sim prints while it is imported, so stdout is redirected first.
    with server.open_reply_stream() as reply_stream:
        importlib.import_module(f"{_PACKAGE_NAME}.habitat_server").serve_commands(reply_stream)


if __name__ == "__main__":
    main()
