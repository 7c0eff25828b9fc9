import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test starts with an empty cache of its own."""
    monkeypatch.setenv("FUSION_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
