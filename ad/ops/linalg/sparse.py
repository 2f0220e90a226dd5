"""Sparse linear systems, solved by SciPy and differentiated by the formula."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from ad.ir import Op, Primitive, Type, Value, constant
from ad.ops.elementwise import mul0
from ad.ops.indexing import Samples, read, spread, write, zeros_like
from ad.ops.linalg.triangular import rows_at


class _SparseSolve(Primitive):
    """The matrix `x` such that `A @ x = b`, where `A` adds up `data` at `row` and `col`."""

    def infer(self, data: Value, b: Value, row: Value, col: Value) -> Type:
        return Type(b.dtype, b.shape)

    def evaluate(self, data: Any, b: Any, row: Any, col: Any) -> Any:
        sparse = importlib.import_module("scipy.sparse")  # It is slow to import.
        matrix = sparse.csc_array((data, (row, col)), (len(b), len(b)))
        return sparse.linalg.spsolve(matrix, b).reshape(b.shape)

    def jvp(self, op: Op, tangents: list[Any]) -> Value:
        (data, b, row, col), (moves, db) = op.args, tangents[:2]
        if moves is not None:
            shape = (*data.shape, b.shape[1])
            terms = mul0(spread(moves, [1], shape), read(op.result, rows_at(col, shape)))
            moved = write(zeros_like(b), rows_at(row, shape), -terms, "add")
            db = moved if db is None else db + moved
        return self(data, db, row, col)

    def has_vjp(self, op: Op, active: list[bool]) -> bool:
        return not active[0]

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        data, _, row, col = op.args
        return [None, self(data, cotangents[0], col, row), None, None]

    def samples(self, rng: np.random.Generator) -> Samples:
        def solved(data: Value, b: Value) -> Value:
            return self(data, b, constant(np.array([0, 1, 0, 1])), constant(np.array([0, 1, 1, 1])))

        yield solved, [rng.uniform(1, 2, 4), rng.normal(size=(2, 3))]


sparse_solve = _SparseSolve("sparse_solve")
