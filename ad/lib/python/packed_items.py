"""The dicts and tuples in a packed list, where their keys or lengths differ from item to item.

They can be read. Anything else is refused, which has the list traced again with its items apart.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

from ad.errors import TraceError
from ad.trace.registry import intrinsic
from ad.trace.values.objects import Exportable
from ad.trace.values.tracers import Proxy


@intrinsic
def _refuse(*args: Any) -> NoReturn:
    raise TraceError("An item of a packed list can only be read.", "Copy it outside the function.")


class PackedTuple(Proxy, Exportable):
    stands_for: type = tuple
    _members: list[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, x: Any) -> bool:
        return x in self._members

    def __getitem__(self, index: Any) -> Any:
        return _refuse() if isinstance(index, slice) else self._members[index]

    exported = __getattr__ = _refuse


for _name in """eq ne lt le gt ge add radd mul rmul or ror ior setitem delitem hash repr format
    reversed copy deepcopy""".split():
    setattr(PackedTuple, f"__{_name}__", _refuse)


class PackedDict(PackedTuple):
    """`_members` are its keys."""

    stands_for = dict
    _values: list[Any]

    def keys(self) -> _View:
        return _View(self._members)

    def values(self) -> _View:
        return _View(self._values)

    def items(self) -> _View:
        return _View(self._members, self._values)

    def get(self, key: Any, default: Any = None) -> Any:
        for known, value in zip(self._members, self._values):
            if known == key:
                return value
        return default

    def __getitem__(self, key: Any) -> Any:
        if key not in self._members:
            raise KeyError(key)
        return self._values[self._members.index(key)]


class _View(PackedTuple):
    stands_for = type(vars(object).values())

    def __init__(self, members: list[Any], values: list[Any] | None = None) -> None:
        self._members, self._values = members, values

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members) if self._values is None else zip(self._members, self._values)

    __contains__ = __getitem__ = __sub__ = __rsub__ = __and__ = __rand__ = __xor__ = _refuse
