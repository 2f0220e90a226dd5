"""SciPy's sparse matrices, whatever their format, as entries that add up where they coincide."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.lib.convert import fresh, to_value
from ad.ops.linalg.sparse import sparse_solve
from ad.trace.registry import implements, intrinsic, never_fold
from ad.trace.values.specialise import static


@intrinsic
def _unsupported(what: str) -> TraceError:
    return TraceError(f"{what} of a sparse matrix is not supported.", "Use `@` or `.toarray()`.")


class Sparse:
    """With `is_matrix`, `*` is the matrix product, as in SciPy's older classes."""

    ndim = 2

    def __init__(self, row: Any, col: Any, data: Any, shape: Any, is_matrix: bool) -> None:
        self._row, self._col, self._data = row, col, data
        self.shape, self.dtype, self._is_matrix = shape, data.dtype, is_matrix

    def _holding(self, data: Any) -> Sparse:
        return Sparse(self._row, self._col, data, self.shape, self._is_matrix)

    def transpose(self) -> Sparse:
        return Sparse(self._col, self._row, self._data, self.shape[::-1], self._is_matrix)

    @property
    def T(self) -> Sparse:
        return self.transpose()

    def copy(self) -> Sparse:
        return self._holding(self._data.copy())

    tocsr = tocsc = tocoo = copy

    def dot(self, other: Any) -> Any:
        if isinstance(other, Sparse):
            raise _unsupported("The product with another")
        other = np.asarray(other)
        if len(other) != self.shape[1]:
            raise ValueError("dimension mismatch")
        terms = (self._data * other[self._col].T).T
        result = np.zeros((self.shape[0], *other.shape[1:]), terms.dtype)
        np.add.at(result, self._row, terms)
        return result

    __matmul__ = dot

    def __rmatmul__(self, other: Any) -> Any:
        return self.T.dot(np.asarray(other).T).T

    def _scales(self, other: Any) -> bool:
        if not isinstance(other, Sparse) and np.ndim(other) == 0:
            return True
        if not self._is_matrix:
            raise _unsupported("The elementwise product")
        return False

    def __mul__(self, other: Any) -> Any:
        return self._holding(self._data * other) if self._scales(other) else self @ other

    def __rmul__(self, other: Any) -> Any:
        return self * other if self._scales(other) else other @ self

    def __truediv__(self, number: Any) -> Sparse:
        return self * (1 / float(number))

    def __neg__(self) -> Sparse:
        return self._holding(-self._data)

    def __add__(self, other: Any) -> Sparse:
        if not isinstance(other, Sparse):
            raise _unsupported("Adding an array to the entries")
        if other.shape != self.shape:
            raise ValueError("inconsistent shapes")
        return _joined([self, other], self.shape, self._is_matrix)

    def __sub__(self, other: Any) -> Sparse:
        return self + -other

    def _rows(self, index: Any) -> Sparse:
        chosen = np.arange(self.shape[0])[index]
        if chosen.ndim != 1:
            raise _unsupported("Such an index")
        place = np.full(self.shape[0], -1)
        place[chosen] = np.arange(len(chosen))
        if np.count_nonzero(place >= 0) != len(chosen):
            raise NotImplementedError("when compiled, a sparse matrix takes no repeated index")
        row, shape = place[self._row], (len(chosen), self.shape[1])
        kept = np.flatnonzero(row >= 0)
        return Sparse(row[kept], self._col[kept], self._data[kept], shape, self._is_matrix)

    def __getitem__(self, index: Any) -> Sparse:
        if not isinstance(index, tuple):
            return self._rows(index)
        rows, cols = index
        if not isinstance(rows, slice) and not isinstance(cols, slice):
            if np.ndim(rows) != 2 or np.shape(rows)[1] != 1 or np.size(cols) != np.shape(cols)[-1]:
                raise _unsupported("Picking single entries")
            rows, cols = np.ravel(rows), np.ravel(cols)
        return self._rows(rows).T._rows(cols).T

    def diagonal(self) -> Any:
        found = np.zeros(max(self.shape), self.dtype)
        np.add.at(found, self._row, np.where(self._row == self._col, self._data, 0))
        return found[: min(self.shape)]

    def toarray(self) -> Any:
        dense = np.zeros(self.shape, self.dtype)
        np.add.at(dense, (self._row, self._col), self._data)
        return dense

    def __getattr__(self, name: str) -> Any:
        raise _unsupported(f"`.{name}`")


def _joined(parts: list[Sparse], shape: Any, is_matrix: bool) -> Sparse:
    row, col, data = map(np.concatenate, zip(*[(x._row, x._col, x._data) for x in parts]))
    return Sparse(row, col, data, shape, is_matrix)


def _entries(source: Any, shape: Any) -> tuple[Any, Any, Any, Any]:
    if isinstance(source, Sparse):
        return source._row, source._col, source._data, source.shape
    if not isinstance(source, tuple):
        dense = np.atleast_2d(source)
        places = np.indices(dense.shape)  # A zero has a derivative too.
        return places[0].ravel(), places[1].ravel(), dense.ravel(), dense.shape
    if len(source) != 2 or np.ndim(source[0]) != 1:
        raise _unsupported("This way to give the entries")
    data, (row, col) = np.asarray(source[0]), source[1]
    row, col = np.array(row, int), np.array(col, int)
    shape = (int(row.max()) + 1, int(col.max()) + 1) if shape is None else tuple(shape)
    if np.any((row < 0) | (row >= shape[0]) | (col < 0) | (col >= shape[1])):
        raise ValueError("an index is outside the matrix")
    return row, col, data, shape


def _constructors(kind: str, is_matrix: bool) -> None:
    @implements(*(f"scipy.sparse.{layout}_{kind}" for layout in ("coo", "csr", "csc")))
    @never_fold
    def make(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Sparse:
        row, col, data, shape = _entries(arg1, shape)
        return Sparse(row, col, np.array(data, dtype), shape, is_matrix)

    @implements("scipy.sparse.diags" if is_matrix else "scipy.sparse.diags_array")
    @never_fold
    def diags(
        diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
    ) -> Sparse:
        if np.ndim(offsets) == 0:
            diagonals, offsets = [np.ravel(diagonals)], [offsets]
        if shape is None:
            shape = (np.size(diagonals[0]) + abs(offsets[0]),) * 2
        parts = []
        for k in tuple(range(static(len(offsets)))):
            top, left = max(-offsets[k], 0), max(offsets[k], 0)
            steps = np.arange(min(shape[0] - top, shape[1] - left))
            given = np.ravel(np.asarray(diagonals[k], float if dtype is None else dtype))
            data = np.full(len(steps), given[0]) if len(given) == 1 else given[steps]
            parts.append(Sparse(steps + top, steps + left, data, shape, is_matrix))
        return _joined(parts, tuple(shape), is_matrix)

    @implements("scipy.sparse.eye" if is_matrix else "scipy.sparse.eye_array")
    @never_fold
    def eye(m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None) -> Sparse:
        return diags(1, k, (m, m if n is None else n), dtype=dtype)

    if is_matrix:
        implements("scipy.sparse.identity")(
            never_fold(lambda n, dtype=float, format=None: eye(n, dtype=dtype))
        )


_constructors("matrix", True)
_constructors("array", False)


implements("scipy.sparse.issparse")(intrinsic(lambda x: isinstance(x, Sparse)))
implements("scipy.sparse.isspmatrix")(lambda x: isinstance(x, Sparse) and x._is_matrix)


@intrinsic
def _solved(*arrays: Any) -> Any:
    return fresh(sparse_solve(*map(to_value, arrays)))


@implements("scipy.sparse.linalg.spsolve")
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    (row, col, data, shape), b = _entries(A, None), np.asarray(b)
    if shape != (len(b), len(b)):
        raise ValueError("the matrix must be square, and as long as the right-hand side")
    dtype = np.result_type(data, b, np.float32)
    x = _solved(data.astype(dtype), b.reshape(len(b), -1).astype(dtype), row, col)
    return x[:, 0] if static(x.shape[1] == 1) else x
