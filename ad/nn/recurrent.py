"""Recurrent layers: plain loops over a cell, which are compiled even outside `jit`."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ad.api.jvp_vjp import stop_gradient
from ad.nn.cells import Elman, Gated, LongShortTerm, Recurrent, State
from ad.nn.compiling import constant, intrinsic, is_tracing, kept_compiled
from ad.nn.functional.checks import check_fraction, checked_lengths
from ad.nn.functional.dropouts import dropout
from ad.nn.module import check_device, float_dtype
from ad.nn.random import Seed, Stochastic, generator, own_generator

_STARTS = "h0", "c0"


class _Layers(Recurrent, Stochastic):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        learn_initial_state: bool = False,
        device: Any = None,
        dtype: DTypeLike | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        check_device(device)
        check_fraction(dropout, "a dropout probability")
        if num_layers < 1:
            raise ValueError("num_layers must be at least 1")
        if dropout and num_layers == 1:
            warnings.warn("dropout comes between layers, so one layer has none", stacklevel=2)
        if proj_size and not (self.parts == 2 and 0 < proj_size < hidden_size):
            raise ValueError("proj_size is for an LSTM, and must be less than hidden_size")
        self.num_layers, self.batch_first, self.proj_size = num_layers, batch_first, proj_size
        # An int is a constant to the compiler, so no dropout costs nothing.
        self.dropout, self.bidirectional, source = dropout or 0, bidirectional, generator(rng)
        for layer, suffixes in enumerate(_suffixes(num_layers, bidirectional)):
            inputs = (proj_size or hidden_size) * (1 + bidirectional) if layer else input_size
            for suffix in suffixes:
                self._add_weights(suffix, inputs, proj_size, dtype, source)
        if learn_initial_state:
            for name, shape in zip(_STARTS, self._state_shapes(())):
                setattr(self, name, np.zeros(shape, float_dtype(dtype)))
        self.rng = own_generator(source) if num_layers > 1 else None

    def _state_shapes(self, batch: tuple[int, ...]) -> tuple[Any, ...]:
        rows = self.num_layers * (1 + self.bidirectional)
        widths = (self.proj_size or self.hidden_size, self.hidden_size)[: self.parts]
        return tuple((rows, *batch, width) for width in widths)

    def _learned(self, shapes: tuple[Any, ...]) -> Any:
        starts = tuple(getattr(self, name) for name in _STARTS[: self.parts])
        if len(shapes[0]) == 3:
            starts = tuple(np.broadcast_to(x[:, None], s) for x, s in zip(starts, shapes))
        return self._public(starts)

    def _scan(self, xs: Any, state: State, weights: Any, live: Any, cuts: Any) -> tuple[Any, State]:
        outputs = []
        for t in range(len(xs)):
            if cuts is not None:
                state = tuple(np.where(cuts[t], stop_gradient(part), part) for part in state)
            new = self.step(xs[t], state, weights)
            if live is not None:
                new = tuple(np.where(live[t], now, before) for now, before in zip(new, state))
            state = new
            outputs.append(state[0])
        return np.stack(outputs), state

    def forward(
        self, input: Any, hx: Any = None, *, lengths: Any = None, truncate: int | None = None
    ) -> tuple[Any, Any]:
        """The last layer's output at every step, and the final state of every layer.

        Sequence `b` ends after `lengths[b]` steps: later outputs are zero and the final state is
        the one at its end. With `truncate`, no gradient passes between blocks of that many steps.
        """
        xs = self._checked_input(input, 3)
        lengths = None if lengths is None else np.asarray(lengths)
        # A subclass's own step need not be fit to compile, and float16 is not.
        if is_tracing() or xs.dtype == "f2" or not type(self).step.__module__.startswith("ad."):
            return self._run(xs, hx, lengths, truncate)
        sizes: Any = type(self), self.input_size, self.hidden_size, self.proj_size
        return kept_compiled(_Layers._run, sizes)(self, xs, hx, lengths, truncate)

    def flatten_parameters(self) -> None:
        """Does nothing. PyTorch needs it for cuDNN."""

    def _run(self, xs: Any, hx: Any, lengths: Any, truncate: int | None) -> tuple[Any, Any]:
        is_swapped = self.batch_first and xs.ndim == 3
        xs = xs.swapaxes(0, 1) if is_swapped else xs
        if len(xs) == 0:
            raise ValueError("the input must have at least one step")
        shapes = self._state_shapes(xs.shape[1:-1])
        hx = self._learned(shapes) if hx is None and hasattr(self, "h0") else hx
        start = self._start(hx, shapes, xs, self._weights("_l0")[0])
        live = None if lengths is None else _live(lengths, xs.shape)
        xs = xs if live is None else np.where(live, xs, 0)  # The padding may hold NaN.
        finals: tuple[State, ...] = ()
        for suffixes in _suffixes(self.num_layers, self.bidirectional):
            if finals and self.dropout:
                xs = dropout(xs, self.dropout, self.training, rng=self.rng)
            outputs: tuple[Any, ...] = ()
            for backward, suffix in enumerate(suffixes):
                order = slice(None, None, -1 if backward else 1)
                state = tuple(part[len(finals)] for part in start)
                mask = None if live is None else live[order]
                cuts = None if truncate is None else _cuts(truncate, len(xs), backward)
                output, state = self._scan(xs[order], state, self._weights(suffix), mask, cuts)
                outputs, finals = (*outputs, output[order]), (*finals, state)
            xs = np.concatenate(outputs, axis=-1) if self.bidirectional else outputs[0]
        xs = xs if live is None else np.where(live, xs, 0)
        final = tuple(np.stack(parts) for parts in zip(*finals))
        return xs.swapaxes(0, 1) if is_swapped else xs, self._public(final)


@intrinsic
def _suffixes(layers: int, bidirectional: bool) -> tuple[tuple[str, ...], ...]:
    """How the names of weights end, by layer and direction."""
    layers, bidirectional = constant((layers, bidirectional))
    return tuple((f"_l{k}", f"_l{k}_reverse")[: 1 + bidirectional] for k in range(layers))


def _live(lengths: Any, shape: tuple[int, ...]) -> Any:
    """Which steps of each sequence are not padding."""
    lengths = checked_lengths(lengths, shape[1] if len(shape) == 3 else 1, shape[0], "lengths")
    return (np.arange(shape[0])[:, None] < lengths).reshape((*shape[:-1], 1))


def _cuts(truncate: int, steps: int, backward: int) -> Any:
    """Which steps, in the order taken, enter a new block."""
    if operator.index(truncate) < 1:
        raise ValueError(f"truncate must be at least 1, not {truncate}")
    taken = np.arange(steps)
    return (taken > 0) & ((steps - taken if backward else taken) % truncate == 0)


class RNN(Elman, _Layers):
    """`output, h = rnn(input, h)`, where each step is `tanh` or `relu` of a linear map."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **options: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, *args, **options)
        self._choose(nonlinearity)


class GRU(Gated, _Layers):
    """`output, h = gru(input, h)`. The gates are in the order reset, update, new."""


class LSTM(LongShortTerm, _Layers):
    """`output, (h, c) = lstm(input, (h, c))`. The gates are input, forget, cell, output."""
