"""The parts of SciPy that models are assembled from: sparse matrices, roots and rotations."""

from collections import deque

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import stats
from scipy.linalg import solve_discrete_are
from scipy.optimize import brentq
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation
from support import check, interpreted

import ad

ROW, COL = np.array([0, 1, 2, 3, 3, 0, 1]), np.array([0, 1, 2, 3, 3, 2, 0])


def assembled(x):
    a = sp.coo_matrix((2 + x[:7] ** 2, (ROW, COL)), shape=(4, 4)).tocsr()
    free = np.array([3, 0, 2])
    return x[:3] @ spsolve(a[free, :][:, free], x[7:10]) + (a * x[:4]) @ a.diagonal()


def banded(x):
    a = sp.eye(12) - x[0] * sp.diags([1.0, -9.0, x[1:]], [-1, 0, 1], shape=(12, 12)) / 3
    return np.sum(spsolve(a.tocsc(), np.outer(x, x[:2])) ** 2) + x @ (sp.diags_array(x) @ x)


def from_dense(x):
    a = sp.csr_array(np.maximum(x.reshape(3, 4), 0))
    return np.sum((2 * a)[np.ix_([0, 2], [1, 3])].toarray() ** 2) + np.sum(a.T @ x[:3])


def roots(x):
    return sum(brentq(lambda y, c: y**3 + y * x[0] ** 2 + y - c, -9, 9, args=(v,)) for v in x)


def one_root_of_many(x):
    return brentq(lambda y: np.sin(5 * y) + y / 9 - x[0] / 9, -20, 21)


def rotations(x):
    a, b = Rotation.from_rotvec(x[:6].reshape(2, 3)), Rotation.from_quat(x[6:10])
    turned = Rotation.from_euler("zyx", x[9:]) * Rotation.from_euler("XZ", x[:2], degrees=True)
    still = Rotation.from_rotvec(x[:3] * 1e-7).as_matrix()
    return np.sum((a * b.inv()).apply(x[:3]) @ turned.as_matrix() @ still * x[3:6])


def riccati(x):
    a, b = x[:9].reshape(3, 3), x[9:].reshape(3, 1)
    return np.trace(solve_discrete_are(a, b, np.diag(1 + x[:3] ** 2), 0.5))


def moments(x):
    shapes = stats.skew(x) + stats.skew(x, bias=False) + stats.kurtosis(x, bias=False)
    return shapes + np.sum(stats.kurtosis(x.reshape(6, 2))) + stats.zscore(x, ddof=1)[0]


def containers(x):
    costs, recent = dict.fromkeys("ab", 0.0), deque(maxlen=3)
    for v in x:
        recent.append(v)
        costs["a"] += np.mean(recent) ** 2
    return sum(costs.values())


@pytest.mark.parametrize(
    "f",
    [
        assembled,
        banded,
        from_dense,
        roots,
        one_root_of_many,
        rotations,
        riccati,
        moments,
        containers,
    ],
)
def test_matches_scipy(f, rng):
    check(f, rng.normal(size=12))


def test_a_root_has_a_second_derivative():
    def square_root(c):
        return brentq(lambda y: y * y - c, 0, 9)

    assert interpreted(ad.grad(ad.grad(square_root)))(4.0) == pytest.approx(-1 / 32)


def test_a_bracket_must_hold_a_root():
    with pytest.raises(ValueError, match="different signs"):
        interpreted(ad.jit(lambda c: brentq(lambda y: y * y + c, 0, 9)))(1.0)
