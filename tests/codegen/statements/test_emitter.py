import gc
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.loop_builder import BOOL, F32, F64, I64, Builder, raise_index_error

from codegen import loopir as ir
from codegen.printer import show


def moving_average(multiply="multiply"):
    b, n = Builder(), ir.Var(I64)
    x, rate = b.array(np.arange(5.0), shape=(n,)), b.scalar(0.5)
    with b.loop(n, np.float64(0)) as loop:
        fresh = b.let(multiply, rate, b.load(F64, x, offset=loop.index))
        loop.nexts = [b.let("add", fresh, b.let(multiply, rate, loop.params[0]))]
    b.give(loop.results[0], python=True)
    return b


def test_printer():
    assert show(moving_average().program).splitlines() == [
        "kernel(p0: f64[v1], v2: f64):",
        "  v5, v6 = loop v4 in v1 carrying (v3 = 0.0):",
        "    v7: f64 = p0[v4]",
        "    v8: f64 = multiply(v2, v7)",
        "    v9: f64 = multiply(v2, v3)",
        "    v10: f64 = add(v8, v9)",
        "    next (v10) while True",
        "  return v5",
    ]


def test_recurrence():
    b = moving_average()
    average = b.compile()
    assert average() == (3.0625,)
    assert average(np.zeros(0), 0.5) == (0.0,)
    assert average(np.ones(3_000_000), 0.5) == (1.0,)
    assert "llvm.fmuladd" in b.kernel.llvm()
    assert "ad_entry" in b.kernel.assembly()


def test_zero_rule_on_a_recurrence():
    average = moving_average("mul0").compile()
    assert average() == (3.0625,)
    assert average(np.array([np.inf, np.nan]), 0.0) == (0.0,)
    assert average(np.zeros(2), np.inf) == (0.0,)


def test_arguments_that_do_not_fit():
    b, x, y = Builder(), np.zeros(4), np.zeros((2, 3), F32)
    b.array(x, written=True), b.array(y)
    scalars = [3, True, 1.5, np.float32(2), np.int64(7), np.False_]
    for number in scalars:
        b.give(b.scalar(number), python=not isinstance(number, np.generic))
    call = b.compile()
    assert [(type(v), v) for v in call()] == [(type(v), v) for v in scalars]
    frozen, unaligned = np.zeros(4), np.zeros(33, "u1")[1:].view(F64)
    frozen.flags.writeable = False
    wrong = [[0.0] * 4, np.zeros(5), np.zeros((4, 1)), np.zeros(8)[::2], np.zeros(4, I64)]
    for bad in [*wrong, np.zeros(4, ">f8"), np.ma.zeros(4), frozen, unaligned, None]:
        assert call(bad, y, *scalars) is None
    assert call(x, x.view(F32)[2:].reshape(2, 3), *scalars) is None
    assert call(x, y) is None
    for k, bad in [(0, 1 << 63), (0, True), (1, 1), (2, np.float64(1)), (3, 2.0), (4, 7)]:
        assert call(x, y, *scalars[:k], bad, *scalars[k + 1 :]) is None


def test_overlap_among_many_arguments():
    b, memory = Builder(), np.zeros(60)
    parts = list(memory.reshape(20, 3))
    for k, part in enumerate(parts):
        b.array(part, written=k % 2 == 0)
    call = b.compile()
    assert call() == call(*parts[:-1], parts[1]) == ()
    assert call(*parts[:-1], memory[2:5]) is None


def tape_program():
    """Pushes 0..n-1 on a growing buffer, and copies it out."""
    b, tape = Builder(), ir.Buffer(None)
    n = b.scalar(1000)
    b.add(ir.Reserve(tape, b.scalar(0)))
    with b.loop(n) as loop:
        b.add(ir.Reserve(tape, b.let("multiply", b.let("add", loop.index, 1), 8), keep=True))
        b.store(b.address(tape), loop.index, offset=loop.index)
    out, source = b.output(I64, (loop.trips,)), b.address(tape)
    with b.nest(n):
        b.store(out, b.load(I64, source, (1,)), (1,))
    return b


def test_growing_buffer_under_concurrent_calls():
    call, sizes = tape_program().compile(), [0, 1, 70_000, 5, 200_000] * 8
    with ThreadPoolExecutor(4) as pool:
        for n, (result,) in zip(sizes, pool.map(lambda n: call(n, 0), sizes)):
            np.testing.assert_array_equal(result, np.arange(n))


def test_memory_errors_leave_the_kernel_usable_and_its_memory_dies_with_it(monkeypatch):
    monkeypatch.delenv("AD_CANARIES", raising=False)
    call = tape_program().compile()
    tracemalloc.start()
    for nbytes in (-1, 1 << 59, 1 << 62):
        with pytest.raises(MemoryError):
            call(1, nbytes)
    assert len(call(1_000_000, 0)[0]) == 1_000_000
    assert tracemalloc.get_traced_memory()[0] > 8_000_000
    del call
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 100_000


@pytest.mark.parametrize("nbytes", [16, 800, None])
def test_swap_and_branches(nbytes):
    b, first, second = Builder(), ir.Buffer(nbytes), ir.Buffer(nbytes)
    for value, buffer in enumerate((first, second)):
        b.add(ir.Reserve(buffer, 16))
        b.store(b.address(buffer), value)
    with b.loop(b.scalar(3), reverse=True) as loop:
        b.add(ir.Swap(first, second))
        loop.go_on = b.let("not_equal", loop.index, 4)
    table, picked = b.add(ir.Table(ir.Var(None), np.array([10, 20]))), ir.Var(None)
    arms = ir.Arm([], [table]), ir.Arm([], [b.address(first)])
    b.add(ir.If(b.let("equal", loop.trips, 0), *arms, [picked]))
    b.give(b.load(I64, picked))
    b.give(loop.trips)
    call = b.compile()
    assert [call(n) for n in (3, 2, 0, 9)] == [(1, 3), (0, 2), (10, 0), (1, 5)]


def test_host_calls():
    b, buffer, n, flag = Builder(), ir.Buffer(None), ir.Var(I64), ir.Var(BOOL)
    x = np.arange(6.0)
    view = ir.View(F64, b.array(x), (3, 2), (1, 3))
    b.add(ir.Host(5, [view, b.scalar(2)], [ir.Received(F32, buffer, (n,)), flag]))
    out, source = b.output(F32, (n,)), b.address(buffer)
    with b.nest(n):
        b.store(out, b.load(F32, source, (1,)), (1,))
    b.give(flag)

    def host(index, array, count):
        assert index == 5 and not array.flags.writeable and type(count) is np.int64
        if count < 0:
            raise KeyError(count)
        return np.tile(array[1], count).astype(F32 if count else F64), np.array(True)

    call, references = b.compile(host), sys.getrefcount(x)
    result, truth = call()
    assert result.tolist() == [1, 4, 1, 4] and truth is np.True_
    with pytest.raises(KeyError):
        call(x, -1)
    with pytest.raises(TypeError, match="declared types"):
        call(x, 0)
    assert sys.getrefcount(x) == references


def test_parallel_iterations_have_private_buffers_and_raise_the_first_error():
    b, row = Builder(), ir.Buffer(None)
    limit, out = b.scalar(99), b.output(I64, (40,))
    with b.parallel(40, row) as loop:
        b.add(ir.Check(b.let("less", loop.index, limit), 0, (loop.index,)))
        b.add(ir.Reserve(row, 8 * 50_000))
        scratch = b.address(row)
        b.store(out, 0, offset=loop.index)
        with b.nest(50_000):
            b.store(scratch, loop.index, (1,))
        with b.nest(50_000):
            b.store(out, b.load(I64, scratch, (1,)), (0,), loop.index, "add")
    call = b.compile(raise_index_error)
    for first_bad in range(0, 40, 3):
        np.testing.assert_array_equal(call()[0], 50_000 * np.arange(40))
        with pytest.raises(IndexError) as error:
            call(first_bad)
        assert error.value.args == (0, first_bad)
