"""NumPy's ufuncs and their methods, the reductions made of them, and the operators of arrays."""

import numpy as np
from lib.differential.enrolment import Check, Family, real_function
from lib.differential.strategies import (
    ANY,
    EXTREME,
    array,
    axes,
    axis,
    broadcastable,
    flag,
    index,
    indices,
    mostly,
    number,
    one_of,
    shape_like,
)

from ad.trace.registry import OVERLOADS

BITWISE = "bitwise_* invert left_shift right_shift gcd lcm"


def operand(kinds=ANY, **options):
    return array((0, 2), kinds, contents=EXTREME, **options)


def partner(kinds=ANY):
    """A second operand, which half the time has the dtype of the first."""
    alike = operand(shape=broadcastable(), dtype=lambda d: np.asarray(d.first).dtype)
    return one_of(alike, operand(kinds, shape=broadcastable()))


def has_no_holes(d):
    """Without `out`, the places that `where` leaves out hold anything."""
    out = d.get("out")
    return "where" not in d.given or all(
        x is not None for x in (out if type(out) is tuple else [out])
    )


def numpy_names(names):
    return " ".join(f"numpy.{name}" for name in names.split())


UFUNC = {
    "x": operand(),
    "x1": operand(),
    "x2": partner(),
    "order": one_of(*"KCFA"),
    "signature": lambda d: ("f8",) + (None,) * (real_function(d.entry.name).nargs - 1),
}
ufuncs = Family(
    "ad.lib.numpy.ufuncs", Check(signed_zeros=True, valid=has_no_holes), "numpy", **UFUNC
)
ufuncs.enrol(numpy_names(BITWISE), x=operand("iub"), x1=operand("iub"), x2=partner("iub"))
ufuncs.enrol("numpy.ldexp", x2=one_of(partner("iu"), number(-1100, 1100, "i", ("tails",))))
for _name, _operands in {"divmod": "x1, x2", "modf": "x", "frexp": "x"}.items():
    _options = "out=None, where=True, casting='same_kind', order='K', dtype=None, subok=True"
    ufuncs.enrol(f"numpy.{_name}", Check(signature=f"{_operands}, /, *, {_options}"))
ufuncs.enrol("numpy.spacing", x=array(dtype=one_of("f8", "f4", "i4"), contents=EXTREME))
# An integer made of an infinity is whatever the processor gives.
ufuncs.enrol(
    "numpy.reciprocal", x=one_of(operand("fc"), array((0, 2), "iu", low=1)), dtype=one_of(float)
)
# Which of 0.0 and -0.0 is the larger depends on the processor.
ufuncs.enrol(numpy_names("maximum minimum fmax fmin"), Check(essence=lambda x, d: x + (x != x) * x))

FOLDS = (
    *(np.add, np.multiply, np.maximum, np.minimum) * 2,
    *(np.subtract, np.divide, np.logaddexp, np.hypot, np.fmax, np.fmin, np.gcd, np.bitwise_xor),
    *(np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.not_equal),
)
reductions = Family(
    "ad.lib.numpy.reductions",
    _=array(kinds=ANY),
    self=array(kinds=ANY, strict=True),
    initial=mostly(number(0, 9), None, -2),
    include_initial=flag,
)
OPTIONS = "axis=None, dtype=None, out=None, keepdims=False, initial=np._NoValue, where=True"
reductions.enrol("ndarray.sum ndarray.prod", Check(signature=OPTIONS))
reductions.enrol("ndarray.max ndarray.min", Check(signature=OPTIONS.replace("dtype=None, ", "")))
reductions.enrol(
    "*.sum *.prod *.max *.min *.amax *.amin numpy.any numpy.all",
    axis=one_of(axis, axis, axes, None),
)
# These take a `dtype` after `axis`, whatever their signatures say.
QUANTIFIERS = Check(
    label="keywords", signature="axis=None, *, out=None, keepdims=False, where=True"
)
reductions.enrol("ndarray.any ndarray.all", QUANTIFIERS, axis=one_of(axis, axes, None))
reductions.enrol("numpy:ufunc.*", self=one_of(*FOLDS), array=array((1, 3), ANY))
reductions.enrol(
    "numpy:ufunc.reduce",
    Check(signature="array, /, " + OPTIONS.replace("axis=None", "axis=0")),
    axis=mostly(axis, axes, None),
)
reductions.enrol("numpy:ufunc.outer", Check(signature="A, B, /, *, out=None, dtype=None"))
reductions.enrol(
    "numpy:ufunc.reduceat",
    indices=indices(lambda d: np.shape(d["array"])[:1][0], rank=1, negative=False),
)
reductions.enrol(
    "numpy:ufunc.at",
    Check(always="b", accepts="did not contain a loop|not supported for the input types"),
    a=array((1, 2), ANY, strict=True, least=1),
    indices=index,
    b=array(kinds=ANY, shape=lambda d: one_of((), selected_shape(d, "a", "indices"))(d)),
)
reductions.enrol(
    "numpy:ufunc.at",
    Check(label="unary", signature="a, indices, /", accepts="boolean negative"),
    self=one_of(np.negative, np.square, np.sqrt),
    a=array((1, 2), strict=True, least=1),
    indices=index,
)


def selected_shape(d, name, key):
    try:
        return np.shape(d[name][d[key]])
    except (IndexError, TypeError, ValueError):
        return ()


def has_array(d):
    """Operators on Python's own numbers and lists are enrolled with the builtins."""
    kinds = [type(d[name]) for name in d.given]
    if kinds == [complex, np.float64]:  # Python's `complex` takes this for a float of its own.
        return False
    return any(issubclass(kind, (np.ndarray, np.generic)) for kind in kinds)


operators = Family("", Check(label="arrays", valid=has_array), a=operand(), b=partner())
ARRAYS = Check(label="arrays")
for _name in OVERLOADS:
    if _name.startswith("operator.__"):
        operators.enrol(_name, ARRAYS)
        if _name.startswith("operator.__i") and _name != "operator.__invert__":
            operators.enrol(_name, ARRAYS, a=operand(strict=True))
for _name in "and or xor lshift rshift invert iand ior ixor ilshift irshift".split():
    operators.enrol(
        f"operator.__{_name}__", ARRAYS, a=operand("iub", strict=True), b=partner("iub")
    )
operators.enrol(
    "operator.__matmul__ operator.__imatmul__",
    Check(label="arrays", accepts="inplace matrix multiplication requires"),
    a=array((1, 3), ANY, strict=True),
    b=array(kinds=ANY, shape=lambda d: shape_like()(d)[-1:] * d.integer(1, 2)),
)
# NumPy's complex powers overflow on the way to results that are tiny.
operators.enrol("operator.__pow__ operator.__ipow__", ARRAYS, a=array((0, 2), ANY, strict=True))
operators.enrol("builtins.abs", ARRAYS, x=operand(strict=True))
operators.enrol("operator.getitem", ARRAYS, a=array(kinds=ANY, strict=True), b=index)
operators.enrol(
    "operator.setitem",
    ARRAYS,
    a=array(kinds=ANY, strict=True),
    b=index,
    c=array(shape=lambda d: mostly(selected_shape(d, "a", "b"), (), (), (1,), (1, 1))(d)),
)
operators.enrol("operator.contains", ARRAYS, a=array((1, 2), strict=True), b=number())
operators.enrol("builtins.divmod", ARRAYS, x=operand(strict=True), y=operand(shape=broadcastable()))
for _name in ("bool", "int", "float", "len", "list", "round"):
    operators.enrol(
        f"builtins.{_name}",
        Check(label="arrays", signature="x, /"),
        x=array((1, 2), strict=True)
        if _name in ("len", "list")
        else mostly(lambda d: array(0, strict=True)(d)[()], array((0, 1), strict=True)),
    )
