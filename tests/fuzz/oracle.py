"""Running one program in every way that should agree."""

import ast
import dataclasses
import hashlib
import linecache
import re
import traceback
import warnings

import numpy as np
from helpers.support import assert_same

import ad
from ad.driver.backends import evaluator, kernel, optimised
from ad.trace.context import History

VARIED = 0, 1, 2, 3, 4  # The arguments that are differentiated.
BUDGETS = 0, 300, 3000


EVALUATORS, ALL_BACKENDS = (evaluator, optimised), (evaluator, optimised, kernel)


class Unstable(Exception):
    """Rounding alone changes what the program returns, so it proves nothing."""


def load(source):
    file = f"<program {hashlib.sha1(source.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    namespace = {"__name__": "program"}
    exec(compile(source, file, "exec"), namespace)
    return namespace["f"]


def as_numpy(x):
    """A number that is Python's on one path and NumPy's on another comes out as NumPy's."""
    if type(x) is tuple:
        return tuple(map(as_numpy, x))
    return np.array(x)[()] if type(x) in (bool, int, float) else x


def outcome(function, args):
    """What a call returns and leaves in its arguments, or the type of the error that it raises."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return as_numpy(function(*args)), args
    except (IndexError, AssertionError, ValueError) as error:
        # The compiler's own asserts must not pass for the program's.
        where = error.__traceback__
        while where.tb_next:
            where = where.tb_next
        if type(error) is AssertionError and where.tb_frame.f_code.co_name not in ("f", "throw"):
            if "ad/" in where.tb_frame.f_code.co_filename and not hasattr(error, "__notes__"):
                raise
        return error


class Trial:
    def __init__(self, program, backends):
        self.program, self.backends, self.f = program, backends, load(program.source)
        self.is_single = "float32" in program.source or "= z\n" in program.source
        self.rtol = 2e-3 if self.is_single else 1e-7
        rng = np.random.default_rng(program.seed)
        args = program.arguments()
        self.direction = tuple(rng.normal(size=np.shape(args[k]) or None) for k in VARIED)
        self.want = self.plain()
        # Where `math.sin(inf)` raises, compiled code gives NaN by design.
        if isinstance(self.want, ValueError) and re.search("domain|finite input", str(self.want)):
            raise Unstable

    def plain(self, step=0.0):
        args = list(self.program.arguments())
        for k, d in zip(VARIED, self.direction):
            args[k] = args[k] + step * d
        return outcome(self.f, tuple(args))

    def runs(self, compiled, backends):
        """The outcome on each backend. They share a trace, which is most of the cost."""
        compiled.history = History(self.program.generic)
        for backend in backends:
            compiled.backend = backend
            compiled.versions = [type(v)(v.traced, backend, v.modes) for v in compiled.versions]
            compiled.__call__ = lambda *args: compiled._miss(args, {})
            yield backend.__name__, outcome(compiled, self.program.arguments())

    def expect(self, got, want, what):
        if isinstance(got, Exception) or isinstance(want, Exception):
            if type(got) is not type(want):
                cause = got if isinstance(got, Exception) else None
                raise AssertionError(f"{what}: got {got!r:.200}, not {want!r:.200}") from cause
            return
        try:
            assert_same(got, want, self.rtol)
        except AssertionError as error:
            self.require_stable()
            raise AssertionError(f"{what} differs") from error

    def require_stable(self):
        for step in (-1, 1):
            try:
                nearby = self.plain(step * (1e-6 if self.is_single else 1e-13))
                assert_same(nearby, self.want, self.rtol / 10)
                assert np.isfinite(nearby[0][0])
            except AssertionError:
                raise Unstable from None

    def check_values(self):
        for name, got in self.runs(ad.jit(self.f), self.backends):
            self.expect(got, self.want, f"jit on {name}")

    def gradients(self, backends, **options):
        compiled = ad.value_and_grad(self.f, VARIED, has_aux=True, **options)
        for name, got in self.runs(compiled, backends):
            failed = isinstance(got, Exception)
            self.expect(
                got if failed else (got[0][0], got[1]), self.want, f"grad's value on {name}"
            )
            if not failed:
                yield name, got[0][1]

    def check_derivatives(self, forward, budget):
        if not (found := list(self.gradients(self.backends))):
            return
        gradient = found[0][1]
        for name, other in found[1:]:
            self.expect(other, gradient, f"the gradient on {name}")
        slope = sum(np.sum(g * d) for g, d in zip(gradient, self.direction))
        self.check_differences(slope)
        if forward:
            self.check_forward(slope)
        if budget and re.search("for |while ", self.program.source.partition("def f(")[2]):
            self.check_budget(gradient, BUDGETS[self.program.seed // 3 % len(BUDGETS)])

    def check_budget(self, gradient, budget, attempts=6):
        """A budget that is too small says what would do, so the tightest ones get tested."""
        try:
            for name, other in self.gradients(self.backends[-1:], memory=budget):
                self.expect(other, gradient, f"the gradient within a budget on {name}")
        except ad.TraceError as error:
            least = re.search(r"memory=(\d+)", error.remedy)
            assert least and int(least[1]) > budget and attempts, f"no budget will do: {error}"
            self.check_budget(gradient, int(least[1]), attempts - 1)

    def check_differences(self, slope):
        ends = [self.plain(step) for step in (-1e-6, 1e-6)]
        if self.is_single or any(isinstance(end, Exception) for end in ends):
            return
        left, right = (
            1e6 * sign * (end[0][0] - self.want[0][0]) for sign, end in zip((-1, 1), ends)
        )
        scale = 1 + abs(left) + abs(self.want[0][0]) * 1e-3
        # Differences say nothing at a kink or a jump, or where a huge sum absorbs the step.
        if abs(left - right) < 1e-4 * scale and abs(self.want[0][0]) < 1e6:
            assert abs(slope - (left + right) / 2) < 1e-4 * scale, "finite differences disagree"

    def check_forward(self, slope):
        for name, got in self.runs(ad.jit(_pushed(self.f, self.direction)), self.backends[-1:]):
            got = got if isinstance(got, Exception) else 1 + np.float64(got[0])
            self.expect(got, 1 + slope, f"forward mode on {name}")


def _pushed(f, direction):
    def slope(x, y, A, s, e, *rest):
        return ad.jvp(lambda *varied: f(*varied, *rest)[0], (x, y, A, s, e), direction)[1]

    return slope


def check(program, backends=EVALUATORS):
    """Raises `AssertionError` for a fault, `TraceError` for a refusal, or `Unstable`."""
    trial, extra = Trial(program, backends), program.seed % 3
    # Each program's value, effects and gradient are checked, and one of three further things.
    if extra == 0:
        trial.check_values()
    trial.check_derivatives(forward=extra == 1, budget=extra == 2)


def verdict(program, backends):
    """The outcome, its reason, and the error."""
    try:
        check(program, backends)
    except Unstable:
        return "unstable", "", None
    except ad.TraceError as error:
        return "refused", re.sub(r"`\w+`|\(.*?\)|\d+", "_", error.cause.splitlines()[0]), error
    except Exception as error:
        frame = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
        return "FAULT", f"{type(error).__name__} in {frame.name}: {error!s:.36}", error
    return "agreed", "", None


def _simpler(source):
    """Each source that lacks one statement of `f`, or has a part in the place of the whole."""

    def places(tree):
        for node in ast.walk(tree.body[-1]):
            for field, value in ast.iter_fields(node):
                for k, child in enumerate(value if isinstance(value, list) else [value]):
                    if isinstance(child, ast.stmt) and not isinstance(child, ast.Return):
                        yield value, slice(k, k + 1), []
                        if hasattr(child, "body"):
                            yield value, slice(k, k + 1), child.body
                    elif isinstance(child, (ast.BinOp, ast.Call, ast.IfExp, ast.Subscript)):
                        holder, key = (value, k) if isinstance(value, list) else (vars(node), field)
                        for part in ast.iter_child_nodes(child):
                            if isinstance(part, ast.expr):
                                yield holder, key, part

    tree = ast.parse(source)
    for holder, key, new in list(places(tree)):
        saved = holder.copy()
        holder[key] = new
        yield ast.unparse(tree) + "\n"
        holder.clear()
        (holder.extend if isinstance(holder, list) else holder.update)(saved)


def shrink(program, fails):
    """A small program for which `fails` still holds."""
    skip = 0
    while True:
        for k, source in enumerate(_simpler(program.source)):
            candidate = dataclasses.replace(program, source=source)
            if k >= skip and fails(candidate):
                program, skip = candidate, k
                break
        else:
            return program
