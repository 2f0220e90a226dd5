"""Fusion. Nodes get levels, and those of one level and domain become one nest.

A level runs its scalar code first, so an edge from scalar code, like a pointwise edge within a
domain, does not need a new level.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ad.lower.graph import Node
from ad.lower.ownership import MAPS, Kind, is_virtual


def schedule(nodes: list[Node]) -> list[list[Node]]:
    """Groups in an order that respects every edge. The last node, the block's end, stays last."""
    *steps, end = nodes
    after: dict[Node, list[tuple[Node, bool]]] = defaultdict(list)
    for node in steps:
        for other, pointwise in node.before:
            shares = other.domain == () or (pointwise and other.domain == node.domain)
            node.level = max(node.level, other.level + (not shares))
            after[other].append((node, pointwise))
    last = max((node.level for node in steps), default=0)
    for node in reversed(steps):
        if node.kind is Kind.STORE:
            node.level = last + (not node.domain)
        elif node.domain and after[node] and (node.kind in MAPS or node.kind is Kind.WRITE):
            _sink(node, after[node])
    groups: dict[Any, list[Node]] = defaultdict(list)
    for node in steps:
        groups[node.level, node if node.domain is None else node.domain].append(node)
    return [*sorted(groups.values(), key=lambda g: (g[0].level, g[0].domain != ())), [end]]


def _sink(node: Node, after: list[tuple[Node, bool]]) -> None:
    """Delay a node until the nest that first needs it, where it may stay in registers."""
    level = min(other.level for other, _ in after)
    domains = {other.domain if same else None for other, same in after if other.level == level}
    if len(domains) == 1 and all(domains):
        node.level, node.domain = level, domains.pop()
    elif node.kind is Kind.COPY and is_virtual(node.args[0]):
        node.level = max(node.level, level - 1)
