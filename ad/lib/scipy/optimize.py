"""`scipy.optimize`'s scalar roots. The derivative is that of the root, not of the search."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.ir import Value
from ad.lib.convert import detached, to_value
from ad.lib.fixed_point import iterate
from ad.trace.registry import dispatch, implements, intrinsic
from ad.trace.values.tracers import wrap


@intrinsic
def _fixed_point(step: Any, start: Any) -> Any:
    def once(x: Value) -> list[Value]:
        return [to_value(dispatch(step, wrap(x)), x.dtype)]

    return wrap(iterate(once, [to_value(start)], None, 200, "The function of a root finder")[0])


def _probe(f: Any, x: Any, args: Any) -> Any:
    return detached(f(x, *args))


def _as_root(f: Any, x: Any, args: Any) -> Any:
    """A root is a fixed point of a step along any good estimate of the slope."""
    gap = 1e-7 * (np.abs(x) + 1e-3)
    slope = (_probe(f, x + gap, args) - _probe(f, x - gap, args)) / (2 * gap)
    return _fixed_point(lambda x: x - f(x, *args) / slope, x)


def _unsettled(steps: Any) -> Any:
    return RuntimeError(f"Failed to converge after {steps} iterations.")


@implements("scipy.optimize.brentq")
def brentq(
    f: Any, a: Any, b: Any, args: Any = (), xtol: Any = 2e-12, rtol: Any = 9e-16, maxiter: Any = 100
) -> Any:
    """Brent, "Algorithms for minimization without derivatives", 1973, chapter 4."""
    args = args if isinstance(args, tuple) else (args,)
    last, best = float(detached(a)), float(detached(b))
    at_last, at_best = float(_probe(f, last, args)), float(_probe(f, best, args))
    if not np.sign(at_last) * np.sign(at_best) <= 0:
        raise ValueError("f(a) and f(b) must have different signs")
    far, at_far, step, older = last, at_last, best - last, best - last
    for _ in range(maxiter):
        if (at_last < 0) != (at_best < 0):
            far, at_far, step, older = last, at_last, best - last, best - last
        if abs(at_far) < abs(at_best):
            last, best, far, at_last, at_best, at_far = best, far, best, at_best, at_far, at_best
        least, half = (xtol + rtol * abs(best)) / 2, (far - best) / 2
        if at_best == 0 or abs(half) < least:
            break
        near, wide = (at_last - at_best) / (last - best), (at_far - at_best) / (far - best)
        curved = (at_far * wide - at_last * near) / (wide * (at_far - at_last))
        trial = -at_best / near * (1.0 if last == far else curved)
        improves = abs(older) > least and abs(at_best) < abs(at_last)
        is_safe = improves and 2 * abs(trial) < min(abs(older), 3 * abs(half) - least)
        older, step = (step, trial) if is_safe else (half, half)
        last, at_last = best, at_best
        best += step if abs(step) > least else float(np.copysign(least, half))
        at_best = float(_probe(f, best, args))
    else:
        raise _unsettled(maxiter)
    return float(_as_root(f, best, args))


@implements("scipy.optimize.newton")
def newton(
    func: Any, x0: Any, fprime: Any = None, args: Any = (), tol: Any = 1.48e-8, maxiter: Any = 50
) -> Any:
    """Without `fprime`, the secant method. Each element of `x0` has its own equation."""
    last = x = detached(x0) * 1.0
    at_last = at_x = _probe(func, x, args)
    if fprime is None:
        x = last * (1 + 1e-4) + np.where(last >= 0, 1e-4, -1e-4)[()]
        at_x = _probe(func, x, args)
    for _ in range(maxiter):
        slope = (at_x - at_last) / (x - last) if fprime is None else _probe(fprime, x, args)
        step = np.where((at_x == 0) | ((x == last) & (fprime is None)), 0, at_x / slope)[()]
        last, at_last, x = x, at_x, x - step
        if np.all(np.abs(step) <= tol):
            return _as_root(func, x, args)
        at_x = _probe(func, x, args)
    raise _unsettled(maxiter)
