import numpy as np
import pytest
from helpers.loop_builder import F32, F64, I64, Builder

from codegen import loopir as ir
from codegen import verify
from codegen.verifier import InvalidProgram


def leaks_from_a_nest(b, x):
    with b.nest(3):
        inner = b.load(F64, x, (1,))
    b.give(b.let("negative", inner))


def computes_a_stride_in_its_nest(b, x):
    with b.nest(3):
        b.load(F64, x, (b.let("add", 1, 1),))


def loops_in_a_nest(b, x):
    with b.nest(3), b.loop(2):
        pass


def changes_a_carry(b, x):
    with b.loop(2, np.float64(0)) as loop:
        loop.nexts = [np.float32(0)]


def shares_a_buffer(b, x):
    with b.parallel(2):
        b.address(ir.Buffer(8))


def calls_the_host_from_a_task(b, x):
    with b.parallel(2):
        b.add(ir.Host(0, [], []))


def nests_an_output(b, x):
    with b.loop(2):
        b.output(F64, (3,))


def captures(b, x):
    with b.procedure() as procedure:
        b.load(F64, x)
    b.add(ir.Call(procedure, []))


def recurses(b, x):
    with b.procedure() as procedure:
        b.add(ir.Call(procedure, []))
    b.add(ir.Call(procedure, []))


def lends_a_buffer(b, x):
    b.address(buffer := ir.Buffer(8))
    with b.procedure() as procedure:
        b.address(buffer)
    b.add(ir.Call(procedure, []))


@pytest.mark.parametrize(
    "mistake, rule",
    [
        (leaks_from_a_nest, "outside its scope"),
        (computes_a_stride_in_its_nest, "inside its nest"),
        (loops_in_a_nest, "only scalar statements"),
        (changes_a_carry, "float32 in the place of float64"),
        (shares_a_buffer, "not private"),
        (calls_the_host_from_a_task, "calls the host"),
        (captures, "outside its scope"),
        (recurses, "calls itself"),
        (lends_a_buffer, "shares a buffer"),
        (nests_an_output, "output is nested"),
        (lambda b, x: b.add(ir.Table(x, np.ones(2))), "defined twice"),
        (lambda b, x: b.let("add", np.float32(1), np.float64(1)), "mixed dtypes"),
        (lambda b, x: b.let("add", 1), "takes 2 operands"),
        (lambda b, x: b.let("sqrt", 4), "not defined for int64"),
        (lambda b, x: b.let("less", 1, 2, dtype=I64), "should be bool"),
        (lambda b, x: b.let("sum", 1), "no such operation"),
        (lambda b, x: b.let("negative", 1.5), "no atom"),
        (lambda b, x: b.load(F64, x, (1,)), "a stride for each index"),
        (lambda b, x: b.load(F64, b.scalar(1.0)), "float64 in the place of None"),
        (lambda b, x: b.add(ir.Store(ir.Access(F32, x), np.float64(1))), "in the place of float32"),
        (lambda b, x: b.add(ir.Swap(ir.Buffer(8), ir.Buffer(None))), "differ in size"),
        (lambda b, x: b.program.results.append(None), "needs one output"),
    ],
)
def test_a_broken_rule_is_named(mistake, rule):
    b = Builder()
    x = b.array(np.ones(3))
    verify(b.program)
    mistake(b, x)
    with pytest.raises(InvalidProgram, match=rule):
        verify(b.program)
