"""Structured arrays, as one plain array for each field."""

from __future__ import annotations

from typing import Any

import numpy as np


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
