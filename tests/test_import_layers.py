"""Layers: cli → api → submission, training → local_eval → agent, tasks → simulator → configs → common."""

import ast

import pytest

from tests.helpers.paths import REPOSITORY_ROOT

_EVALUATION_LAYERS = {"local_eval", "agent", "tasks", "simulator", "configs", "common"}
ALLOWED_IMPORTS = {
    "common": set(),
    "configs": {"common"},
    "simulator": {"configs", "common"},
    "tasks": {"simulator", "configs", "common"},
    "agent": {"configs", "common"},
    "local_eval": _EVALUATION_LAYERS,
    "training": _EVALUATION_LAYERS,
    "submission": _EVALUATION_LAYERS,
    "api": {"submission", "training", *_EVALUATION_LAYERS},
    "cli": {"api", "__version__", "submission", "training", *_EVALUATION_LAYERS},
}


def find_imported_layers(source):
    """Return the subpackages of auxnav that `source` imports, including inside functions."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("auxnav.")}


def find_violations(package, allowed_layers):
    """Return the forbidden layers that each file of `auxnav/PACKAGE` imports."""
    paths = list((REPOSITORY_ROOT / "auxnav" / package).resolve().rglob("*.py"))
    assert paths
    forbidden_layers = {path: find_imported_layers(path.read_text()) - allowed_layers for path in paths}
    return {path: layers for path, layers in forbidden_layers.items() if layers}


def test_find_imported_layers_handles_every_import_form():
    source = "import auxnav.a.b, os\nfrom auxnav import c\ndef f():\n from auxnav.d.e import g"
    assert find_imported_layers(source) == {"a", "c", "d"}


def test_allowed_imports_lists_every_subpackage():
    assert {path.parent.name for path in REPOSITORY_ROOT.glob("auxnav/*/__init__.py")} == set(ALLOWED_IMPORTS)


@pytest.mark.parametrize("layer", ALLOWED_IMPORTS)
def test_layer_imports_only_lower_layers(layer):
    assert find_violations(layer, {layer, *ALLOWED_IMPORTS[layer]}) == {}


def test_auxiliary_tasks_do_not_import_evaluator():
    assert find_violations("training/auxiliary", set(ALLOWED_IMPORTS) - {"local_eval"}) == {}
