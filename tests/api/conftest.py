import pytest
from helpers.support import quick_backend


@pytest.fixture(autouse=True)
def on_the_evaluator(request, monkeypatch):
    """Compiling is slow, so only a fixed share of tests do, and those that ask for `compiled`."""
    if "compiled" not in request.fixturenames:
        monkeypatch.setenv("AD_BACKEND", quick_backend())


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.delenv("AD_BACKEND", raising=False)
