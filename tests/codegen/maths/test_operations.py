import numpy as np
import pytest
from helpers.loop_builder import BOOL, F32, F64, Builder, elementwise
from scipy import special

from codegen.loopir import OPERATIONS
from codegen.maths import elementary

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


def serially(name, *arrays):
    """One element at a time, as in a recurrence."""
    b, dtype = Builder(), arrays[0].dtype
    pointers, out = [b.array(x) for x in arrays], b.output(dtype, arrays[0].shape)
    with b.loop(len(arrays[0])) as loop:
        args = [b.load(dtype, pointer, offset=loop.index) for pointer in pointers]
        b.store(out, b.let(name, *args), offset=loop.index)
    return b.run()[0]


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
    for actual in (elementwise([name], *args)[0], serially(name, *args)):
        assert_within(4, actual, exact)
        np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))


@pytest.mark.parametrize("code", ["?", "i1", "u1", "i4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("arity", [1, 2])
@np.errstate(all="ignore")
def test_every_operation_means_what_numpy_means(code, arity):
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
    for (name, wanted), actual in zip(expected.items(), elementwise(expected, *args)):
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(actual, wanted, name)
            continue
        # SciPy and the C library disagree on the sign at gammaln's poles, and flush differently.
        usable = np.isfinite(wanted) if name == "gammaln" else ...
        limits = np.finfo(dtype)
        np.testing.assert_allclose(
            actual[usable], wanted[usable], 16 * limits.eps, limits.tiny, err_msg=name
        )


def test_integer_power():
    x, y = (grid.ravel() for grid in np.meshgrid(np.arange(-4, 9), np.arange(70)))
    np.testing.assert_array_equal(elementwise(["power"], x, y)[0], x**y)


@pytest.mark.parametrize("source", ["?", "i1", "u4", "i8", "f4", "f8"])
def test_casts(source):
    x = np.linspace(-100 * (source[0] in "if"), 100, 37).astype(source)
    for target in map(np.dtype, ["?", "i2", "i8", "f4", "f8"]):
        np.testing.assert_array_equal(elementwise(["cast"], x, dtype=target)[0], x.astype(target))
