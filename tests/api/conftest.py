import pytest


@pytest.fixture
def home(user, monkeypatch):
    """Makes this process the user's. Functions that tests define inside themselves travel whole."""
    for name in ("PREFECT_SWEEP_HOME", "PATH"):
        monkeypatch.setenv(name, user.env[name])
    monkeypatch.chdir(user.directory)
    return user
