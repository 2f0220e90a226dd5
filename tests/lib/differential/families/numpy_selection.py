"""Selecting, sorting, searching and counting; grids of indices."""

import numpy as np
from lib.differential.enrolment import Check, Family
from lib.differential.strategies import (
    ANY,
    FINITE,
    Code,
    array,
    axes,
    axis,
    broadcastable,
    flag,
    indices,
    integer,
    length,
    length_along,
    mostly,
    number,
    one_of,
    several,
    shape_like,
    shape_of,
)

#: Where positions are involved, NumPy wants an `out` of the result's own dtype, and no uint64.
UNSAFE = r"Cannot cast (array data|scalar) from dtype\('(float..|u?int64|int32)'\) .* 'safe'"

anything, an_array = array(kinds=ANY), array(kinds=ANY, strict=True)
target = array((1, 3), ANY, strict=True)
mode = one_of("raise", "wrap", "clip")
alongside = array(kinds=ANY, shape=broadcastable())
limit = mostly(one_of(number(), array(shape=broadcastable())), None, 300, -300)


def size(d):
    return np.size(d.first)


def lanes(d):
    """Indices for `take_along_axis`."""
    shape, at = list(np.shape(d.first)), d.get("axis", -1)
    if at is None or at >= len(shape):
        return indices(size(d), rank=1, strict=True)(d)
    n, shape[at] = shape[at], length(d)
    return indices(n, shape=tuple(1 if d.chance(0.1) else m for m in shape), strict=True)(d)


def masks(shape):
    return several(array(kinds="b", shape=shape, strict=True), kind=list)


selection = Family(
    "ad.lib.numpy.selection",
    Check(accepts=UNSAFE),
    _=anything,
    self=an_array,
    k=integer(-3, 3),
    mode=mode,
    wrap=flag,
    **dict.fromkeys(("a_min", "a_max", "min", "max"), limit),
    **dict.fromkeys(("val", "vals", "values"), array((0, 1))),
    mask=array(kinds="bbi", shape=shape_like()),
)
selection.enrol(
    "numpy.where",
    Check(always="x y"),
    condition=array(kinds="bbbbif"),
    x=alongside,
    y=alongside,
)
selection.enrol("numpy.where", Check(label="alone", signature="condition, /"))
CLIP = "out=None, *, dtype=None, casting='same_kind'"
selection.enrol(
    "numpy.clip",
    Check(
        label="bounds",
        signature=f"a, a_min=np._NoValue, a_max=np._NoValue, {CLIP}",
        always="a_min a_max",
    ),
)
selection.enrol(
    "numpy.clip",
    Check(
        label="keywords",
        signature="a, *, out=None, min=None, max=None",
        always="min",
    ),
)
selection.enrol("ndarray.clip", Check(signature=f"min=None, max=None, {CLIP}"))
selection.enrol("numpy.diag", v=array((1, 2), ANY))
selection.enrol(
    "numpy.fill_diagonal", a=mostly(array(2, ANY, strict=True), array(shape=(2, 2, 2), strict=True))
)
selection.enrol(
    "numpy.compress", a=array((1, 3), ANY), condition=array(1, "bbi"), axis=one_of(None, 0, -1)
)
selection.enrol("ndarray.compress", condition=array(1, "bbi"))
selection.enrol("numpy.extract", arr=array(kinds=ANY, shape=shape_like()))
selection.enrol(
    "numpy.trim_zeros",
    filt=mostly(array(1, contents=("ties",)), array(2, contents=("ties",))),
    trim=one_of("fb", "f", "b", "FB"),
)
selection.enrol("*.take", indices=lambda d: indices(length_along(d) + 2 * ("mode" in d.given))(d))
selection.enrol("*.take", Check(valid=size))  # From nothing, NumPy takes any position.
selection.enrol(
    "*.put", a=target, self=target, ind=indices(size), indices=indices(size), v=array((0, 1))
)
selection.enrol("numpy.*_along_axis", arr=target, indices=lanes)
selection.enrol("numpy.put_along_axis", values=one_of(number(), array(shape=shape_like("indices"))))
selection.enrol("numpy.copyto", dst=target, src=alongside)
selection.enrol("numpy.putmask numpy.place", a=target, arr=target)
selection.enrol(
    "numpy.select",
    condlist=lambda d: masks(shape_of()(d))(d),
    choicelist=lambda d: [
        array(kinds=ANY, shape=one_of((), np.shape(mask)))(d) for mask in d["condlist"]
    ],
    default=number(kinds=ANY),
)
selection.enrol(
    "ndarray.choose",
    Check(signature="choices, /, *, out=None, mode='raise'", label="keywords"),
    self=array(kinds="iub", low=0, high=2, strict=True),
    choices=several(alongside, 2, 4, list),
)
selection.enrol(
    "numpy.choose",
    a=array(kinds="iub", low=0, high=2, strict=True),
    choices=one_of(several(alongside, 2, 4, list), array(shape=(3,))),
)
selection.enrol(
    "numpy.piecewise",
    x=array((0, 2)),
    condlist=masks(shape_like()),
    funclist=lambda d: [
        d.pick((1.5, -2, Code("lambda x: -x"), Code("np.abs")))
        for _ in range(len(d["condlist"]) + d.chance(0.5))
    ],
    args=one_of(()),
)


def in_order(strategy):
    return lambda d: np.sort(strategy(d))


def around_kth(x, d):
    """Only the elements at `kth` have their places. Between those, the order is not defined."""
    at = d.get("axis", -1)
    if "arg" in d.entry.name:
        x = np.take_along_axis(np.asarray(d.first), x, at)
    x = np.moveaxis(x, at or 0, -1)
    cuts = np.unique(np.add.outer(np.ravel(d["kth"]).astype(int) % max(x.shape[-1], 1), (0, 1)))
    return [np.sort(part) for part in np.split(x, cuts, -1)]


vector = array(1, strict=True)
sorting = Family(
    "ad.lib.numpy.sorting",
    Check(accepts=UNSAFE),
    _=anything,
    self=target,
    kind=one_of("stable", "quicksort", "heapsort", "mergesort", None),
    order=one_of(None),
    side=one_of("left", "right"),
    minlength=integer(0, 6),
    **dict.fromkeys(
        """stable right return_index return_inverse return_counts equal_nan assume_unique invert
        return_indices""".split(),
        flag,
    ),
    sorted=one_of(True),
)
sorting.enrol("numpy.sort numpy.*partition", a=array((1, 3), ANY))
sorting.enrol(
    "*partition",
    Check(essence=around_kth),
    kth=lambda d: indices(length_along(d, -1), rank=(0, 1))(d),
    kind=one_of("introselect"),
)
sorting.enrol(
    "ndarray.partition",
    Check(use="x = {self}.copy(); x.partition({kth}, {axis}); x", refuses="complex"),
    axis=axis,
)
sorting.enrol(
    "numpy.lexsort", keys=mostly(array(2, contents=("ties",)), array((1, 3))), axis=one_of(0, -1)
)
sorting.enrol("numpy.count_nonzero", axis=one_of(axis, axes, None))
sorting.enrol(
    "*.searchsorted",
    **dict.fromkeys(
        ("a", "self"), lambda d: (vector if "sorter" in d.given else in_order(vector))(d)
    ),
    v=array(),
    sorter=lambda d: np.argsort(d.first),
)
bins = in_order(array(1, strict=True, contents=FINITE))
sorting.enrol(
    "numpy.digitize", x=array(), bins=mostly(bins, lambda d: bins(d)[::-1].copy(), vector)
)
sorting.enrol(
    "numpy.bincount",
    Check(valid=lambda d: len(d["x"]) or "weights" not in d.given),  # Then zeros are ints.
    x=mostly(array(1, "iub", low=0, high=6), array(1, "i", contents=("ties",))),
    weights=array(shape=shape_like()),
)


def is_as_assumed(d):
    sets = [np.ravel(d[p.name]) for p in d.entry.parameters[:2]]
    return not d.get("assume_unique") or all(len(np.unique(x)) == len(x) for x in sets)


sorting.enrol(
    "numpy.isin numpy.*1d", Check(valid=is_as_assumed), kind=one_of(None, "sort", "table")
)


def span(d):
    step = d.pick((None, 1, 2, 0.5, -1, 3j))
    return slice(mostly(number(-3, 3), None)(d), number(-3, 6)(d), step)


dimensions = shape_of((1, 3), least=1)
grids = Family(
    "ad.lib.numpy.grids",
    arr=anything,
    xi=several(array((0, 2), ANY), 0),
    copy=flag,
    sparse=flag,
    indexing=one_of("xy", "ij"),
    dimensions=shape_of(),
    key=one_of(span, several(span)),
    n=length,
    m=length,
    ndim=integer(1, 3),
    k=integer(-3, 3),
    order=one_of("C", "F"),
    shape=shape_of(),
)
grids.enrol("numpy.meshgrid", Check(use="tuple({call})"))
grids.enrol(
    "numpy:s_.*",
    Check(use="np.ones((4, 4, 4))[{call}]"),
    item=one_of(integer(0, 3), several(one_of(1, slice(1, 3)))),
)
grids.enrol("numpy.ix_", args=several(array(1, "iib"), 0))
piece = one_of(number(), array(1, ANY), span)
grids.enrol(
    "numpy:r_.*",
    key=mostly(
        several(piece),
        piece,
        lambda d: (d.pick(("-1", "0,2", "1,2,0")), [1, 2], array(shape=(2,))(d)),
    ),
)
grids.enrol("numpy:c_.*", key=several(array(kinds=ANY, shape=one_of((3,), (3, 2)))))
grids.enrol("numpy.*_from", arr=array(shape=mostly((3, 3), shape_of((1, 3))), strict=True))
grids.enrol(
    "numpy.unravel_index",
    shape=mostly(dimensions, length),
    indices=indices(lambda d: int(np.prod(d["shape"])), negative=False),
)
grids.enrol(
    "numpy.ravel_multi_index",
    dims=dimensions,
    multi_index=lambda d: tuple(
        indices(n + ("mode" in d.given), shape=one_of((), (3,)), negative=False)(d)
        for n in d["dims"]
    ),
    mode=mostly(mode, lambda d: tuple(mode(d) for _ in d["dims"])),
)
grids.enrol("numpy.ndindex numpy.ndenumerate", Check(use="list({call})"))
grids.enrol(
    "numpy.fromfunction", function=one_of(Code("lambda *k: sum(k) * 2")), shape=shape_of((1, 2))
)
grids.enrol(
    "numpy.fromiter", Check(accepts="out of bounds|too large"), iter=array(1), count=integer(-1, 3)
)
grids.enrol(
    "numpy.apply_along_axis",
    func1d=one_of(*map(Code, ("np.sum", "lambda x: x[::-1]", "lambda x: np.outer(x, x)"))),
    axis=one_of(0, -1, -1, 1),
    arr=array((1, 3), ANY),
    args=one_of(()),
)
grids.enrol(
    "numpy.vectorize",
    Check(use="{call}({x}, {y})", always="pyfunc"),
    pyfunc=one_of(
        *map(
            Code,
            (
                "lambda x, y: x * y",
                "lambda x, y: (x + y, x > y)",
                "lambda x, y: x if x > y else -x",
            ),
        ),
    ),
    x=array((0, 2), "fi"),
    y=number(),
    otypes=one_of([float], "d"),
    doc=one_of("Text."),
    excluded=one_of([1], None),
    cache=flag,
    signature=one_of(None),
)
