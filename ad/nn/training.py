"""A training loop: minibatches in Python, and each step as one compiled call."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ad.api.arguments.parameters import BUFFER, FROZEN, SCRATCH, TRAINED, arrays, entries
from ad.api.grad import jit, value_and_grad
from ad.nn.module import Module
from ad.nn.random import Seed, generator
from ad.optim.clipping import clip_grad_norm_, total_norm


def _step(
    model: Any, loss: Any, optimizer: Any, max_norm: Any, epoch: int, step: int, *batch: Any
) -> Any:
    buffers = tuple((x, x.copy()) for _, x in arrays(model, TRAINED, BUFFER, SCRATCH, once=True))
    value, grads = value_and_grad(loss)(model, *batch)
    norm = total_norm(grads) if max_norm is None else clip_grad_norm_(grads, max_norm)
    if not (math.isfinite(value) and math.isfinite(norm)):
        for x, before in buffers:
            x[...] = before
        raise FloatingPointError(
            f"training stopped at step {step} (epoch {epoch}): the loss is {value} and the "
            f"gradient's norm is {norm}. The model is as it was before this step."
        )
    optimizer.step(grads)
    return value


def _columns(data: Any, name: str) -> tuple[np.ndarray, ...]:
    columns = tuple(map(np.asarray, data if isinstance(data, (tuple, list)) else (data,)))
    lengths = [len(column) if column.ndim else 0 for column in columns]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(f"{name} must be arrays of one length, at least 1, not of {lengths}")
    return columns


def _check_wiring(model: Any, optimizer: Any, scheduler: Any) -> None:
    """With the wrong object in hand, training would run and do nothing."""
    mine = {id(x) for _, x in arrays(model, TRAINED, FROZEN)}
    if not any(id(x) in mine for _, x in arrays(optimizer.params, TRAINED, FROZEN)):
        raise ValueError("the optimiser's parameters are not in the model")
    if getattr(scheduler, "optimizer", optimizer) is not optimizer:
        raise ValueError("the scheduler belongs to another optimiser")


def _batches(columns: Any, order: np.ndarray, size: int) -> Iterator[list[np.ndarray]]:
    for start in range(0, len(order), size):
        yield [column[order[start : start + size]] for column in columns]


def _shuffled(count: int, rng: Seed, optimizer: Any) -> np.ndarray:
    if isinstance(rng, (int, np.integer)):  # A resumed run then needs only the same seed.
        rng = np.random.default_rng([rng, int(optimizer.state["steps"].max())])
    return generator(rng).permutation(count)


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    modes = [(x, x.training) for _, x, _ in entries(model) if isinstance(x, Module)]
    try:
        for module, _ in modes:
            module.training = False
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def fit(
    model: Any,
    loss: Callable[..., Any],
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
    rng: Seed = None,
    progress: bool = True,
) -> dict[str, list[float]]:
    """Minimise `loss(model, *batch)`, a mean over the batch, and return the history by epoch.

    `data` and `validation` are an array or a tuple of arrays, with the examples on the first axis.
    Training leaves each module in the mode that it has; validation is in evaluation mode. A loss or
    gradient that is not finite raises FloatingPointError before that step changes anything.
    """
    from tqdm.auto import tqdm

    _check_wiring(model, optimizer, scheduler)
    columns = _columns(data, "data")
    held_out = None if validation is None else _columns(validation, "validation")
    total = len(columns[0])
    if epochs < 0 or batch_size < 1 or (drop_last and batch_size > total):
        raise ValueError(f"cannot make {epochs} epochs of batches of {batch_size} from {total}")
    used = total - total % batch_size if drop_last else total
    train, evaluate, step = jit(_step), jit(loss), 0
    history: dict[str, list[float]] = {"loss": [], "lr": []}
    steps = epochs * math.ceil(used / batch_size)
    with tqdm(total=steps, unit="step", disable=not progress) as bar:
        for epoch in range(1, epochs + 1):
            order = _shuffled(total, rng, optimizer) if shuffle else np.arange(total)
            row = {"loss": 0.0, "lr": optimizer.lr}
            for batch in _batches(columns, order[:used], batch_size):
                step += 1
                value = train(model, loss, optimizer, max_grad_norm, epoch, step, *batch)
                row["loss"] += float(value) * len(batch[0]) / used
                bar.update()
            if held_out is not None:
                row["val_loss"] = _mean_loss(evaluate, model, held_out, batch_size)
            if getattr(scheduler, "needs_loss", False):
                scheduler.step(row.get("val_loss", row["loss"]))
            elif scheduler is not None:
                scheduler.step()
            for key, number in row.items():
                history.setdefault(key, []).append(number)
            bar.set_postfix(row, refresh=False)
    return history


def _mean_loss(loss: Any, model: Any, columns: tuple[np.ndarray, ...], size: int) -> float:
    count = len(columns[0])
    with _evaluating(model):
        batches = _batches(columns, np.arange(count), size)
        return sum(float(loss(model, *batch)) * len(batch[0]) for batch in batches) / count
