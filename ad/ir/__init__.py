"""The typed SSA IR."""

from ad.ir.analysis import eliminate_dead_code
from ad.ir.builder import (
    FALSE,
    TRUE,
    as_size,
    as_value,
    bind,
    building,
    constant,
    made_by,
    parameter,
    state,
    undefined,
)
from ad.ir.control import FOREVER, Cond, Loop, Step, cond, loop
from ad.ir.core import BOOL, FLOAT, INT, PRIMITIVES, Block, Op, Primitive, Shape, Size, Type, Value
from ad.ir.evaluator import evaluate
from ad.ir.printer import show
from ad.ir.verifier import verify

__all__ = [
    "BOOL", "FALSE", "FLOAT", "FOREVER", "INT", "PRIMITIVES", "TRUE",
    "Block", "Cond", "Loop", "Op", "Primitive", "Shape", "Size", "Step", "Type", "Value",
    "as_size", "as_value", "bind", "building", "cond", "constant", "eliminate_dead_code",
    "evaluate", "loop", "made_by", "parameter", "show", "state", "undefined", "verify",
]  # fmt: skip
