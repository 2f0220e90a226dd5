"""Statistics, differences, polynomials, Fourier transforms and the parts of complex values."""

import numpy as np
from lib.differential.enrolment import Check, Family
from lib.differential.families.numpy_selection import UNSAFE
from lib.differential.families.numpy_ufuncs import UFUNC, has_no_holes
from lib.differential.strategies import (
    ANY,
    EXTREME,
    FINITE,
    array,
    axes,
    axis,
    broadcastable,
    dtype_of,
    flag,
    integer,
    length,
    length_along,
    mostly,
    number,
    one_of,
    several,
    shape_like,
)

#: Whether an infinity turns into NaN depends on how a sum is arranged.
NOT_FINITE_ALIKE = Check(essence=lambda y, d: [z + 0 * z for z in (y if type(y) is tuple else [y])])

anything, an_array = array(kinds=ANY), array(kinds=ANY, strict=True)
some_axes = one_of(axis, axis, axes, None)
vector = array(1, ANY)
alike = array(kinds=ANY, shape=shape_like())


def centres(d):
    return np.mean(d.first, d.get("axis") if np.ndim(d.first) > 2 else None, keepdims=True)


def has_variables(d):
    """Without any, NumPy does not look at the other arguments."""
    shape = np.shape(d.first)
    return len(shape) < 2 or shape[0 if d.get("rowvar", True) else 1] > 0


def observations(d):
    shape = np.shape(d.first)
    return shape[-1:] if d.get("rowvar", True) or len(shape) < 2 else shape[:1]


statistics = Family(
    "ad.lib.numpy.statistics",
    Check(),
    "n",
    _=anything,
    self=an_array,
    axis=some_axes,
    ddof=one_of(0, 1, 1, 2, 0.5),
    correction=one_of(0, 1),
    mean=centres,
    initial=number(0, 9),
    **dict.fromkeys(("returned", "rowvar", "bias"), flag),
)
METHOD = """axis=None, dtype=None, out=None, ddof=0, keepdims=False, *, where=True, \
    mean=np._NoValue, correction=np._NoValue"""
statistics.enrol(
    "ndarray.var ndarray.std", Check(signature=METHOD, valid=lambda d: "correction" not in d.given)
)
statistics.enrol(
    "ndarray.mean",
    Check(signature="axis=None, dtype=None, out=None, keepdims=False, *, where=True"),
)
statistics.enrol("numpy.nanarg*", Check(accepts=UNSAFE))
statistics.enrol("numpy.nancum* numpy.nanarg*", axis=mostly(axis, None))
statistics.enrol(
    "numpy.average",
    axis=mostly(axis, None, axes),
    weights=one_of(alike, array(shape=lambda d: (length_along(d),))),
)
statistics.enrol(
    "numpy.cov numpy.corrcoef",
    Check(normwise=True, valid=has_variables, accepts="must match exactly"),
    **dict.fromkeys("mx", array((0, 2), ANY)),
    y=alike,
    ddof=one_of(0, 1, 2, None),
    fweights=array(kinds="iif", shape=observations, low=-0.1, contents=("ties",)),
    aweights=mostly(array(shape=observations, low=0), array(shape=observations)),
    dtype=dtype_of("f"),
)

METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf hazen weibull
    closest_observation interpolated_inverted_cdf median_unbiased normal_unbiased""".split()


def levels(top):
    round_ones = one_of(0, top, top / 2, top / 4, top * 0.1, top * 0.3, top * 1.5)
    return one_of(
        round_ones,
        several(lambda d: float(round_ones(d)), kind=list),
        array((0, 2), "f", low=0, high=top),
    )


quantiles = Family(
    "ad.lib.numpy.quantiles",
    a=mostly(array(), anything),
    q=levels(1),
    axis=some_axes,
    overwrite_input=one_of(False),
    method=lambda d: "inverted_cdf" if "weights" in d.given else d.pick(METHODS),
    weights=array(shape=shape_like(), low=0, contents=FINITE),
    density=flag,
    range=mostly(one_of((0, 1), (-2.0, 2.5), (1, 1), [-3, 7]), (2, 1), several(number(), 2, 2)),
    bins=one_of(
        integer(0, 6),
        integer(1, 6),
        lambda d: np.sort(array(1, strict=True, contents=FINITE)(d)),
        one_of("sturges", "sqrt", "rice"),
    ),
)
quantiles.enrol("numpy.*tile", Check(valid=lambda d: np.ndim(d.first) or "weights" not in d.given))
# Of no samples at all, NumPy gives one NaN, however many quantiles are asked for.
quantiles.enrol("numpy.nan*tile", a=array((1, 3), least=1))
quantiles.enrol("numpy.*percentile", q=levels(100))


def spacings(d):
    along = d.get("axis")
    along = range(np.ndim(d.first)) if along is None else np.atleast_1d(along)
    sizes = [np.shape(d.first)[k % np.ndim(d.first)] for k in along]
    each = tuple(
        one_of(number(), array(kinds="f", shape=(n,), contents=("ordinary",)))(d) for n in sizes
    )
    return one_of((), (number()(d),), each)(d)


edge = one_of(number(), alike)
numerics = Family(
    "ad.lib.numpy.numerics",
    _=array(kinds=ANY, contents=EXTREME),
    self=array(kinds=ANY, contents=EXTREME, strict=True),
    decimals=mostly(integer(-2, 4), 20, -20, 400),
    n=mostly(integer(0, 3), -1),
    prepend=edge,
    append=edge,
    to_end=array((0, 1)),
    to_begin=array((0, 1)),
    copy=flag,
    equal_nan=flag,
    **dict.fromkeys(("nan", "posinf", "neginf", "dx"), number()),
    **dict.fromkeys(("rtol", "atol"), one_of(0, 1e-3, 0.5)),
    b=one_of(array(kinds=ANY, shape=broadcastable()), lambda d: np.multiply(d.first, 1 + 1e-6)),
    a2=one_of(alike, anything, lambda d: d.first),
    varargs=spacings,
    edge_order=one_of(1, 2),
    discont=one_of(1.0, 4.0, None),
    period=one_of(2, 3, 360, 2.5),
    **dict.fromkeys("yp", array((1, 3), ANY)),
)
numerics.enrol("*round", Check(accepts="Cannot cast ufunc", refuses="with booleans"))
numerics.enrol("numpy.nan_to_num", Check(accepts="Unable to avoid copy"))
numerics.enrol("numpy.diff", a=array((1, 3), ANY))
numerics.enrol("numpy.gradient", NOT_FINITE_ALIKE, f=array((1, 3), "fiuc", least=2), axis=some_axes)
numerics.enrol("numpy.trap*", x=one_of(alike, array(shape=lambda d: (length_along(d, -1),))))

Family("ad.lib.numpy.convolve", _=vector, mode=one_of("full", "same", "valid"))


def abscissae(d):
    x = array(1, strict=True, contents=FINITE)(d)
    return np.sort(x) if d.chance(0.2) else np.unique(x)


def samples(d):
    """Distinct points, enough of them for a fit to be unique."""
    return d.rng().permutation(np.linspace(-1, 2, d.integer(5, 8))).astype(dtype_of("f")(d))


polynomials = Family(
    "ad.lib.numpy.polynomials",
    _=vector,
    x=array((0, 2), ANY),
    c=mostly(vector, array((0, 2))),
    N=length,
    m=mostly(integer(0, 3), -1),
    k=array((0, 1)),
    scl=number(),
    deg=mostly(integer(0, 3), -1),
    **dict.fromkeys(("increasing", "tensor", "full"), flag),
)
polynomials.enrol(
    "numpy.interp",
    x=mostly(array((0, 2)), lambda d: d["xp"]),
    xp=abscissae,
    fp=array(kinds=ANY, shape=shape_like("xp")),
    left=number(),
    right=number(),
    period=one_of(2, 2.5, -7.0, 0),
)
polynomials.enrol("numpy.vander", x=vector)
polynomials.enrol("numpy.polyval", p=array(1, ANY, least=1))
polynomials.enrol(
    "numpy.polynomial.*val numpy.polynomial.*vander",
    NOT_FINITE_ALIKE,
    x=mostly(array((0, 2), "fc"), array((0, 2), dtype="i8")),  # NumPy lets narrow integers wrap.
    c=mostly(array(1, "fc"), array((0, 2), "fc"), [1, 2, 3]),
)
# NumPy rounds `1 - x` in the precision of `x`, however precise the result is.
polynomials.enrol("*.lagval", x=array((0, 2), dtype=one_of("f8", "f8", "c16", "i8")))
polynomials.enrol(
    "numpy.roots",
    # NumPy's dtype depends on the data.
    Check(normwise=True, essence=lambda z, d: z + 0j, valid=lambda d: d["p"][0] != 0),
    p=array(1, ANY, least=2, contents=("ordinary",)),
)
polynomials.enrol(
    "numpy.*fit",
    Check(normwise=True, refuses="a list of degrees|`full=`|`cov=`"),
    x=samples,
    y=array(
        dtype=lambda d: np.result_type(d["x"], d.pick((1.0, 1.0, 1j))),
        shape=lambda d: (len(d["x"]), 2)[: d.integer(1, 2)],
        contents=FINITE,
        strict=True,
    ),
    w=array(
        dtype=lambda d: d["x"].dtype,
        shape=shape_like(),
        low=0.5,
        high=2.0,
        strict=True,
        contents=FINITE,
    ),
    deg=mostly(integer(0, 3), -1, [0, 2]),
    rcond=one_of(None, 1e-8),
    cov=one_of(False, True, "unscaled"),
)


def has_axes(d):
    """Without any, SciPy ignores `s`. Without elements, an inverse real transform is unset."""
    return np.size(d.first) and (d.get("axes") != () or "s" not in d.given)


fourier = Family(
    "ad.lib.complex.fft",
    Check(normwise=True),
    _=array((1, 3), "ffiubcccc", contents=(*FINITE, "wide")),
    n=mostly(integer(1, 8), 0),
    s=lambda d: tuple(
        mostly(integer(1, 5), -1)(d) for _ in d.get("axes") or np.shape(d.first)[-2:]
    ),
    axis=axis,
    axes=mostly(axes, None),
    norm=one_of(None, "backward", "ortho", "forward"),
    d=number(),
    overwrite_x=one_of(False),
    workers=one_of(None, 1, -1),
    plan=one_of(None),
    xp=one_of(None),
)
fourier.enrol("*fft2", **dict.fromkeys("ax", array((2, 3), ANY, contents=FINITE)))
fourier.enrol("*.rfft *.rfftn", **dict.fromkeys("ax", array((1, 3), ANY, contents=FINITE)))
fourier.enrol("*fft2 *fftn", out=one_of(None))  # NumPy uses it for every axis, or for none.
fourier.enrol("scipy.*irfft*", n=integer(1, 8), x=array((2, 3), ANY, least=2, contents=FINITE))
fourier.enrol("scipy.*freq", device=one_of(None))
fourier.enrol("*irfft*", Check(valid=lambda d: np.size(d.first)))  # NumPy leaves the result unset.
fourier.enrol("scipy.*fft2 scipy.*fftn", Check(valid=has_axes))
fourier.enrol("*shift", axes=some_axes)

scalar = number(kinds="fcccci", contents=EXTREME)
parts = Family(
    "ad.lib.complex.elementwise ad.lib.complex.arrays",
    _=array(kinds="fiubccc", contents=EXTREME),
    self=array(kinds="fiubccc", strict=True),
    deg=flag,
)
parts.enrol("numpy.conjugate", Check(valid=has_no_holes), **UFUNC)
parts.enrol("cmath.*", _=scalar)
parts.enrol("cmath.log", Check(signature="z, base=math.e, /"), base=number(2, 10))
parts.enrol("cmath.rect", r=number(contents=EXTREME), phi=number())
parts.enrol("builtins.complex", _=number(kinds=ANY))
parts.enrol(
    "numpy.complex*",
    Check(accepts="Could not convert|0-dimensional"),
    real=array((0, 1), ANY),
    imag=number(),
)
