"""Attention in memory linear in the length.

Queries go in tiles, and the backward pass computes each tile's weights again from the saved log of
their sum (Dao et al., "FlashAttention", 2022). A tile has a column for each query, so that sums
over the keys run along whole rows.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ad.api.custom_rules import custom_vjp
from ad.api.jvp_vjp import stop_gradient
from ad.nn.compiling import constant, is_constant, known_zero
from ad.nn.functional.checks import check_fraction
from ad.nn.functional.dropouts import or_default

TILE = 64


class Mask(NamedTuple):
    """`values[which[n]]` is for head `n`: floats to add, or True where a query may see a key."""

    values: Any
    which: Any


class Noise(NamedTuple):
    """A weight is dropped by a hash of two random numbers, so that no mask has to be kept."""

    by_query: Any
    by_key: Any
    p: Any


def _kept(noise: Noise, n: Any, rows: Any, count: Any, dtype: Any) -> Any:
    """For each weight of a tile, zero if it is dropped and `1 / (1 - p)` if not."""
    bits = (noise.by_key[n, :count, None] ^ noise.by_query[n][rows]) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> np.uint32(15))) * np.uint32(0xC2B2AE35)
    is_kept = (bits >> np.uint32(8)).astype(np.int32) >= np.int32(noise.p * 2**24)
    return is_kept * dtype.type(1 / (1 - noise.p) if noise.p < 1 else 0.0)


def _scores(q: Any, k: Any, masks: tuple[Mask, ...], n: Any, rows: Any, is_causal: bool) -> Any:
    scores = k @ q.T
    for values, which in masks:
        own = values[which[n], :, : len(k)]
        own = own.T if is_constant(len(own), 1) else own[rows].T
        scores = np.where(own, scores, -np.inf) if own.dtype == bool else scores + own
    if is_causal:
        is_seen = np.arange(len(k), dtype=np.int32)[:, None] <= rows.astype(np.int32)
        scores = np.where(is_seen, scores, -np.inf)
    return scores


def _softmax_parts(scores: Any) -> tuple[Any, Any, Any]:
    """The shifted exponentials, their sums and the shifts. A query that sees no key gets zeros."""
    top = stop_gradient(np.max(scores, axis=0))
    top = np.where(top == -np.inf, 0, top)
    weights = np.exp(scores - top)
    total = np.sum(weights, axis=0)
    return weights, np.where(total == 0, 1, total), top


def _extent(q: Any, k: Any, t: Any, length: Any, is_causal: bool) -> tuple[Any, Any]:
    """The positions of the queries in tile `t`, and how many keys they can see."""
    size = q.shape[2]
    rows = np.minimum(t * size + np.arange(size), length - 1)
    is_cut = is_causal and not is_constant(q.shape[1], 1)
    return rows, min((t + 1) * size, k.shape[1]) if is_cut else k.shape[1]


def _forward(is_causal: bool, length: Any, noise: Any, q: Any, k: Any, v: Any, masks: Any) -> Any:
    """`q` has the axes head, tile, query and feature; `k` and `v` have head, key and feature."""
    out, log_sums = np.empty((*q.shape[:3], v.shape[2]), q.dtype), np.empty(q.shape[:3], q.dtype)
    for n in range(len(q)):
        for t in range(q.shape[1]):
            rows, count = _extent(q, k, t, length, is_causal)
            scores = _scores(q[n, t], k[n, :count], masks, n, rows, is_causal)
            weights, total, top = _softmax_parts(scores)
            if noise is not None:
                weights = weights * _kept(noise, n, rows, count, q.dtype)
            out[n, t] = (weights.T @ v[n, :count]) * (1 / total)[:, None]
            log_sums[n, t] = top + np.log(total)
    return out, (q, k, v, masks, out, log_sums)


def _backward(is_causal: bool, length: Any, noise: Any, saved: Any, d_out: Any) -> Any:
    q, k, v, masks, out, log_sums = saved
    d_q, d_k, d_v = np.empty_like(q), np.empty_like(k), np.empty_like(v)
    d_masks = tuple(None if x.dtype == bool else np.zeros_like(x) for x, _ in masks)
    means = np.sum(d_out * out, axis=-1)
    for n in range(len(q)):
        d_keys, d_values = np.zeros_like(k[n]), np.zeros_like(v[n])
        for t in range(q.shape[1]):
            rows, count = _extent(q, k, t, length, is_causal)
            scores = _scores(q[n, t], k[n, :count], masks, n, rows, is_causal)
            used = weights = np.exp(scores - log_sums[n, t])
            d_weights = v[n, :count] @ d_out[n, t].T
            if noise is not None:
                kept = _kept(noise, n, rows, count, q.dtype)
                used, d_weights = weights * kept, d_weights * kept
            d_scores = weights * (d_weights - means[n, t])
            d_values[:count] += used @ d_out[n, t]
            d_keys[:count] += d_scores @ q[n, t]
            d_q[n, t] = d_scores.T @ k[n, :count]
            for d_mask, (_, which) in zip(d_masks, masks):
                if d_mask is not None and is_constant(d_mask.shape[1], 1):
                    d_mask[which[n], 0, :count] += np.sum(d_scores, axis=1)
                elif d_mask is not None:
                    np.add.at(d_mask[which[n], :, :count], rows, d_scores.T)
        d_k[n], d_v[n] = d_keys, d_values
    return d_q, d_k, d_v, tuple(Mask(x, None) for x in d_masks)


@custom_vjp(nondiff_argnums=(0, 1, 2))
def _tiled(is_causal: bool, length: Any, noise: Any, q: Any, k: Any, v: Any, masks: Any) -> Any:
    return _forward(is_causal, length, noise, q, k, v, masks)[0]


_tiled.defvjp(_forward, _backward)


def _mask(mask: Any, heads: tuple[int, ...], queries: int, keys: int, dtype: Any) -> Mask:
    mask = np.asarray(mask)
    if mask.dtype.kind not in "bf":
        raise TypeError(f"a mask holds bools or floats, not {mask.dtype}")
    mask = mask.reshape((1,) * (2 - mask.ndim) + mask.shape)
    own, rows, columns = mask.shape[:-2], mask.shape[-2], mask.shape[-1]
    if len(own) > len(heads) or rows not in (1, queries) or columns not in (1, keys):
        raise ValueError(f"a mask of shape {mask.shape} does not fit {(*heads, queries, keys)}")
    count = math.prod(own)
    values = np.broadcast_to(mask.reshape((count, rows, columns)), (count, rows, keys))
    which = np.broadcast_to(np.arange(count).reshape(own), heads).reshape(-1)
    return Mask(values if mask.dtype == bool else values.astype(dtype), which)


def _by_head(x: Any, heads: tuple[int, ...], dtype: Any) -> Any:
    x = np.broadcast_to(x.astype(dtype), (*heads, *x.shape[-2:]))
    return x.reshape((math.prod(heads), *x.shape[-2:]))


def attend(
    query: Any,
    key: Any,
    value: Any,
    masks: tuple[Any, ...],
    is_causal: bool,
    scale: float | None,
    dropout_p: float,
    rng: np.random.Generator | None,
    need_weights: bool = False,
) -> tuple[Any, Any]:
    """The output, and the weights if they are needed. Those cost nothing if they go unused."""
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ValueError("the query, key and value need at least two axes")
    length, keys, features = query.shape[-2], key.shape[-2], query.shape[-1]
    if key.shape[-1] != features or value.shape[-2] != keys or keys == 0:
        shapes = f"{query.shape}, {key.shape} and {value.shape}"
        raise ValueError(f"a query, key and value of shapes {shapes} do not fit together")
    check_fraction(dropout_p, "a dropout probability")
    heads = np.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    dtype, is_causal = np.result_type(query, key, value, np.float32), bool(constant(is_causal))
    q, k, v = (_by_head(x, heads, dtype) for x in (query, key, value))
    q = q * dtype.type(1 / math.sqrt(features) if scale is None else scale)
    masks = tuple(_mask(x, heads, length, keys, dtype) for x in masks if x is not None)
    noise = None
    if not is_constant(dropout_p, 0):
        bits = or_default(rng).integers(2**32, size=(len(q), length + keys), dtype=np.uint32)
        noise = Noise(bits[:, :length], bits[:, length:], dropout_p)
    size = max(length, 1) if is_constant(length) and length <= 2 * TILE else TILE
    tiles = (length + size - 1) // size
    padded = np.pad(q, ((0, 0), (0, tiles * size - length), (0, 0)))
    out = _tiled(
        is_causal, length, noise, padded.reshape((len(q), tiles, size, features)), k, v, masks
    )
    out = out.reshape((len(q), tiles * size, v.shape[2]))[:, :length]
    out = out.reshape((*heads, length, v.shape[2]))
    if not need_weights:
        return out, None
    return out, _weights(is_causal, noise, q, k, masks).reshape((*heads, length, keys))


def _weights(is_causal: bool, noise: Any, q: Any, k: Any, masks: Any) -> Any:
    found, rows = np.empty((*q.shape[:2], k.shape[1]), q.dtype), np.arange(q.shape[1])
    for n in range(len(q)):
        weights, total, _ = _softmax_parts(_scores(q[n], k[n], masks, n, rows, is_causal))
        if noise is not None:
            weights = weights * _kept(noise, n, rows, k.shape[1], q.dtype)
        found[n] = (weights / total).T
    return found


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    rng: np.random.Generator | None = None,
) -> Any:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`. A bool mask is True where allowed."""
    if enable_gqa:
        if query.shape[-3] % key.shape[-3] or query.shape[-3] % value.shape[-3]:
            raise ValueError("the query's heads must be a multiple of the key's and the value's")
        key, value = (np.repeat(x, query.shape[-3] // x.shape[-3], axis=-3) for x in (key, value))
    p = known_zero(dropout_p)
    return attend(query, key, value, (attn_mask,), is_causal, scale, p, rng)[0]
