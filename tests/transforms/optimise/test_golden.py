"""Each pass on a short program. `golden/` has the IR before and after, to be read as examples."""

from pathlib import Path

import numpy as np
import pytest

import codegen
from ad.ir import (
    FLOAT,
    Block,
    Step,
    Type,
    as_value,
    building,
    constant,
    eliminate_dead_code,
    evaluate,
    loop,
    parameter,
    show,
    verify,
)
from ad.lower.peepholes import prepare
from ad.ops.convolution import convolve
from ad.ops.effects import marker
from ad.ops.elementwise import exp, maximum, mul0, sin, tanh
from ad.ops.indexing import read, row, spread, write
from ad.ops.window import Window
from ad.transforms.optimise.conv_epilogues import fuse_epilogues
from ad.transforms.optimise.fission.apply import hoist, hoist_nests
from ad.transforms.optimise.pipeline import decompose
from ad.transforms.optimise.recurrences import shorten_recurrences
from ad.transforms.optimise.slices import slice_early
from ad.transforms.optimise.stencil import gather_stencils
from ad.transforms.optimise.threading.split import share_loops
from codegen.llvm.target import Target

CASES = []


def example(transform, *shapes):
    def enrol(program):
        CASES.append(pytest.param(transform, program, shapes, id=transform.__name__))

    return enrol


@example(decompose, (5,))
def _(x):
    return loop(5, [], lambda i: Step([], [sin(marker(row(x, i)))])).stacks


@example(fuse_epilogues, (1, 2, 6), (3, 2, 3), (3,))
def _(x, w, b):
    y = convolve(x, w, 4, stride=(1,), padding=(0,), dilation=(1,), groups=1)
    return [maximum(y + spread(b, [0, 2], y.shape), 0)]


@example(shorten_recurrences, (9,), ())
def _(x, a):
    def body(i, k, g):
        return Step([k + 1, mul0(g, a) + row(x, k) + sin(row(x, i))])

    return loop(9, [as_value(0), a], body).finals


@example(share_loops, (8000,))
def _(x):
    return loop(8000, [constant(0.0)], lambda i, total: Step([total + sin(row(x, i))])).finals


@example(hoist, (40,), ())
def _(x, start):
    return loop(40, [start], lambda i, h: Step([h * exp(row(x, i)) + 1])).finals


@example(hoist_nests, (40,))
def _(x):
    def body(i, total):
        return Step([total + loop(5, [row(x, i)], lambda _, h: Step([sin(h)])).finals[0]])

    return loop(40, [constant(0.0)], body).finals


@example(slice_early, (8,), (8,))
def _(a, b):
    first, second = (read(a + b, Window.part([8], 0, start, 4)) for start in (0, 4))
    return [tanh(first) * exp(second)]


@example(gather_stencils, (40,), (38,))
def _(x, term):
    for start in range(3):
        x = write(x, Window.part([40], 0, start, 38), term, "add")
    return [x]


@example(prepare, (5, 5), (5, 5))
def _(a, b):
    return [a @ b + a]


@pytest.mark.parametrize("transform, program, shapes", CASES)
def test_text_and_values(transform, program, shapes, rng, monkeypatch):
    monkeypatch.setattr(codegen, "host_target", lambda: Target.describe("x86_64", "+avx"))
    with building(Block()) as before:
        before.results = list(program(*[parameter(Type(FLOAT, shape)) for shape in shapes]))
    args = [rng.uniform(-1, 1, shape) for shape in shapes]
    text, want = show(eliminate_dead_code(before)), evaluate(before, *args)
    after = verify(eliminate_dead_code(transform(before)))
    golden = Path(__file__).parent / "golden" / f"{transform.__name__}.txt"
    assert f"{text}\n\n{show(after)}\n" == golden.read_text()
    for got, expected in zip(evaluate(after, *args), want, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-10)
