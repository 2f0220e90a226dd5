"""`einsum` and the other products that reduce to matrix products and sums."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ad.ir import BOOL, INT, Size, Value
from ad.lib.convert import broadcast_shape, to_axes, to_value
from ad.lib.numpy.linalg.products import contract, operands
from ad.lib.numpy.ufuncs import deliver
from ad.ops.effects import fit
from ad.ops.elementwise import cast
from ad.ops.indexing import read, reshape
from ad.ops.reduction import reduce_sum
from ad.ops.window import Window, elements, estimate
from ad.trace.registry import implements, intrinsic
from ad.trace.values.specialise import static

_FUSED = 4  # A matrix product with fewer rows, columns or terms is better off as a fused sum.


class _Term(NamedTuple):
    """An array whose axes have labels: letters, or negative ints for what `...` stands for."""

    value: Value
    labels: list[Any]

    def over(self, labels: list[Any], sizes: dict[Any, Size]) -> Value:
        """Transposed, repeated along new labels, and along the diagonal of repeated ones."""
        axes = [None if n == 1 else labels.index(k) for k, n in zip(self.labels, self.value.shape)]
        return read(self.value, Window.along(axes, [sizes[k] for k in labels]))


def _labels(text: str, rank: int) -> list[Any]:
    before, dots, after = text.partition("...")
    hidden = rank - len(before + after)
    if (before + after) and not (before + after).isalpha():
        raise ValueError(f"invalid subscript in einstein sum subscripts string {text!r}")
    if hidden < 0 or (hidden and not dots):
        raise ValueError(f"einstein sum subscripts {text!r} do not match {rank} dimensions")
    return [*before, *range(-hidden, 0), *after]


def _parse(subscripts: str, values: list[Value]) -> tuple[list[_Term], list[Any]]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(values):
        raise ValueError("the einstein sum subscripts do not match the number of operands")
    terms = [_Term(x, _labels(text, x.ndim)) for text, x in zip(inputs.split(","), values)]
    used = [k for term in terms for k in term.labels]
    hidden = len({k for k in used if isinstance(k, int)})
    if not arrow:
        output = "..." + "".join(
            sorted(k for k in used if isinstance(k, str) and used.count(k) == 1)
        )
    result = _labels(output, len(output.replace("...", "")) + hidden)
    if len(set(result)) < len(result) or not set(result) <= set(used):
        raise ValueError(f"einstein sum output subscripts {output!r} are repeated or unknown")
    return terms, result


def _as_text(sublist: Any) -> str:
    return "".join("..." if k is ... else chr(65 + k + 6 * (k > 25)) for k in static(sublist))


def _summed(terms: list[_Term], keep: list[Any], sizes: dict[Any, Size]) -> _Term:
    """The product of one or two terms, summed over every label but those to `keep`."""
    labels = list(dict.fromkeys(k for term in terms for k in term.labels))
    kept, inner = [k for k in labels if k in keep], [k for k in labels if k not in keep]
    a, b = terms[0], terms[-1]
    rows, columns = ([k for k in kept if k not in other.labels] for other in (b, a))
    batch = [k for k in kept if k not in rows + columns]
    m, n, depth = (estimate(sizes[k] for k in group) for group in (rows, columns, inner))
    if min(m, n, depth) < _FUSED:
        product = (
            a.over(labels, sizes) * b.over(labels, sizes) if terms[1:] else a.over(labels, sizes)
        )
        return _Term(reduce_sum(product, [labels.index(k) for k in inner]), kept)

    def as_matrices(term: _Term, *groups: list[Any]) -> Value:
        shape = [sizes[k] for k in batch] + [elements(sizes[k] for k in g) for g in groups]
        return reshape(term.over(batch + groups[0] + groups[1], sizes), shape)

    product, kept = (
        as_matrices(a, rows, inner) @ as_matrices(b, inner, columns),
        batch + rows + columns,
    )
    return _Term(reshape(product, [sizes[k] for k in kept]), kept)


@implements("numpy.einsum")
@intrinsic
def einsum(*args: Any, out: Any = None, dtype: Any = None, optimize: Any = False) -> Any:
    """Terms are multiplied in pairs, the pair with the smallest result first."""
    if not isinstance(args[0], str):
        output = "->" + _as_text(args[-1]) if len(args) % 2 else ""
        args = (",".join(map(_as_text, args[1::2])) + output, *args[: len(args) // 2 * 2 : 2])
    values = [to_value(x, dtype) for x in args[1:]]
    dtype = np.result_type(*(x.dtype for x in values))
    terms, result = _parse(args[0], [cast(x, INT if dtype == BOOL else dtype) for x in values])
    sizes: dict[Any, Size] = {}
    for term in terms:
        for k, n in zip(term.labels, term.value.shape):
            (sizes[k],) = broadcast_shape((sizes.get(k, 1),), (n,))
    for at, (x, labels) in enumerate(terms):
        terms[at] = _Term(
            fit(x, [1 if n == 1 else sizes[k] for k, n in zip(labels, x.shape)]), labels
        )

    def needed(*taken: int) -> list[Any]:
        return result + [k for at, term in enumerate(terms) if at not in taken for k in term.labels]

    def cost(pair: tuple[int, int]) -> int:
        labels = {k for at in pair for k in terms[at].labels}
        return estimate(sizes[k] for k in labels if k in needed(*pair))

    terms = [_summed([term], needed(at), sizes) for at, term in enumerate(terms)]
    while terms[1:]:
        i, j = min(((i, j) for j in range(len(terms)) for i in range(j)), key=cost)
        terms[i] = _summed([terms[i], terms[j]], needed(i, j), sizes)
        del terms[j]
    return deliver(cast(terms[0].over(result, sizes), dtype), out)


@implements("numpy.tensordot", "numpy.linalg.tensordot")
@intrinsic
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    (x, y), axes = operands(a, b), static(axes, "An axis")
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    return deliver(contract(x, y, to_axes(left, x.ndim), to_axes(right, y.ndim)), None)


@implements("numpy.kron")
def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    left, right = [(1,) * (rank - np.ndim(x)) + np.shape(x) for x in (a, b)]
    outer, inner, shape = (), (), ()  # type: Any, Any, Any
    for m, n in zip(left, right):
        outer, inner, shape = (*outer, m, 1), (*inner, 1, n), (*shape, m * n)
    return np.reshape(np.reshape(a, outer) * np.reshape(b, inner), shape)


@implements("numpy.cross", "numpy.linalg.cross")
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa, axisb, axisc = axis, axis, axis
    u, v = np.moveaxis(np.asarray(a), axisa, 0), np.moveaxis(np.asarray(b), axisb, 0)
    m, n = static((len(u), len(v)), "The length of the vectors")
    if m not in (2, 3) or n not in (2, 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    normal = u[0] * v[1] - u[1] * v[0]
    if m == n == 2:
        return normal
    uz, vz = u[2] if m == 3 else 0, v[2] if n == 3 else 0
    return np.stack([u[1] * vz - uz * v[1], uz * v[0] - u[0] * vz, normal], axis=axisc)


@implements("numpy.trace", "ndarray.trace")
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype, out=out)


@implements("numpy.linalg.trace")
def stacked_trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@implements("numpy.linalg.multi_dot")
def multi_dot(arrays: Any) -> Any:
    first, *rest = arrays
    if not rest:
        raise ValueError("Expecting at least two arrays.")
    if np.ndim(rest[-1]) == 1 and len(rest) > 1:  # From the right, all are products with a vector.
        return np.dot(first, multi_dot(rest))
    for x in rest:
        first = np.dot(first, x)
    return first


@implements("numpy.vecdot", "numpy.linalg.vecdot")
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    if np.shape(x1)[axis] != np.shape(x2)[axis]:
        raise ValueError("vecdot: the operands have a mismatch in their core dimension")
    return np.sum(np.moveaxis(np.conj(x1), axis, -1) * np.moveaxis(x2, axis, -1), axis=-1)


@implements("numpy.matvec")
def matvec(x1: Any, x2: Any) -> Any:
    return (x1 @ np.asarray(x2)[..., None])[..., 0]


@implements("numpy.vecmat")
def vecmat(x1: Any, x2: Any) -> Any:
    return (np.conj(x1)[..., None, :] @ x2)[..., 0, :]
