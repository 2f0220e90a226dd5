"""Making sparse matrices, what can be done with them, and `spsolve`."""

import numpy as np
from lib.differential.enrolment import Check, Family
from lib.differential.strategies import (
    Code,
    array,
    dtype_of,
    elements,
    flag,
    integer,
    one_of,
)

CONTENTS = "ordinary", "ties", "ties"
SIZE = 4


def _entries(d):
    if d.chance(0.4):
        return array(shape=(SIZE, SIZE), kinds="ffi", contents=CONTENTS)(d)
    row, col = d.rng().integers(0, SIZE, (2, d.integer(1, 9)))
    row[0] = col[0] = SIZE - 1
    # Entries that coincide are added later than SciPy adds them. Eighths keep both sums exact.
    data = elements(d, row.shape, dtype_of("ffi")(d), CONTENTS)
    return (np.round(data * 8.0) / 8).astype(data.dtype), (row, col)


def _offsets(d):
    return d.pick((0, 1, -2, [0], [0, 1], (-1, 0, 1), np.array([2, -1]), [1, 1]))


def _diagonals(d):
    offsets = d.get("offsets", 0)

    def line(k):
        return elements(
            d, (d.pick((SIZE - abs(k),) * 6 + (1, SIZE)),), dtype_of("ffi")(d), CONTENTS
        )

    return [line(k) for k in offsets] if np.ndim(offsets) else line(offsets)


def _system(d):
    a = d.rng().normal(size=(SIZE, SIZE)).round() + 9 * np.eye(SIZE)
    return a.astype(dtype_of("ffi")(d))


dense = array(
    shape=one_of((SIZE,), (SIZE,), (SIZE, 2), (SIZE, 1), (3,)), kinds="ffi", contents=CONTENTS
)
family = Family(
    "ad.lib.scipy.sparse",
    Check(use="m = {call}; m.shape, m.toarray()", normwise=True),
    arg1=_entries, shape=one_of(None, (SIZE, SIZE), (SIZE, SIZE + 1)), copy=flag,
    dtype=one_of(None, float, "f4", int), maxprint=one_of(None), diagonals=_diagonals,
    offsets=_offsets, format=one_of(None, "csr"), m=integer(1, 4), n=integer(1, 4),
    k=integer(-1, 1),
)  # fmt: skip
family.enrol(
    "scipy.sparse.linalg.spsolve",
    Check(use="a = scipy.sparse.csc_array({matrix}); {call}"),
    matrix=_system,
    A=lambda d: Code("a"),
    b=dense,
    permc_spec=one_of(None, "NATURAL"),
    use_umfpack=flag,
)


def gappy(d):
    x = d.rng().normal(size=d.pick(((SIZE,), (SIZE, SIZE))))
    return np.where(x > 0.5, np.nan, x)


for label, use in {
    "products": "m @ {x}, m.T.dot({x}), np.transpose({x}) @ m",
    "missing data": "m @ {gappy}, {gappy} @ m",
    "numbers": "(m * {c}).toarray(), ({c} * m.T).toarray(), (-m / {c}).toarray()",
    "in place": "t = m.T; m *= {c}; m.toarray(), t.toarray()",
    "sums": "(m + m.T).toarray(), (m - {c} * m.T) @ np.asarray({x}, m.dtype)",
    "parts": "m.diagonal({k}), m[1:].toarray(), m[[2, 0]][:, {k}:].toarray()",
}.items():
    family.enrol(
        "scipy.sparse.csr_array scipy.sparse.csc_matrix",
        Check(
            label=label,
            signature="arg1, shape=None, dtype=None, copy=False",
            use=f"m = {{call}}; {use}",
        ),
        shape=one_of(None),
        x=dense,
        gappy=gappy,
        c=one_of(2, 0.7, -1.5, np.float32(0.3), np.int64(3)),
    )
family.enrol(
    "scipy.sparse.issparse scipy.sparse.isspmatrix",
    Check(use="a = {matrix}; {call}"),
    matrix=_system,
    x=lambda d: Code(d.pick(("a", "scipy.sparse.csr_array(a)", "scipy.sparse.coo_matrix(a).T"))),
)
