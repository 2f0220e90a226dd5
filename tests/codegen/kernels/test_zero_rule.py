import numpy as np
import pytest
from helpers.loop_builder import F64, Builder

from codegen import loopir as ir


def dense(pointer, x):
    return ir.View(F64, pointer, x.shape, tuple(n // 8 for n in x.strides))


def run(name, wanted, *inputs, **options):
    b = Builder()
    views = [dense(b.array(x), x) for x in inputs]
    output = dense(b.output(F64, wanted.shape), wanted)
    b.add(ir.Kernel(name, [output], views, {"zero_rule": True, **options}))
    np.testing.assert_allclose(b.run()[0], wanted, rtol=1e-12)


@pytest.mark.parametrize("m, n, k", [(2, 1, 3), (2, 2, 2), (3, 3, 3), (4, 3, 4), (9, 20, 7)])
def test_a_zero_hides_a_nan_in_a_product(m, n, k, rng):
    a, b, c = rng.random((m, k)), rng.random((k, n)), rng.random((m, n))
    a[:, 1] = 0
    wanted = a @ b + c
    b[1, -1] = np.nan
    wanted[0, 0] = c[0, 0] = np.inf
    run("matmul", wanted, a, b, c)


def test_a_zero_hides_a_nan_in_a_convolution(rng):
    image, output = rng.random((2, 1, 5, 5)), rng.random((2, 1, 3, 3))
    output[1] = 0
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (2, 3))
    wanted = np.einsum("ncijkl,nfkl->fcij", windows, output).copy()
    image[1, 0, 2, 2] = np.nan
    settings = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1}
    run("convolve_weights", wanted, image, output, **settings)
