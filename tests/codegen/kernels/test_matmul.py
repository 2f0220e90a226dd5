import numpy as np
import pytest
from helpers.loop_builder import F32, F64, Builder

from codegen import loopir as ir


def laid_out(b, rng, dtype, shape, layout, dynamic):
    """A random array in the given layout, and a view of it in the program."""
    *batch, rows, columns = shape
    stored = {"T": (columns, rows), "strided": (2 * rows, 3 * columns), "row": (1, columns)}
    base = rng.normal(size=(*batch, *stored.get(layout, (rows, columns)))).astype(dtype)
    array = {
        "C": lambda: base,
        "T": lambda: base.swapaxes(-1, -2),
        "strided": lambda: base[..., ::2, ::3],
        "reversed": lambda: base[..., ::-1, ::-1],
        "row": lambda: np.broadcast_to(base, shape),
    }[layout]()
    offset = (array.ctypes.data - base.ctypes.data) // dtype.itemsize
    pointer = b.add(ir.Advance(ir.Var(None), b.array(base, written=True), dtype, offset))
    strides = [stride // dtype.itemsize for stride in array.strides]
    strides = tuple(s if s == 1 or not dynamic else b.scalar(s) for s in strides)
    return array, ir.View(dtype, pointer, b.sizes(shape, dynamic), strides)


def check_product(seed, sizes, layouts, dtype, dynamic=False, batch=()):
    rng, b, (m, n, k) = np.random.default_rng(seed), Builder(), sizes
    x, a = laid_out(b, rng, dtype, (*batch, m, k), layouts[0], dynamic)
    y, second = laid_out(b, rng, dtype, (*batch, k, n), layouts[1], dynamic)
    result, out = laid_out(b, rng, dtype, (*batch, m, n), "C", dynamic)
    expected, inputs = x.astype(F64) @ y, [a, second]
    if layouts[2] is not None:
        z, c = (result, out)
        if layouts[2] != "out":
            z, c = laid_out(b, rng, dtype, (*batch, m, n), layouts[2], dynamic)
        expected, inputs = expected + z, [*inputs, c]
    b.add(ir.Kernel("matmul", [out], inputs))
    assert b.run() == ()
    np.testing.assert_allclose(result, expected, atol=40 * np.finfo(dtype).eps * (k + 1) ** 0.5)


@pytest.mark.parametrize("seed", range(40))
def test_random_products(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 1, 1, 2, 3, 4, 7, 16, 16, 45, 53, 64, 130, 300], 3).tolist()
    layouts = [*rng.choice(["C", "C", "T", "T", "strided", "reversed", "row"], 2)]
    layouts.append([None, "out", "row", "T"][rng.integers(4)])
    batch = (2,) * int(rng.integers(3) == 0)
    check_product(seed, sizes, layouts, (F32, F64)[seed % 2], seed % 3 == 0, batch)


@pytest.mark.parametrize(
    "sizes, layouts",
    [
        ((3, 3, 3), ("C", "T", "out")),
        ((5, 40, 0), ("C", "C", None)),
        ((1, 1, 100_000), ("C", "T", None)),
        ((7, 20, 50_000), ("T", "C", "out")),
        ((700, 333, 270), ("C", "C", "row")),
        ((301, 290, 515), ("T", "T", "out")),
        ((2000, 1, 900), ("C", "C", None)),
    ],
)
def test_extreme_shapes(sizes, layouts):
    check_product(0, sizes, layouts, F32)
