"""The Transformer's encoder and decoder layers, their stacks, and the whole model."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from ad.nn import init
from ad.nn.attention import MultiheadAttention
from ad.nn.containers import ModuleList
from ad.nn.functional.activations import gelu, relu
from ad.nn.layers import Dropout, Linear
from ad.nn.module import Module, check_device, float_dtype
from ad.nn.normalisation import LayerNorm
from ad.nn.random import Seed, generator

Activation = str | Callable[[Any], Any]
_ACTIVATIONS = {"relu": relu, "gelu": gelu}


class _Layer(Module):
    """Residual blocks: one for each of `attentions`, and then a two-layer perceptron."""

    attentions: ClassVar[tuple[str, ...]]
    self_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
        *,
        rng: Seed = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in _ACTIVATIONS:
            raise ValueError(f"activation is 'relu', 'gelu' or a function, not {activation!r}")
        check_device(device)
        dtype, source = float_dtype(dtype), generator(rng)
        shared: Any = {"bias": bias, "dtype": dtype, "rng": source}
        for name in self.attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, batch_first=batch_first, **shared
            )
            setattr(self, name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout, rng=source)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        for k in range(1, len(self.attentions) + 2):
            setattr(self, f"norm{k}", LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype))
            setattr(self, f"dropout{k}", Dropout(dropout, rng=source))
        self.activation: Any = (
            _ACTIVATIONS[activation] if isinstance(activation, str) else activation
        )
        self.norm_first = norm_first

    def _residual(self, number: int, x: Any, block: Callable[[Any], Any]) -> Any:
        norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
        return x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))

    def _perceptron(self, x: Any) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attending(attention: Any, memory: Any, mask: Any, padding: Any, is_causal: Any) -> Any:
    """A block that attends to `memory`, or if that is None to its own input."""

    def block(x: Any) -> Any:
        source = x if memory is None else memory
        options = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": bool(is_causal)}
        return attention(x, source, source, need_weights=False, **options)[0]

    return block


class TransformerEncoderLayer(_Layer):
    attentions = ("self_attn",)

    def forward(
        self,
        src: Any,
        src_mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: bool = False,
    ) -> Any:
        own = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        return self._residual(2, self._residual(1, src, own), self._perceptron)


class TransformerDecoderLayer(_Layer):
    attentions = "self_attn", "multihead_attn"
    multihead_attn: MultiheadAttention

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:
        own = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        cross = _attending(self.multihead_attn, memory, *masks)
        x = self._residual(2, self._residual(1, tgt, own), cross)
        return self._residual(3, x, self._perceptron)


class _Stack(Module):
    """Copies of one layer, which start with equal weights, and then an optional norm."""

    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Any, *args: Any, **options: Any) -> Any:
        for layer in self.layers.children():
            x = layer(x, *args, **options)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Any,
        mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: bool | None = None,
    ) -> Any:
        return self._through(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        return self._through(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


class Transformer(Module):
    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
        *,
        rng: Seed = None,
    ) -> None:
        super().__init__()
        check_device(device)
        dtype, source = float_dtype(dtype), generator(rng)
        sizes = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps

        def stack(kind: Any, layer: Any, count: int) -> Any:
            made = layer(*sizes, batch_first, norm_first, bias, dtype=dtype, rng=source)
            return kind(made, count, LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype))

        self.encoder, self.decoder = custom_encoder, custom_decoder
        if custom_encoder is None:
            self.encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            self.decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        for x in self.parameters():
            if x.ndim > 1:
                init.xavier_uniform_(x, generator=source)

    def forward(
        self,
        src: Any,
        tgt: Any,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        src_key_padding_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: Any = None, dtype: DTypeLike | None = None
    ) -> np.ndarray:
        """Minus infinity above the diagonal. `is_causal=True` does the same in no memory."""
        check_device(device)
        return np.triu(np.full((sz, sz), -np.inf, float_dtype(dtype)), 1)
