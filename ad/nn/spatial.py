"""Convolution and pooling layers. Each kind is written once, and a subclass sets its rank."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from numpy.typing import DTypeLike

from ad.nn.functional import resampling, spatial
from ad.nn.functional.spatial import Sizes, per_axis
from ad.nn.module import Module, check_device
from ad.nn.random import Seed, generator, uniform


class _Spatial(Module):
    rank: ClassVar[int]


class _Filters(_Spatial):
    def _configure(
        self, channels: tuple[int, int], kernel: Sizes, stride: Sizes, dilation: Sizes, groups: int
    ) -> None:
        if groups < 1 or any(n < 1 or n % groups for n in channels):
            raise ValueError(f"the channels {channels} must be multiples of groups={groups}")
        self.in_channels, self.out_channels = channels
        self.kernel_size = per_axis(kernel, self.rank, "kernel_size")
        self.stride = per_axis(stride, self.rank, "stride")
        self.dilation = per_axis(dilation, self.rank, "dilation")
        self.groups = groups

    def _initialise(self, rows: int, columns: int, bias: bool, dtype: Any, rng: Seed) -> None:
        shape, source = (rows, columns // self.groups, *self.kernel_size), generator(rng)
        fan_in = math.prod(shape[1:])
        self.weight = uniform(source, fan_in, shape, dtype)
        self.bias = uniform(source, fan_in, (self.out_channels,), dtype) if bias else None


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        device: Any = None,
        dtype: DTypeLike | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__()
        check_device(device)
        self._configure((in_channels, out_channels), kernel_size, stride, dilation, groups)
        spatial.padding_pairs(padding, self.kernel_size, self.stride, self.dilation)
        is_named = isinstance(padding, str)
        self.padding: Any = padding if is_named else per_axis(padding, self.rank, "padding")
        self.padding_mode = spatial.check_padding_mode(padding_mode)
        self._initialise(out_channels, in_channels, bias, dtype, rng)

    def forward(self, input: Any) -> Any:
        settings = self.stride, self.padding, self.dilation, self.groups
        return spatial.conv(
            self.rank, input, self.weight, self.bias, *settings, padding_mode=self.padding_mode
        )


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        *,
        device: Any = None,
        dtype: DTypeLike | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__()
        check_device(device)
        self._configure((in_channels, out_channels), kernel_size, stride, dilation, groups)
        self.padding = per_axis(padding, self.rank, "padding")
        self.output_padding = per_axis(output_padding, self.rank, "output_padding")
        self._initialise(in_channels, out_channels, bias, dtype, rng)

    def forward(self, input: Any) -> Any:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return spatial.conv_transpose(self.rank, input, self.weight, self.bias, *settings)


class _Pool(_Spatial):
    def __init__(self, size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool) -> None:
        super().__init__()
        self.kernel_size, self.stride = size, size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = dilation

    def forward(self, input: Any) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return spatial.max_pool(self.rank, input, *window, self.dilation, self.ceil_mode)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, input: Any) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return spatial.avg_pool(self.rank, input, *window, self.ceil_mode, self.count_include_pad)


class _AdaptivePool(_Spatial):
    def __init__(self, output_size: Any) -> None:
        super().__init__()
        self.output_size = output_size


class _AdaptiveAvgPool(_AdaptivePool):
    def forward(self, input: Any) -> Any:
        return spatial.adaptive_avg_pool(self.rank, input, self.output_size)


class _AdaptiveMaxPool(_AdaptivePool):
    def forward(self, input: Any) -> Any:
        return resampling.adaptive_max_pool(self.rank, input, self.output_size)


class Conv1d(_Conv):
    rank = 1


class Conv2d(_Conv):
    rank = 2


class Conv3d(_Conv):
    rank = 3


class ConvTranspose1d(_ConvTranspose):
    rank = 1


class ConvTranspose2d(_ConvTranspose):
    rank = 2


class ConvTranspose3d(_ConvTranspose):
    rank = 3


class MaxPool1d(_MaxPool):
    rank = 1


class MaxPool2d(_MaxPool):
    rank = 2


class MaxPool3d(_MaxPool):
    rank = 3


class AvgPool1d(_AvgPool):
    rank = 1


class AvgPool2d(_AvgPool):
    rank = 2


class AvgPool3d(_AvgPool):
    rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    rank = 3
