"""Everything that a function reaches outside itself: arguments, globals, cells and attributes.

The trace never touches an outside object. It works on a proxy, and each read adds a guard, which
fetches the same thing on a later call and either checks it or passes it to the kernel.
"""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
from collections import deque
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ad.trace.context import Context, Restart
from ad.trace.guards.inputs import Inputs
from ad.trace.guards.records import filled
from ad.trace.hooks import hooks
from ad.trace.journal import MISSING, SEQUENCES, WHOLE, Poison, attribute_names, peek, poke
from ad.trace.python.source import source_of
from ad.trace.registry import dispatch, is_foreign, is_ours, lookup
from ad.trace.values.functions import Closure, Transformed
from ad.trace.values.merge_types import Number, Rows
from ad.trace.values.objects import empty_like, is_holder, is_record
from ad.trace.values.packing import layout_of
from ad.trace.values.tracers import WEAK_DTYPES, Array, adopt, is_supported

LONG_LIST = 16  # A longer list of like items is packed into a few inputs.
_ATOMS = str, bytes, range, np.dtype, frozenset, np.bool_


class Access(enum.Enum):
    """How the keys of an object are reached."""

    ITEM = enum.auto()
    ATTRIBUTE = enum.auto()
    WHOLE = enum.auto()


@dataclasses.dataclass
class Shadow:
    """`holder` is the proxy for the mutable object `real`, which the guards call `name`."""

    name: str
    holder: Any
    real: Any
    access: Access
    #: What its keys held on entry.
    loaded: dict[Any, Any] = dataclasses.field(default_factory=dict)
    is_complete: bool = False
    #: The class, if `real` is the namespace of one.
    owner: type | None = None


def _is_literal(x: Any, kinds: tuple[type, ...] = (bool, int, float, str)) -> bool:
    if type(x) is tuple:
        return all(_is_literal(item, kinds) for item in x)
    return x is None or type(x) in kinds


class Outside(Inputs):
    """The proxies of one trace."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.constants["attribute_names"] = attribute_names
        self.shadows: list[Shadow] = []
        self.copied: dict[str, bool] = {}  # Packed lists of records, and whether those are mutable.
        self.has_class_writes = False
        self._known: dict[int, tuple[str, Any, Any]] = {}
        self._alive: list[Any] = []

    def lift(self, x: Any, template: str, parent: str = "", fixed: bool = False) -> Any:
        """The proxy for `x`. With `fixed`, ints in it are settings rather than data."""
        if x is None or isinstance(x, (bool, ModuleType, type)) or x is Ellipsis:
            self.require(f"{filled(template, parent)} is {self.constant(x)}", reads=parent)
            return x
        name = self.fetch(template, parent)
        self.objects[name] = x
        if isinstance(x, _ATOMS) or (fixed and _is_literal(x, (bool, int, str))):
            self.require_equal(name, x)
            return x
        if type(x) in WEAK_DTYPES or (isinstance(x, np.generic) and is_supported(x.dtype)):
            return self.number(x, name)
        if isinstance(x, tuple):
            self.require(f"type({name}) is {self.constant(type(x))} and len({name}) == {len(x)}")
            items = [self.lift(item, f"{{}}[{k}]", name, fixed) for k, item in enumerate(x)]
            return tuple.__new__(type(x), items)
        if self._known.get(id(x), [""])[0]:
            first, _, lifted = self._known[id(x)]
            if not isinstance(lifted, Closure) or lifted.real.__closure__:
                self.require(f"{name} is {first}")
                return lifted
        return self._object(x, name)

    def _remember(self, x: Any, name: str, lifted: Any) -> Any:
        self._known[id(x)] = name, x, lifted
        self.sources[id(lifted)] = name
        self._alive.append(lifted)  # Were it freed, a new object could inherit its id and its name.
        return lifted

    def _object(self, x: Any, name: str) -> Any:
        cls = type(x)
        if cls in (np.ndarray, np.memmap) and is_supported(x.dtype):
            return self._remember(x, name, self.array(x, name))
        if cls is FunctionType and not (is_foreign(x) or is_ours(x) or lookup(x)):
            code, namespace = self.constant(x.__code__), self.constant(x.__globals__)
            self.require(f"{name}.__code__ is {code} and {name}.__globals__ is {namespace}", name)
            return self._remember(x, name, self.closure(x, name))
        if isinstance(x, (FunctionType, np.ufunc)) or lookup(x):
            self.require(f"{name} is {self.constant(x)} or {name} == {self.constant(x)}")
            return x
        self.require(f"type({name}) is {self.constant(cls)}")
        if cls is MethodType:
            return MethodType(
                self.lift(x.__func__, "{}.__func__", name),
                self.lift(x.__self__, "{}.__self__", name),
            )
        if cls in (slice, functools.partial):
            fields = ("start", "stop", "step") if cls is slice else ("func", "args", "keywords")
            a, b, c = (self.lift(getattr(x, field), "{}." + field, name) for field in fields)
            return slice(a, b, c) if cls is slice else functools.partial(a, *b, **c)
        if isinstance(x, (complex, np.complexfloating)) or (
            cls is np.ndarray and x.dtype.kind == "c"
        ):
            parts = [self.lift(getattr(x, part), "{}." + part, name) for part in ("real", "imag")]
            for part in parts:
                if isinstance(part, Array) and not part.path:
                    self.follow_layout(part.box, x, name)
            made = dispatch(hooks.make_complex, *parts)
            return self._remember(x, name, made) if cls is np.ndarray else made
        if isinstance(x, Transformed):
            self.require(f"{name}.transform == {self.constant(x.transform)}")
            inner = self.lift(x.function, "{}.function", name)
            return self._remember(x, name, Transformed(inner, x.transform))
        if hasattr(cls, "py_func") or hasattr(x, "py_func") and is_foreign(cls):
            return self.lift(x.py_func, "{}.py_func", name)
        if cls is np.ndarray and x.dtype.names:
            self.require(f"{name}.dtype.names == {x.dtype.names}")
            columns = {key: self.lift(x[key], f"{{}}[{key!r}]", name) for key in x.dtype.names}
            return self._remember(x, name, dispatch(hooks.make_structured, columns))
        if cls.__module__.startswith("scipy.sparse") and hasattr(x, "tocoo") and x.ndim == 2:
            entries, source = x.tocoo(), self.fetch("{}.tocoo()", name)
            keys = "row", "col", "data", "shape"
            parts = [self.lift(getattr(entries, key), "{}." + key, source) for key in keys]
            parts.append(cls.__name__.endswith("_matrix"))
            return self._remember(x, name, dispatch(hooks.make_sparse, *parts))
        is_data = hasattr(cls, "__array__") and not lookup(cls.__call__)
        if is_data and (is_foreign(cls) or isinstance(x, np.ndarray)):
            kind = f"{x.dtype} arrays" if cls is np.ndarray else f"`{cls.__name__}` objects"
            if cls is np.ndarray:
                self.require(f"{name}.dtype == {self.constant(x.dtype)}")
            remedy = "Convert it first to a plain array of bool, int, float32 or float64."
            return Poison(f"{kind} have their own meaning, which is not supported.", remedy)
        if is_record(x):
            return self._shadow(x, name, empty_like(x), Access.ATTRIBUTE).holder
        if isinstance(x, (dict, *SEQUENCES)):
            if is_foreign(cls) or (isinstance(x, dict) and not getattr(x, "__dict__", None)):
                return self._container(x, name)
            remedy = "Use a plain list or dict, or a class that holds one."
            return Poison(f"The container class `{cls.__name__}` is not supported.", remedy)
        if not cls.__module__.startswith("numpy.random"):
            self.require(f"{name} is {self.constant(x)} or {name} == {self.constant(x)}")
        return self._remember(x, name, x)

    def _shadow(self, real: Any, name: str, holder: Any, access: Access) -> Shadow:
        shadow = Shadow(name, holder, real, access)
        self.shadows.append(shadow)
        self.context.journal.births[id(holder)] = 0, holder
        self.context.journal.fillers[id(holder)] = functools.partial(self._fill, shadow)
        self._remember(real, name, holder)
        return shadow

    def _container(self, x: Any, name: str) -> Any:
        shadow = self._shadow(
            x, name, empty_like(x), Access.ITEM if isinstance(x, dict) else Access.WHOLE
        )
        if isinstance(x, dict):
            self._fill(shadow, None)
            return shadow.holder
        items: Any = self._packed(x, name) if type(x) is list else None
        if isinstance(x, set):
            self.require(f"{name} == {self.constant(set(x))}", reads=name)
            items = tuple(x)
        elif items is None:
            self.require(
                f"len({name}) == {len(x)}"
                + isinstance(x, deque) * f" and {name}.maxlen == {getattr(x, 'maxlen', 0)}",
                reads=name,
            )
            items = tuple(self.lift(item, f"{{}}[{k}]", name) for k, item in enumerate(x))
        shadow.loaded[WHOLE], shadow.is_complete = items, True
        poke(shadow.holder, WHOLE, items)
        return shadow.holder

    def _packed(self, x: list[Any], name: str) -> Rows | None:
        path, context = self.paths[name], self.context
        is_short = len(x) <= (LONG_LIST if x and not is_holder(x[0]) else LONG_LIST // 2)
        if path in context.hints.unpacked or (
            is_short and context.history.should_specialise(path, len(x))
        ):
            return None
        try:
            layout = layout_of(x)
            examples = layout.columns(x)
        except (TypeError, OverflowError):
            return None
        if not examples:
            return None
        packed = self.fetch(f"{self.constant(layout.columns)}({{}})", name)
        self.paths[packed] = path + "[:]"
        columns = [
            self.array_parameter(c, self.fetch(f"{{}}[{k}]", packed)).value
            for k, c in enumerate(examples)
        ]
        rows = Rows(layout.spec(iter(columns)), columns)
        if not isinstance(rows.element, Number):
            self.copied[path] = rows.has_mutable_items
        return rows

    def unpack(self, only_mutable: bool = False) -> None:
        """Trace again with the items of lists apart, if any but numbers have been packed."""
        if paths := [path for path, mutable in self.copied.items() if mutable or not only_mutable]:
            self.context.hints.unpacked.update(paths)
            raise Restart

    def _fill(self, shadow: Shadow, key: Any) -> None:
        """Fetch a key of the real object on its first use, or with None all of them."""
        if shadow.is_complete or key in shadow.loaded:
            return
        real, name = shadow.real, shadow.name
        if key is None:
            listing = "attribute_names" if shadow.access is Access.ATTRIBUTE else "tuple"
            keys = attribute_names(real) if shadow.access is Access.ATTRIBUTE else tuple(real)
            if is_ours(type(real)):
                self.require(f"len({name}.__dict__) == {len(keys)}", reads=name)
            else:
                self.require(f"{listing}({name}) == {self.constant(keys)}", reads=name)
            shadow.is_complete = True
            for key in keys:
                if key not in shadow.loaded:
                    self._load(shadow, key)
            if hasattr(shadow.holder, "__dict__") and shadow.access is Access.ATTRIBUTE:
                entries = vars(shadow.holder)
                entries.update({key: entries.pop(key) for key in keys if key in entries})
        else:
            self._load(shadow, key)

    def _load(self, shadow: Shadow, key: Any) -> None:
        real, name = shadow.real, shadow.name
        by_item = shadow.access is Access.ITEM
        x = real.get(key, MISSING) if by_item else peek(real, key)
        label = repr(key) if type(key) in (str, int) else self.constant(key)
        is_slot = not by_item and key not in getattr(real, "__dict__", ()) and x is not MISSING
        if x is MISSING:
            if by_item:
                self.require(f"{label} not in {name}", reads=name)
            elif hasattr(real, "__dict__") and not is_ours(type(real)):
                self.require(f"{label} not in {name}.__dict__", reads=name)
        else:
            plain = is_slot or (not by_item and key.isidentifier() and not hasattr(type(real), key))
            template = (
                f"{{}}[{label}]" if by_item else "{}." + key if plain else f"{{}}.__dict__[{label}]"
            )
            x = self.lift(x, template, name, fixed=is_ours(type(real)))
        shadow.loaded[key] = x
        poke(shadow.holder, key, x)

    def namespace(self, owner: Any) -> dict[str, Any]:
        """The proxy for a module's globals, or for the attributes of a class."""
        if id(owner) not in self._known or type(self._known[id(owner)][2]) is not dict:
            real = vars(owner) if isinstance(owner, type) else owner
            shadow = self._shadow(real, self.constant(real), {}, Access.ITEM)
            if isinstance(owner, type):
                shadow.owner, self.paths[shadow.name] = owner, f"<{id(owner)}>"
                self._remember(owner, shadow.name, shadow.holder)
        return self._known[id(owner)][2]

    def trusted(self, function: Any) -> Closure:
        if id(function) not in self._known:
            self._known[id(function)] = "", function, self.closure(function)
        return self._known[id(function)][2]

    def closure(self, function: Any, name: str | None = None) -> Closure:
        """A Python function, to be traced. Without a `name` it is ours, and never changes."""
        code = function.__code__
        namespace = self.namespace(function.__globals__) if name else function.__globals__
        file, node = source_of(function, trusted=not name)
        made = Closure(function.__name__, file, namespace, is_trusted=not name)
        made.real, made.node = function, node
        made.owner = (["", *code.co_qualname.replace(".<locals>", "").split(".")])[-2]
        cells = dict(zip(code.co_freevars, enumerate(function.__closure__ or ())))

        @functools.cache
        def find(variable: str) -> tuple[Any, Any]:
            if variable not in cells:
                return namespace, variable
            k, cell = cells[variable]
            if not name:
                return {variable: adopt(cell.cell_contents)}, variable
            return self._cell(cell, self.fetch(f"{{}}.__closure__[{k}]", name)), "cell_contents"

        @functools.cache
        def defaults() -> tuple[Any, Any]:
            parts = {
                "__defaults__": function.__defaults__,
                "__kwdefaults__": function.__kwdefaults__,
            }
            for field, x in parts.items():
                if name and _is_literal(tuple(x.values()) if isinstance(x, dict) else x):
                    self.require(f"{name}.{field} == {self.constant(copy.copy(x))}", reads=name)
                elif name:
                    parts[field] = self.lift(x, "{}." + field, name)
            return parts["__defaults__"] or (), parts["__kwdefaults__"] or {}

        made.find, made.defaults = find, defaults
        return made

    def _cell(self, cell: Any, name: str) -> dict[str, Any]:
        if id(cell) in self._known:
            self.require(f"{name} is {self._known[id(cell)][0]}")
            return self._known[id(cell)][2]
        self.objects[name] = cell
        shadow = self._shadow(cell, name, {}, Access.ATTRIBUTE)
        shadow.is_complete = True
        shadow.loaded["cell_contents"] = self.lift(cell.cell_contents, "{}.cell_contents", name)
        shadow.holder.update(shadow.loaded)
        return shadow.holder
