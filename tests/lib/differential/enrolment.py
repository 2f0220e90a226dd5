"""Which calls are drawn for each overload.

A `Family` enrols all the overloads that some modules of `ad.lib` define. It gives a strategy for
each parameter name of the real functions, and `enrol` overrides those for single functions:

    family = Family("ad.lib.numpy.sorting", a=array(), kind=one_of("stable", "heapsort"))
    family.enrol("numpy.bincount", x=array(rank=1, kinds="i"))
    family.enrol("numpy.fft.*", Check(normwise=True))

The keyword `_` is the strategy for any parameter that has no other. `strategies.COMMON` has those
of `axis`, `keepdims`, `out` and the like. A strategy for `*args` gives a tuple.
"""

import dataclasses
import fnmatch
import functools
import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable

from lib.differential import families
from lib.differential.strategies import COMMON, NAMESPACE

from ad.trace.registry import OVERLOADS


@dataclasses.dataclass(frozen=True)
class Check:
    """How a call is written and judged. Every field is optional."""

    #: Makes this a further enrolment of the same overload, with strategies of its own.
    label: str = ""
    #: The parameters, as in "x, df, loc=0", where the real signature hides them or is missing.
    signature: str = ""
    #: Statements around the call, separated by `;`, as in "spline = {call}; spline({points})".
    #: The last is the result. Other names in braces are drawn like parameters.
    use: str = "{call}"
    #: Optional parameters that are always given.
    always: str = ""
    #: Of the `Draw`: whether the real function defines the result. If not, it is drawn again.
    valid: Callable | None = None
    #: Of a result and the `Draw`: the part that is defined, say without eigenvectors' signs.
    essence: Callable | None = None
    #: A pattern for the refusals that are allowed: what is recorded as unsupported.
    refuses: str = ""
    #: A pattern for errors of the real function that we need not raise: calls that it rejects
    #: although their meaning is plain.
    accepts: str = ""
    #: Errors are relative to the largest element of each result, and not to each element.
    normwise: bool = False
    #: Only half the digits must agree, as when an iteration stops at a tolerance.
    approximate: bool = False
    #: 0.0 and -0.0 are different results.
    signed_zeros: bool = False

    def updated(self, other):
        given = {k: x for k, x in vars(other).items() if x != getattr(Check, k)}
        return dataclasses.replace(self, **given)


def real_function(name):
    """What the entry `name` of the registry replaces, or None if this release lacks it."""
    name = re.sub(r"^ndarray[.@]", "numpy:ndarray.", name)
    module, _, path = name.rpartition(":" if ":" in name else ".")
    try:
        return functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        return None


def signature_of(function):
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


@dataclasses.dataclass
class Entry:
    """One enrolment of an overload. The object of a method is the parameter `self`."""

    name: str
    check: Check
    strategies: dict

    def __str__(self):
        return f"{self.name}[{self.check.label}]" if self.check.label else self.name

    @functools.cached_property
    def is_method(self):
        has_owner = "." in self.name.partition(":")[2]
        owner = real_function(self.name.rpartition(".")[0]) if has_owner else None
        unbound = not hasattr(real_function(self.name), "__self__")
        return self.name.startswith("ndarray") or (isinstance(owner, type) and unbound)

    @functools.cached_property
    def parameters(self):
        """Those that are drawn, apart from `self`. None if they are not known."""
        if self.check.signature:
            return list(
                signature_of(
                    eval(f"lambda {self.check.signature}: 0", NAMESPACE)
                ).parameters.values()
            )
        if "@" in self.name:
            return []
        if (signature := signature_of(real_function(self.name))) is None:
            return None
        found = list(signature.parameters.values())[self.is_method :]
        return [p for p in found if p.kind is not p.VAR_KEYWORD]

    @functools.cached_property
    def extras(self):
        """The names that are drawn, but are not arguments of the call."""
        named = [name for name in re.findall(r"{(\w+)}", self.check.use) if name != "call"]
        own = [p.name for p in self.parameters or ()]
        return [x for x in dict.fromkeys(["self"] * self.is_method + named) if x not in own]

    def strategy(self, name):
        return self.strategies.get(name) or COMMON.get(name) or self.strategies.get("_")

    def lacking(self):
        """What must still be said before calls can be drawn."""
        if self.parameters is None:
            return ["a signature"]
        names = [*self.extras, *(p.name for p in self.parameters)]
        return [name for name in names if not self.strategy(name)]


FAMILIES = []


class Family:
    """The overloads that `modules` define, as far as their names start with `prefix`."""

    def __init__(self, modules, check=Check(), prefix="", /, **strategies):  # noqa: B008
        self.modules, self.prefix = tuple(f"{name}." for name in modules.split()), prefix
        self.check, self.strategies = check, strategies
        self.entries, self.exempted = {}, {}
        FAMILIES.append(self)

    def covers(self, name):
        module = f"{OVERLOADS[name].__module__}."
        return module.startswith(self.modules) and name.startswith(self.prefix)

    def _matching(self, patterns):
        """A pattern with wildcards stays within our modules. One that matches nothing is void."""
        for pattern in patterns.split():
            found = fnmatch.filter(OVERLOADS, pattern)
            yield from found if found == [pattern] else filter(self.covers, found)

    def enrol(self, patterns, check=Check(), /, **strategies):  # noqa: B008
        """Add to what has been said of these overloads."""
        for name in self._matching(patterns):
            blank = Entry(name, self.check, self.strategies)
            old = self.entries.get((name, check.label), blank)
            new = Entry(name, old.check.updated(check), old.strategies | strategies)
            self.entries[name, check.label] = new

    def exempt(self, patterns, reason):
        """For an overload that has no value to compare. `reason` names the test that it has."""
        self.exempted |= dict.fromkeys(self._matching(patterns), reason)


@functools.cache
def entries():
    """Every enrolment, of the overloads whose functions are installed."""
    for module in pkgutil.iter_modules(families.__path__):
        importlib.import_module(f"{families.__name__}.{module.name}")
    found = [entry for family in FAMILIES for entry in family.entries.values()]
    settled = {entry.name for entry in found}.union(*(family.exempted for family in FAMILIES))
    for name in [name for name in OVERLOADS if name not in settled]:
        owners = [family for family in FAMILIES if family.covers(name)]
        found += [Entry(name, family.check, family.strategies) for family in owners]
    return sorted((entry for entry in found if real_function(entry.name) is not None), key=str)


def unenrolled():
    """The overloads that no family mentions."""
    known = {entry.name for entry in entries()}.union(*(family.exempted for family in FAMILIES))
    return [name for name in OVERLOADS if name not in known and real_function(name) is not None]
