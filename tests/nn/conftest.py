import pytest
from helpers.pytorch import Recording
from helpers.support import quick_backend

from ad import nn


@pytest.fixture(autouse=True)
def seeded_and_interpreted(monkeypatch):
    nn.manual_seed(0)
    monkeypatch.setenv("AD_BACKEND", quick_backend())


@pytest.fixture
def compiled(monkeypatch):
    """For a test that is to run real kernels."""
    monkeypatch.delenv("AD_BACKEND")


@pytest.fixture
def pytorch(request):
    yield (recording := Recording(request.node))
    recording.save()
