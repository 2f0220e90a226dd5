"""Dicts and sets hold Python keys. One that meets a traced key is made again, as a hash table."""

from __future__ import annotations

from typing import Any

from ad.trace.context import Restart, current, current_journal
from ad.trace.hooks import hooks
from ad.trace.registry import dispatch


def made_keyed(container: Any, node: Any = None) -> Any:
    """What stands for a dict or set that the program has just made, at `node` if not by a call."""
    context, site = current(), (current().site(), node)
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
        raise Restart


def located_item(owner: Any, index: Any) -> tuple[Any, Any]:
    """The list and position that `owner[index]` is at, if it is a hash table; else as given."""
    if hasattr(type(owner), "place_of"):
        return dispatch(type(owner).place_of, owner, index)
    return owner, index
