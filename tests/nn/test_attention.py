import tracemalloc

import numpy as np
import pytest
from helpers.parity import as_module, compare
from helpers.support import assert_same

import ad
from ad import nn
from ad.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
attention = F.scaled_dot_product_attention


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "mask", "options"),
    [
        ((), 3, 5, None, {"scale": 0.3}),
        ((2, 2), 5, 3, None, {"is_causal": True}),
        ((2,), 150, 140, None, {"is_causal": True}),
        ((2, 3), 4, 5, (float, (3, 4, 5)), {}),
        ((2, 1), 131, 7, (float, (131, 7)), {}),
        ((2, 2), 130, 6, (float, (2, 1, 1, 6)), {}),
        ((2, 2), 9, 2, (bool, (2, 1, 9, 2)), {}),  # Some queries see no key.
    ],
)
def test_scaled_dot_product_attention(heads, queries, keys, mask, options, pytorch, rng):
    shapes = (queries, 4), (keys, 4), (keys, 3)
    inputs, rest = tuple(rng.normal(size=heads + shape) for shape in shapes), ()
    if mask and mask[0] is float:
        inputs += (rng.normal(size=mask[1]),)
    elif mask:
        rest = (rng.random(mask[1]) < 0.5,)
    build = as_module(lambda F, *args: F.scaled_dot_product_attention(*args, **options))
    compare(pytorch, build, inputs, rest)


def test_grouped_queries(pytorch, rng):
    inputs = tuple(rng.normal(size=(2, heads, 3, 2)) for heads in (4, 2, 2))
    build = as_module(lambda F, *args: F.scaled_dot_product_attention(*args, enable_gqa=True))
    compare(pytorch, build, inputs)


def padding(batch, length):
    return np.arange(length) >= length - np.arange(batch)[:, None]


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"batch_first": True, "bias": False}, {"key_padding_mask": padding(2, 5)}),
        ({"kdim": 3, "vdim": 5}, {"attn_mask": np.eye(3, 5, dtype=bool), "need_weights": False}),
        (
            {"add_bias_kv": True, "add_zero_attn": True},
            {"key_padding_mask": padding(2, 5), "attn_mask": np.eye(3, 5, dtype=bool)},
        ),
        (
            {},
            {"attn_mask": np.sin(np.arange(60.0)).reshape(4, 3, 5), "average_attn_weights": False},
        ),
    ],
)
def test_multihead_attention(settings, options, pytorch, rng):
    shapes = (3, 2, 4), (5, 2, settings.get("kdim", 4)), (5, 2, settings.get("vdim", 4))
    inputs = tuple(rng.normal(size=shape) for shape in shapes)
    inputs = tuple(x.swapaxes(0, 1) for x in inputs) if "batch_first" in settings else inputs
    compare(pytorch, lambda nn: nn.MultiheadAttention(4, 2, **settings), inputs, (), options)


def test_multihead_attention_without_a_batch(pytorch, rng):
    inputs, options = tuple(rng.normal(size=(3, 3, 4))), {"key_padding_mask": padding(2, 3)[1]}
    compare(pytorch, lambda nn: nn.MultiheadAttention(4, 2), inputs, (), options)


@pytest.mark.parametrize("norm_first", [False, True])
def test_encoder(norm_first, pytorch, rng):
    def build(nn):
        options = {"batch_first": True, "norm_first": norm_first, "bias": norm_first}
        return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu", **options), 2)

    masks = {"mask": ~np.tri(3, dtype=bool), "src_key_padding_mask": padding(2, 3)}
    compare(pytorch, build, (rng.normal(size=(2, 3, 4)),), (), masks | {"is_causal": norm_first})


def test_whole_transformer_compiled(compiled, pytorch, rng):
    masks = {"tgt_mask": nn.Transformer.generate_square_subsequent_mask(3, dtype=float)}
    masks |= {"memory_key_padding_mask": padding(2, 5)}
    inputs = rng.normal(size=(5, 2, 4)), rng.normal(size=(3, 2, 4))
    compare(pytorch, lambda nn: nn.Transformer(4, 2, 1, 1, 6, 0.0), inputs, (), masks)


def test_one_function_serves_every_length(rng):
    gradient = ad.value_and_grad(lambda x: np.sin(attention(x, x, x, is_causal=True)).sum())
    for length in (2, 3, 4, 70, 129):
        x = rng.normal(size=(2, length, 3))
        weights = np.exp(x @ x.mT / np.sqrt(3)) * np.tri(length)
        assert_same(gradient(x)[0], np.sin(weights / weights.sum(2, keepdims=True) @ x).sum())
    assert gradient.compilations == 3


def test_dropout_is_unbiased_and_the_backward_pass_drops_the_same_weights(rng):
    layer = nn.MultiheadAttention(2, 1, dropout=0.3, bias=False, batch_first=True).double()
    x = rng.normal(size=(1, 140, 2))

    def by_tiles(x):
        return np.sin(layer(x, x, x)[0]).sum()

    def by_weights(x):
        weights = layer(x, x, x)[1]
        return np.sin(layer.out_proj(weights @ x @ layer.in_proj_weight[4:].T)).sum(), weights

    nn.manual_seed(1)
    got = ad.grad(by_tiles)(x)
    nn.manual_seed(1)
    want, weights = ad.grad(by_weights, has_aux=True)(x)
    assert_same(got, want)
    is_dropped = weights[0] == 0
    assert is_dropped.mean() == pytest.approx(0.3, abs=0.015)
    assert (is_dropped[1:] & is_dropped[:-1]).mean() == pytest.approx(0.09, abs=0.01)
    assert weights.sum(2).mean() == pytest.approx(1, abs=0.02)
    assert layer.eval()(x, x, x)[1].all()


def test_second_derivatives(rng):
    ad.check_grads(lambda x: attention(x, x, x, is_causal=True), (rng.normal(size=(3, 2)),), 2)


def test_memory_is_linear_in_the_length(compiled, rng):
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    gradient = ad.grad(lambda m, x, pad: m(x, src_key_padding_mask=pad, is_causal=True).std())
    args = layer, rng.normal(size=(2, 4000, 8)).astype("f4"), padding(2, 4000)
    gradient.compile(args, {})
    tracemalloc.start()
    gradient(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1e6 < peak < 4000 * 4000 * 4 / 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: attention(x, x[..., :2], x), "do not fit"),
        (lambda x: attention(x, x, x, np.ones((2, 3))), "mask of shape"),
        (lambda x: nn.MultiheadAttention(4, 3), "multiple"),
        (lambda x: nn.MultiheadAttention(2, 1)(x, x, x), "the last of 2"),
        (lambda x: nn.MultiheadAttention(4, 1)(x, x, x, padding(2, 3)), "key_padding_mask"),
        (lambda x: nn.TransformerEncoderLayer(4, 1, activation="tanh"), "activation"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ValueError, match=words):
        call(np.ones((2, 3, 4)))
