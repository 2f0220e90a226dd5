"""One step of each recurrent net. A state is a tuple: `(h,)`, or `(h, c)` for an LSTM."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from ad.nn.functional.activations import relu, sigmoid
from ad.nn.functional.basic import linear
from ad.nn.module import Module, check_device
from ad.nn.random import Seed, generator, uniform

State = tuple[Any, ...]
WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"


def _drive(x: Any, h: Any, weights: Any) -> Any:
    w_ih, w_hh, b_ih, b_hh, _ = weights
    return linear(x, w_ih, None if b_ih is None else b_ih + b_hh) + linear(h, w_hh)


class Recurrent(Module):
    """What a cell and a whole layer share. A subclass has `gates`, `parts` and `step`."""

    gates: ClassVar[int] = 1
    parts: ClassVar[int] = 1

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if input_size < 1 or hidden_size < 1:
            raise ValueError("input_size and hidden_size must be at least 1")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _add_weights(self, suffix: str, inputs: int, projected: int, dtype: Any, rng: Any) -> None:
        hidden, rows = self.hidden_size, self.gates * self.hidden_size
        bias = (rows,) if self.bias else None
        projection = (projected, hidden) if projected else None
        shapes = (rows, inputs), (rows, projected or hidden), bias, bias, projection
        for name, shape in zip(WEIGHTS, shapes):
            if shape:
                setattr(self, name + suffix, uniform(rng, hidden, shape, dtype))

    def _weights(self, suffix: str) -> tuple[Any, ...]:
        return tuple(getattr(self, name + suffix, None) for name in WEIGHTS)

    def _checked_input(self, input: Any, batched_rank: int) -> Any:
        input = np.asarray(input)
        if input.ndim not in (batched_rank - 1, batched_rank) or input.shape[-1] != self.input_size:
            wanted = f"{batched_rank - 1} or {batched_rank} axes, the last of {self.input_size}"
            raise ValueError(f"the input needs {wanted}, but has shape {input.shape}")
        return input

    def _start(self, hx: Any, shapes: tuple[Any, ...], input: Any, weight: Any) -> State:
        """The given state or zeros, in the dtype that the steps will give."""
        dtype = np.result_type(input.dtype, weight.dtype)
        if hx is None:
            return tuple(np.zeros(shape, dtype) for shape in shapes)
        if self.parts == 2 and not (isinstance(hx, (tuple, list)) and len(hx) == 2):
            raise ValueError("the state of an LSTM is a pair (h, c)")
        if self.parts == 1 and isinstance(hx, tuple):
            raise ValueError("the state is one array: only an LSTM takes a pair")
        state = tuple(hx) if self.parts == 2 else (hx,)
        for part, shape in zip(state, shapes):
            if part.shape != shape:
                raise ValueError(f"the state has shape {part.shape}, but needs {shape}")
            dtype = np.result_type(dtype, part.dtype)
        return tuple(part.astype(dtype) for part in state)

    def _public(self, state: State) -> Any:
        return state if self.parts == 2 else state[0]

    def step(self, x: Any, state: State, weights: Any) -> State:
        raise NotImplementedError


class Elman(Recurrent):
    nonlinearity: str

    def _choose(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}")
        self.nonlinearity = nonlinearity

    def step(self, x: Any, state: State, weights: Any) -> State:
        drive = _drive(x, state[0], weights)
        return (np.tanh(drive) if self.nonlinearity == "tanh" else relu(drive),)


class Gated(Recurrent):
    gates = 3

    def step(self, x: Any, state: State, weights: Any) -> State:
        (h,), (w_ih, w_hh, b_ih, b_hh, _) = state, weights
        x_r, x_z, x_n = np.split(linear(x, w_ih, b_ih), 3, axis=-1)
        h_r, h_z, h_n = np.split(linear(h, w_hh, b_hh), 3, axis=-1)
        new = np.tanh(x_n + sigmoid(x_r + h_r) * h_n)
        return (new + sigmoid(x_z + h_z) * (h - new),)


class LongShortTerm(Recurrent):
    gates, parts = 4, 2

    def step(self, x: Any, state: State, weights: Any) -> State:
        (h, c), w_hr = state, weights[-1]
        i, f, g, o = np.split(_drive(x, h, weights), 4, axis=-1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        return h if w_hr is None else linear(h, w_hr), c


class _Cell(Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        device: Any = None,
        dtype: DTypeLike | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        check_device(device)
        self._add_weights("", input_size, 0, dtype, generator(rng))

    def forward(self, input: Any, hx: Any = None) -> Any:
        input, weights = self._checked_input(input, 2), self._weights("")
        shapes = ((*input.shape[:-1], self.hidden_size),) * self.parts
        return self._public(self.step(input, self._start(hx, shapes, input, weights[0]), weights))


class RNNCell(Elman, _Cell):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        **options: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, **options)
        self._choose(nonlinearity)


class GRUCell(Gated, _Cell):
    """One step of a `GRU`: `h = cell(x, h)`."""


class LSTMCell(LongShortTerm, _Cell):
    """One step of an `LSTM`: `h, c = cell(x, (h, c))`."""
