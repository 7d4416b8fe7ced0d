"""The modules that a user's file imports are those that are digested."""

import importlib
import os
import sys
from pathlib import Path

import pytest

from auxnav.common import plugins
from auxnav.common.errors import ConfigError
from auxnav.common.python_sources import describe_changed_import, digest_sources, read_sources

PLUGIN_PATH = Path("mine/plugin.py")


@pytest.fixture(autouse=True)
def isolated_imports(tmp_path, monkeypatch):
    """The directory `search` is in `sys.path`, as is the library directory `site-packages`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugins, "_FINDER", type(plugins._FINDER)())
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "search"), *sys.path, str(tmp_path / "site-packages")])
    yield
    for name in [name for name in sys.modules if name.startswith("user_")]:
        del sys.modules[name]


def write_files(sources):
    for name, text in sources.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        os.utime(name, (0, 0))  # Cached bytecode of the same size then passes for current.


def import_plugin(path=PLUGIN_PATH):
    plugins.register_local_imports(path)
    return plugins.import_file("user_plugin", path)


def digest_plugin():
    return digest_sources(read_sources({"agent/map.py": PLUGIN_PATH}))


@pytest.mark.parametrize(
    ("paths", "expected_path"),
    [
        (["mine/user_helper.py"], "mine/user_helper.py"),
        (["search/user_helper.py"], "search/user_helper.py"),
        (["mine/user_helper.py", "search/user_helper.py"], "mine/user_helper.py"),
        (["mine/user_helper.py", "mine/user_helper/__init__.py"], "mine/user_helper/__init__.py"),
        (["mine/user_helper.py", "site-packages/user_helper.py"], "site-packages/user_helper.py"),
    ],
)
def test_read_sources_reads_imported_file(paths, expected_path):
    write_files({path: f"PATH = {path!r}" for path in paths})
    write_files({PLUGIN_PATH: "def get_path():\n    import user_helper\n    return user_helper.PATH"})
    assert import_plugin().get_path() == expected_path
    _, *modules = read_sources({"agent/map.py": PLUGIN_PATH}).values()
    expected_paths = [] if "site-packages" in expected_path else [Path(expected_path).resolve()]
    assert [module.path for module in modules] == expected_paths


def test_register_local_imports_shadows_no_other_module():
    write_files({PLUGIN_PATH: "import wave", "mine/wave.py": "raise ValueError", "mine/user_unused.py": ""})
    import_plugin()
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("user_unused")


def test_register_local_imports_reloads_edited_module_and_its_importers():
    write_files(
        {
            PLUGIN_PATH: "from user_namespace.layers import SIZE",
            "mine/user_namespace/layers.py": "from .sizes import SIZE",
            "mine/user_namespace/sizes.py": "SIZE = 1",
        }
    )
    assert import_plugin().SIZE == 1
    layers = sys.modules["user_namespace.layers"]
    import_plugin()
    assert sys.modules["user_namespace.layers"] is layers
    write_files({"mine/user_namespace/sizes.py": "SIZE = 2"})
    assert import_plugin().SIZE == 2


def test_register_local_imports_separates_directories():
    paths = {name: Path(name, "plugin.py") for name in ("first", "second", "third")}
    write_files(dict.fromkeys(paths.values(), "from user_helper import SIZE"))
    write_files({"first/user_helper.py": "SIZE = 1", "second/user_helper.py": "SIZE = 2"})
    assert [import_plugin(paths[name]).SIZE for name in ("first", "second", "first")] == [1, 2, 1]
    with pytest.raises(ModuleNotFoundError):
        import_plugin(paths["third"])
    with pytest.raises(ConfigError, match=r"import both this file and .*first/user_helper\.py"):
        read_sources(paths)


def test_register_local_imports_rejects_other_imported_file():
    write_files({PLUGIN_PATH: "import user_helper", "search/user_helper.py": "SIZE = 1"})
    importlib.invalidate_caches()
    helper = importlib.import_module("user_helper")
    assert import_plugin().user_helper is helper
    write_files({"mine/user_helper.py": "SIZE = 2"})
    with pytest.raises(ConfigError, match=r"already imported .*search/user_helper\.py"):
        import_plugin()


def test_describe_changed_import_detects_moves_between_local_and_installed():
    write_files({PLUGIN_PATH: "import user_helper", "site-packages/user_helper.py": ""})
    installed_digests = digest_plugin()
    assert describe_changed_import(PLUGIN_PATH, installed_digests) is None
    write_files({"search/user_helper.py": ""})
    assert "was not a local file" in describe_changed_import(PLUGIN_PATH, installed_digests)

    local_digests = digest_plugin()
    Path("search/user_helper.py").unlink()
    assert "was a local file" in describe_changed_import(PLUGIN_PATH, local_digests)
    write_files({"run/sources/agent/map.py": "import user_helper", "run/sources/modules/user_helper.py": ""})
    assert describe_changed_import(Path("run/sources/agent/map.py"), local_digests) is None
