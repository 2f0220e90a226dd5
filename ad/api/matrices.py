"""`jacobian` and `hessian`."""

from __future__ import annotations

import dataclasses
from typing import Any

from ad.api.gradients import MEMORY, Argnums, as_bytes, split_aux, transformed
from ad.api.structure import Flat, is_numeric, refuse_packed
from ad.api.variables import Variables, apart, positions, replaced
from ad.ir import FLOAT
from ad.ops.elementwise import cast
from ad.trace.functions import Transformed
from ad.trace.registry import dispatch
from ad.transforms.jacobians import jacobians


@dataclasses.dataclass(frozen=True)
class Jacobian:
    argnums: Argnums
    has_aux: bool
    memory: int

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        where = positions(self.argnums, len(args))
        with apart() as block:
            variables = Variables([args[k] for k in where])
            refuse_packed(tuple(variables.trees), "jacobian")
            returned = dispatch(function, *replaced(args, where, variables.trees), **kwargs)
            result, aux = split_aux(returned, self.has_aux)
            refuse_packed(result, "jacobian")
            flat = Flat(result, is_numeric)
            outputs = [y if y.is_float else cast(y, FLOAT) for y in flat.values]
        rows = map(variables.like, jacobians(block, variables.inputs, outputs, self.memory))
        is_single = isinstance(self.argnums, int)
        whole = flat.holding([trees[0] if is_single else tuple(trees) for trees in rows])
        variables.hand_back()
        return (whole, aux) if self.has_aux else whole


@dataclasses.dataclass(frozen=True)
class _Hessian:
    jacobian: Jacobian

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.jacobian(Transformed(function, self.jacobian), *args, **kwargs)


def jacobian(
    function: Any = None, argnums: Argnums = 0, has_aux: bool = False, memory: int | str = MEMORY
) -> Any:
    """Compile the Jacobian of `function`: the result's axes, followed by the argument's.

    The function runs once. The derivative is then taken by columns or by rows, whichever are fewer.
    """
    return transformed(function, Jacobian(argnums, has_aux, as_bytes(memory)))


def hessian(
    function: Any = None, argnums: Argnums = 0, has_aux: bool = False, memory: int | str = MEMORY
) -> Any:
    """Compile the Hessian of `function`, which is the Jacobian of its Jacobian."""
    return transformed(function, _Hessian(Jacobian(argnums, has_aux, as_bytes(memory))))
