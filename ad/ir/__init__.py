"""The typed SSA IR, with its builder, verifier, printer and evaluator.

Of `ad` it imports only `ad.errors`.
"""

from ad.ir.analysis import eliminate_dead_code
from ad.ir.builder import (
    FALSE,
    TRUE,
    as_size,
    as_value,
    at_line,
    bind,
    building,
    constant,
    keeping_line,
    made_by,
    parameter,
    recording,
    state,
    undefined,
)
from ad.ir.control import FOREVER, Cond, Loop, Step, cond, loop, unpack
from ad.ir.core import BOOL, FLOAT, INT, PRIMITIVES, Block, Op, Shape, Size, Type, Value, walk
from ad.ir.evaluator import evaluate
from ad.ir.function import Function, callee, functions_in
from ad.ir.primitive import MultiPrimitive, Primitive, dim
from ad.ir.printer import show
from ad.ir.verifier import verify

__all__ = [
    "BOOL", "FALSE", "FLOAT", "FOREVER", "INT", "PRIMITIVES", "TRUE", "Block", "Cond", "Function",
    "Loop", "MultiPrimitive", "Op", "Primitive", "Shape", "Size", "Step", "Type", "Value",
    "as_size", "as_value", "at_line", "bind", "building", "callee", "cond", "constant", "dim",
    "eliminate_dead_code", "evaluate", "functions_in", "keeping_line", "loop", "made_by",
    "parameter", "recording", "show", "state", "undefined", "unpack", "verify", "walk",
]  # fmt: skip
