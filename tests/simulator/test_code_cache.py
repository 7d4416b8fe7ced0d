"""The key and the error recovery of the compiled-code cache."""

import errno
import inspect
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from auxnav.common.code_cache import compute_source_digest, find_source_modules
from auxnav.simulator.jit import compile_kernel
from auxnav.simulator.render import texture_sampler, viewport, warp
from auxnav.simulator.render.kernel import render_viewports


def add_one(value):
    return value + 1


def count_compilations():
    """Call a new dispatcher, which has only the on-disk cache, as in a new process."""
    dispatcher = compile_kernel(add_one)
    assert dispatcher(1) == 2
    return sum(dispatcher.stats.cache_misses.values())


def zero_middle_bytes(content):
    middle = len(content) // 2
    return content[:middle] + bytes(64) + content[middle + 64 :]


def list_reachable_modules(function):
    """Return the auxnav modules of all functions that `function` calls, found by following its bytecode."""
    functions = [function]
    for caller in functions:
        code_objects = [caller.__code__]
        for code in code_objects:
            code_objects += filter(inspect.iscode, code.co_consts)
            values = [caller.__globals__.get(name) for name in code.co_names]
            modules = [value for value in values if isinstance(value, ModuleType)]
            values += [vars(module).get(name) for module in modules for name in code.co_names]
            for callee in map(inspect.unwrap, filter(callable, values)):
                is_project_function = inspect.isfunction(callee) and callee.__module__.startswith("auxnav.")
                if is_project_function and callee not in functions:
                    functions.append(callee)
    return {sys.modules[function.__module__] for function in functions}


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AUXNAV_CACHE", str(tmp_path))


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_compile_kernel_recompiles_damaged_cache_file(tmp_path, pattern):
    assert count_compilations() == 1
    for damage_content in (lambda content: b"", lambda content: content[:-20], zero_middle_bytes):
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(damage_content(path.read_bytes()))
        assert [count_compilations(), count_compilations()] == [1, 0]


def test_compile_kernel_ignores_file_that_concurrent_process_wrote_for_other_signature(tmp_path):
    assert compile_kernel(add_one)(0.5) == 1.5
    (index_path,) = tmp_path.rglob("*.nbi")
    float_index = index_path.read_bytes()
    index_path.unlink()  # The other process read the index before this one wrote it.
    assert count_compilations() == 1
    index_path.write_bytes(float_index)
    assert compile_kernel(add_one)(0.5) == 1.5


def test_compile_kernel_runs_when_cache_disk_is_full(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", raise_disk_full)
    assert [count_compilations(), count_compilations()] == [1, 1]


def test_find_source_modules_covers_every_callee_and_no_decoder():
    modules = set(find_source_modules(render_viewports))
    assert {warp, viewport} < list_reachable_modules(render_viewports) <= modules
    assert not [module for module in modules if "gltf" in module.__name__ or "configs" in module.__name__]


@pytest.mark.parametrize(
    ("module", "name", "value"), [(texture_sampler, "REPEAT", 0), (viewport, "NEAR_PLANE_M", np.float32(1))]
)
def test_compute_source_digest_depends_on_constant_values(monkeypatch, module, name, value):
    digest = compute_source_digest(render_viewports)
    monkeypatch.setattr(module, name, value)
    assert compute_source_digest(render_viewports) != digest


def test_compute_source_digest_depends_on_file_content_and_not_on_path(tmp_path, monkeypatch):
    digest = compute_source_digest(render_viewports)
    source = Path(warp.__file__).read_text()
    copy_path = tmp_path / "warp.py"
    monkeypatch.setattr(warp, "__file__", str(copy_path))
    copy_path.write_text(source)
    assert compute_source_digest(render_viewports) == digest
    copy_path.write_text(source + "\n")
    assert compute_source_digest(render_viewports) != digest
