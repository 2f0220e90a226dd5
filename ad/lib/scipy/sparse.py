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
    """With `is_matrix`, `*` is the matrix product, as in SciPy's older classes.

    Where SciPy drops zeros we keep them, for they have derivatives. `stored`, if it is not None,
    says which entries SciPy has: the others do not turn an infinity into NaN.
    """

    ndim = 2

    def __init__(
        self,
        row: Any,
        col: Any,
        data: Any,
        shape: Any,
        is_matrix: bool,
        stored: Any = None,
        is_outside: bool = True,
    ) -> None:
        self._row, self._col, self._data, self._stored = row, col, data, stored
        self._shape, self._is_matrix, self._is_outside = shape, is_matrix, is_outside

    shape = property(lambda self: self._shape)
    dtype = property(lambda self: self._data.dtype)

    def _holding(self, data: Any) -> Sparse:
        return Sparse(self._row, self._col, data, self.shape, self._is_matrix, self._stored, False)

    def transpose(self) -> Sparse:
        shared = self._is_matrix, self._stored, self._is_outside
        return Sparse(self._col, self._row, self._data, self.shape[::-1], *shared)

    def _times(self, factors: Any) -> Any:
        """The entries times `factors`, whose last axis runs over them."""
        if self._stored is None or np.asarray(factors).dtype.kind not in "fc":
            return self._data * factors
        return self._data * np.where(self._stored | np.isfinite(factors), factors, 0)

    @property
    def T(self) -> Sparse:
        return self.transpose()

    def copy(self) -> Sparse:
        return self._holding(self._data.copy())

    def tocsr(self, copy: bool = False) -> Sparse:
        return self.copy() if static(copy) else self

    tocsc = tocoo = tocsr

    def dot(self, other: Any) -> Any:
        if isinstance(other, Sparse):
            raise _unsupported("The product with another")
        other = np.asarray(other)
        if other.ndim == 0:
            return self * other
        if other.ndim > 2:
            raise _unsupported("The product with a stack of matrices")
        if len(other) != self.shape[1]:
            raise ValueError("dimension mismatch")
        terms = self._times(other[self._col].T).T
        result = np.zeros((self.shape[0], *other.shape[1:]), terms.dtype)
        np.add.at(result, self._row, terms)
        return result

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, Sparse) and np.ndim(other) == 0:
            raise ValueError("Scalar operands are not allowed, use '*' instead")
        return self.dot(other)

    def __rmatmul__(self, other: Any) -> Any:
        return (self.T @ np.asarray(other).T).T

    def _scales(self, other: Any) -> bool:
        if not isinstance(other, Sparse) and np.ndim(other) == 0:
            return True
        if not self._is_matrix:
            raise _unsupported("The elementwise product")
        return False

    def __mul__(self, other: Any) -> Any:
        if not self._scales(other):
            return self @ other
        scaled = self._data * other
        return self._holding(
            scaled if self._stored is None else self._times(np.asarray(other, scaled.dtype))
        )

    def __imul__(self, other: Any) -> Any:
        if isinstance(other, Sparse) or np.ndim(other):
            return self * other
        if self._is_outside:
            raise TraceError(
                "A sparse matrix from outside cannot be changed in place.", "Write `a = a * x`."
            )
        np.copyto(self._data, (self * other)._data)
        return self

    def __itruediv__(self, number: Any) -> Any:
        return self.__imul__(1.0 / number)

    def __rmul__(self, other: Any) -> Any:
        return self * other if self._scales(other) else other @ self

    def __truediv__(self, number: Any) -> Sparse:
        if isinstance(number, Sparse) or np.ndim(number):
            raise _unsupported("The elementwise quotient")
        return self._holding(self._data.astype(np.result_type(self._data, float))) * (1 / number)

    def __neg__(self) -> Sparse:
        return self._holding(-self._data)

    def __add__(self, other: Any) -> Sparse:
        if not isinstance(other, Sparse):
            raise _unsupported("Adding an array to the entries")
        if other.shape != self.shape:
            raise ValueError("inconsistent shapes")
        return _joined([self, other], self.shape, self._is_matrix)

    def __sub__(self, other: Any) -> Sparse:
        if not isinstance(other, Sparse):
            raise _unsupported("Subtracting an array from the entries")
        return self + -other._holding(other._data.astype(np.result_type(self._data, other._data)))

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
        stored = None if self._stored is None else self._stored[kept]
        entries = row[kept], self._col[kept], self._data[kept]
        return Sparse(*entries, shape, self._is_matrix, stored, False)

    def __getitem__(self, index: Any) -> Sparse:
        if not isinstance(index, tuple):
            return self._rows(index)
        rows, cols = index
        if not isinstance(rows, slice) and not isinstance(cols, slice):
            if np.ndim(rows) != 2 or np.shape(rows)[1] != 1 or np.size(cols) != np.shape(cols)[-1]:
                raise _unsupported("Picking single entries")
            rows, cols = np.ravel(rows), np.ravel(cols)
        return self._rows(rows).T._rows(cols).T

    def diagonal(self, k: int = 0) -> Any:
        found, zero = np.zeros(self.shape[0], self.dtype), self.dtype.type(0)
        np.add.at(found, self._row, np.where(self._row + k == self._col, self._data, zero))
        return found[max(-k, 0) : max(self.shape[1] - k, 0)]

    def toarray(self) -> Any:
        dense = np.zeros(self.shape, self.dtype)
        np.add.at(dense, (self._row, self._col), self._data)
        return dense

    def __getattr__(self, name: str) -> Any:
        raise _unsupported(f"`.{name}`")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise _unsupported(f"Setting `.{name}`")
        object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        raise _unsupported("A comparison")

    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__

    def __bool__(self) -> bool:
        raise _unsupported("The truth value")


def _joined(parts: list[Sparse], shape: Any, is_matrix: bool) -> Sparse:
    """A sum. SciPy drops its zeros."""
    row, col, data = map(np.concatenate, zip(*[(x._row, x._col, x._data) for x in parts]))
    return Sparse(row, col, data, shape, is_matrix, data != 0, False)


def _entries(source: Any, shape: Any) -> tuple[Any, ...]:
    if isinstance(source, Sparse):
        return source._row, source._col, source._data, source.shape, source._stored
    if not isinstance(source, tuple):
        dense = np.asarray(source)
        if dense.ndim != 2:
            raise _unsupported("Any rank but 2")
        places = np.indices(dense.shape)  # A zero has a derivative too.
        return places[0].ravel(), places[1].ravel(), dense.ravel(), dense.shape, dense.ravel() != 0
    if len(source) != 2 or np.ndim(source[0]) != 1:
        raise _unsupported("This way to give the entries")
    data, (row, col) = np.asarray(source[0]), source[1]
    row, col = np.array(row, int), np.array(col, int)
    if not len(data) == len(row) == len(col):
        raise ValueError("all index and data arrays must have the same length")
    shape = (int(row.max()) + 1, int(col.max()) + 1) if shape is None else tuple(shape)
    if np.any((row < 0) | (row >= shape[0]) | (col < 0) | (col >= shape[1])):
        raise ValueError("an index is outside the matrix")
    return row, col, data, shape, None


def _constructor(layout: str, kind: str) -> None:
    is_matrix = kind == "matrix"
    fixed = {"coo": (0, 1), "csr": (0,), "csc": (1,)}[layout]  # `shape` may pad the other axis.

    @implements(f"scipy.sparse.{layout}_{kind}")
    @never_fold
    def make(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Sparse:
        row, col, data, found, stored = _entries(arg1, shape)
        if shape is not None:
            for k in (0, 1):
                if shape[k] < found[k] or (k in fixed and shape[k] != found[k]):
                    raise ValueError("inconsistent shapes")
            found = tuple(shape)
        return Sparse(row, col, np.array(data, dtype), found, is_matrix, stored, False)


def _diagonals(diagonals: Any, offsets: Any, shape: Any, dtype: Any, is_matrix: bool) -> Sparse:
    if np.ndim(offsets) == 0:
        if np.ndim(diagonals) > 1:
            raise ValueError("Different number of diagonals and offsets.")
        diagonals, offsets = [np.ravel(diagonals)], [offsets]
    count = static(len(offsets))
    if len(diagonals) != count:
        raise ValueError("Different number of diagonals and offsets.")
    if np.any(np.triu(np.equal.outer(offsets, offsets), 1)):
        raise ValueError("offset array contains duplicates")
    lines = [np.ravel(diagonals[k]) for k in tuple(range(count))]
    if dtype is ...:
        dtype = np.result_type(*[x.dtype if x.dtype.kind in "fc" else float for x in lines])
    dtype = np.result_type(*lines) if dtype is None else dtype
    shape = (len(lines[0]) + abs(int(offsets[0])),) * 2 if shape is None else tuple(shape)
    parts = []
    for k in tuple(range(count)):
        top, left = max(-int(offsets[k]), 0), max(int(offsets[k]), 0)
        length, given = min(shape[0] - top, shape[1] - left), lines[k].astype(dtype)
        if length < 0 or (len(given) != 1 and len(given) < length):
            raise ValueError("an offset or the length of a diagonal does not suit the shape")
        steps = np.arange(length)
        data = np.full(length, given[0]) if len(given) == 1 else given[steps]
        parts.append(Sparse(steps + top, steps + left, data, shape, is_matrix))
    return _joined(parts, shape, is_matrix)


@implements("scipy.sparse.diags")
@never_fold
def diags(
    diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = ...
) -> Sparse:
    return _diagonals(diagonals, offsets, shape, dtype, True)


@implements("scipy.sparse.diags_array")
@never_fold
def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: Any = 0,
    shape: Any = None,
    format: Any = None,
    dtype: Any = ...,
) -> Sparse:
    return _diagonals(diagonals, offsets, shape, dtype, False)


@implements("scipy.sparse.eye")
@never_fold
def eye(m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None) -> Sparse:
    return _diagonals(1.0, k, (m, m if n is None else n), dtype, True)


@implements("scipy.sparse.eye_array")
@never_fold
def eye_array(
    m: Any, n: Any = None, *, k: Any = 0, dtype: Any = float, format: Any = None
) -> Sparse:
    return _diagonals(1.0, k, (m, m if n is None else n), dtype, False)


@implements("scipy.sparse.identity")
@never_fold
def identity(n: Any, dtype: Any = "d", format: Any = None) -> Sparse:
    return eye(n, dtype=dtype)


for _layout in ("coo", "csr", "csc"):
    _constructor(_layout, "matrix")
    _constructor(_layout, "array")


implements("scipy.sparse.issparse")(intrinsic(lambda x: isinstance(x, Sparse)))
implements("scipy.sparse.isspmatrix")(lambda x: isinstance(x, Sparse) and x._is_matrix)


@intrinsic
def _solved(*arrays: Any) -> Any:
    return fresh(sparse_solve(*map(to_value, arrays)))


@implements("scipy.sparse.linalg.spsolve")
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    (row, col, data, shape, _), b = _entries(A, None), np.asarray(b)
    if shape != (len(b), len(b)):
        raise ValueError("the matrix must be square, and as long as the right-hand side")
    if b.ndim not in (1, 2):
        raise ValueError("the right-hand side must be a vector or a matrix")
    dtype = np.result_type(np.result_type(data, np.float32), b)
    if dtype.kind == "c":
        raise _unsupported("Solving a complex system")
    x = _solved(data.astype(dtype), b.reshape(len(b), -1).astype(dtype), row, col)
    return x[:, 0] if static(x.shape[1] == 1) else x
