"""The strides that NumPy would give an array, which decide whether `ravel` and its kin copy.

The IR has no layouts, and few programs can tell one from another. So a trace only notes where each
box came from, and guesses C order. A guess is checked at the end if its memory was written or
outlives the call, and the trace starts again if it was wrong. Only then are inputs guarded by their
strides, and library functions run on small arrays to see what order they give.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ad.errors import TraceError
from ad.ir import Shape, Size
from ad.ops.window import Window
from ad.trace.context import Restart, current, current_journal
from ad.trace.journal import WHOLE, clock, peek
from ad.trace.registry import dispatch, home_of, lookup
from ad.trace.values.complex import Complex
from ad.trace.values.merge_types import Rows
from ad.trace.values.specialise import static
from ad.trace.values.tracers import Array, Box, Scalar, call_array_method, python_type, wrap_size

Ints = tuple[int, ...]
Test = Callable[[np.ndarray], bool | None]  # None if a model cannot tell.
#: A function is first run on axes this short, and if it fails, as on a constant index, this long.
_SAMPLE_LENGTHS = 4, 2048


class UnknownLayout(Exception):
    """The layout depends on the data, or on code that cannot be run while tracing."""


def memory_order(model: np.ndarray) -> list[int]:
    """The axes, from the slowest in memory to the fastest."""
    return sorted(range(model.ndim), key=lambda axis: -abs(model.strides[axis]))


def dense(shape: Ints, order: Sequence[int] | None = None, unit: int = 1) -> Ints:
    """The strides of a contiguous array whose axes lie in `order`."""
    axes = list(range(len(shape)) if order is None else order)
    inner = (axes[axes.index(axis) + 1 :] for axis in range(len(shape)))
    return tuple(unit * math.prod(shape[k] for k in faster) for faster in inner)


def _strided(shape: Ints, strides: Any) -> np.ndarray:
    return as_strided(np.zeros(1, "u1"), shape, strides)


def _reshaped(model: np.ndarray, shape: Ints) -> np.ndarray:
    with contextlib.suppress(ValueError):
        return model.reshape(shape, copy=False)
    with contextlib.suppress(ValueError):  # Only the numbers that stand for sizes may disagree.
        return _strided(shape, dense(shape, unit=model.reshape(-1, copy=False).strides[0]))
    return _strided(shape, dense(shape))


class Models:
    """Arrays without memory, which have the strides of traced ones, counted in elements.

    Each size that is only known at run time is given a number of its own.
    """

    def __init__(self, is_guess: bool = False) -> None:
        self._is_guess = is_guess
        self._numbers: dict[Size, int] = defaultdict(lambda: 101 + len(self._numbers))
        self._strides: dict[Box, Ints] = {}

    def shape(self, sizes: Shape) -> Ints:
        return tuple(n if isinstance(n, int) else self._numbers[n] for n in sizes)

    def of(self, a: Array) -> np.ndarray:
        shape = self.shape(a.box.shape)
        if a.box not in self._strides:
            self._strides[a.box] = self._find(None if self._is_guess else a.box.origin, shape)
        model = _strided(shape, self._strides[a.box])
        for step in a.path:
            if isinstance(step, Window):
                steps = np.reshape(np.array(step.steps, int), (model.ndim, len(step.shape)))
                model = _strided(self.shape(step.shape), np.array(model.strides, int) @ steps)
            else:
                model = _reshaped(model, self.shape(step))
        return model

    def _find(self, origin: Any, shape: Ints) -> Ints:
        if not isinstance(origin, tuple):
            return origin(self, shape) if origin else dense(shape)
        found = {}
        for model in [self.of(source) for source in origin]:
            order = memory_order(model)
            if model.transpose(order).flags.c_contiguous:
                strides = dense(shape, None if model.flags.c_contiguous else order)
            elif model.shape == shape:
                strides = model.strides
            else:
                raise UnknownLayout
            found[tuple(step for step, n in zip(strides, shape) if n > 1)] = strides
        if len(found) != 1:
            raise UnknownLayout
        return next(iter(found.values()))

    def sample(self, x: Any, length: int) -> Any:
        """A plain value like `x`, with no axis over `length`, that most functions accept."""
        if isinstance(x, Array):
            model = self.of(x)
            shape = [min(n, length) for n in model.shape]
            stored = [n if step else 1 for n, step in zip(shape, model.strides)]
            made = np.ones_like(model, x.dtype, shape=stored)
            if made.ndim > 1 and x.dtype.kind == "f":
                made += np.eye(*stored[-2:], dtype=x.dtype)  # Square ones are positive definite.
            return made if stored == shape else np.broadcast_to(made, shape)
        if isinstance(x, Complex):
            return self.sample(x.real, length) * (1 + 0j)
        if isinstance(x, Scalar):
            return python_type(x)(2)
        if isinstance(x, _Items):
            items = [x.contents.sample()] * 2 if isinstance(x.contents, Rows) else x.contents
            return x.kind([self.sample(item, length) for item in items])
        if isinstance(x, slice):
            parts = x.start, x.stop, x.step
            return slice(*(None if isinstance(part, Scalar) else part for part in parts))
        if x is None or x is ... or np.isscalar(x) or isinstance(x, (type, np.dtype, range)):
            return x
        raise TypeError(type(x))


class _Items(NamedTuple):
    """What a list or tuple held when it was passed."""

    kind: type
    contents: Any


def _frozen(x: Any) -> Any:
    if type(x) not in (list, tuple):
        return x
    contents = peek(x, WHOLE)
    return _Items(type(x), [*map(_frozen, contents)] if isinstance(contents, tuple) else contents)


def _arrays_in(x: Any) -> Iterator[Array]:
    if isinstance(x, _Items):
        x = [x.contents.sample()] if isinstance(x.contents, Rows) else x.contents
    if isinstance(x, (list, tuple)):
        for item in x:
            yield from _arrays_in(item)
    elif isinstance(x := x.real if isinstance(x, Complex) else x, Array):
        yield x


@dataclasses.dataclass
class _Call:
    """The call that made a box. `function` is None unless it is safe to run."""

    function: Any
    args: list[Any]
    kwargs: dict[str, Any]
    position: int | None  # In the tuple that it returned.

    def __call__(self, models: Models, shape: Ints) -> Ints:
        operands = [models.of(a) for a in _arrays_in([*self.args, *self.kwargs.values()])]
        for length in _SAMPLE_LENGTHS if self.function else ():
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                args = [models.sample(x, length) for x in self.args]
                kwargs = {key: models.sample(x, length) for key, x in self.kwargs.items()}
                made = self.function(*args, **kwargs)
                made = made if self.position is None else made[self.position]
                if all(m > 1 or n < 2 for m, n in zip(made.shape, shape, strict=True)):
                    return dense(shape, memory_order(made))
        if all(a.ndim < 2 or a.flags.c_contiguous for a in operands):
            return dense(shape)
        raise UnknownLayout


def _runnable(function: Any, args: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The real function and its arguments, or None if running it might draw or do anything else."""
    if isinstance(function, functools.partial) and function.func is call_array_method:
        return getattr(np.ndarray, function.args[0]), (*function.args[1:], *args)
    if not (isinstance(function, (FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum)))):
        return None, args
    home = "numpy" if isinstance(function, np.ufunc) else home_of(function)
    is_numeric = home.startswith(("numpy", "scipy", "_operator")) and "random" not in home
    return function if is_numeric and lookup(function) else None, args


def call_noting_origin(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Make a call, and if it is the user's, note it as the origin of the arrays that it made."""
    frames, start = current().frames, next(clock)
    result = dispatch(function, *args, **kwargs)
    if frames[-1].is_trusted or not isinstance(result, (Array, Complex, tuple)):
        return result
    items = enumerate(result) if isinstance(result, tuple) else [(None, result)]
    for position, item in items:
        for a in (item.real, item.imag) if isinstance(item, Complex) else (item,):
            if not isinstance(a, Array) or sum(n != 1 for n in a.sizes) < 2:
                continue
            if isinstance(a.box.origin, tuple) or not current_journal().is_newer(a.box, start):
                continue
            if a.box.origin is None and a.path and a.writeable and position is None:
                a.box, a.path = Box(a.value), ()  # How the overload arranged it is not NumPy's way.
            if a.box.origin is None and not a.path:
                real, given = _runnable(function, args)
                options = {key: _frozen(x) for key, x in kwargs.items()}
                a.box.origin = _Call(real, [*map(_frozen, given)], options, position)
    return result


def _fix_sizes(a: Array) -> None:
    static(tuple(map(wrap_size, (*a.box.shape, *a.sizes))), "A stride")
    current().settle()


def layout(a: Array, with_sizes: bool = False) -> np.ndarray:
    """A model of `a` whose axes have their true order, and `with_sizes` their true strides."""
    if with_sizes:
        _fix_sizes(a)
    try:
        return Models().of(a)
    except UnknownLayout:
        raise TraceError(
            "The order of this array in memory is not known when compiling.",
            "Call `.copy()` on it first, which gives C order.",
        ) from None


def _answer(a: Array, test: Test, models: Models) -> bool | None:
    """Whether NumPy's `a` passes the `test` of its layout. None if that is not certain."""
    try:
        if (answer := test(models.of(a))) is not False:
            return answer
    except (UnknownLayout, RecursionError):
        return None
    # A part that turns out to be the whole, or a single row, may pass after all.
    axes = set(a.box.shape) & current().outside.specialisations.keys()
    return False if all(isinstance(n, int) or n in axes for n in (*a.box.shape, *a.sizes)) else None


class Guess(NamedTuple):
    site: Any
    source: Array
    test: Test
    result: Array


def view_or_copy(a: Array, test: Test, is_fortran: bool = False) -> Array:
    """`a` itself if NumPy's `a` passes the `test` of its layout, and otherwise a copy."""
    context, site = current(), current().site()
    is_guess = site not in context.hints.layouts
    answer = test(Models(is_guess).of(a)) if is_guess else _answer(a, test, Models())
    made = a if answer else Array(Box(a.value))
    if not answer:
        order = range(len(a.sizes))[:: -1 if is_fortran else 1]
        made.box.origin = lambda models, shape: dense(shape, order)
    if is_guess:
        context.layout_guesses.append(Guess(site, a, test, made))
    elif answer is None:  # Both readings agree until one is written and the other is read.
        for other in (a.box, *context.journal.peers[id(a.box)].values()):
            context.journal.pair(made.box, other)
        context.journal.retries[id(made.box)] = functools.partial(_retry_with_sizes, a)
    return made


def _retry_with_sizes(a: Array) -> None:
    with contextlib.suppress(TraceError):
        _fix_sizes(a)


def check_guesses(escapes: Counter[Box]) -> None:
    """Start again if a guess that the program could tell from the truth was wrong.

    `escapes` counts the arrays by which the caller can reach each box.
    """
    context, models = current(), Models()
    journal, wrong = context.journal, set()
    for site, source, test, result in context.layout_guesses:
        boxes = {source.box, result.box}
        aliases = [alias for box in boxes for alias in journal.peers.get(id(box), ())]
        is_written = not journal.written.isdisjoint([*map(id, boxes), *aliases])
        if is_written or sum(escapes[box] for box in boxes) > 1:
            if _answer(source, test, models) is not (result is source):
                wrong.add(site)
    if wrong:
        context.hints.layouts |= wrong
        raise Restart
