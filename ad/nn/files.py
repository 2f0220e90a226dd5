"""Saving and loading in safetensors. The format is described in docs/nn.md."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ad.api.arguments.parameters import entries, is_array, nodes, refuse_loose_floats
from ad.nn import random
from ad.optim.state import check_state, completed, copy_state, state_of

FORMAT_VERSION = 1
_VERSION, _CHECKSUMS = "jitgrad.format_version", "jitgrad.checksums"
_SECTIONS = "optimizer", "scheduler", "random"
_DTYPES = {f"{kind}{8 * n}": f"<{kind.lower()}{n}" for kind in "IU" for n in (1, 2, 4, 8)}
_DTYPES |= {"BOOL": "?", "F16": "<f2", "F32": "<f4", "F64": "<f8", "C64": "<c8"}
FilePath = str | os.PathLike[str]


def _generators(model: Any, rng: Any) -> dict[str, np.random.Generator]:
    everything = {"default": random.default, "model": model, "rng": rng}
    return {name: x for name, x, _ in entries(everything) if isinstance(x, np.random.Generator)}


def _default_layers(model: Any) -> dict[str, random.Stochastic]:
    """The layers that were given no `rng`, by the name that a generator of theirs has."""
    found = ((name, x) for name, x, _ in entries({"model": model}))
    layers = ((name, x) for name, x in found if isinstance(x, random.Stochastic))
    return {f"{name}.rng": x for name, x in layers if x._follows_default()}


def _model_state(model: Any) -> dict[str, np.ndarray]:
    if not is_array(model) and next(nodes(model)).keys is None:
        raise TypeError(f"expected a module or a container of arrays, not {type(model).__name__}")
    refuse_loose_floats(model)
    return state_of(model)


def _parts(optimizer: Any, scheduler: Any) -> dict[str, Any]:
    parts = {"optimizer": optimizer, "scheduler": scheduler}
    return {section: part for section, part in parts.items() if part is not None}


def _under(section: str, state: dict[str, Any]) -> dict[str, Any]:
    return {f"{section}/{key}": x for key, x in state.items()}


def _section(section: str, tensors: dict[str, Any]) -> dict[str, Any]:
    prefix = section + "/"
    return {key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)}


def _checksum(x: np.ndarray) -> int:
    return zlib.crc32(x.tobytes(), zlib.crc32(f"{x.dtype.name}{list(x.shape)}".encode()))


def save(
    path: FilePath, model: Any, optimizer: Any = None, scheduler: Any = None, *, rng: Any = None
) -> None:
    """Write `model`, a module or any container of arrays. The file is whole, or left as it was.

    With an `optimizer` or `rng`, the file also has what resuming needs: the generators of `ad.nn`,
    and `rng`, which is a generator of your own or a container of them.
    """
    import safetensors.numpy

    tensors, metadata = _model_state(model), {}
    for section, part in _parts(optimizer, scheduler).items():
        tensors |= _under(section, part.state_dict())
        metadata[f"jitgrad.{section}"] = type(part).__name__
    if optimizer is not None or rng is not None:
        for name, generator in _generators(model, rng).items():
            text = json.dumps(generator.bit_generator.state, default=np.ndarray.tolist)
            tensors[f"random/{name}"] = np.frombuffer(text.encode(), np.uint8)
    # safetensors writes an array's memory as it lies.
    tensors = {key: np.asarray(x, order="C") for key, x in tensors.items()}
    metadata[_VERSION] = str(FORMAT_VERSION)
    metadata[_CHECKSUMS] = json.dumps({key: _checksum(x) for key, x in tensors.items()})
    _write_atomically(Path(path), safetensors.numpy.save(tensors, metadata))


def _write_atomically(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (SafetensorError, TypeError, ValueError, KeyError, OverflowError) as error:
        raise ValueError(f"{what}: {error}") from None


def _decoded(key: str, dtype: str, shape: list[int], data: bytes) -> np.ndarray:
    if dtype == "BF16":  # The upper half of a float32.
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if dtype not in _DTYPES:
        raise ValueError(f"{key!r} has the dtype {dtype}, which cannot be read")
    return np.frombuffer(data, _DTYPES[dtype]).reshape(shape)


def _read(path: FilePath) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    from safetensors import deserialize, safe_open

    with safe_open(os.fspath(path), "numpy") as file:
        metadata = file.metadata() or {}
    tensors = {key: _decoded(key, **x) for key, x in deserialize(Path(path).read_bytes())}
    if _VERSION in metadata or _CHECKSUMS in metadata:  # Other libraries write neither.
        if (version := metadata.get(_VERSION)) != str(FORMAT_VERSION):
            raise ValueError(f"{_VERSION!r} is {version}, but this release reads {FORMAT_VERSION}")
        with _reading(f"{_CHECKSUMS!r} is damaged"):
            checksums = dict(json.loads(metadata[_CHECKSUMS]))
        for key, x in tensors.items():
            if checksums.get(key) != _checksum(x):
                raise ValueError(f"{key!r} is damaged: its checksum is wrong")
    return tensors, metadata


def _weights(targets: dict[str, Any], tensors: dict[str, Any]) -> dict[str, Any]:
    """The model's part of a file. PyTorch saves a tied array under only one of its names."""
    prefixes = tuple(section + "/" for section in _SECTIONS)
    weights = {key: x for key, x in tensors.items() if not key.startswith(prefixes)}
    saved = {id(targets[key]): x for key, x in weights.items() if key in targets}
    tied = {key: saved[id(x)] for key, x in targets.items() if id(x) in saved}
    return completed(targets, tied | weights)


def _generator_state(key: str, generator: np.random.Generator, tensors: dict[str, Any]) -> Any:
    if key not in tensors:
        raise ValueError(f"missing key {key!r}")
    with _reading(f"{key!r} does not fit its generator"):
        trial: Any = type(generator.bit_generator)()
        trial.state = json.loads(tensors[key].tobytes())
    return trial.state


def load(
    path: FilePath, model: Any, optimizer: Any = None, scheduler: Any = None, *, rng: Any = None
) -> None:
    """Copy what `save` wrote, or PyTorch's weights, into the objects given.

    A damaged or mismatched file raises ValueError, naming the key, and changes nothing.
    """
    targets, parts = _model_state(model), _parts(optimizer, scheduler)
    is_resuming = optimizer is not None or rng is not None
    generators = _generators(model, rng) if is_resuming else {}
    layers = _default_layers(model) if is_resuming else {}
    with _reading(f"cannot load {os.fspath(path)}"):
        tensors, metadata = _read(path)
        check_state(targets, weights := _weights(targets, tensors))
        for section, part in parts.items():
            key, kind = f"jitgrad.{section}", type(part).__name__
            if metadata.get(key) != kind:
                raise ValueError(f"{key!r} is {metadata.get(key, 'missing')}, not {kind}")
            saved = _section(section, tensors)
            check_state(_under(section, part.state_dict()), _under(section, saved))
        # Release 0.1.0 gave every layer a stream of its own.
        generators = {name: x for name, x in generators.items() if name not in layers}
        generators |= {
            name: np.random.default_rng() for name in layers if f"random/{name}" in tensors
        }
        states = [_generator_state(f"random/{n}", x, tensors) for n, x in generators.items()]
    copy_state(targets, weights)
    for section, part in parts.items():
        part.load_state_dict(_section(section, tensors))
    for generator, state in zip(generators.values(), states):
        generator.bit_generator.state = state
    for name, layer in layers.items():
        layer._resume(generators.get(name))
