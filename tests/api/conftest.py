import pytest


@pytest.fixture(autouse=True)
def on_the_evaluator(request, monkeypatch):
    """Compiling is slow, so only tests that ask for `compiled` do."""
    if "compiled" not in request.fixturenames:
        monkeypatch.setenv("AD_BACKEND", "evaluator")


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.delenv("AD_BACKEND", raising=False)
