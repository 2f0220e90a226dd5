"""Random streams: each shard draws from its own, which follow from the client's generators."""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ad.nn.random import default

KINDS = np.random.Generator, np.random.RandomState, random.Random


def is_generator(x: Any) -> bool:
    return isinstance(x, KINDS) and not isinstance(x, random.SystemRandom)


def generators(objects: Iterable[Any]) -> list[Any]:
    """The global generators, and those among `objects`. A module stands for its own."""
    return [default, np.random, random, *{id(x): x for x in objects if is_generator(x)}.values()]


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    is_python = generator is random or isinstance(generator, random.Random)
    return generator.getstate() if is_python else generator.get_state(legacy=False)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(state, tuple) else generator.set_state)(state)


def seed_of(generator: Any) -> int:
    """A number that stands for the generator's position, which this does not advance."""
    return int.from_bytes(hashlib.blake2b(pickle.dumps(_state(generator)), digest_size=16).digest())


def _seeded(like: Any, seed: int, shard: int) -> Any:
    """A state of the kind `like`, at the start of one shard's stream."""
    sequence = np.random.SeedSequence(seed, spawn_key=(shard,))
    if isinstance(like, tuple):
        return random.Random(sequence.generate_state(4).tobytes()).getstate()
    return getattr(np.random, like["bit_generator"])(sequence).state


@contextlib.contextmanager
def for_shard(found: Sequence[Any], seeds: Sequence[int], shard: int) -> Iterator[set[int]]:
    """Set the generators to a shard's streams. The set ends up with the positions of those used."""
    saved, used = list(map(_state, found)), set[int]()
    try:
        for k, generator in enumerate(found):
            _set_state(generator, _seeded(saved[k], seeds[k % len(seeds)] + k, shard))
        starts = list(map(seed_of, found))
        yield used
        used.update(k % len(seeds) for k, x in enumerate(found) if seed_of(x) != starts[k])
    finally:
        for generator, state in zip(found, saved):
            _set_state(generator, state)
