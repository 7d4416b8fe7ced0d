import os
import stat

import pytest

from auxnav.common.cache_directory import get_cache_directory
from auxnav.common.errors import OutputError


def test_get_cache_directory_falls_back_to_private_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("AUXNAV_CACHE", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "access", lambda *_: False)
    directory = get_cache_directory()
    assert directory.parent == tmp_path
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    directory.chmod(0o777)
    with pytest.raises(OutputError, match="AUXNAV_CACHE"):
        get_cache_directory()
