"""Judging a compiled call by the plain one, and an overload's signature by the real one.

Floats agree if they are within `ROUNDING` of each other, relatively. Failing that, they may differ
by a small multiple of what the real result moves when the inputs move by a few units in the last
place: that much is lost to cancellation by any order of evaluation.
"""

import inspect
import random
import re

import numpy as np
from lib.differential.enrolment import real_function, signature_of

import ad
from ad.trace.registry import OVERLOADS

ROUNDING = {2: 2e-3, 4: 1e-5, 8: 1e-12}  # By the bytes of a float.
SENSITIVITY = 16  # The multiple of that movement.
#: Refusals that any overload may give: the first always, and the second if the call writes to an
#: argument, for then the real function cannot take over.
UNSUPPORTED, DECLINED = "float16", "cannot be compiled with"
#: Exceptions that mean a fault of ours, unless the real function raises the same.
INTERNAL = AssertionError, AttributeError, KeyError, NameError, RecursionError, NotImplementedError

AGREES, RAISES, REFUSED = "agrees", "raises", "refused"


class Mismatch(AssertionError):
    """`args` are the kind of mismatch, and the details."""


def _parts(x, path="result"):
    """The structure of a result, and each of its leaves, by path."""
    if isinstance(x, (np.random.Generator, np.random.RandomState, random.Random)):
        x = x.random()  # This stands for its state.
    elif isinstance(x, np.random.BitGenerator):
        x = x.random_raw()
    if isinstance(x, (tuple, list, dict)):
        keys = list(x) if isinstance(x, dict) else range(len(x))
        yield path, (type(x).__name__, *keys)
        for key in keys:
            yield from _parts(x[key], f"{path}[{key!r}]")
    else:
        yield path, x


def _is_inexact(x):
    numbers = np.ndarray, np.generic, float, complex
    return isinstance(x, numbers) and np.asarray(x).dtype.kind in "fc"


def _largest(x):
    return float(np.max(np.abs(x), initial=0, where=np.isfinite(x)))


def _agree(got, want, check, slack=0.0):
    got, want = np.asarray(got), np.asarray(want)
    limits = np.finfo(want.dtype)
    rtol = np.sqrt(limits.eps) if check.approximate else ROUNDING[limits.dtype.itemsize]
    size = _largest(want) if check.normwise else np.abs(want)
    same = np.isfinite(want) & (np.abs(got - want) <= rtol * size + limits.tiny + slack)
    same |= got == want
    if (
        want.dtype.kind == "c"
    ):  # There is one complex infinity, and NaN parts vary with the formula.
        return np.all(same | (~np.isfinite(got) & ~np.isfinite(want)))
    if check.signed_zeros:
        same &= (got != 0) | (want != 0) | (np.signbit(got) == np.signbit(want))
    return np.all(same | (np.isnan(got) & np.isnan(want)))


def _nudged(x, rng):
    """`x` with each float moved by a few units in the last place."""
    if type(x) in (tuple, list):
        return type(x)(_nudged(item, rng) for item in x)
    if not _is_inexact(x):
        return x
    moved = np.array(x, order="K")
    moved *= 1 + np.finfo(moved.dtype).eps * rng.integers(-4, 5, moved.shape)
    return moved if isinstance(x, np.ndarray) else type(x)(moved)


def _slack(path, want, rerun, size):
    """How far a leaf moves with its inputs. A jump, as of `floor`, is no excuse."""
    rng, found = np.random.default_rng(0), np.zeros(np.shape(want))
    for _ in range(8):
        try:
            found = np.fmax(found, np.abs(dict(rerun(rng))[path] - want))
        except Exception:
            continue
    return SENSITIVITY * np.where(found <= 1e-3 * max(size, _largest(want)), found, 0)


def _compare(mine, theirs, check, rerun, size):
    for (path, got), (_, want) in zip(mine, theirs):
        where, details = path.partition("[")[0], f"{path} is {got!r}\nand should be {want!r}"
        if getattr(want, "dtype", None) == np.float16 and got.dtype == np.float32:
            got = got.astype(np.float16)  # We compute in float32 where NumPy would in float16.
        if type(got) is not type(want):
            raise Mismatch(f"type of {where}", details)
        for what in ("dtype", "shape") if isinstance(want, np.ndarray) else ():
            if getattr(got, what) != getattr(want, what):
                raise Mismatch(f"{what} of {where}", details)
        if not _is_inexact(want):
            if not np.all(got == want):
                raise Mismatch(f"value of {where}", details)
        elif not _agree(got, want, check):
            if not _agree(got, want, check, _slack(path, want, rerun, size)):
                with np.printoptions(precision=17):
                    raise Mismatch(
                        f"value of {where}", f"{path} is {got!r}\nand should be {want!r}"
                    )


def _stands_for_error(mine, failure):
    """Floating-point trouble gives inf or NaN, and an empty result holds no wrong number."""
    results = [x for path, x in mine if path.startswith("result") and not isinstance(x, tuple)]
    if isinstance(failure, ArithmeticError) or "math domain" in str(failure):
        if any(_is_inexact(x) and not np.all(np.isfinite(x)) for x in results):
            return True
    return bool(results) and all(isinstance(x, np.ndarray) and not x.size for x in results)


def _with_limits(got, want):
    """At a complex infinity, a formula may give NaN where C's library knows the limit."""
    if type(got) is not type(want) or not np.iscomplexobj(want) or np.shape(got) != np.shape(want):
        return got
    filled = np.where(np.isnan(got), want, got).astype(np.asarray(got).dtype)
    return filled if isinstance(got, np.ndarray) else type(got)(filled)


def outcome(d, call, backend, open_sizes):
    """AGREES, RAISES (both do) or REFUSED; or else raise a `Mismatch`."""
    check, function = d.entry.check, call.function()

    def run(function, arguments):
        result = function(*arguments.values())
        result = check.essence(result, d) if check.essence else result
        return [*_parts(result), *_parts(arguments, "argument")]

    def rerun(rng):
        everything = d.with_all_passed()
        nudged = {name: _nudged(x, rng) for name, x in everything.values().items()}
        return run(everything.function(), nudged)

    compiled = ad.jit(function)
    compiled.backend = backend
    if open_sizes:
        compiled.history.MAX_SPECIALISATIONS = 0
    try:
        theirs, failure = run(function, call.values()), None
    except Exception as error:
        failure = error
    try:
        mine = run(compiled, call.values())
    except Exception as error:
        summary = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        if failure and (not isinstance(error, INTERNAL) or isinstance(error, type(failure))):
            return RAISES
        if not isinstance(error, ad.TraceError):
            raise Mismatch(f"raises {type(error).__name__}", summary) from error
        writes = d.get("out") is not None or theirs[0][1] is None or "__i" in d.entry.name
        allowed = filter(None, (UNSUPPORTED, check.refuses, DECLINED * writes))
        if any(re.search(pattern, summary) for pattern in allowed):
            return REFUSED
        raise Mismatch("refuses", summary) from error
    if failure and (
        _stands_for_error(mine, failure)
        or (check.accepts and re.search(check.accepts, str(failure)))
    ):
        return RAISES
    if failure:
        raise Mismatch("does not raise", f"{type(failure).__name__}: {failure}")
    inputs = [x for name in d.given for _, x in _parts(d[name]) if _is_inexact(x)]
    if any(np.iscomplexobj(x) for x in inputs) and not all(np.isfinite(x).all() for x in inputs):
        mine = [(path, _with_limits(got, want)) for (path, got), (_, want) in zip(mine, theirs)]
    _compare(mine, theirs, check, rerun, max(map(_largest, inputs), default=0))
    return AGREES


def signature_faults(entry):
    """How the overload departs from the real signature. It may lack options: it declines them."""
    ours, real = signature_of(OVERLOADS[entry.name]), signature_of(real_function(entry.name))
    if ours is None or real is None or "@" in entry.name:
        return []
    theirs = list(real.parameters.values())[entry.is_method :]
    if entry.check.signature and not entry.check.label:
        theirs = entry.parameters
    by_name, faults = {p.name: p for p in theirs}, []
    positional = [p for p in theirs if p.kind < p.VAR_POSITIONAL]
    takes_any = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in theirs)
    for k, p in enumerate(list(ours.parameters.values())[entry.is_method :]):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            continue
        is_positional = p.kind < p.VAR_POSITIONAL and k < len(positional)
        other = positional[k] if is_positional else by_name.get(p.name)
        if other is None:
            faults += [] if takes_any else [f"there is no parameter `{p.name}`"]
        elif other.kind is not p.POSITIONAL_ONLY and other.name != p.name:
            faults.append(f"`{p.name}` is in the place of `{other.name}`")
        elif p.kind < p.VAR_POSITIONAL and other.kind is p.KEYWORD_ONLY:
            faults.append(f"`{p.name}` is keyword-only")
        elif p.kind is p.POSITIONAL_ONLY and other.kind is not p.kind:
            faults.append(f"`{p.name}` may be given by keyword")
        elif not _is_same_default(p.default, other.default):
            faults.append(f"the default of `{p.name}` is {other.default!r}")
    return faults


def _is_same_default(ours, theirs):
    if inspect.Parameter.empty in (ours, theirs):
        return theirs is inspect.Parameter.empty  # Another release may give it a default.
    is_marker = theirs is np._NoValue or type(theirs) is object
    return (
        is_marker
        or ours is theirs
        or (isinstance(ours, (int, float, str, tuple)) and ours == theirs)
    )
