"""The arrays that make up the state of a model, and copying a saved state into them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ad.api.arguments.parameters import BUFFER, FROZEN, TRAINED, arrays, is_array
from ad.trace.context import active
from ad.trace.registry import dispatch, intrinsic


def state_of(tree: Any) -> dict[str, Any]:
    """The parameters and persistent buffers themselves, by dotted name."""
    state = {}
    for name, x in arrays(tree, TRAINED, FROZEN, BUFFER):
        if name in state:
            raise ValueError(f"two arrays have the name {name!r}")
        state[name] = x
    return state


@intrinsic
def as_array(x: Any) -> Any:
    """`x`, which may be a CPU tensor, as an array. NumPy has no bfloat16, so that is widened."""
    if is_array(x):
        return x
    if hasattr(x, "detach"):
        x = x.detach().float() if str(x.dtype).endswith("bfloat16") else x.detach()
    return dispatch(np.asarray, x) if active.context else np.asarray(x)


def completed(targets: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, Any]:
    """`state` in the terms of `targets`, where older PyTorch checkpoints differ.

    Those lack batch norm's count of batches, and have other keys for a normalised weight.
    """
    found = dict(state)
    for key, x in targets.items():
        head, _, tail = key.rpartition("parametrizations.")
        old = head + tail.replace(".original0", "_g").replace(".original1", "_v")
        if key not in found and old in found and old not in targets:
            found[key] = found.pop(old)
        elif key not in found and key.rpartition(".")[2] == "num_batches_tracked":
            found[key] = x
    return found


def check_state(targets: Mapping[str, Any], state: Mapping[str, Any], strict: bool = True) -> None:
    """Raise ValueError, naming each key at fault, unless `state` can be copied into `targets`."""
    faults = [f"missing key {key!r}" for key in targets if strict and key not in state]
    for key, value in state.items():
        if key not in targets:
            faults += [f"unexpected key {key!r}"] * strict
            continue
        try:
            given, target = as_array(value), targets[key]
        except (TypeError, ValueError, RuntimeError) as error:
            faults.append(f"{key!r} cannot be read ({error})")
            continue
        if given.shape != target.shape:
            faults.append(f"{key!r} has shape {given.shape}, not {target.shape}")
        elif not np.can_cast(given.dtype, target.dtype, "same_kind"):
            faults.append(f"{key!r} has dtype {given.dtype}, not {target.dtype}")
        elif not target.flags.writeable:
            faults.append(f"{key!r} is read-only")
    if faults:
        raise ValueError("the state does not fit: " + "; ".join(faults))


def copy_state(targets: Mapping[str, Any], state: Mapping[str, Any], strict: bool = True) -> None:
    """Copy all of `state` into the arrays `targets`, or none of it."""
    check_state(targets, state, strict)
    # The state may hold the targets themselves, under other keys.
    fresh = {k: as_array(x).astype(targets[k].dtype) for k, x in state.items() if k in targets}
    for key, value in fresh.items():
        targets[key][...] = value
