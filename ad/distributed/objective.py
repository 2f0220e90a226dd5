"""The client's side: placing the shards, sending each step, and summing the replies."""

from __future__ import annotations

import contextlib
import pickle
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from ad.api import grad
from ad.api.arguments.gradient_notes import note_reached
from ad.api.arguments.parameters import is_setting
from ad.distributed import streams
from ad.distributed.packing import NUMERIC, fingerprint, imported_globals, pack
from ad.distributed.worker import Call, Failure, Reply, serve
from ad.distributed.writes import apply_mean
from ad.driver.pickling import objects_within
from ad.errors import TraceError
from ad.trace.values.trees import in_module, leaves, map_leaves

ATTEMPTS = 6  # At one step, before concluding that the shards themselves kill the workers.


def value_and_grad(
    function: Callable[..., Any],
    shards: Iterable[Any],
    client: Any = None,
    memory: int | str = grad.MEMORY,
) -> Sharded:
    """Sum `function(params, shard, *rest)` and its gradient in `params` over `shards`.

    Call the result with `(params, *rest)`. A shard is local data, which is sent once, or a Dask
    future or delayed value. `client` defaults to the current one; `memory` bounds each tape.
    Buffers of modules become their mean over the shards, and each shard has its own random stream.
    """
    try:
        import distributed
    except ImportError as error:
        raise ImportError("ad.distributed needs `pip install 'jitgrad[distributed]'`") from error
    compiled = grad.value_and_grad(function, memory=memory)
    return Sharded(compiled, list(shards), client or distributed.get_client())


class Sharded:
    """Shards are summed in their own order, so the result does not depend on the cluster.

    A step is one direct call to each worker. As tasks it would wait in the scheduler's batches,
    and an idle worker could steal one and drag its shard along.
    """

    def __init__(self, compiled: Any, shards: list[Any], client: Any) -> None:
        if not shards:
            raise ValueError("there must be at least one shard")
        self.client, self._shards, self._compiled = client, shards, compiled
        self._pack_function()
        self.futures = [self._place(k) for k in range(len(shards))]

    def _pack_function(self) -> None:
        function = self._compiled.function
        self._function, self._token = pack(self._compiled), uuid.uuid4().hex
        self._generators = list(filter(streams.is_generator, objects_within(function)))
        self._imported = [(*x, fingerprint(x[0][x[1]])) for x in imported_globals(function)]
        self._fingerprint = fingerprint(function)
        self._homes: dict[Any, str] = {}  # By the key of a future, the worker that holds it.

    def _refresh(self) -> None:
        """Have the workers see the function's globals and closure as they are now."""
        for namespace, name, before in self._imported:
            if fingerprint(namespace.get(name)) != before:
                raise TraceError(
                    f"`{namespace['__name__']}.{name}` has changed, but the workers import their "
                    "own copy of that module.",
                    "Pass what changes as a further argument of the objective.",
                )
        if fingerprint(self._compiled.function) != self._fingerprint:
            self._pack_function()

    def _place(self, k: int) -> Any:
        import dask
        import distributed

        shard = self._shards[k]
        if isinstance(shard, distributed.Future):
            return shard
        if dask.is_dask_collection(shard):
            return self.client.compute(shard)
        if any(
            isinstance(x, distributed.Future) or dask.is_dask_collection(x) for x in _parts(shard)
        ):
            return self.client.compute(dask.delayed(shard, traverse=True))
        workers = sorted(self.client.nthreads())
        home = [workers[k % len(workers)]] if workers else None
        return self.client.scatter([shard], workers=home, hash=False)[0]

    def _locate(self) -> None:
        """Find the shards. Dask computes a lost one again, but what we sent we must replace."""
        import distributed

        self.futures = [self._place(k) if f.cancelled() else f for k, f in enumerate(self.futures)]
        with contextlib.suppress(CancelledError):  # More were lost meanwhile.
            distributed.wait(self.futures)
            for failed in (f for f in self.futures if f.status == "error"):
                failed.result()
            holders = self.client.who_has(self.futures)
            self._homes = {key: workers[0] for key, workers in holders.items() if workers}

    def __call__(self, params: Any, *rest: Any) -> tuple[Any, Any]:
        self._refresh()
        # The structure travels apart from the numbers, so that a worker unpickles it once.
        arguments = params, rest
        structure = pack(map_leaves(lambda x, _: ... if _varies(x) else x, arguments))
        numbers = [x for x in leaves(arguments) if _varies(x)]
        generators = streams.generators([*numbers, *self._generators])
        seeds = list(map(streams.seed_of, generators))
        replies = self._gather(Call(structure, pickle.dumps(numbers), seeds))
        gradient = _total_tree(params, [reply.gradient for reply in replies])
        note_reached(gradient, params, [any(x) for x in zip(*(x.reached for x in replies))])
        apply_mean(arguments, [reply.writes for reply in replies])
        for k in set().union(*(reply.drawn for reply in replies)):
            generators[k].random()  # So the next call has other streams.
        return _total(tuple(reply.value for reply in replies)), gradient

    def _gather(self, call: Call) -> list[Reply]:
        replies: dict[int, Any] = {}
        trouble = None
        for attempt in range(ATTEMPTS):
            if is_lost := attempt or not self._homes:
                time.sleep(0.1 * attempt)  # News of a death takes a moment to arrive.
                self._locate()
            keys = {k: future.key for k, future in enumerate(self.futures) if k not in replies}
            plan = {k: (key, self._homes.get(key)) for k, key in keys.items()}
            job = self._token, self._function if is_lost else None, plan, call
            for answer in self.client.run(serve, *job, on_error="return").values():
                if isinstance(answer, OSError):
                    trouble = answer
                elif isinstance(answer, BaseException):
                    raise answer
                else:
                    replies |= answer
            for k in sorted(replies):
                if isinstance(replies[k], Failure):
                    raise replies[k].error
            if len(replies) == len(self.futures):
                return [replies[k] for k in sorted(replies)]
        raise RuntimeError(f"shards were still missing after {ATTEMPTS} attempts") from trouble


def _parts(shard: Any) -> Iterator[Any]:
    """What is in a shard's tuples, lists and dicts. Dask's own objects are not looked into."""
    if isinstance(shard, (tuple, list, dict)):
        for item in shard.values() if isinstance(shard, dict) else shard:
            yield from _parts(item)
    else:
        yield shard


def _varies(x: Any) -> bool:
    return isinstance(x, NUMERIC) or streams.is_generator(x)


def _total(terms: tuple[Any, ...]) -> Any:
    is_summed = isinstance(terms[0], NUMERIC) and np.result_type(terms[0]).kind in "ifc"
    return sum(terms[1:], terms[0]) if is_summed else terms[0]


def _total_tree(params: Any, grads: Iterable[list[Any]]) -> Any:
    """The sum of gradients, each given as its leaves. A module keeps its settings and its ties."""
    columns, tied = zip(*grads), dict[int, Any]()

    def total(leaf: Any, place: Any) -> Any:
        terms = next(columns)
        if is_setting(leaf, place) or terms[0] is None:
            return leaf
        return tied.setdefault(id(terms[0]), _total(terms)) if in_module(place) else _total(terms)

    return map_leaves(total, params)
