import pytest


@pytest.fixture(autouse=True, scope="session")
def no_cache_of_the_users():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RVOPT_CACHE", "")
        yield


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """No test reads what another has compiled, since some plant faults in the compiler."""
    monkeypatch.setenv("RVOPT_CACHE", str(tmp_path_factory.mktemp("cache")))
