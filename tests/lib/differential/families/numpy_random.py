"""Random draws, which must follow the real streams exactly and leave the same state."""

import numpy as np
from lib.differential.enrolment import Check, Family
from lib.differential.strategies import (
    ANY,
    FINITE,
    Code,
    array,
    flag,
    integer,
    length,
    mostly,
    number,
    one_of,
    several,
)

seed = integer(0, 99)


def real(low=None, high=None):
    """A Python float."""
    return lambda d: float(number(low, high)(d))


def generator(*kinds):
    """Made outside the function, or inside it."""
    return lambda d: Code(d.pick(kinds).format(seed(d)), passed=d.chance(0.7))


def parameter(low=None, high=None, kinds="fffi"):
    """In its domain, mostly. Its shape broadcasts with the others' and with `size`."""
    shape = one_of((), (), (), (3,), (1,), (2, 3))
    inside = array(kinds=kinds, shape=shape, low=low, high=high, contents=FINITE)
    return lambda d: (
        array(kinds=kinds, shape=shape, contents=("ties", "nonfinite"))
        if d.chance(0.05)
        else inside
    )(d)


def covariance(d):
    root = d.rng().normal(size=(len(d["mean"]),) * 2)
    return root @ root.T + np.eye(len(root))


def probabilities(count):
    return lambda d: d.rng().dirichlet(np.ones(count(d)))


def population(d):
    return np.shape(d["a"])[d.get("axis", 0)] if np.ndim(d["a"]) else int(d["a"])


size = mostly(one_of((2, 3), (2, 3), (4, 2, 3), 3), None, (), 0, [3], -1)
draws = Family(
    "ad.lib.numpy.random.draws",
    _=parameter(0.1, 9),
    self=generator(
        *["np.random.default_rng({})"] * 3, "np.random.Generator(np.random.MT19937({}))"
    ),
    size=size,
    dtype=one_of(np.float32, np.float64, "float32", float),
    method=one_of("zig", "inv"),
    **dict.fromkeys(("loc", "mu"), parameter()),
    low=parameter(-3, 1),
    high=parameter(1, 9),
    left=parameter(-3, 0),
    mode=parameter(0, 1),
    right=parameter(1, 4),
    p=parameter(0.05, 0.95, "f"),
    **dict.fromkeys(("n", "ngood", "nbad"), parameter(2, 9, "i")),
    nsample=parameter(1, 4, "i"),
    **dict.fromkeys(("replace", "shuffle", "endpoint"), flag),
    axis=one_of(0, -1),
    x=array((1, 2), ANY),
    args=several(length, 0, 2),
    seed=seed,
)
draws.enrol("*:RandomState.*", self=generator("np.random.RandomState({})"))
draws.enrol("*.zipf", a=parameter(1.5, 9))
draws.enrol(
    "*.integers *:RandomState.randint",
    low=parameter(1, 3, "iu"),
    high=parameter(4, 100, "iu"),
    size=one_of((2, 3), (4, 2, 3), None),
    dtype=one_of(np.int64, np.uint8, np.int32, int, "int16"),
)
draws.enrol("*.dirichlet", alpha=array(1, "fi", low=0.1, high=9, contents=FINITE))
draws.enrol("*.multinomial", pvals=probabilities(integer(1, 4)))
draws.enrol(
    "*.multivariate_normal",
    Check(normwise=True),
    mean=array(1, "fi", least=1, contents=FINITE),
    cov=mostly(covariance, lambda d: np.eye(len(d["mean"])), lambda d: -covariance(d)),
    check_valid=one_of("warn", "raise", "ignore"),
    tol=one_of(1e-8, 1e-5),
    method=one_of("svd", "eigh", "cholesky"),
)
draws.enrol(
    "numpy*.choice",
    a=one_of(integer(1, 9), array((1, 2), ANY, least=1), array(1, least=1)),
    p=probabilities(population),
)
draws.enrol("*.permutation", x=mostly(array((1, 2), ANY), length))
draws.enrol("*.shuffle", x=one_of(array((1, 2), ANY, strict=True), several(real(), kind=list)))
AFTER_SEEDING = "np.random.seed({seed}); {call}, np.random.random()"
draws.enrol("numpy.random.seed", Check(use="{call}; np.random.random()", always="seed"))
draws.enrol("*:*.seed", Check(use="g = {self}; {call}", always="seed a"), a=seed)
draws.enrol(
    "numpy.random.ranf numpy.random.sample", Check(signature="size=None", use=AFTER_SEEDING)
)

items = one_of(several(real(), 0, 5, list), several(integer(0, 9), 1, 5))
draws.enrol(
    "random:*",
    self=generator("random.Random({})"),
    **dict.fromkeys(("_", "mu", "low", "high", "mode"), real(0.5, 9)),
    **dict.fromkeys(("seq", "population"), items),
    x=several(real(), 0, 5, list),
    k=integer(0, 3),
    version=one_of(2),
    counts=lambda d: [d.integer(1, 3) for _ in d["population"]],
    weights=lambda d: [number(0.1, 2)(d) for _ in d["population"]],
    cum_weights=lambda d: list(range(1, len(d["population"]) + 1)),
)
draws.enrol(
    "random:*.randint random:*.randrange",
    **dict.fromkeys(("a", "start"), integer(-1, 4)),
    **dict.fromkeys(("b", "stop"), integer(3, 20)),
    step=integer(1, 3),
)

generators = Family(
    "ad.lib.numpy.random.generators",
    Check(use="np.random.Generator({call}).random(2)", always="seed entropy x"),
    _=mostly(seed, several(seed, kind=list)),
    spawn_key=several(seed),
    pool_size=one_of(4, 8),
    n_children_spawned=seed,
    counter=seed,
    key=one_of(None),
    bit_generator=one_of(Code("np.random.PCG64(1)"), Code("np.random.SFC64(1)", passed=True)),
)
generators.enrol("*:default_rng *:Generator *:RandomState", Check(use="{call}.random(2)"))
generators.enrol("*:SeedSequence", Check(use="np.random.default_rng({call}).random(2)"))
generators.enrol("random:Random", Check(use="{call}.random()"), x=seed)
