"""Generators that are advanced bit by bit, rewritten as code that is run once for each item.

The variable `AT` says which `yield` the last run stopped at. A run skips all that comes before that
one, sets `AT` to 0 on reaching it, and goes on to the next.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from typing import Any

from ad.errors import TraceError
from ad.trace.hooks import hooks

AT, ITEM = "<at>", "<item>"
LEAST = "<least>"  # A bound on `AT` that stays known, so that earlier code is not traced again.


def _set(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _is_at(*places: int) -> ast.expr:
    tests: list[ast.expr] = [
        ast.Compare(ast.Name(AT, ast.Load()), [ast.Eq()], [ast.Constant(k)]) for k in places
    ]
    return ast.BoolOp(ast.Or(), tests) if tests[1:] else tests[0] if tests else ast.Constant(False)


def _call(function: Any, argument: ast.expr) -> ast.expr:
    return ast.Call(ast.Constant(function), [argument], [])


def _if_running(*body: ast.stmt) -> ast.stmt:
    return ast.If(_is_at(0), list(body), [])


def _yields(node: ast.AST) -> bool:
    if isinstance(node, (ast.FunctionDef, ast.Lambda)):
        return False
    is_yield = isinstance(node, (ast.Yield, ast.YieldFrom))
    return is_yield or any(map(_yields, ast.iter_child_nodes(node)))


class Resumable:
    """The rewritten `body` of a generator with `count` yields, and the `names` that it adds."""

    def __init__(self, node: Any) -> None:
        self.count, self.names = 0, {AT, ITEM}
        self.repeated: list[int] = []
        self.body = self._block(node.body)[0]
        self.once = min(self.repeated, default=self.count + 1) - 1  # The yields ahead of any loop.

    def _block(self, body: Sequence[ast.stmt]) -> tuple[list[ast.stmt], range]:
        """Also the numbers of its yields."""
        start, made = self.count + 1, list[ast.stmt]()
        for node in body:
            first = self.count + 1
            inner = self._statement(node) if _yields(node) else [node]
            guard = ast.If(_is_at(0, *range(first, self.count + 1)), inner, [])
            made.append(ast.fix_missing_locations(ast.copy_location(guard, node)))
        return made, range(start, self.count + 1)

    def _loop_body(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        made, places = self._block(body)
        self.repeated += places
        return made

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Expr(ast.Yield(item)):
                self.count += 1
                give = [_set(ITEM, item or ast.Constant(None)), _set(AT, ast.Constant(self.count))]
                return [_if_running(*give, ast.Return(None)), _set(AT, ast.Constant(0))]
            case ast.Expr(ast.YieldFrom(source)):
                each = ast.copy_location(ast.Expr(ast.Yield(ast.Name(ITEM, ast.Load()))), node)
                return self._statement(ast.For(ast.Name(ITEM, ast.Store()), source, [each], []))
            case ast.If(test, body, orelse):
                (then, inside), (otherwise, _) = self._block(body), self._block(orelse)
                return [ast.If(ast.IfExp(_is_at(0), test, _is_at(*inside)), then, otherwise)]
            case ast.While(test, body, []):
                going = ast.IfExp(_is_at(0), test, ast.Constant(True))
                return [ast.While(going, self._loop_body(body), [])]
            case ast.For(target, source, body, []):
                self.names.add(name := f"<iterator {len(self.names)}>")
                first = _call(hooks.first_item, ast.Name(name, ast.Load()))
                advance = _if_running(ast.For(target, first, [ast.Break()], [ast.Break()]))
                loop = ast.While(ast.Constant(True), [advance, *self._loop_body(body)], [])
                return [_if_running(_set(name, _call(iter, source))), loop]
        raise TraceError(
            f"A generator cannot be resumed inside the statement at its line {node.lineno}.",
            "Make a list of it first.",
        )


resumable = functools.lru_cache(maxsize=256)(Resumable)


@functools.lru_cache(maxsize=4096)
def as_function(node: ast.GeneratorExp) -> ast.FunctionDef:
    """A generator expression as a function of its first iterable, so that it can be resumed."""
    function: Any = ast.parse("def genexpr(_): pass").body[0]
    function.args.args[0].arg = first = "<iterable>"
    body: ast.stmt = ast.Expr(ast.Yield(node.elt))
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = ast.If(test, [body], [])
        source = ast.Name(first, ast.Load()) if clause is node.generators[0] else clause.iter
        body = ast.For(clause.target, source, [body], [])
    function.body = [body]
    return ast.fix_missing_locations(ast.copy_location(function, node))
