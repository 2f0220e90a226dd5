"""Products with a Jacobian or a Hessian: `jvp`, `vjp` and `hvp`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ad.api.arguments.flatten import Flat, nothing
from ad.api.arguments.variables import Variables
from ad.api.grad import MEMORY, Derivative, Gradient, as_bytes
from ad.driver.compiled import Compiled
from ad.driver.immediate import immediately
from ad.ir import Block
from ad.ir.builder import splice
from ad.ops.effects import stop_gradient as stopped
from ad.trace.context import active
from ad.trace.registry import dispatch, keeps_none
from ad.trace.values.functions import Transformed
from ad.trace.values.objects import Exportable, Opaque
from ad.trace.values.tracers import MaybeAbsent, number_value, wrap
from ad.trace.values.trees import map_leaves
from ad.transforms.autodiff.forward import push_forward
from ad.transforms.autodiff.reverse import Pullback
from ad.transforms.autodiff.subroutine import Subroutine


@keeps_none
def stop_gradient(x: Any) -> Any:
    """A copy of `x`, a number, array or container of them, that derivatives treat as constant."""
    if not active.context:
        return map_leaves(lambda leaf, _: leaf.copy() if hasattr(leaf, "copy") else leaf, x)
    if isinstance(x, MaybeAbsent):
        return MaybeAbsent(x.flag, stop_gradient(x.value), x.other)
    flat = Flat(x)
    return flat.like([stopped(value) for value in flat.values])


def _trace(
    function: Any, primals: Sequence[Any], has_aux: bool
) -> tuple[Block, Variables, Flat, tuple[Any, ...]]:
    """As `Derivative.trace`, for every argument. The `aux` is in a tuple, which may be empty."""
    everything = Derivative(range(len(primals)), has_aux, 0)
    traced = everything.trace(function, primals, {}, lambda y, _: (flat := Flat(y), flat.values))
    block, variables, (outputs, _), aux = traced
    return block, variables, outputs, (aux,) if has_aux else ()


def _jvp(function: Any, primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    if not (isinstance(primals, (tuple, list)) and isinstance(tangents, (tuple, list))):
        raise TypeError("the primals and the tangents must be tuples, with an item per argument")
    # The function may change the tangents' arrays, which are taken as they are on entry.
    entry = Flat(tangents)
    moves = entry.like(entry.values)
    block, variables, outputs, aux = _trace(function, primals, has_aux)
    direction = variables.matching(moves, "the tangent")
    (slopes,) = push_forward(block, variables.inputs, [direction], outputs.values)
    variables.hand_back()
    return outputs.tree, outputs.like(slopes, nothing), *aux


def jvp(
    function: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`function(*primals)` and its derivative along `tangents`, in forward mode, with no tape.

    With `has_aux` the function returns `(value, aux)`, and the result is `(value, tangent, aux)`.
    """
    return immediately(_jvp, function, primals, tangents, has_aux)


class _Backward(Transformed, Exportable):
    """The pullback of one traced call. If it outlives the trace, it takes its tapes along."""

    def __init__(self, variables: Variables, outputs: Flat, pullback: Pullback) -> None:
        super().__init__(None, self._pull)
        self.variables, self.outputs, self.pullback = variables, outputs, pullback

    def _pull(self, _: None, cotangent: Any) -> tuple[Any, ...]:
        return tuple(
            self.variables.like(self.pullback(self.outputs.matching(cotangent, "the cotangent")))
        )

    def exported(self) -> tuple[Any, ...]:
        body = Subroutine.of(self.outputs.values, lambda *cotangents: self.pullback(cotangents))
        replay = _Replay(body, self.variables, self.outputs)
        return functools.partial(functools.partial, replay.compiled), tuple(
            map(wrap, body.captured)
        )


class _Replay(Opaque):
    """The backward half of a finished trace, as a function of the tapes and a cotangent."""

    def __init__(self, body: Subroutine, variables: Variables, outputs: Flat) -> None:
        self.body, self.variables, self.outputs = body, variables, outputs
        self.compiled: Compiled[..., Any] = Compiled(dispatch, self._pull)

    def _pull(self, _: Any, tapes: Sequence[Any], cotangent: Any) -> tuple[Any, ...]:
        captured = [number_value(x) for x in tapes]
        like = self.body.stand_ins(captured)
        given = self.outputs.matching(cotangent, "the cotangent", like)
        cotangents = [x if g is None else g for g, x in zip(given, like)]
        return tuple(self.variables.like(self.body.emit(cotangents, captured)))


def _vjp(function: Any, primals: Sequence[Any], has_aux: bool, memory: str) -> tuple[Any, ...]:
    block, variables, outputs, aux = _trace(function, primals, has_aux)
    variables.take_notes(block, outputs.values)
    splice(block)
    pullback = Pullback(block.ops, variables.inputs, outputs.values, as_bytes(memory))
    variables.hand_back()
    return outputs.like(outputs.values), _Backward(variables, outputs, pullback), *aux


def vjp(
    function: Callable[..., Any], *primals: Any, has_aux: bool = False, memory: int | str = MEMORY
) -> tuple[Any, ...]:
    """`function(*primals)` and its pullback, which maps a cotangent to one for each primal.

    The function runs once, however often the pullback is called. With `has_aux` it returns
    `(value, aux)`, and the result is `(value, pullback, aux)`.
    """
    # As text, the budget is a setting rather than an input of the kernel.
    return immediately(_vjp, function, primals, has_aux, str(as_bytes(memory)))


@dataclasses.dataclass(frozen=True)
class _HessianProduct:
    gradient: Gradient

    def __call__(self, function: Any, x: Any, v: Any, /, *rest: Any, **kwargs: Any) -> Any:
        def slope(_: Any, point: Any) -> Any:
            return self.gradient(function, point, *rest, **kwargs)

        has_aux = self.gradient.has_aux
        _, *results = _jvp(Transformed(None, slope), (x,), (v,), has_aux)
        return tuple(results) if has_aux else results[0]


def hvp(
    function: Callable[..., Any], has_aux: bool = False, memory: int | str = MEMORY
) -> Compiled[..., Any]:
    """Compile `(x, v, *rest) -> H @ v`, where `H` is the Hessian of `function(x, *rest)` in `x`.

    It costs about two gradients, and never forms `H`.
    """
    gradient = Gradient(0, has_aux, as_bytes(memory), False)
    product: Compiled[..., Any] = Compiled(function, _HessianProduct(gradient))
    with contextlib.suppress(ValueError, TypeError):  # Not every callable has a signature.
        x, *rest = inspect.signature(function).parameters.values()
        vars(product)["__signature__"] = inspect.Signature([x, x.replace(name="v"), *rest])
    return product
