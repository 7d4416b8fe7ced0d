import os
from types import SimpleNamespace

import pytest

from auxnav.common import threads


@pytest.mark.parametrize(
    ("usable_core_count", "imported_modules", "expected"),
    [(3, [], ["7", "3"]), (64, [], ["7", None]), (3, ["numba"], ["7", None])],
)
def test_limit_threads_applies_cpu_quota_to_unset_variables(
    monkeypatch, usable_core_count, imported_modules, expected
):
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": "7"})
    monkeypatch.setattr(threads, "sys", SimpleNamespace(modules=imported_modules))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(threads, "get_usable_core_count", lambda: usable_core_count)
    threads.limit_threads()
    assert [os.environ.get(name) for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")] == expected
