import signal
from contextlib import suppress

import numpy as np
import pytest
from helpers.support import on

import ad
from ad.driver.backends import kernel
from ad.trace.python import calls
from codegen.jit import numba_bridge, signals


@pytest.fixture
def timeout():
    """A function that delivers, the first time, a signal whose handler raises TimeoutError."""

    def handler(*details):
        raise TimeoutError("mine")

    previous, pending = signal.signal(signal.SIGTERM, handler), [signal.SIGTERM]
    yield lambda: pending and signal.raise_signal(pending.pop())
    assert signal.signal(signal.SIGTERM, previous) is handler


def test_a_handler_waits_for_a_finaliser(timeout):
    class Finalised:
        def __del__(self):
            timeout()

    with pytest.raises(TimeoutError), signals.deferred():
        Finalised()


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_an_exception_that_is_caught_is_raised_again(timeout, caught):
    with pytest.raises(TimeoutError, match="mine"), signals.preserved(), signals.preserved():
        with suppress(caught):
            timeout()


@pytest.mark.parametrize(
    "owner, name, scale", [(numba_bridge, "_optimise", 7.25), (calls, "call", 7.75)]
)
def test_a_timeout_during_compilation(timeout, monkeypatch, tmp_path, owner, name, scale):
    real = getattr(owner, name)

    def interrupted(*args, **kwargs):
        timeout()
        return real(*args, **kwargs)

    monkeypatch.setenv("AD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(owner, name, interrupted)
    compiled = on(kernel, ad.jit(lambda x: np.abs(x).sum() * scale))
    with pytest.raises(TimeoutError, match="^mine$"):
        compiled(np.ones(3))
    assert compiled(np.ones(3)) == 3 * scale
