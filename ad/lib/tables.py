"""Stand-ins for data that is several plain arrays: structured arrays and sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.trace.registry import implements, native


@implements("<fields>")
class Fields:
    """A structured array, or one of its records."""

    def __init__(self, columns: dict[str, Any]) -> None:
        self._columns = columns

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self._columns[index]
        parts = list(self._columns.values())
        if np.ndim(parts[0]) == 0:
            return parts[index]
        return Fields({name: column[index] for name, column in self._columns.items()})

    def __setitem__(self, name: str, value: Any) -> None:
        self._columns[name][...] = value

    def __len__(self) -> int:
        first = list(self._columns.values())[0]
        return len(first) if np.ndim(first) else len(self._columns)

    def __iter__(self) -> Any:
        return (self[k] for k in range(len(self)))


@implements("<sparse>")
class Sparse:
    """A SciPy sparse matrix, for products with dense arrays."""

    def __init__(self, row: Any, col: Any, data: Any, shape: tuple[int, int]) -> None:
        self._row, self._col, self._data, self.shape = row, col, data, shape

    @property
    def T(self) -> Sparse:
        return Sparse(self._col, self._row, self._data, self.shape[::-1])

    def dot(self, other: Any) -> Any:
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

    def toarray(self) -> Any:
        dense = np.zeros(self.shape, self._data.dtype)
        np.add.at(dense, (self._row, self._col), self._data)
        return dense

    def __getattr__(self, name: str) -> Any:
        raise _unsupported(name)


@native
def _unsupported(name: str) -> TraceError:
    return TraceError(f"`.{name}` of a sparse matrix is not supported.", "Use `@` or `.toarray()`.")
