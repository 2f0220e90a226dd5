"""Convolution and pooling in 1, 2 and 3 dimensions. They are compiled even outside `jit`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad.nn.compiling import intrinsic, is_tracing, kept_compiled
from ad.nn.functional import windows

Sizes = int | Sequence[int]
PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def per_axis(setting: Any, rank: int, name: str) -> tuple[Any, ...]:
    entries = tuple(setting) if isinstance(setting, (tuple, list)) else (setting,)
    if len(entries) not in (1, rank):
        raise ValueError(f"{name} needs 1 or {rank} entries, not {len(entries)}")
    return entries * rank if len(entries) == 1 else entries


class _Settings:
    """Compiled code takes the ints in our own objects as constants."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.values = values


@functools.cache
def _compiled(operation: Any, values: tuple[Any, ...]) -> Any:
    return functools.partial(
        kept_compiled(_call, (operation, values)), operation, _Settings(values)
    )


def _call(operation: Any, settings: _Settings, *arrays: Any) -> Any:
    return operation(*arrays, *settings.values)


@intrinsic
def _run(operation: Any, arrays: tuple[Any, ...], settings: tuple[Any, ...]) -> Any:
    if is_tracing():
        return operation(*arrays, *settings)
    return _compiled(operation, settings)(*arrays)


def _apply(operation: Any, rank: int, input: Any, others: Any, *settings: Any) -> Any:
    input = np.asarray(input)
    if input.ndim == rank + 2:
        return _run(operation, (input, *others), settings)
    if input.ndim != rank + 1:
        raise ValueError(f"the input needs {rank + 1} or {rank + 2} axes, but has {input.ndim}")
    return _run(operation, (input[None], *others), settings)[0]


def padding_pairs(padding: Any, kernel: Sequence[int], stride: Any, dilation: Any) -> Any:
    """The padding before and after each axis."""
    if not isinstance(padding, str):
        return tuple((p, p) for p in per_axis(padding, len(kernel), "padding"))
    if padding not in ("same", "valid"):
        raise ValueError(f"padding is numbers, 'same' or 'valid', not {padding!r}")
    if padding == "same" and max(stride) > 1:
        raise ValueError("padding='same' needs a stride of 1")
    totals = [gap * (k - 1) if padding == "same" else 0 for k, gap in zip(kernel, dilation)]
    return tuple((total // 2, total - total // 2) for total in totals)


def check_padding_mode(mode: str) -> str:
    if mode != "zeros" and mode not in PAD_MODES:
        raise ValueError(f"padding_mode is one of {('zeros', *PAD_MODES)}, not {mode!r}")
    return mode


def conv(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> Any:
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    pairs = padding_pairs(padding, weight.shape[-rank:], stride, dilation)
    if check_padding_mode(padding_mode) != "zeros":
        mode: Any = PAD_MODES[padding_mode]
        input = np.pad(input, ((0, 0),) * (input.ndim - rank) + pairs, mode)
        pairs = (0,) * rank
    settings = stride, pairs, dilation, groups
    return _apply(windows.convolve, rank, input, (weight, bias), *settings)


def conv_transpose(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Any:
    settings = (
        per_axis(stride, rank, "stride"),
        per_axis(padding, rank, "padding"),
        per_axis(output_padding, rank, "output_padding"),
        per_axis(dilation, rank, "dilation"),
    )
    return _apply(windows.convolve_transposed, rank, input, (weight, bias), *settings, groups)


def _window(rank: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes) -> Any:
    size = per_axis(kernel_size, rank, "kernel_size")
    step = size if stride is None else per_axis(stride, rank, "stride")
    return size, step, per_axis(padding, rank, "padding")


def max_pool(
    rank: int,
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Any:
    window = _window(rank, kernel_size, stride, padding)
    gaps = per_axis(dilation, rank, "dilation")
    return _apply(windows.max_pool, rank, input, (), *window, gaps, ceil_mode)


def avg_pool(
    rank: int,
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    window = _window(rank, kernel_size, stride, padding)
    return _apply(windows.average_pool, rank, input, (), *window, ceil_mode, count_include_pad)


def adaptive_avg_pool(rank: int, input: Any, output_size: Any) -> Any:
    sizes = per_axis(output_size, rank, "output_size")
    return _apply(windows.adaptive_average_pool, rank, input, (), sizes)


def _ranks(function: Any) -> list[Any]:
    return [functools.partial(function, rank) for rank in (1, 2, 3)]


conv1d, conv2d, conv3d = _ranks(conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = _ranks(conv_transpose)
max_pool1d, max_pool2d, max_pool3d = _ranks(max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = _ranks(avg_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _ranks(adaptive_avg_pool)
