"""Convolution and pooling, with their gradients, against PyTorch."""

import numpy as np
import pytest

import ad
from ad.nn.functional import windows as lib

torch = pytest.importorskip("torch")
F = torch.nn.functional

pytestmark = pytest.mark.usefixtures("compiled")


def compare(ours, theirs, arrays):
    """Check a function's value, and the gradient of a random weighting of it."""
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = theirs(*tensors)
    weights = np.random.default_rng(0).normal(size=expected.shape)
    expected.backward(torch.tensor(weights))

    def total(arrays, weights):
        result = ours(*arrays)
        return (result * weights).sum(), result

    gradients, result = ad.grad(total, has_aux=True)(arrays, weights)
    np.testing.assert_allclose(result, expected.detach(), atol=1e-12)
    for gradient, tensor in zip(gradients, tensors, strict=True):
        np.testing.assert_allclose(gradient, tensor.grad, atol=1e-11)


def settings(seed):
    """A generator, the rank, an image's spatial sizes, and taps, stride, padding and dilation."""
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    taps, stride, dilation = (rng.integers(1, most, rank) for most in (5, 4, 3))
    image = dilation * taps + rng.integers(0, 7, rank)
    fields = image, taps, stride, rng.integers(taps // 2 + 1), dilation
    return rng, rank, *(tuple(field.tolist()) for field in fields)


@pytest.mark.parametrize("seed", range(6))
def test_convolution(seed):
    rng, rank, image, taps, *steps = settings(seed)
    groups = 1 + seed % 2
    arrays = [rng.normal(size=shape) for shape in ((2, 4, *image), (6, 4 // groups, *taps), 6)]
    compare(
        lambda *arrays: lib.convolve(*arrays, *steps, groups),
        lambda *tensors: getattr(F, f"conv{rank}d")(*tensors, *steps, groups),
        arrays,
    )


@pytest.mark.parametrize("seed", range(6))
def test_transposed_convolution(seed):
    rng, rank, image, taps, stride, padding, dilation = settings(seed)
    groups, extra = 1 + seed % 2, tuple(rng.integers(stride).tolist())
    arrays = [rng.normal(size=shape) for shape in ((2, 4, *image), (4, 6 // groups, *taps), 6)]
    theirs = getattr(F, f"conv_transpose{rank}d")
    compare(
        lambda *arrays: lib.convolve_transposed(*arrays, stride, padding, extra, dilation, groups),
        lambda *tensors: theirs(*tensors, stride, padding, extra, groups, dilation),
        arrays,
    )


def test_uneven_padding(rng):
    compare(
        lambda x, w: lib.convolve(x, w, None, (1,), [(1, 2)], (1,), 1),
        lambda x, w: F.conv1d(F.pad(x, (1, 2)), w),
        [rng.normal(size=(2, 3, 9)), rng.normal(size=(2, 3, 4))],
    )


@pytest.mark.parametrize("seed", range(6))
def test_max_pooling_with_ties_and_rectifier(seed):
    rng, rank, image, *window = settings(seed)
    ceil_mode, theirs = bool(seed % 2), getattr(F, f"max_pool{rank}d")
    compare(
        lambda x: lib.max_pool(np.where(x <= 0, 0, x) if seed > 2 else x, *window, ceil_mode),
        lambda x: theirs(x.relu() if seed > 2 else x, *window, ceil_mode),
        [rng.integers(-3, 3, (2, 3, *image)).astype(float)],
    )


def test_max_pooling_of_nan_and_minus_infinity():
    x = np.array([[[[-np.inf, -np.inf, -np.inf, 1, np.nan, np.nan, 2, 0]]]])
    compare(
        lambda x: lib.max_pool(x, (1, 3), (1, 2), (0, 1), (1, 1), False),
        lambda x: F.max_pool2d(x, (1, 3), (1, 2), (0, 1)),
        [x],
    )


@pytest.mark.parametrize("seed", range(8))
def test_average_pooling(seed):
    rng, rank, image, *window, _ = settings(seed)
    options = bool(seed % 2), bool(seed // 2 % 2)
    compare(
        lambda x: lib.average_pool(x, *window, *options),
        lambda x: getattr(F, f"avg_pool{rank}d")(x, *window, *options),
        [rng.normal(size=(2, 3, *image))],
    )


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (4, None), (9, 5)])
def test_adaptive_average_pooling(size, rng):
    compare(
        lambda x: lib.adaptive_average_pool(x, size),
        lambda x: F.adaptive_avg_pool2d(x, size),
        [rng.normal(size=(2, 3, 6, 8))],
    )


def test_sizes_that_depend_on_the_data(rng):
    def ours(x, w):
        part = x[: int((x[:, 0, 0] < 9).sum()) - 1, :, : int((x[0, 0] < 9).sum()) - 2]
        y = lib.max_pool(
            lib.convolve(part, w, None, (2,), (1,), (1,), 1), (3,), (2,), (1,), (1,), True
        )
        y = lib.convolve_transposed(y, w, None, (2,), (0,), (1,), (1,), 1)
        y = lib.adaptive_average_pool(lib.average_pool(y, (2,), (2,), (1,), True, False), (3,))
        return y.sum(axis=0)

    def theirs(x, w):
        y = F.max_pool1d(F.conv1d(x[:-1, :, :-2], w, None, 2, 1), 3, 2, 1, 1, True)
        y = F.conv_transpose1d(y, w, None, 2, 0, 1)
        return F.adaptive_avg_pool1d(F.avg_pool1d(y, 2, 2, 1, True, False), 3).sum(0)

    compare(ours, theirs, [rng.normal(size=(4, 2, 31)), rng.normal(size=(3, 2, 3))])


def test_second_derivatives(rng):
    x, w, v = (rng.normal(size=shape) for shape in ((2, 2, 7, 8), (3, 2, 3, 2), (3, 2, 3, 2)))
    one, two = (1, 1), (2, 2)

    def ours(w, x):
        y = lib.max_pool(lib.convolve(x, w, None, (1, 2), one, one, 1), two, one, one, one, False)
        return np.sin(lib.convolve_transposed(y, w, None, two, one, one, one, 1)).sum()

    def theirs(w):
        y = F.max_pool2d(F.conv2d(torch.tensor(x), w, None, (1, 2), 1), 2, 1, 1)
        return F.conv_transpose2d(y, w, None, 2, 1, 1).sin().sum()

    _, expected = torch.autograd.functional.vhp(theirs, torch.tensor(w), torch.tensor(v))
    found = ad.grad(lambda w, x, v: (ad.grad(ours)(w, x) * v).sum())(w, x, v)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_mixed_precision_promotes_and_gradients_keep_their_dtype(rng):
    def total(x, w):
        return lib.convolve(x, w, None, (1,), (0,), (1,), 1).sum()

    x, w = rng.normal(size=(1, 2, 5)), rng.normal(size=(2, 2, 3)).astype("f4")
    value, (dx, dw) = ad.value_and_grad(total, (0, 1))(x, w)
    assert (value.dtype, dx.dtype, dw.dtype) == (x.dtype, x.dtype, w.dtype)


@pytest.mark.parametrize(
    "image, weight, stride, groups, message",
    [
        ((1, 3, 5), (2, 2, 3), 1, 1, "input of 2 channels, but this has 3"),
        ((1, 2, 2), (2, 2, 3), 1, 1, "too small"),
        ((1, 2, 5), (3, 1, 3), 1, 2, "cannot make 2 groups"),
        ((1, 2, 5), (2, 2, 3), 0, 1, "stride must be at least 1"),
        ((2, 5), (2, 2, 3), 1, 1, "needs a batched input"),
    ],
)
def test_bad_shapes(image, weight, stride, groups, message):
    convolve = ad.jit(lambda x, w: lib.convolve(x, w, None, (stride,), (0,), (1,), groups))
    with pytest.raises(ValueError, match=message):
        convolve(np.ones(image), np.ones(weight))
