"""The typed SSA IR: values, ops, blocks, and the interface of a primitive.

A value's shape holds ints and int64 scalar values; the latter are the `?` dimensions. Two sizes are
known to be equal when they are the same object. Ops never broadcast or promote, except that an
elementwise op takes scalars beside arrays.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ad.errors import Line

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
PRIMITIVES: dict[str, Any] = {}
Size: TypeAlias = "int | Value"
Shape: TypeAlias = "tuple[Size, ...]"
_serials = itertools.count()


class Type(NamedTuple):
    """What a primitive returns. A size of None is found at run time, and read by a `dim` op."""

    dtype: np.dtype
    shape: tuple[Size | None, ...] = ()


def _operator(name: str, reflected: bool = False) -> Any:
    if reflected:
        return lambda self, other: PRIMITIVES[name](other, self)
    return lambda *args: PRIMITIVES[name](*args)


class Value:
    """An immutable scalar or array: an op's result, a block's parameter, or a constant."""

    __slots__ = "block const dtype form name op overwritten serial shape __weakref__".split()
    __array_ufunc__ = None  # So that `np.float32(2) * value` defers to us.

    def __init__(self, dtype: np.dtype, shape: Any = (), block: Block | None = None) -> None:
        self.dtype, self.block = dtype, block
        self.shape: Shape = shape
        self.op: Op | None = None
        self.const: Any = None
        self.name = ""
        self.serial = next(_serials)
        #: Set once something may reuse this value's memory: reads must not move past that point.
        self.overwritten = False
        self.form: Any = None  # Cache for `ad.ops.bounds`.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value while compiling")

    def __repr__(self) -> str:
        sizes = ",".join(str(n) if isinstance(n, int) else "?" for n in self.shape)
        kind = "bool" if self.dtype == BOOL else f"{self.dtype.kind}{8 * self.dtype.itemsize}"
        return f"{kind}[{sizes}]" if self.shape else kind

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __neg__, __invert__ = _operator("negative"), _operator("invert")
    __pow__, __matmul__ = _operator("power"), _operator("matmul")


class Block:
    """A sequence of ops. It may use any value of the blocks around it."""

    def __init__(self, is_loop: bool = False) -> None:
        self.params: list[Value] = []
        self.ops: list[Op] = []
        self.results: list[Value] = []
        self.is_loop = is_loop
        self.depth = 0
        self.seen: dict[Any, list[Value]] = {}  # Pure ops already here, for reuse.
        self.facts: dict[Value, Value] = {}  # Predicates whose outcome is known in this block.
        self.count: Value | None = None  # In a loop body, the bound on `params[0]`.

    def walk(self) -> Iterator[Op]:
        """Every op, nested ones included, in program order."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()

    def captures(self) -> list[Value]:
        """The values of outer blocks that are used here, in order of first use."""
        used = dict.fromkeys([v for op in self.ops for v in op.inputs()] + self.results)
        return [v for v in used if v.block is not self and v.const is None]


class Op:
    blocks: Sequence[Block] = ()

    def __init__(
        self,
        prim: Primitive,
        args: Sequence[Value],
        attrs: dict[str, Any],
        results: Sequence[Value] = (),
        line: Line | None = None,
    ) -> None:
        self.prim, self.attrs, self.line = prim, attrs, line
        self.args, self.results = list(args), list(results)

    @property
    def result(self) -> Value:
        return self.results[0]

    def inputs(self) -> list[Value]:
        return self.args + [v for block in self.blocks for v in block.captures()]

    @property
    def has_effect(self) -> bool:
        return self.prim.has_effect(self) or any(o.has_effect for b in self.blocks for o in b.ops)

    def flows(self) -> Iterator[tuple[Value, Sequence[Value]]]:
        """Each value that this op defines, with those its contents come from."""
        return ((result, self.args) for result in self.results)

    def controls(self) -> Sequence[Value]:
        """What the op needs in order to run at all, whichever of its results are wanted."""
        return self.args

    def prune(self, live: set[Value]) -> None:
        """Drop the results not in `live`, where the op allows that."""


class Primitive:
    """An op's type rule, meaning and derivative. Declaring a subclass instance registers it.

    To be compiled it needs one of: a rule in `ad.lower`, a `kernel`, or a `decompose` method.
    Otherwise the kernel calls `evaluate` on the host, which suits LAPACK-sized work.
    """

    #: It cannot fail, so it may run where the program would not have run it.
    speculatable = True
    #: Repeating it on the same arguments gives the same results and has no further effect.
    pure = True
    #: Its name in `codegen.kernels.table.KERNELS`; the op's attributes are the kernel's options.
    kernel: str | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        if PRIMITIVES.setdefault(name, self) is not self:
            raise ValueError(f"there is a primitive called {name!r} already")

    def __repr__(self) -> str:
        return self.name

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **attrs: Any) -> Any: ...

    def infer(self, *args: Any, **attrs: Any) -> Any:
        """The `Type` of the result, or a list of them."""
        raise NotImplementedError

    def evaluate(self, *args: Any, **attrs: Any) -> Any:
        """The result in NumPy, or a tuple of them."""
        raise NotImplementedError

    def simplify(self, *args: Any, **attrs: Any) -> Any:
        """A simpler equivalent of the single result, or None."""
        return None

    def has_effect(self, op: Op) -> bool:
        """Whether the op must run, and in order, even if its results are unused."""
        return False

    def passes_derivative(self, op: Op) -> bool:
        """False if the op's results are constant as far as derivatives go."""
        return True

    def varies_with(self, op: Op) -> Sequence[Value] | None:
        """The only arguments whose derivatives matter, if there are others."""
        return None

    def jvp(self, op: Op, tangents: list[Any]) -> Any:
        """The results' tangents, given the arguments'. None stands for zero."""
        raise NotImplementedError

    def has_vjp(self, op: Op, active: list[bool]) -> bool:
        """Whether `vjp` applies when the `active` arguments vary."""
        return False

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        """The cotangent of each leading argument: a value, a `Scatter`, or None."""
        raise NotImplementedError

    def decompose(self, *args: Any, **attrs: Any) -> Any:
        """The results in simpler ops, once differentiation is over; None keeps the op."""
        return None

    def samples(self, rng: np.random.Generator) -> Iterator[tuple[Any, list[np.ndarray]]]:
        """Test cases: a function of IR values that uses this op, and arguments for it."""
        return iter(())
