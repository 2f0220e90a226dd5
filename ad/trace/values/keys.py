"""Traced keys: a dict or set that is given one becomes a hash table in the next trace."""

from __future__ import annotations

from typing import Any

from ad.trace.context import Restart, current, current_journal
from ad.trace.hooks import hooks
from ad.trace.registry import dispatch


class HashMap:
    """Base of the hash tables that take the place of dicts, and keep their values in a list."""

    def place_of(self, key: Any) -> tuple[list[Any], Any]:
        """That list, and the position in it of the value of `key`."""
        raise NotImplementedError


def made_keyed(container: Any, node: Any = None) -> Any:
    """What stands for a dict or set that the program has just made, at `node` if not by a call."""
    context, site = current(), current().meet((current().site(), node))
    context.origins[id(current_journal().new(container))] = site
    if site not in context.hints.hashed:
        return container
    context.has_packed_speculatively = True
    return dispatch(hooks.make_hash_table, container)


def retry_hashed(container: Any) -> None:
    context = current()
    site = context.origins.get(id(container))
    if site and context.hints.speculative_packing and site not in context.hints.hashed:
        context.hints.hashed.add(site)
        raise Restart(site)


def located_item(owner: Any, index: Any) -> tuple[Any, Any]:
    """The list and position that `owner[index]` is at, if it is a hash table; else as given."""
    if isinstance(owner, HashMap):
        return dispatch(type(owner).place_of, owner, index)
    return owner, index
