import pytest

from auxnav.submission import cache


@pytest.fixture(scope="session", autouse=True)
def submission_cache_directory(tmp_path_factory):
    """Keep exported checkpoints and verification records out of the user's cache. Kernels stay shared."""
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(cache, "get_cache_directory", lambda: directory)
        yield directory
