"""A value and gradient summed over shards of data that stay on the workers of a Dask cluster."""

from __future__ import annotations

import functools
import pickle
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from ad.api import gradients
from ad.pickling import sources_within
from ad.trace.source import receive
from ad.trace.trees import leaves, map_leaves, refill

__all__ = ["Sharded", "value_and_grad"]
ATTEMPTS = 4  # A step may lose shards to dying workers this many times, less one.
_loading = threading.Lock()


def value_and_grad(
    function: Callable[..., Any],
    shards: Iterable[Any],
    client: Any = None,
    memory: int | str = "256MB",
) -> Sharded:
    """Sum `function(params, shard, *rest)` and its gradient in `params` over `shards`.

    Call the result with `(params, *rest)`. A shard is local data, which is sent once, or a Dask
    future or collection. `client` defaults to the current one; `memory` bounds each tape.
    The workers see the function's globals and closure as they are now.
    """
    try:
        import distributed
    except ImportError as error:
        raise ImportError("ad.distributed needs `pip install 'jitgrad[distributed]'`") from error
    compiled = gradients.value_and_grad(function, memory=memory)
    return Sharded(compiled, list(shards), client or distributed.get_client())


class Sharded:
    """Shards are summed in their own order, so the result does not depend on the cluster."""

    def __init__(self, compiled: Any, shards: list[Any], client: Any) -> None:
        if not shards:
            raise ValueError("there must be at least one shard")
        self.client, self._shards = client, shards
        self._function = client.submit(bytes, _pack(compiled))
        self.futures = [self._place(k) for k in range(len(shards))]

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

    def __call__(self, params: Any, *rest: Any) -> tuple[Any, Any]:
        # A notebook's class is redefined whenever it is unpickled, which would compile again.
        # So the structure travels apart from the numbers, and a worker unpickles it once.
        arguments = params, rest
        structure = _pack(map_leaves(lambda x, _: ... if _is_numeric(x) else x, arguments))
        numbers = pickle.dumps([x for x in leaves(arguments) if _is_numeric(x)])
        values, grads = zip(*self._gather(structure, numbers))
        return _total(values), refill(params, map(_total, zip(*grads)))

    def _gather(self, structure: bytes, numbers: bytes, attempts: int = ATTEMPTS) -> list[Any]:
        task = functools.partial(_evaluate, structure, numbers)
        functions = [self._function] * len(self.futures)
        try:
            return self.client.gather(self.client.map(task, functions, self.futures, pure=False))
        except CancelledError:
            # Dask computes a lost future again, but what was scattered only we can replace.
            if attempts == 1:
                raise
        holders = self.client.who_has(self.futures)
        self.futures = [
            future if holders.get(future.key) else self._place(k)
            for k, future in enumerate(self.futures)
        ]
        return self._gather(structure, numbers, attempts - 1)


def _is_numeric(x: Any) -> bool:
    return isinstance(x, (np.ndarray, np.generic, int, float, complex))


def _total(terms: tuple[Any, ...]) -> Any:
    is_summed = _is_numeric(terms[0]) and np.result_type(terms[0]).kind in "ifc"
    return sum(terms[1:], terms[0]) if is_summed else terms[0]


def _pack(x: Any) -> bytes:
    import cloudpickle

    return cloudpickle.dumps((sources_within(x), x))


@functools.lru_cache(maxsize=32)
def _unpack(packed: bytes) -> Any:
    sources, x = pickle.loads(packed)
    receive(sources)
    return x


def _evaluate(structure: bytes, numbers: bytes, function: bytes, shard: Any) -> tuple[Any, Any]:
    with _loading:  # The threads of a worker share one compiled function.
        compiled, template = _unpack(function), _unpack(structure)
    given = iter(pickle.loads(numbers))
    params, rest = map_leaves(lambda x, _: next(given) if x is ... else x, template)
    value, gradient = compiled(params, shard, *rest)
    return value, leaves(gradient)
