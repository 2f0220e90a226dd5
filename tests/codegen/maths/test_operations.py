import numpy as np
import pytest
from helpers.loop_builder import BOOL, F32, F64, TESTS, Builder, elementwise
from scipy import special

from codegen.loopir import OPERATIONS
from codegen.maths import elementary

CODES = "? i1 u1 i2 u2 i4 u4 i8 u8 f4 f8".split()
SPECIAL = [0, 0.5, 1, 2, 3, 2.5, 88.7, 89, 103, 709.7, 710, 745, 1e30, np.inf, np.nan]


def reference(name):
    if name == "mul0":
        return lambda a, b: np.where((a == 0) | (b == 0), 0, a * b).astype(a.dtype)
    return getattr(np, name, None) or getattr(special, name)


def edge_cases(dtype):
    if dtype.kind == "b":
        return np.array([False, True] * 3)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, 64, -1, -3], int).astype(dtype).tolist() + [
            limits.min,
            limits.max,
        ]
    limits = np.finfo(dtype)
    sizes = np.array([*SPECIAL, limits.max, limits.tiny, limits.smallest_subnormal], dtype)
    return np.concatenate([sizes, -sizes])


def assert_within(ulps, actual, exact):
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    spacing = np.spacing(np.minimum(abs(rounded), np.finfo(actual.dtype).max / 1.5))
    assert (abs(actual - exact)[finite] / spacing[finite]).max() <= ulps


def samples(dtype, rng, n=20_000):
    whole_range = rng.integers(0, 256, n * dtype.itemsize, "u1").view(dtype)
    scaled = [rng.uniform(-1, 1, n) * scale for scale in (0.01, 1, 2, 7, 110, 760, 1.3e4, 4e6)]
    near_roots = np.pi / 2 * np.concatenate([np.arange(8000), rng.integers(0, 2e6, n)])
    return np.concatenate([edge_cases(dtype), whole_range, *scaled, near_roots]).astype(dtype)


def serially(names, *arrays, dtype=None):
    """Like `elementwise`, but one element at a time, as in a recurrence."""
    b, n = Builder(), len(arrays[0])
    pointers = [b.array(x) for x in arrays]
    kinds = [dtype or (BOOL if name in TESTS else arrays[-1].dtype) for name in names]
    outputs = [b.output(kind, (n,)) for kind in kinds]
    with b.loop(n) as loop:
        args = [b.load(x.dtype, p, offset=loop.index) for x, p in zip(arrays, pointers)]
        for name, kind, out in zip(names, kinds, outputs):
            b.store(out, b.let(name, *args, dtype=kind), offset=loop.index)
    return b.run()


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("name", elementary.FUNCTIONS)
@np.errstate(all="ignore")
def test_accuracy(name, dtype):
    rng = np.random.default_rng(0)
    args = [samples(dtype, rng)]
    if name == "power":
        x, edges = args[0], edge_cases(dtype)
        reach = rng.uniform(-1.1, 1.1, len(x)) * np.log(np.finfo(dtype).max) / np.log(abs(x))
        y = np.where(x < 0, np.rint(reach), reach).astype(dtype)
        args = [np.append(a, grid) for a, grid in zip((x, y), np.meshgrid(edges, edges))]
    if name in ("arctan2", "hypot"):
        grids = np.meshgrid(*[edge_cases(dtype)] * 2)
        args = [np.append(a, g) for a, g in zip((args[0], rng.permutation(args[0])), grids)]
    wide = [x.astype(F64 if name == "erf" else np.longdouble) for x in args]
    if name == "expit":
        small = np.exp(-abs(wide[0]))
        exact = np.where(wide[0] < 0, small, 1) / (1 + small)
    else:
        exact = reference(name)(*wide)
    for actual in (elementwise([name], *args)[0], serially([name], *args)[0]):
        assert_within(4, actual, exact)
        np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("arity", [1, 2])
@pytest.mark.parametrize("run", [elementwise, serially])
@np.errstate(all="ignore")
def test_every_operation_means_what_numpy_means(code, arity, run):
    dtype = np.dtype(code)
    edges = np.array(edge_cases(dtype), dtype)
    args = [grid.ravel() for grid in np.meshgrid(edges, edges)][:arity]
    skipped = {"select", "cast", *(elementary.FUNCTIONS if dtype.kind == "f" else ["power"])}
    expected = {}
    for name in sorted(OPERATIONS - skipped):
        ufunc = np.multiply if name == "mul0" else reference(name)
        if any(types.startswith(dtype.char * arity + "->") for types in ufunc.types):
            if (name, dtype) not in (("negative", BOOL), ("subtract", BOOL)):
                expected[name] = reference(name)(*args)
    for (name, wanted), actual in zip(expected.items(), run(expected, *args)):
        if name in ("erfc", "gammaln"):
            # SciPy overflows at subnormals, and the C library gives +inf at -inf.
            usable, limits = (
                (abs(args[0]) >= np.finfo(dtype).tiny) & (args[0] != -np.inf),
                np.finfo(dtype),
            )
            np.testing.assert_allclose(
                actual[usable], wanted[usable], 16 * limits.eps, limits.tiny, err_msg=name
            )
            continue
        np.testing.assert_array_equal(actual, wanted, name)
        # Which of two zeros is the larger depends on the processor in NumPy too.
        if wanted.dtype.kind == "f" and name not in ("minimum", "maximum"):
            zeros = wanted == 0
            np.testing.assert_array_equal(
                np.signbit(actual[zeros]), np.signbit(wanted[zeros]), name
            )


def grid(*axes):
    return [x.ravel() for x in np.meshgrid(*axes)]


NEAR = np.concatenate([[0], np.geomspace(1e-17, 1e-3, 500), -np.geomspace(1e-17, 1e-3, 500)])
PEAKS = np.add(*grid(np.arange(-9, 10) * np.pi / 2, NEAR))
WHOLE = np.arange(1.0, 200)
#: Arguments at which a result that is one ulp out would make a NaN or take another branch.
EXACT = {
    "exp": [[0]],
    "expit": [[0, 50, 800]],
    "log": [[1]],
    "sin": [np.arange(-9, 10, 2) * np.pi / 2],
    "cos": [np.arange(-9, 10) * np.pi],
    "cosh": [[0]],
    "tanh": [[-30, 30]],
    "erf": [[-7, 7]],
    "arcsin": [[-1, 1]],
    "arccos": [[-1, 0, 1]],
    "arctan": [[-np.inf, -1, 1, np.inf]],
    "arctan2": grid([-2, 0, 2], [-2, 0, 2]),
    "arccosh": [[1]],
    "cbrt": [WHOLE**3],
    "hypot": [[*3 * WHOLE, *WHOLE / 7], [*4 * WHOLE, *0 * WHOLE]],
    "power": np.hstack(
        [
            grid(np.arange(-10, 11), np.arange(8)),
            grid([2, 0.5], np.arange(-120, 120)),
            grid(WHOLE**2, [0.5, 1]),
            grid(WHOLE / 7, [0, 1]),
            grid([1], WHOLE / 7),
        ]
    ),
}
RANGES = {
    "sin": (PEAKS, -1, 1),
    "cos": (PEAKS, -1, 1),
    "cosh": (NEAR, 1, np.inf),
    "exp": (-abs(NEAR), 0, 1),
    "tanh": (np.linspace(-25, 25, 9999), -1, 1),
    "erf": (np.linspace(-7, 7, 9999), -1, 1),
    "expit": (np.linspace(-50, 50, 9999), 0, 1),
}


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("run", [elementwise, serially])
def test_exact_values_and_ranges(name, dtype, run):
    args = [np.resize(np.array(x, dtype), 4000) for x in EXACT[name]]
    wanted = reference(name)(*(x.astype(F64) for x in args)).astype(dtype)
    np.testing.assert_array_equal(run([name], *args)[0], wanted)
    if name in RANGES:
        x, low, high = RANGES[name]
        for part in np.resize(x.astype(dtype), (5, 4000)):
            found = run([name], part)[0]
            assert low <= found.min() and found.max() <= high


def test_integer_power():
    x, y = (grid.ravel() for grid in np.meshgrid(np.arange(-4, 9), np.arange(70)))
    np.testing.assert_array_equal(elementwise(["power"], x, y)[0], x**y)


@pytest.mark.parametrize("source", CODES)
@np.errstate(all="ignore")
def test_casts(source):
    x = np.array([*edge_cases(np.dtype(source))], source)
    x = np.append(x, np.linspace(-100 * (source[0] in "if"), 100, 37).astype(source))
    b = Builder()
    pointer = b.array(x)
    for target in map(np.dtype, CODES):
        vector, scalar = (b.output(target, x.shape) for _ in range(2))
        with b.nest(len(x)):
            b.store(vector, b.let("cast", b.load(x.dtype, pointer, (1,)), dtype=target), (1,))
        with b.loop(len(x)) as loop:
            value = b.let("cast", b.load(x.dtype, pointer, offset=loop.index), dtype=target)
            b.store(scalar, value, offset=loop.index)
    for found in b.run():
        # NumPy leaves the cast of a float that is out of range to the processor.
        defined = ...
        if x.dtype.kind == "f" and found.dtype.kind in "iu":
            defined = (x >= np.iinfo(found.dtype).min) & (x < np.iinfo(found.dtype).max)
        np.testing.assert_array_equal(found[defined], x.astype(found.dtype)[defined])
