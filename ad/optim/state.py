"""The arrays that make up the state of a model, and copying a saved state into them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ad.api.arguments.parameters import BUFFER, FROZEN, TRAINED, arrays


def state_of(tree: Any) -> dict[str, Any]:
    """The parameters and persistent buffers themselves, by dotted name."""
    state = {}
    for name, x in arrays(tree, TRAINED, FROZEN, BUFFER):
        if name in state:
            raise ValueError(f"two arrays have the name {name!r}")
        state[name] = x
    return state


def _as_array(x: Any) -> np.ndarray:
    return np.asarray(x.detach() if hasattr(x, "detach") else x)


def check_state(targets: Mapping[str, Any], state: Mapping[str, Any], strict: bool = True) -> None:
    """Raise ValueError, naming each key at fault, unless `state` can be copied into `targets`."""
    faults = [f"missing key {key!r}" for key in targets if strict and key not in state]
    for key, value in state.items():
        if key not in targets:
            faults += [f"unexpected key {key!r}"] * strict
            continue
        given, target = _as_array(value), targets[key]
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
    fresh = {k: _as_array(x).astype(targets[k].dtype) for k, x in state.items() if k in targets}
    for key, value in fresh.items():
        targets[key][...] = value
