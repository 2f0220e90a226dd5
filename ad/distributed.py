"""A value and gradient summed over shards of data that stay on the workers of a Dask cluster."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import pickle
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from ad.api import grad
from ad.api.arguments.module_protocol import is_setting
from ad.driver.pickling import sources_within
from ad.trace.python.source import receive
from ad.trace.values.trees import in_module, leaves, map_leaves

__all__ = ["Sharded", "value_and_grad"]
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
    The workers see the function's globals and closure as they are now.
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
        self.client, self._shards = client, shards
        self._function, self._token = _pack(compiled), uuid.uuid4().hex
        self.futures = [self._place(k) for k in range(len(shards))]
        self._homes: dict[Any, str] = {}  # By the key of a future, the worker that holds it.

    def _place(self, k: int) -> Any:
        import dask
        import distributed

        shard = self._shards[k]
        if isinstance(shard, distributed.Future):
            return shard
        if dask.is_dask_collection(shard):
            return self.client.compute(shard)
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
        # A notebook's class is redefined whenever it is unpickled, which would compile again.
        # So the structure travels apart from the numbers, and a worker unpickles it once.
        arguments = params, rest
        structure = _pack(map_leaves(lambda x, _: ... if _is_numeric(x) else x, arguments))
        numbers = pickle.dumps([x for x in leaves(arguments) if _is_numeric(x)])
        values, grads = zip(*self._gather(structure, numbers))
        return _total(values), _total_tree(params, grads)

    def _gather(self, structure: bytes, numbers: bytes) -> list[Any]:
        results: dict[Any, Any] = {}
        trouble = None
        for attempt in range(ATTEMPTS):
            if is_lost := attempt or not self._homes:
                time.sleep(0.1 * attempt)  # News of a death takes a moment to arrive.
                self._locate()
            plan = {key: home for key, home in self._homes.items() if key not in results}
            job = self._token, self._function if is_lost else None, plan, structure, numbers
            for reply in self.client.run(_serve, *job, on_error="return").values():
                if isinstance(reply, OSError):
                    trouble = reply
                elif isinstance(reply, BaseException):
                    raise reply
                else:
                    results |= reply
            if all(future.key in results for future in self.futures):
                return [results[future.key] for future in self.futures]
        raise RuntimeError(f"shards were still missing after {ATTEMPTS} attempts") from trouble


def _is_numeric(x: Any) -> bool:
    return isinstance(x, (np.ndarray, np.generic, int, float, complex))


def _total(terms: tuple[Any, ...]) -> Any:
    is_summed = _is_numeric(terms[0]) and np.result_type(terms[0]).kind in "ifc"
    return sum(terms[1:], terms[0]) if is_summed else terms[0]


def _total_tree(params: Any, grads: Iterable[list[Any]]) -> Any:
    """The sum of gradients, each given as its leaves. A module keeps its settings and its ties."""
    columns, tied = zip(*grads), dict[int, Any]()

    def total(leaf: Any, place: Any) -> Any:
        terms = next(columns)
        if is_setting(leaf, place):
            return leaf
        return tied.setdefault(id(terms[0]), _total(terms)) if in_module(place) else _total(terms)

    return map_leaves(total, params)


def _pack(x: Any) -> bytes:
    import cloudpickle

    return cloudpickle.dumps((sources_within(x), x))


@functools.lru_cache(maxsize=32)
def _unpack(packed: bytes) -> Any:
    sources, x = pickle.loads(packed)
    receive(sources)
    return x


@functools.lru_cache(maxsize=32)
def _slot(token: str) -> list[Any]:
    """Where a worker keeps the compiled function of one `Sharded`."""
    return []


async def _serve(
    token: str,
    function: bytes | None,
    plan: dict[Any, str],
    structure: bytes,
    numbers: bytes,
    dask_worker: Any,
) -> dict[Any, Any]:
    """Evaluate this worker's part of the plan on its own threads, less any shard it has lost."""
    if not (slot := _slot(token)):
        if function is None:
            return {}
        slot.append(_unpack(function))
    template, data = _unpack(structure), dask_worker.data

    def evaluate(shard: Any) -> tuple[Any, list[Any]]:
        given = iter(pickle.loads(numbers))
        params, rest = map_leaves(lambda x, _: next(given) if x is ... else x, template)
        value, gradient = slot[0](params, shard, *rest)
        return value, leaves(gradient)

    keys = [key for key, home in plan.items() if home == dask_worker.address and key in data]
    start = functools.partial(asyncio.get_running_loop().run_in_executor, dask_worker.executor)
    return dict(zip(keys, await asyncio.gather(*(start(evaluate, data[key]) for key in keys))))
