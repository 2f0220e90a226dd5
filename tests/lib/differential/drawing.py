"""Drawing one call of an overload, as the source of a function and of its arguments."""

import functools
import importlib
import linecache
import re
import zlib
from typing import NamedTuple

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from lib.differential.strategies import NAMESPACE, Code

_integers = functools.cache(st.integers)


def source_of(x):
    """An expression whose value is `x`."""
    if isinstance(x, Code):
        return x.source
    if isinstance(x, np.ndarray):
        made = f"np.array({source_of(x.tolist())}, {x.dtype.str[1:]!r})"
        if not x.size:
            return f"np.zeros({x.shape}, {x.dtype.str[1:]!r})"
        return made if x.flags.c_contiguous else f"np.asfortranarray({made})"
    if isinstance(x, np.generic):
        return f"np.{type(x).__name__}({source_of(x.item())})"
    if isinstance(x, complex):
        return f"complex({x.real!r}, {x.imag!r})"
    if isinstance(x, np.dtype):
        return f"np.dtype({x.name!r})"
    if isinstance(x, (type, np.ufunc)):
        return x.__name__ if getattr(x, "__module__", "") == "builtins" else f"np.{x.__name__}"
    if isinstance(x, slice):
        return f"slice{source_of((x.start, x.stop, x.step))}"
    if isinstance(x, dict):
        return "{" + ", ".join(f"{key!r}: {source_of(item)}" for key, item in x.items()) + "}"
    if isinstance(x, (list, tuple)):
        items = ", ".join(map(source_of, x))
        return f"[{items}]" if isinstance(x, list) else f"({items}{',' * (len(x) == 1)})"
    return repr(x)


def _is_data(x):
    """Whether passing `x` to a compiled function makes something traced."""
    if isinstance(x, (list, tuple)):
        return any(map(_is_data, x))
    return isinstance(x, (np.ndarray, np.generic, int, float, complex))


def _holds_code(x):
    return any(map(_holds_code, x)) if isinstance(x, (list, tuple)) else isinstance(x, Code)


class Call(NamedTuple):
    """`source` defines `case`, and `arguments` has an expression for each of its parameters."""

    source: str
    arguments: dict[str, str]
    package: str

    def __str__(self):
        return f"{self.source}case({', '.join(self.arguments.values())})"

    def function(self):
        file = f"<case {zlib.crc32(self.source.encode()):08x}>"
        linecache.cache[file] = len(self.source), None, self.source.splitlines(True), file
        namespace = NAMESPACE | {"__name__": "case", self.package: __import__(self.package)}
        exec(compile(self.source, file, "exec"), namespace)
        return namespace["case"]

    def values(self):
        return {name: eval(text, NAMESPACE) for name, text in self.arguments.items()}


class Draw:
    """The choices for one call. An argument is drawn when it is first asked for."""

    def __init__(self, entry, draw):
        self.entry, self._draw, self._values = entry, draw, {}
        parameters = entry.parameters
        optional = [p.name for p in parameters if p.default is not p.empty]
        share = self.pick((0.0, 0.5, 1.0, 2.0, 3.0)) / max(len(optional), 3.5)
        left_out = {name for name in optional if not self.chance(share)}
        left_out -= {*entry.check.always.split(), *re.findall(r"{(\w+)}", entry.check.use)}
        self.given = [*entry.extras, *(p.name for p in parameters if p.name not in left_out)]

    def integer(self, low, high):
        return self._draw(_integers(low, max(low, high)))

    def pick(self, options):
        return options[self.integer(0, len(options) - 1)]

    def chance(self, probability):
        return self.integer(0, 99) >= 100 * (1 - probability)

    def rng(self):
        """A generator for many numbers at the price of one choice."""
        return np.random.default_rng(self.integer(0, 2**20))

    def __getitem__(self, name):
        if name not in self._values:
            self._values[name] = self.entry.strategy(name)(self)
        return self._values[name]

    def get(self, name, default=None):
        """The argument `name`, or `default` if the call leaves it out."""
        return self[name] if name in self.given else default

    @property
    def first(self):
        """The object of an array's method, or else the first argument."""
        is_array = self.entry.name.startswith("ndarray")
        return self["self" if is_array else self.entry.parameters[0].name]

    def result_without(self, *names):
        """What the real function gives without these arguments, or 0.0 if it raises."""
        call = self._written([name for name in self.given if name not in names], (), 0, "{call}")
        try:
            return call.function()()
        except Exception:
            return 0.0

    def call(self):
        for name in self.given:
            self[name]
        assume(not self.entry.check.valid or self.entry.check.valid(self))
        passed = [name for name in self.given if self._is_passed(self[name])]
        data = [name for name in self.given if _is_data(self[name]) and not _holds_code(self[name])]
        if not set(passed) & set(data):  # With nothing traced, the real function would be run.
            passed += data[:1]
        by_position = self.integer(0, len(self.entry.parameters)) if self.chance(0.5) else 1
        return self._written(self.given, passed, by_position, self.entry.check.use)

    def with_all_passed(self):
        """The same call, with all its numbers among the arguments."""
        passed = [
            name for name in self.given if _is_data(self[name]) and not _holds_code(self[name])
        ]
        return self._written(self.given, passed, 0, self.entry.check.use)

    def _is_passed(self, x):
        if _holds_code(x):
            return isinstance(x, Code) and x.passed
        return not self.chance(0.2 if isinstance(x, (np.ndarray, np.generic, float)) else 0.6)

    def _written(self, given, passed, by_position, use):
        texts = {name: name + "_" if name in passed else source_of(self[name]) for name in given}
        module, _, path = self.entry.name.rpartition(":" if ":" in self.entry.name else ".")
        arguments = f"({', '.join(self._arguments(texts, by_position))})"
        if self.entry.is_method:
            method = self.entry.name.replace("@", ".").rpartition(".")[2]
            call = f"({texts['self']}).{method}{arguments * ('@' not in self.entry.name)}"
            call, module = call.replace(".__call__(", "("), "numpy"
        else:
            importlib.import_module(module)
            call = f"{module}.{path}{arguments}"
        *steps, last = (line.strip().format(call=call, **texts) for line in use.split(";"))
        lines = [f"def case({', '.join(name + '_' for name in passed)}):", *steps, f"return {last}"]
        values = {name: source_of(self[name]) for name in passed}
        return Call("\n    ".join(lines) + "\n", values, module.partition(".")[0])

    def _arguments(self, texts, by_position):
        """At least `by_position` of them go by position, with defaults to fill any gaps."""
        parameters = self.entry.parameters
        for k, p in enumerate(parameters):
            if p.name in texts and p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL):
                by_position = max(by_position, k + 1)
        for k, p in enumerate(parameters):
            if k < by_position and p.kind is not p.KEYWORD_ONLY:
                if p.name in texts or _is_literal(p.default):
                    text = texts.get(p.name) or source_of(p.default)
                    yield "*" * (p.kind is p.VAR_POSITIONAL) + text
                    continue
                by_position = k
            if p.name in texts:
                yield f"{p.name}={texts[p.name]}"


def _is_literal(x):
    return x is None or x in (float, int) or isinstance(x, (int, float, str, tuple))
