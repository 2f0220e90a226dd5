"""Sums of products in which a zero factor wins over an infinite or NaN one, as in `mul0`.

The tuned kernels multiply in the ordinary way, and come here only if that gave something that is
not finite. So these routines are out of line and general, to keep the usual path short.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from codegen.llvm.builder import Emitter
from codegen.llvm.registers import Array, Value
from codegen.runtime.frame import Runtime

#: The work of one term of a convolution in scalar code.
_TERM_WORK = 16


def is_suspect(sums: Sequence[Value], width: int) -> Value:
    """Whether a tile of sums, given in rows of `width`, may have met a factor that is not finite.

    Such a factor spoils a whole row or column, so one entry of each is enough to look at.
    """
    height = len(sums) // width
    diagonal = [sums[k % height * width + k % width] for k in range(max(height, width))]
    return (~(abs(functools.reduce(Value.__add__, diagonal)) < math.inf)).any()


def product(x: Value, y: Value) -> Any:
    return x.e.select(x.eq(0) | y.eq(0), 0, x * y)


def _flattened(
    body: Callable[..., None], arrays: Sequence[Array]
) -> tuple[Callable[..., None], list[Any]]:
    """`body(*arrays)` as a function of any sizes and strides, and the operands to call it with."""
    dtype, rank = arrays[0].dtype, len(arrays[0].shape)

    def zero_rule(*fields: Value) -> None:
        groups = (fields[at : at + 1 + 2 * rank] for at in range(0, len(fields), 1 + 2 * rank))
        body(*(Array(x[0].to(dtype), x[1 : 1 + rank], x[1 + rank :]) for x in groups))

    return zero_rule, [field for x in arrays for field in (x.pointer.address, *x.shape, *x.strides)]


def multiply(e: Emitter, out: Array, a: Array, b: Array, c: Array | None) -> None:
    """`out = a @ b + c`, for as many rows and columns as `out` has."""
    is_dense = b.strides[1] == 1 == out.strides[1] and (c is None or c.strides[1] == 1)
    lanes = e.target.lanes(out.dtype) if is_dense and out.shape[1] != 1 else 1

    def loops(out: Array, a: Array, b: Array, c: Array) -> None:
        with e.loop(out.shape[0]) as i, e.loop(out.shape[1], step=lanes) as j:
            mask = e.mask(out.shape[1] - j, lanes) if lanes > 1 else None
            total = e.cell(c.at(i, j).load(lanes, mask))
            with e.loop(b.shape[0]) as k:
                term = product(a.at(i, k).load().splat(lanes), b.at(k, j).load(lanes, mask))
                total.set(total.get() + term)
            out.at(i, j).store(total.get(), mask)

    nothing = Array(e.table(np.zeros(lanes, out.dtype)), out.shape, (0, 0))
    function, operands = _flattened(loops, [out, a, b, c or nothing])
    e.helper(function, *operands, key=(out.dtype, lanes), attributes="noinline cold")


def convolution(tuned: Callable[..., None], role: int) -> Callable[..., None]:
    """The kernel `tuned`, for one of image, weight and output, with the option `zero_rule`."""

    def kernel(
        e: Runtime,
        outputs: Sequence[Array],
        inputs: Sequence[Array],
        zero_rule: bool = False,
        **settings: Any,
    ) -> None:
        tuned(e, outputs, inputs, **settings)
        if zero_rule:
            _mend(e, [*inputs[:role], outputs[0], *inputs[role:2]], role, **settings)

    return kernel


def _mend(
    e: Runtime,
    arrays: Sequence[Array],
    role: int,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> None:
    """Compute `arrays[role]`, which is in C order, again if it holds a NaN."""
    result, weight = arrays[role], arrays[1]

    def loops(image: Array, weight: Array, output: Array) -> None:
        batch, filters, *places = output.shape
        _, channels, *taps = weight.shape
        with ExitStack() as nest:
            n, f, c = (nest.enter_context(e.loop(count)) for count in (batch, filters, channels))
            e.burn(_TERM_WORK * math.prod([*taps, *places]))
            rest = [nest.enter_context(e.loop(count)) for count in (*taps, *places)]
            tap, place = rest[: len(taps)], rest[len(taps) :]
            axes = zip(place, stride, tap, dilation, padding, image.shape[2:])
            sources = [(p * step + k * gap - before, end) for p, step, k, gap, before, end in axes]
            inside = [(at >= 0) & (at < end) for at, end in sources]
            with e.when(functools.reduce(Value.__and__, inside)):
                channel = f // (filters // groups) * channels + c
                pixel = image.at(n, channel, *(at for at, _ in sources))
                joined = [pixel, weight.at(f, c, *tap), output.at(n, f, *place)]
                target = joined.pop(role)
                target.store(target.load() + product(*(x.load() for x in joined)))

    # The rule changes nothing if every weight is finite and not zero, which is quick to see.
    matters = _any(e, weight, _is_extreme) if role != 1 and _is_dense(weight) else True
    with e.when(matters), e.when(_any(e, result, lambda x: x.ne(x)), unlikely=True):
        e.fill(result.pointer.address, math.prod(result.shape) * result.dtype.itemsize)
        function, operands = _flattened(loops, arrays)
        key = _mend, result.dtype, role, stride, padding, dilation, groups
        e.procedure(key, function, [e.value(x) for x in operands])


def _is_extreme(x: Value) -> Value:
    return x.eq(0) | ~(abs(x) < math.inf)


def _is_dense(x: Array) -> bool:
    """Whether `x` is known to be in C order."""
    if not all(isinstance(n, int) for n in x.shape):
        return False
    steps = (math.prod(x.shape[k + 1 :]) for k in range(len(x.shape)))
    return all(n == 1 or stride == step for n, stride, step in zip(x.shape, x.strides, steps))


def _any(e: Emitter, x: Array, test: Callable[[Value], Value]) -> Any:
    """Whether `test` holds for some element of an array in C order."""
    dtype, lanes = x.dtype, e.target.lanes(x.dtype)

    def scan(address: Value, size: Value) -> Value:
        found = e.cell(e.constant(False, np.dtype(bool), lanes))
        with e.loop(size, step=lanes) as k:
            inside: Any = e.mask(size - k, lanes)
            found.set(found.get() | (test((address.to(dtype) + k).load(lanes, inside)) & inside))
        return found.get().any()

    return e.helper(scan, x.pointer.address, math.prod(x.shape), key=(dtype, test.__code__))
