"""A worker's part of a step."""

from __future__ import annotations

import asyncio
import functools
import pickle
import threading
from typing import Any, NamedTuple

from ad.api.arguments.flatten import aligned
from ad.api.arguments.gradient_notes import reached_flags
from ad.distributed import streams
from ad.distributed.packing import NUMERIC, data_within, unpack
from ad.distributed.writes import Watch, Writes
from ad.driver.pickling import objects_within
from ad.errors import TraceError
from ad.ops.effects import acts
from ad.trace.entry import first_line
from ad.trace.values.trees import leaves, map_leaves

#: The threads of a process share its generators, so shards that may draw take turns.
_drawing = threading.Lock()


class Call(NamedTuple):
    #: The packed arguments with `...` for each number and generator, and a pickled list of those.
    structure: bytes
    numbers: bytes
    #: One for each of the client's generators.
    seeds: list[int]


class Reply(NamedTuple):
    value: Any
    #: What the gradient has for each leaf of the parameters, and its `reached_flags`.
    gradient: list[Any]
    reached: list[bool]
    writes: Writes
    #: The positions of the generators that were drawn from.
    drawn: set[int]


class Failure(NamedTuple):
    """The function's own exception, which must not pass for one of the network."""

    error: Exception


class Resident:
    """The compiled function of one objective, as a worker keeps it."""

    def __init__(self, packed: bytes) -> None:
        self.compiled = unpack(packed)
        function = self.compiled.function
        self.generators = list(filter(streams.is_generator, objects_within(function)))
        self.data, self.line = data_within(function), first_line(function)
        self.checked, self.may_draw = 0, False

    def _check_new_versions(self) -> None:
        if (count := self.compiled.compilations) == self.checked:
            return
        blocks = [version.traced.block for version in self.compiled.versions]
        self.may_draw = any(acts(op) for block in blocks for op in block.walk())
        if data_within(self.compiled.function) != self.data:
            raise TraceError(
                "The function changes a global or captured variable, which stays on the worker.",
                "Leave it unchanged, or keep it in a buffer of a module among the arguments.",
                self.line,
            )
        self.checked = count

    def __call__(self, call: Call, shard: Any, index: int) -> Reply | Failure:
        try:
            if self.checked and not self.may_draw:
                reply = self._evaluate(_arguments(call), shard)
                if not self.may_draw:  # Or else these arguments took a path that draws.
                    return reply
            arguments = _arguments(call)
            found = streams.generators([*leaves(arguments), *self.generators])
            with _drawing, streams.for_shard(found, call.seeds, index) as drawn:
                reply = self._evaluate(arguments, shard)
            return reply._replace(drawn=drawn)
        except Exception as error:
            return Failure(error)

    def _evaluate(self, arguments: Any, shard: Any) -> Reply:
        (params, rest), watch = arguments, Watch(arguments)
        value, gradient = self.compiled(params, shard, *rest)
        writes = watch.writes(self.line)
        self._check_new_versions()
        parts = [
            x if isinstance(x, NUMERIC) else None for x in aligned(params, gradient, "the gradient")
        ]
        return Reply(value, parts, reached_flags(gradient), writes, set())


# A notebook's class is redefined whenever it is unpickled, which would compile again.
_template = functools.lru_cache(maxsize=32)(unpack)


def _arguments(call: Call) -> Any:
    given = iter(pickle.loads(call.numbers))
    return map_leaves(lambda x, _: next(given) if x is ... else x, _template(call.structure))


@functools.lru_cache(maxsize=32)
def slot(token: str) -> list[Resident]:
    """Where a worker keeps the function of one objective."""
    return []


async def serve(
    token: str, function: bytes | None, plan: dict[int, Any], call: Call, dask_worker: Any
) -> dict[int, Reply | Failure]:
    """Evaluate this worker's part of the plan on its own threads, less any shard it has lost.

    `plan` has the key and the worker of each shard, by its position.
    """
    if not (kept := slot(token)):
        if function is None:
            return {}
        kept.append(Resident(function))
    data, address = dask_worker.data, dask_worker.address
    _template(call.structure)  # Once, before the threads ask for it.
    mine = {k: key for k, (key, home) in plan.items() if home == address and key in data}
    start = functools.partial(asyncio.get_running_loop().run_in_executor, dask_worker.executor)
    replies = await asyncio.gather(*(start(kept[0], call, data[key], k) for k, key in mine.items()))
    return dict(zip(mine, replies))
