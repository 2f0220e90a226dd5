"""`check_grads`: a gradient against central differences."""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ad.api.arguments.variables import Argnums, positions, replaced
from ad.api.grad import MEMORY, Gradient, as_bytes
from ad.api.ravel import Layout
from ad.driver.compiled import Compiled
from ad.trace.journal import WHOLE
from ad.trace.registry import dispatch
from ad.trace.values.functions import Transformed
from ad.trace.values.trees import map_leaves, walk

#: So many elements are tested one by one. More go in groups, and the worst group is split again.
GROUPS = 128
#: A step may straddle a kink or drown in rounding, so one that fails is followed by the others.
STEPS = (1e-6, 1e-4, 1e-8)


class _Slope(NamedTuple):
    badness: float  # The error, in units of what is allowed.
    got: float
    want: float


def _widened(leaf: Any, _: Any) -> Any:
    is_single = getattr(leaf, "dtype", None) == np.float32
    return leaf.astype(float) if is_single else copy.copy(leaf) if hasattr(leaf, "dtype") else leaf


def _named(trees: Sequence[Any], names: Sequence[str]) -> Iterator[str]:
    """An expression for each leaf of the trees that are called `names`."""

    def step(node: Any) -> str:
        if node.key is WHOLE:
            return ""
        return f"[{node.key!r}]" if isinstance(node.parent.value, (dict, tuple)) else f".{node.key}"

    for node in walk(tuple(trees)):
        if node.keys is None:
            first, *rest = node.path()
            yield names[first.key] + "".join(map(step, rest))


def _parameter_names(function: Any, count: int) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        parameters = {}.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"args[{k}]" for k in range(len(names), count)]


class _Check:
    """`function` as a scalar function of one vector, and derivatives of that."""

    def __init__(
        self, function: Any, args: Sequence[Any], where: list[int], rtol: float, atol: float
    ) -> None:
        self.args, self.where, self.rtol = map_leaves(_widened, tuple(args)), where, rtol
        self.layout = Layout(tuple(self.args[k] for k in where), "f")
        self.x, self.rng = self.layout.vector(), np.random.default_rng(0)
        self.function, self.atol = function, atol
        if not self.x.size:
            raise ValueError("check_grads found no floats among the arguments")

    def flat(self, function: Any, x: Any, args: Any) -> Any:
        result = dispatch(function, *replaced(args, self.where, self.layout.rebuild(x)))
        return Layout(result, "f").vector()

    def call(self, compiled: Any, rest: tuple[Any, ...], x: np.ndarray) -> Any:
        """Each call gets its own arguments, which it may change."""
        return compiled(x, *rest, map_leaves(_widened, self.args))

    def run(self, order: int) -> None:
        vector: Compiled[..., Any] = Compiled(self.function, self.flat)
        earlier: tuple[Any, ...] = ()  # The weights of the lower orders.
        for level in range(1, order + 1):
            values = self.call(vector, earlier, self.x)
            if not np.all(np.isfinite(values)):
                raise AssertionError(f"the derivative of order {level - 1} is not finite")
            weights = self.rng.uniform(0.5, 1.5, values.size) if values.size > 1 else np.ones(1)
            gradient: Compiled[..., Any] = Compiled(Transformed(vector, _weighted), _GRADIENT)
            value, slopes = self.call(gradient, (weights, *earlier), self.x)
            if not abs(value - values @ weights) <= self.atol + self.rtol * (abs(values) @ weights):
                raise AssertionError(
                    f"a rule makes the value {value:.9g}, but the function {values @ weights:.9g}"
                )
            self.compare(functools.partial(self.call, vector, earlier), weights, slopes, level)
            vector, earlier = Compiled(gradient, _second), (weights, *earlier)

    def compare(self, vector: Callable[..., Any], weights: Any, slopes: Any, level: int) -> None:
        def along(group: np.ndarray) -> _Slope:
            direction, tries = np.zeros(self.x.size), []
            direction[group] = self.rng.uniform(0.5, 1.5, len(group)) if len(group) > 1 else 1
            got = slopes[group] @ direction[group]
            size = np.linalg.norm(slopes[group] * direction[group])
            for step in STEPS:
                h = step * max(1, np.max(abs(self.x[group])))
                up, down = (vector(self.x + sign * h * direction) for sign in (1, -1))
                want = (up - down) @ weights / (2 * h)
                # Only a step of the usual size may blame rounding, or a tiny one would excuse all.
                noise = 1e-15 * (abs(up) @ weights) / max(h, STEPS[0])
                badness = abs(got - want) / (self.atol + noise + self.rtol * max(size, abs(want)))
                tries.append(_Slope(np.nan_to_num(badness, nan=np.inf), got, want))
                if badness <= 1:
                    break
            return min(tries, key=lambda slope: slope.badness > 1)

        group = np.arange(self.x.size)
        while True:
            parts = np.array_split(group, min(len(group), GROUPS))
            found = [along(part) for part in parts]
            k = int(np.argmax([slope.badness for slope in found]))
            if found[k].badness <= 1:
                return
            if len(group := parts[k]) == 1:
                raise AssertionError(
                    f"the derivative of order {level} is most wrong in {self.name(group[0])}: "
                    f"it is {found[k].got:.9g}, but differences give {found[k].want:.9g}"
                )

    def name(self, position: int) -> str:
        names = _parameter_names(self.function, len(self.args))
        labels = _named([self.args[k] for k in self.where], [names[k] for k in self.where])
        k = int(np.searchsorted(self.layout.ends, position, "right"))
        label = list(itertools.compress(labels, self.layout.chosen))[k]
        shape = np.shape(self.layout.parts[k])
        index = np.unravel_index(position - [0, *self.layout.ends][k], shape)
        return f"{label}[{', '.join(map(str, index))}]" if shape else label


def _weighted(function: Any, x: Any, weights: Any, *rest: Any) -> Any:
    return dispatch(np.dot, dispatch(function, x, *rest), weights)


def _second(function: Any, *args: Any) -> Any:
    return dispatch(function, *args)[1]


_GRADIENT = Gradient(0, False, as_bytes(MEMORY), True)


def check_grads(
    function: Callable[..., Any],
    args: Sequence[Any],
    order: int = 1,
    argnums: Argnums | None = None,
    rtol: float = 1e-5,
    atol: float = 1e-8,
) -> None:
    """Raise `AssertionError`, naming the worst element, unless derivatives match differences.

    Every float in `args`, or in those at `argnums`, is tested, in float64 and up to `order`. A
    result that is not a scalar is summed with fixed random weights.
    """
    if not isinstance(args, (tuple, list)):
        raise TypeError("`args` must be a tuple, with an item per argument")
    if order < 1:
        raise ValueError(f"order must be at least 1, not {order}")
    where = positions(range(len(args)) if argnums is None else argnums, len(args))
    _Check(function, args, where, rtol, atol).run(order)
