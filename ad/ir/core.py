"""The typed SSA IR: values, ops and blocks. `docs/ir.md` has its grammar and invariants.

A value's shape holds ints and int64 scalar values; the latter are the `?` dimensions. Two sizes are
known to be equal when they are the same object. Ops never broadcast or promote, except that an
elementwise op takes scalars beside arrays.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ad.errors import Line

if TYPE_CHECKING:
    from ad.ir.primitive import Primitive

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
#: Every primitive, by name. This is how code refers to an op that is declared in a layer above it.
PRIMITIVES: dict[str, Primitive] = {}
Size: TypeAlias = "int | Value"
Shape: TypeAlias = "tuple[Size, ...]"
_serials = itertools.count()


class Type(NamedTuple):
    """What a primitive returns. A size of None is found at run time, and read by a `dim` op."""

    dtype: np.dtype
    shape: tuple[Size | None, ...] = ()


def _unary(name: str) -> Callable[[Value], Value]:
    return lambda self: PRIMITIVES[name](self)


def _binary(name: str, reflected: bool = False) -> Callable[[Value, Value | float], Value]:
    if reflected:
        return lambda self, other: PRIMITIVES[name](other, self)
    return lambda self, other: PRIMITIVES[name](self, other)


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
        #: Whether a `write`, a `resize` or a loop has been built that may take over its memory. It
        #: is a hint against moving reads later, which would force a copy. Results never depend on
        #: it, because lowering finds last uses for itself.
        self.overwritten = False
        self.form: Any = None  # Cache for `ad.ops.bounds`.

    def note_overwritten(self) -> None:
        """A constant number is shared by all programs, and has no memory to keep alive."""
        self.overwritten = self.const is None or bool(self.shape)

    def redefine(self, op: Op) -> None:
        """Make it a result of `op`, which computes the same, and comes after all ops so far."""
        self.op, self.serial = op, next(_serials)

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

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", True)
    __mod__, __rmod__ = _binary("remainder"), _binary("remainder", True)
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)
    __and__, __or__ = _binary("bitwise_and"), _binary("bitwise_or")
    __neg__, __invert__ = _unary("negative"), _unary("invert")
    __pow__, __matmul__ = _binary("power"), _binary("matmul")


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
        return walk(self.ops)

    def captures(self) -> list[Value]:
        """The values of outer blocks that are used here, in order of first use."""
        used = dict.fromkeys([v for op in self.ops for v in op.inputs()] + self.results)
        return [v for v in used if v.block is not self and v.const is None]


class Op:
    """One application of a primitive. `Loop` and `Cond` are the ops that hold blocks."""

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

    def captures(self) -> list[Value]:
        """The outer values that its blocks use."""
        return list(dict.fromkeys(v for block in self.blocks for v in block.captures()))

    def inputs(self) -> list[Value]:
        return self.args + self.captures() if self.blocks else list(self.args)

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


def walk(ops: Iterable[Op]) -> Iterator[Op]:
    """Every op, nested ones included, in program order."""
    for op in ops:
        yield op
        for block in op.blocks:
            yield from walk(block.ops)
