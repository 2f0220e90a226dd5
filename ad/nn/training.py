"""A training loop: minibatches in Python, and each step as one compiled call."""

from __future__ import annotations

import contextlib
import functools
import math
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ad.api.arguments.parameters import BUFFER, FROZEN, SCRATCH, TRAINED, arrays
from ad.api.grad import value_and_grad
from ad.driver.compiled import Compiled
from ad.nn.batches import arity_test, size_of, source_of
from ad.nn.evaluation import Kept, mean_by_example, mean_scores
from ad.nn.random import Seed, generator
from ad.optim.gradients import are_finite, clip_grad_norm_
from ad.optim.lr_scheduler import OneCycleLR
from ad.optim.state import state_of

Score = Callable[..., Any]


def _step(
    model: Any, loss: Any, optimizer: Any, max_norm: Any, epoch: int, step: int, *batch: Any
) -> Any:
    # Only the arrays that the loss writes to are really copied.
    saved = tuple((x, x.copy()) for _, x in arrays(model, TRAINED, BUFFER, SCRATCH, once=True))
    value, grads = value_and_grad(loss)(model, *batch)
    if max_norm is None:
        is_finite = are_finite(grads)
    else:
        is_finite = math.isfinite(clip_grad_norm_(grads, max_norm))
    if not (is_finite and math.isfinite(value)):
        for x, before in saved:
            x[...] = before
        raise FloatingPointError(
            f"training stopped at step {step} (epoch {epoch}): the loss, {value}, or its gradient "
            "is not finite. The model is as it was before this step."
        )
    optimizer.step(grads)
    return value


def _check_wiring(kept: Kept, optimizer: Any, scheduler: Any) -> None:
    """With the wrong object in hand, training would run and do nothing."""
    if optimizer.params is not kept.model:
        theirs = {id(x) for _, x in arrays(optimizer.params, TRAINED, FROZEN)}
        if theirs.isdisjoint(map(id, kept.parts(np.ndarray))):
            raise ValueError("the optimiser's parameters are not in the model")
    if getattr(scheduler, "optimizer", optimizer) is not optimizer:
        raise ValueError("the scheduler belongs to another optimiser")


def _shuffled(rng: Seed, optimizer: Any, count: int) -> np.ndarray:
    if isinstance(rng, (int, np.integer)):  # A resumed run then needs only the same seed.
        rng = np.random.default_rng([rng, int(optimizer.state["steps"].max())])
    return generator(rng).permutation(count)


class _Uninterrupted:
    """A context that holds back a first Ctrl-C until it ends, unless it is only compiling."""

    def __init__(self) -> None:
        self.is_inside, self.held = False, list[Any]()
        self.handler: Any = signal.getsignal(signal.SIGINT)

    def __enter__(self) -> None:
        self.is_inside = True

    def __exit__(self, *error: Any) -> None:
        self.is_inside = False
        if self.held:
            self.handler(*self.held.pop())

    def _handle(self, number: int, frame: Any) -> None:
        callers = (caller.f_code for caller, _ in traceback.walk_stack(frame))
        if self.is_inside and not self.held and Compiled.compile.__code__ not in callers:
            self.held.append((number, frame))
        else:
            self.held.clear()
            self.handler(number, frame)

    @contextlib.contextmanager
    def installed(self) -> Iterator[_Uninterrupted]:
        is_ours = callable(self.handler) and threading.current_thread() is threading.main_thread()
        if is_ours:
            signal.signal(signal.SIGINT, self._handle)
        try:
            yield self
        finally:
            if is_ours:
                signal.signal(signal.SIGINT, self.handler)


class _Best:
    """The weights and buffers from the epoch with the least loss, and the epochs since then."""

    def __init__(self, model: Any) -> None:
        self.model, self.loss, self.age, self.state = model, math.inf, 0, dict[str, Any]()

    def note(self, loss: float) -> None:
        self.age += 1
        if loss < self.loss:
            self.loss, self.age = loss, 0
            self.state = {key: x.copy() for key, x in state_of(self.model).items()}

    def restore(self) -> None:
        for key, x in state_of(self.model).items():
            if key in self.state and self.state[key].shape == x.shape and x.flags.writeable:
                x[...] = self.state[key]


def _named(metrics: Any) -> dict[str, Score]:
    if not isinstance(metrics, Mapping):
        given = [metrics] if callable(metrics) else list(metrics or ())
        metrics = {getattr(x, "__name__", type(x).__name__): x for x in given}
        if len(metrics) < len(given):
            raise ValueError("two metrics have one name: pass a dict of them")
    if taken := metrics.keys() & {"loss", "lr", "val_loss", "epoch"}:
        raise ValueError(f"a metric cannot be called {taken.pop()!r}")
    return dict(metrics)


def _progress_bar(is_shown: bool, steps: int | None) -> Any:
    if not is_shown:
        return contextlib.nullcontext()
    from tqdm.auto import tqdm

    return tqdm(total=steps, unit="step")


def fit(
    model: Any,
    loss: Score,
    data: Any,
    optimizer: Any,
    *,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
    drop_last: bool = False,
    validation: Any = None,
    scheduler: Any = None,
    max_grad_norm: float | None = None,
    patience: int | None = None,
    metrics: Mapping[str, Score] | Sequence[Score] | None = None,
    callback: Callable[[dict[str, float]], Any] | None = None,
    rng: Seed = None,
    progress: bool = True,
) -> dict[str, list[float]]:
    """Minimise `loss(model, *batch)`, a mean over the batch, and return the history by epoch.

    `data` and `validation` are an array or a tuple of arrays, with the examples on the first axis,
    or anything that can be iterated again and again for batches. Training leaves each module in
    the mode that it has; validation and `metrics` are in evaluation mode. A loss or gradient that
    is not finite raises FloatingPointError before that step changes anything.

    Training stops when the loss (on `validation`, if given) has not improved for `patience`
    epochs, and ends with the best weights. It also stops when `callback`, which gets each epoch's
    numbers, returns True.
    """
    kept, takes, scores = (
        Kept(model, optimizer.state.values()),
        arity_test(loss, 1),
        _named(metrics),
    )
    _check_wiring(kept, optimizer, scheduler)
    if epochs < 0 or (patience is not None and patience < 0):
        raise ValueError("epochs and patience must not be negative")
    source = source_of(data, "data", batch_size, drop_last, takes)
    if validation is not None:
        validation = source_of(validation, "validation", batch_size, False, takes)
    order = functools.partial(_shuffled, rng, optimizer) if shuffle else None
    is_by_step = isinstance(scheduler, OneCycleLR) and scheduler.total_steps > epochs
    train, best, step = kept.compiled(_step, loss), _Best(model), 0
    history: dict[str, list[float]] = {"loss": [], "lr": []}
    steps = source.count and epochs * source.count
    with _Uninterrupted().installed() as whole, _progress_bar(progress, steps) as bar:
        for epoch in range(1, epochs + 1):
            lr, values, sizes = optimizer.lr, [], []
            for batch in source.batches(order):
                step += 1
                with whole:
                    value = train(model, loss, optimizer, max_grad_norm, epoch, step, *batch)
                    if is_by_step:
                        scheduler.step()
                values.append(float(value))
                sizes.append(size_of(batch))
                if progress:
                    bar.update()
            row = {"loss": mean_by_example(values, sizes), "lr": lr}
            if scores:
                row |= mean_scores(kept, scores, source)
            if validation is not None:
                found = mean_scores(kept, {"loss": loss} | scores, validation)
                row |= {f"val_{name}": x for name, x in found.items()}
            watched = row.get("val_loss", row["loss"])
            with whole:
                if getattr(scheduler, "needs_loss", False):
                    scheduler.step(_for_plateau(scheduler, row, scores, watched))
                elif scheduler is not None and not is_by_step:
                    scheduler.step()
            for key, number in row.items():
                history.setdefault(key, []).append(number)
            if progress:
                bar.set_postfix(row, refresh=False)
            if patience is not None:
                best.note(watched)
            is_told = callback is not None and callback({"epoch": epoch} | row)
            if is_told or (patience is not None and best.age >= max(patience, 1)):
                break
        with whole:
            if patience is not None:
                best.restore()
    return history


def _for_plateau(scheduler: Any, row: dict[str, float], scores: Any, loss: float) -> float:
    """A schedule that wants its number to rise watches the first metric, and any other the loss."""
    if getattr(scheduler, "mode", "min") == "min":
        return loss
    for name in scores:
        return row.get(f"val_{name}", row[name])
    raise ValueError("a scheduler with mode='max' watches the first of `metrics`: give one")
