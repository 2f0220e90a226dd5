"""The patterns of a `match` statement."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from ad.trace.control.branches import chain, truth
from ad.trace.control.iteration import items_of
from ad.trace.python.attributes import get_attribute
from ad.trace.python.expressions import Expressions, identical, unsupported
from ad.trace.registry import dispatch
from ad.trace.values.tracers import force


def matches(walker: Expressions, pattern: ast.pattern, x: Any) -> Any:
    def later(inner: ast.pattern, item: Any) -> Callable[[], Any]:
        return lambda: matches(walker, inner, item)

    match pattern:
        case ast.MatchValue(value):
            return truth(dispatch(operator.eq, x, walker.value(value)))
        case ast.MatchSingleton(value):
            return identical(x, value)
        case ast.MatchAs(inner, name):
            if name:
                walker.bind(name, x)
            return inner is None or matches(walker, inner, x)
        case ast.MatchOr(options):
            return chain((later(option, x) for option in options), is_and=False)
        case ast.MatchSequence(parts) if not any(isinstance(p, ast.MatchStar) for p in parts):
            if not isinstance(force(x), (list, tuple)) or len(items := items_of(x)) != len(parts):
                return False
            return chain(map(later, parts, items), is_and=True)
        case ast.MatchClass(name, parts, keys, named):
            cls = walker.value(name)
            if not dispatch(isinstance, x, cls):
                return False
            fields = [*getattr(cls, "__match_args__", [""])[: len(parts)], *keys]
            items = [get_attribute(x, field) if field else x for field in fields]
            return chain(map(later, [*parts, *named], items), is_and=True)
    raise unsupported("This kind of pattern", "Use `if` instead.")
