"""Convolution and pooling, with their gradients, against PyTorch."""

import numpy as np
import pytest
from helpers.parity import probe, tensors

import ad
from ad.nn.functional import windows as lib

pytestmark = pytest.mark.usefixtures("compiled")


def compare(pytorch, ours, theirs, arrays):
    """Check a function's value, and the gradient of a weighting of it. `theirs` takes `F` first."""

    def total(arrays):
        result = ours(*arrays)
        return (result * probe(result)).sum(), result

    def ask(torch):
        given = tensors(torch, arrays)
        expected = theirs(torch.nn.functional, *given)
        expected.backward(torch.tensor(probe(expected.detach().numpy())))
        return [expected, *(x.grad for x in given)]

    gradients, result = ad.grad(total, has_aux=True)(arrays)
    pytorch.assert_gives([result, *gradients], ask, 1e-8)


def settings(seed):
    """A generator, the rank, an image's spatial sizes, and taps, stride, padding and dilation."""
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    taps, stride, dilation = (rng.integers(1, most, rank) for most in (5, 4, 3))
    image = dilation * taps + rng.integers(0, 7, rank)
    fields = image, taps, stride, rng.integers(taps // 2 + 1), dilation
    return rng, rank, *(tuple(field.tolist()) for field in fields)


@pytest.mark.parametrize("seed", range(6))
def test_convolution(seed, pytorch):
    rng, rank, image, taps, *steps = settings(seed)
    groups = 1 + seed % 2
    arrays = [rng.normal(size=shape) for shape in ((2, 4, *image), (6, 4 // groups, *taps), 6)]
    compare(
        pytorch,
        lambda *arrays: lib.convolve(*arrays, *steps, groups),
        lambda F, *tensors: getattr(F, f"conv{rank}d")(*tensors, *steps, groups),
        arrays,
    )


@pytest.mark.parametrize("seed", range(6))
def test_transposed_convolution(seed, pytorch):
    rng, rank, image, taps, stride, padding, dilation = settings(seed)
    groups, extra = 1 + seed % 2, tuple(rng.integers(stride).tolist())
    arrays = [rng.normal(size=shape) for shape in ((2, 4, *image), (4, 6 // groups, *taps), 6)]
    name = f"conv_transpose{rank}d"
    compare(
        pytorch,
        lambda *arrays: lib.convolve_transposed(*arrays, stride, padding, extra, dilation, groups),
        lambda F, *tensors: getattr(F, name)(*tensors, stride, padding, extra, groups, dilation),
        arrays,
    )


def test_uneven_padding(rng, pytorch):
    compare(
        pytorch,
        lambda x, w: lib.convolve(x, w, None, (1,), [(1, 2)], (1,), 1),
        lambda F, x, w: F.conv1d(F.pad(x, (1, 2)), w),
        [rng.normal(size=(2, 3, 9)), rng.normal(size=(2, 3, 4))],
    )


@pytest.mark.parametrize("seed", range(6))
def test_max_pooling_with_ties_and_rectifier(seed, pytorch):
    rng, rank, image, *window = settings(seed)
    ceil_mode, name = bool(seed % 2), f"max_pool{rank}d"
    compare(
        pytorch,
        lambda x: lib.max_pool(np.where(x <= 0, 0, x) if seed > 2 else x, *window, ceil_mode),
        lambda F, x: getattr(F, name)(x.relu() if seed > 2 else x, *window, ceil_mode),
        [rng.integers(-3, 3, (2, 3, *image)).astype(float)],
    )


def test_max_pooling_of_nan_and_minus_infinity(pytorch):
    x = np.array([[[[-np.inf, -np.inf, -np.inf, 1, np.nan, np.nan, 2, 0]]]])
    compare(
        pytorch,
        lambda x: lib.max_pool(x, (1, 3), (1, 2), (0, 1), (1, 1), False),
        lambda F, x: F.max_pool2d(x, (1, 3), (1, 2), (0, 1)),
        [x],
    )


@pytest.mark.parametrize("seed", range(8))
def test_average_pooling(seed, pytorch):
    rng, rank, image, *window, _ = settings(seed)
    options = bool(seed % 2), bool(seed // 2 % 2)
    compare(
        pytorch,
        lambda x: lib.average_pool(x, *window, *options),
        lambda F, x: getattr(F, f"avg_pool{rank}d")(x, *window, *options),
        [rng.normal(size=(2, 3, *image))],
    )


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (4, None), (9, 5)])
def test_adaptive_average_pooling(size, rng, pytorch):
    compare(
        pytorch,
        lambda x: lib.adaptive_average_pool(x, size),
        lambda F, x: F.adaptive_avg_pool2d(x, size),
        [rng.normal(size=(2, 3, 6, 8))],
    )


def test_sizes_that_depend_on_the_data(rng, pytorch):
    def ours(x, w):
        part = x[: int((x[:, 0, 0] < 9).sum()) - 1, :, : int((x[0, 0] < 9).sum()) - 2]
        y = lib.max_pool(
            lib.convolve(part, w, None, (2,), (1,), (1,), 1), (3,), (2,), (1,), (1,), True
        )
        y = lib.convolve_transposed(y, w, None, (2,), (0,), (1,), (1,), 1)
        y = lib.adaptive_average_pool(lib.average_pool(y, (2,), (2,), (1,), True, False), (3,))
        return y.sum(axis=0)

    def theirs(F, x, w):
        y = F.max_pool1d(F.conv1d(x[:-1, :, :-2], w, None, 2, 1), 3, 2, 1, 1, True)
        y = F.conv_transpose1d(y, w, None, 2, 0, 1)
        return F.adaptive_avg_pool1d(F.avg_pool1d(y, 2, 2, 1, True, False), 3).sum(0)

    compare(pytorch, ours, theirs, [rng.normal(size=(4, 2, 31)), rng.normal(size=(3, 2, 3))])


def test_second_derivatives(rng, pytorch):
    x, w, v = (rng.normal(size=shape) for shape in ((2, 2, 7, 8), (3, 2, 3, 2), (3, 2, 3, 2)))
    one, two = (1, 1), (2, 2)

    def ours(w, x):
        y = lib.max_pool(lib.convolve(x, w, None, (1, 2), one, one, 1), two, one, one, one, False)
        return np.sin(lib.convolve_transposed(y, w, None, two, one, one, one, 1)).sum()

    def ask(torch):
        def theirs(w):
            F = torch.nn.functional
            y = F.max_pool2d(F.conv2d(torch.tensor(x), w, None, (1, 2), 1), 2, 1, 1)
            return F.conv_transpose2d(y, w, None, 2, 1, 1).sin().sum()

        return torch.autograd.functional.vhp(theirs, torch.tensor(w), torch.tensor(v))[1:]

    found = ad.grad(lambda w, x, v: (ad.grad(ours)(w, x) * v).sum())(w, x, v)
    pytorch.assert_gives([found], ask)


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
