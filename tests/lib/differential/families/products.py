"""NumPy's matrix and vector products."""

import numpy as np
from lib.differential.enrolment import Check, Family
from lib.differential.strategies import (
    array,
    axis,
    flag,
    integer,
    length,
    mostly,
    one_of,
    shape_like,
    shape_of,
)

KINDS = "fffiubc"
CONTENTS = "ordinary", "ordinary", "ties", "points"


def operand(rank=(0, 3), **options):
    return array(rank, KINDS, contents=(*CONTENTS, "nonfinite"), **options)


def matching(*forms):
    """A second operand. In a form, "k" is the first's last length, and "b" its stack's shape."""

    def shape(d):
        first = np.shape(d.first)
        k = first[-1] if first and d.chance(0.95) else length(d)
        parts = {"k": (k,), "n": (length(d),), "b": first[:-2], "v": first[:-1], "1": (1,)}
        return sum((parts[letter] for letter in d.pick(forms)), ())

    return operand(shape=shape)


def _is_defined(d):
    """An empty list has no dtype. What a complex product, or BLAS scaling by one number, makes of
    an infinity depends on the formula."""
    if any(type(d[name]) is list and not np.size(d[name]) for name in d.given if name in OPERANDS):
        return False
    arrays = [np.asarray(x) for name in d.given if name in OPERANDS for x in _flat(d[name])]
    arrays = [x for x in arrays if x.dtype.kind in "biufc"]
    is_plain = all(x.dtype.kind != "c" and x.size > 1 for x in arrays)
    return is_plain or all(np.isfinite(x).all() for x in arrays)


def _flat(x):
    return x if isinstance(x, tuple) else (x,)


OPERANDS = "a", "b", "x1", "x2", "self", "other", "operands"
SUBSCRIPTS = """ij,jk->ik ij,jk ii ii->i ij->ji ij-> i,i i,j->ij ...j,j ...ij,...jk->...ik ij,ij->i
    i,ij,j bij,bkj->bik ij,kj,kl->il ijk->kj ,i->i iij->ij ij->iz i...->... ij,ij,ij->""".split()


def _einsum(d):
    text, sizes = d.pick(SUBSCRIPTS), {letter: d.pick((2, 3, 4, 5, 5, 1, 0)) for letter in "bijkl."}

    def shape(term):
        return tuple(1 if d.chance(0.04) else sizes[k] for k in term.replace("...", "."))

    terms = text.partition("->")[0].split(",")
    return text, *(array(kinds=KINDS, shape=shape(term), contents=CONTENTS)(d) for term in terms)


def _chain(d):
    sizes = [length(d) for _ in range(d.integer(2, 5))]
    shapes = list(zip(sizes, sizes[1:]))
    shapes[0] = shapes[0][d.chance(0.3) :]
    shapes[-1] = shapes[-1][: 1 + d.chance(0.7)]
    return [array(kinds="ffic", shape=shape, contents=CONTENTS)(d) for shape in shapes]


def _vectors(d):
    return d.pick(((), (), (3,), (2, 3))) + (d.pick((3, 3, 3, 3, 3, 2, 4)),)


family = Family(
    "ad.lib.numpy.linalg.products ad.lib.numpy.linalg.einsum",
    Check(normwise=True, valid=_is_defined),
    a=operand(), b=operand(), self=operand(strict=True), x1=operand((1, 3)), x=operand((2, 3)),
    order=one_of("K", "C"), offset=integer(-2, 2), axis1=axis, axis2=axis, optimize=flag,
)  # fmt: skip
GENERALISED = "x1, x2, /, out=None, *, casting='same_kind', dtype=None"
stacks = matching("k", "kn", "kn", "bkn", "1kn")
family.enrol("numpy.matmul", Check(signature=GENERALISED), x2=stacks)
family.enrol("numpy.linalg.matmul", x2=stacks)
family.enrol("*.dot", **dict.fromkeys(("b", "other"), matching("k", "kn", "nkn", "")))
# For a scalar operand, whether NumPy casts to `out` depends on the route that it takes.
family.enrol(
    "*.dot",
    Check(
        valid=lambda d: (
            _is_defined(d)
            and (
                "out" not in d.given
                or all(np.ndim(d[name]) for name in d.given if name in OPERANDS)
            )
        )
    ),
)
family.enrol("numpy.inner", b=matching("k", "nk", ""))
family.enrol("numpy.vdot", b=operand(shape=shape_like()))
family.enrol("numpy.linalg.outer", x1=operand(shape=mostly(shape_of(1), (2, 2))), x2=operand(1))
# With `optimize`, NumPy casts to `out` by another rule.
family.enrol(
    "numpy.einsum",
    Check(valid=lambda d: "out" not in d.given or not d.get("optimize")),
    operands=_einsum,
)
family.enrol(
    "numpy.einsum", Check(label="dtype", signature="*operands, dtype=None"), operands=_einsum
)
family.enrol(
    "*.tensordot",
    Check(refuses="An axis must be known when compiling"),
    **dict.fromkeys(("a", "x1"), operand((2, 3))),
    **dict.fromkeys(
        ("b", "x2"),
        operand(shape=lambda d: np.shape(d.first)[-d.integer(1, 2) :] + (2,) * d.integer(0, 1)),
    ),
    axes=one_of(0, 1, 2, (-1, 0), ([-2, -1], [0, 1])),
)
family.enrol(
    "*.cross",
    **dict.fromkeys(("a", "b", "x1", "x2"), operand(shape=_vectors)),
    **dict.fromkeys(("axisa", "axisb", "axisc", "axis"), one_of(-1, -1, 0)),
)
family.enrol("*.trace", a=operand((2, 3)), self=operand((2, 3), strict=True))
# With a vector at either end of a longer chain, NumPy wants `out` to be a matrix.
family.enrol(
    "numpy.linalg.multi_dot",
    Check(valid=lambda d: "out" not in d.given or all(np.ndim(x) == 2 for x in d["arrays"])),
    arrays=_chain,
)
family.enrol(
    "numpy.vecdot",
    Check(signature="x1, x2, /, out=None, *, axis=np._NoValue, dtype=None"),
    x2=matching("k", "vk"),
    axis=axis,
)
family.enrol("numpy.linalg.vecdot", x2=matching("k", "vk"), axis=axis)
family.enrol(
    "numpy.matvec", Check(signature=GENERALISED), x1=operand((2, 3)), x2=matching("k", "bk")
)
family.enrol("numpy.vecmat", Check(signature=GENERALISED), x2=matching("kn", "vkn"))
