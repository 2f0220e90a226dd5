"""Running a model over batches in evaluation mode, compiled."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ad.nn.batches import Arrays, Batch, Loader, arity_test, size_of, source_of
from ad.nn.compiling import definition_of, kept_compiled
from ad.nn.module import Module
from ad.trace.values.trees import leaves, refill, walk


class Kept:
    """A model's compiled code, kept between calls and shared with models of the same shapes.

    `sample` is arrays that tell such models apart, if those are at hand: a walk takes a while.
    """

    def __init__(self, model: Any, sample: Iterable[Any] | None = None) -> None:
        self.model = model
        arrays = self.parts(np.ndarray) if sample is None else sample
        self.key = type(model), *((x.shape, x.dtype) for x in arrays)

    def parts(self, kind: type) -> list[Any]:
        return [node.value for node in walk(self.model) if isinstance(node.value, kind)]

    @functools.cached_property
    def modules(self) -> list[Module]:
        return self.parts(Module)

    def compiled(self, function: Any, *others: Any) -> Any:
        """`function`, for calls that pass it the functions `others`."""
        return kept_compiled(function, (*map(definition_of, others), self.key), most_sizes=1)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = [module.training for module in self.modules]
        try:
            for module in self.modules:
                module.training = False
            yield
        finally:
            for module, mode in zip(self.modules, modes):
                module.training = mode


def _scores(functions: tuple[Any, ...], model: Any, *batch: Any) -> tuple[Any, ...]:
    return tuple(float(function(model, *batch)) for function in functions)


def mean_by_example(values: Sequence[float], sizes: Sequence[int]) -> float:
    total = sum(sizes)
    return sum(value * size / total for value, size in zip(values, sizes))


def mean_scores(kept: Kept, functions: dict[str, Any], data: Arrays | Loader) -> dict[str, float]:
    """The mean over all examples of each `function(model, *batch)`, itself a mean."""
    given = tuple(functions.values())
    score, rows = kept.compiled(_scores, *given), []
    with kept.evaluating():
        for batch in data.batches():
            rows.append((size_of(batch), *score(given, kept.model, *batch)))
    sizes, *columns = zip(*rows)
    return {name: mean_by_example(column, sizes) for name, column in zip(functions, columns)}


def _output(model: Any, *batch: Any) -> Any:
    return model(*batch)


def _example_axis(parts: Sequence[Any], sizes: Sequence[int]) -> list[int]:
    """The axes whose length is the size of the batch, in each of `parts`."""
    axes = range(np.ndim(parts[0]))
    return [k for k in axes if all(x.shape[k] == size for x, size in zip(parts, sizes))]


def _joined(outputs: list[Any], sizes: list[int], probe: Callable[[], tuple[Any, int]]) -> Any:
    """One output from those of all batches. `probe` gives one more, for a batch of another size."""
    found: list[Any] = []
    for k, parts in enumerate(zip(*map(leaves, outputs))):
        if parts[0] is None:
            found.append(None)
            continue
        axes = _example_axis(parts, sizes)
        # The first output has its examples first, but a recurrent layer's final state does not.
        if k and len(axes) > 1:
            other, size = probe()
            axes = _example_axis((*parts, leaves(other)[k]), (*sizes, size))
        if not axes:
            raise ValueError(
                f"an output of shape {np.shape(parts[0])} has no axis for {sizes[0]} examples. "
                "The input has them on its first axis, so use `batch_first=True`."
            )
        found.append(np.concatenate(parts, axes[0]))
    return refill(outputs[0], iter(found))


def predict(model: Any, x: Any, batch_size: int = 256) -> Any:
    """`model(x)` in evaluation mode, compiled and a batch at a time.

    `x` is an array or a tuple of arrays with the examples on the first axis, or an iterable of
    batches. The result has the structure of the model's output, and covers all the examples.
    """
    kept, forward = Kept(model), model.forward if isinstance(model, Module) else model
    run, outputs, sizes = kept.compiled(_output, forward), [], list[int]()
    batch: Batch = ()

    def probe() -> tuple[Any, int]:
        size = sizes[-1] + 1
        return run(model, *(np.resize(part, (size, *part.shape[1:])) for part in batch)), size

    with kept.evaluating():
        for batch in source_of(x, "x", batch_size, False, arity_test(forward, 0)).batches():
            outputs.append(run(model, *batch))
            sizes.append(size_of(batch))
        return _joined(outputs, sizes, probe) if len(outputs) > 1 else outputs[0]
