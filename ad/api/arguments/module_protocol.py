"""What transforms need to know of the leaves of a module, such as those of `ad.nn`.

A module answers `is_variable(key, leaf)`, `is_frozen(key)` and `not_variable(leaf)`. Here `place`
is what `map_leaves` gives: for a leaf anywhere in a module, that module and its attribute.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ad.trace.values.tracers import Array
from ad.trace.values.trees import in_module, map_leaves


def is_setting(leaf: Any, place: Any) -> bool:
    """Whether `leaf` is a plain number in a module, which transforms leave as it is."""
    return in_module(place) and not isinstance(leaf, (Array, np.ndarray))


def held_constant(tree: Any) -> Callable[[Any, Any], bool]:
    """A test for the leaves that modules in `tree` keep out of derivatives.

    An array that modules share is one parameter, so freezing it in one place freezes it in all.
    """
    frozen: dict[int, Any] = {}

    def note(leaf: Any, place: Any) -> Any:
        if in_module(place) and place[0].is_frozen(place[1]):
            frozen[id(leaf)] = leaf
        return leaf

    def is_constant(leaf: Any, place: Any) -> bool:
        return in_module(place) and (id(leaf) in frozen or not place[0].is_variable(place[1], leaf))

    map_leaves(note, tree)
    return is_constant
