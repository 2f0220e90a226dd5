"""Multi-head attention."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ad.nn import init
from ad.nn.functional.attention import attend
from ad.nn.functional.basic import linear
from ad.nn.functional.checks import check_fraction, of_shape
from ad.nn.layers import Linear
from ad.nn.module import check_device, float_dtype
from ad.nn.random import Seed, Stochastic, generator, own_generator


class MultiheadAttention(Stochastic):
    """`output, weights = attention(query, key, value)`. A bool mask is True where *not* allowed."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: DTypeLike | None = None,
        *,
        rng: Seed = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim < 1 or embed_dim % num_heads:
            raise ValueError(f"embed_dim={embed_dim} must be a multiple of num_heads={num_heads}")
        check_fraction(dropout, "a dropout probability")
        check_device(device)
        dtype, source = float_dtype(dtype), generator(rng)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim, self.dropout = kdim or embed_dim, vdim or embed_dim, dropout or 0
        self.batch_first, self.add_zero_attn = batch_first, add_zero_attn

        def weight(*shape: int, fill: Any = init.xavier_uniform_) -> Any:
            return fill(np.empty(shape, dtype), generator=source)

        if self.kdim == self.vdim == embed_dim:
            self.in_proj_weight = weight(3 * embed_dim, embed_dim)
        else:
            self.in_proj_weight, self.q_proj_weight = None, weight(embed_dim, embed_dim)
            self.k_proj_weight = weight(embed_dim, self.kdim)
            self.v_proj_weight = weight(embed_dim, self.vdim)
        self.in_proj_bias = np.zeros(3 * embed_dim, dtype) if bias else None
        self.bias_k, self.bias_v = (
            weight(1, 1, embed_dim, fill=init.xavier_normal_) if add_bias_kv else None
            for _ in range(2)
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype, rng=source)
        if bias:
            init.zeros_(self.out_proj.bias)
        self.rng = own_generator(source)

    def _projected(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.in_proj_weight is None:
            weights: Any = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        else:
            weights = np.split(self.in_proj_weight, 3)
        biases = (None,) * 3 if self.in_proj_bias is None else np.split(self.in_proj_bias, 3)
        return tuple(map(linear, inputs, weights, biases))

    def _extended(self, x: Any, bias: Any) -> Any:
        """Keys or values, with the batch first, followed by the learned one and the zero one."""
        shape = len(x), 1, self.embed_dim
        extras: tuple[Any, ...] = () if bias is None else (np.broadcast_to(bias, shape),)
        extras += (np.zeros(shape, x.dtype),) * self.add_zero_attn
        return np.concatenate((x, *extras), axis=1) if extras else x

    def _heads(self, x: Any) -> Any:
        return x.reshape((*x.shape[:2], self.num_heads, self.head_dim)).swapaxes(1, 2)

    def _mask(self, mask: Any) -> Any:
        """As `attend` takes it."""
        if extras := (self.bias_k is not None) + self.add_zero_attn:
            mask = np.pad(mask, ((0, 0),) * (mask.ndim - 1) + ((0, extras),))
        return ~mask if mask.dtype == bool else mask

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Any, Any]:
        """With `is_causal` a query sees no later key, whether or not `attn_mask` says so too."""
        inputs, rank = (query, key, value), query.ndim
        for x, width in zip(inputs, (self.embed_dim, self.kdim, self.vdim)):
            if rank not in (2, 3) or x.ndim != rank or x.shape[-1] != width:
                wanted = f"2 or 3 axes like the query, the last of {width}"
                raise ValueError(f"an input needs {wanted}, but has shape {x.shape}")
        is_swapped = rank == 3 and not self.batch_first
        q, k, v = (
            x[None] if rank == 2 else x.swapaxes(0, 1) if is_swapped else x
            for x in self._projected(inputs)
        )
        (batch, length, _), keys = q.shape, k.shape[1]
        if k.shape[:2] != (batch, keys) or v.shape[:2] != (batch, keys):
            shapes = f"{query.shape}, {key.shape} and {value.shape}"
            raise ValueError(f"a query, key and value of shapes {shapes} do not fit together")
        if self.bias_k is not None or self.add_zero_attn:  # Every query sees the extra keys.
            if is_causal and attn_mask is None:
                attn_mask = np.arange(keys) > np.arange(length)[:, None]
            is_causal = False
        masks: tuple[Any, ...] = ()
        if attn_mask is not None:
            heads = (batch * self.num_heads,) * (np.ndim(attn_mask) == 3)
            mask = of_shape(attn_mask, (*heads, length, keys), "attn_mask")
            masks += (mask.reshape((batch, self.num_heads, length, keys)) if heads else mask,)
        if key_padding_mask is not None:
            mask = of_shape(key_padding_mask, (batch, keys)[3 - rank :], "key_padding_mask")
            masks += (mask.reshape((batch, 1, 1, keys)),)
        q, k, v = map(
            self._heads, (q, self._extended(k, self.bias_k), self._extended(v, self.bias_v))
        )
        masks, p = tuple(map(self._mask, masks)), self.dropout if self.training else 0
        out, weights = attend(q, k, v, masks, is_causal, None, p, self.rng, need_weights)
        out = out.transpose((2, 0, 1, 3) if is_swapped else (0, 2, 1, 3))
        out = self.out_proj(out.reshape(query.shape))
        if need_weights:
            weights = np.mean(weights, axis=1) if average_attn_weights else weights
            weights = weights[0] if rank == 2 else weights
        return out, weights
