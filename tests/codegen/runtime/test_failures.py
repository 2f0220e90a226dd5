"""Signals in kernels. The work in most of these tests would take days, if it were not ended."""

import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from helpers.loop_builder import F32, F64, I64, Builder
from helpers.support import on

import ad
from ad.driver.backends import kernel
from ad.ops import sorting
from codegen import loopir as ir

ENDLESS = 10**15


@contextmanager
def alarm(handler):
    """Call `handler` whenever the process has computed for a few milliseconds."""
    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.005, 0.005)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def times_out(call, *args):
    pending = [TimeoutError]

    def handler(*details):
        if pending:
            raise pending.pop()

    with pytest.raises(TimeoutError), alarm(handler):
        call(*args)


@pytest.mark.parametrize("parallel", [False, True])
def test_a_loop(parallel):
    b = Builder()
    count, out = b.scalar(ENDLESS), b.output(F64, (4,))
    with b.parallel(4) if parallel else b.loop(4) as outer:
        with b.loop(count, np.float64(1)) as loop:
            loop.nexts = [b.let("cos", loop.params[0])]
        b.store(out, loop.results[0], offset=outer.index)
    times_out(call := b.compile())
    np.testing.assert_allclose(call(1)[0], np.cos(1))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(ENDLESS,), (ENDLESS, 3), (2, ENDLESS), (10**5,) * 3])
def test_a_nest(shape, dynamic):
    b = Builder()
    extents, out = b.sizes(shape, dynamic), b.output(I64, ())
    b.store(out, 0)
    with b.nest(*extents) as indices:
        b.store(
            out, b.let("bitwise_xor", indices[0], b.let("multiply", *indices[-1:] * 2)), mode="add"
        )
    times_out(call := b.compile())
    if dynamic:
        assert call(*[1] * len(shape))[0] == 0


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("rows", [1, 40, 300])
def test_a_product(rows, dynamic):
    b = Builder()
    (k,), x, out = b.sizes([10**13], dynamic), b.array(np.ones(300)), b.output(F64, (rows, 70))
    factors = [ir.View(F64, x, (rows, k), (1, 0)), ir.View(F64, x, (k, 70), (0, 1))]
    b.add(ir.Kernel("matmul", [ir.View(F64, out, (rows, 70), (70, 1))], factors))
    times_out(call := b.compile())
    if dynamic:
        assert (call(5, np.ones(300))[0] == 5).all()


def test_brief_calls_in_a_loop():
    b = Builder()
    with b.procedure(None, I64) as procedure, b.nest(procedure.params[1]) as (index,):
        b.store(procedure.params[0], b.let("multiply", index, index), mode="add")
    size, out = b.scalar(1000), b.output(I64, ())
    with b.loop(ENDLESS):
        b.add(ir.Call(procedure, [out, size]))
    times_out(b.compile())


def test_the_weight_gradient_of_a_convolution():
    b, batch = Builder(), 10**11
    x, out = b.array(np.ones(64, F32)), b.output(F32, (1, 1, 3, 3))
    images = [ir.View(F32, x, (batch, 1, n, n), (0, 0, 8, 1)) for n in (8, 6)]
    settings = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1}
    b.add(
        ir.Kernel(
            "convolve_weights", [ir.View(F32, out, (1, 1, 3, 3), (9, 9, 3, 1))], images, settings
        )
    )
    times_out(b.compile())


def test_arguments_are_written_wholly_or_not_at_all():
    b, first, second = Builder(), np.zeros(1, I64), np.zeros(1, I64)
    targets = [b.array(x, written=True) for x in (first, second)]
    for pointer in (b.output(I64, ()), *targets):
        with b.nest(b.scalar(0)) as (index,):
            b.store(pointer, b.let("fmod", 1, b.let("add", index, 2)), mode="add")
    call = b.compile()
    times_out(call, first, second, ENDLESS, 1, 1)
    assert first == second == 0
    times_out(call, first, second, 1, 10**8, 10**7)
    assert (first, second) == (10**8, 10**7)


def test_a_long_sort():
    x, release = np.random.default_rng(0).random(1 << 21), threading.Event()
    np.testing.assert_array_equal(on(kernel, ad.jit(lambda x: np.sort(x)))(x), np.sort(x))

    def stuck(x):
        signal.raise_signal(signal.SIGVTALRM)
        release.wait()

    times_out(sorting._interruptibly, stuck, x)
    release.set()
