"""Views and memory order: what shares memory in NumPy shares it here, and nothing else does."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
from helpers.support import assert_same, interpreted, on
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import ad
from ad.driver.backends import kernel

LAYOUTS = {
    "c": lambda n: np.arange(4.0 * n).reshape(n, 4),
    "fortran": lambda n: np.arange(4.0 * n).reshape(4, n).T,
    "gaps": lambda n: np.arange(8.0 * n).reshape(n, 8)[:, :4],
    "steps": lambda n: np.arange(8.0 * n).reshape(n, 8)[:, ::2],
    "backward": lambda n: np.arange(4.0 * n).reshape(n, 4)[::-1, ::-1],
}
FLATTENINGS = {
    "ravel": lambda a: a.ravel(),
    "ravel F": lambda a: a.ravel("F"),
    "ravel K": lambda a: a.ravel("K"),
    "reshape": lambda a: a.reshape(-1),
    "reshape A": lambda a: a.reshape(2, -1, order="A"),
    "transposed": lambda a: a.T.reshape(-1),
    "split axis": lambda a: a.reshape(len(a), 2, 2),
    "column": lambda a: a[:, 1].ravel(),
    "part": lambda a: a[1:].ravel(),
    "contiguous": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "asarray": lambda a: np.asarray(a, order="C"),
    "asarray A": lambda a: np.asarray(a, order="A"),
    "astype": lambda a: a.astype(float, order="F", copy=False),
}


def swapped(a):
    b = a.copy()
    for _ in range(20):
        a, b = 0.5 * a, b + 1
    return a


MAKERS = {
    "arithmetic": lambda a: np.tanh(2 * a),
    "mixed": lambda a: a + np.ones(a.shape),
    "copy method": lambda a: a.copy(),
    "copy function": lambda a: np.copy(a),
    "astype": lambda a: a.astype("f4"),
    "like": lambda a: np.ones_like(a),
    "order": lambda a: np.ones(a.shape, order="F"),
    "columns": lambda a: np.tile(a, 3)[:, [0, 9]],
    "joined": lambda a: np.concatenate([a, a]),
    "stacked": lambda a: np.stack([a, a], 1),
    "product": lambda a: a.T @ a,
    "einsum": lambda a: np.einsum("ij,kl->kj", a, a),
    "factor": lambda a: scipy.linalg.cholesky(a.T @ a + np.eye(4)),
    "complex": lambda a: a * 1j,
    "branch": lambda a: 2 * a if a[0, 0] > 1 else 3 * a,
    "loop": swapped,
}


def agree(f, make, lengths=(3,), layouts=LAYOUTS):
    """One compiled function meets every layout and length in turn."""
    compiled = interpreted(ad.jit(f))
    for name in layouts:
        for n in lengths:
            mine, theirs = make(LAYOUTS[name](n)), make(LAYOUTS[name](n))
            assert_same((compiled(mine), mine), (f(theirs), theirs), where=f"{name} {n}")


@pytest.mark.parametrize("flatten", FLATTENINGS.values(), ids=FLATTENINGS)
def test_an_argument_is_copied_when_numpy_copies_it(flatten):
    def f(a):
        flat = flatten(a)
        flat -= 100
        a[1, 1] = 7
        return flat.copy(), a.sum()

    agree(f, lambda a: a, lengths=(3, 5, 6))


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_new_array_has_numpys_order(make):
    def f(a):
        made = make(a)
        flat = made.ravel()
        flat[1] = 100
        return made.sum(), flat.sum()

    agree(f, lambda a: a, lengths=(3, 5, 6), layouts=["c", "fortran"])


def test_the_order_is_not_guarded_unless_it_matters():
    compiled = interpreted(ad.jit(lambda a: a.ravel()[1]))
    for make in LAYOUTS.values():
        assert compiled(make(3)) == make(3)[0, 1]
    assert compiled.compilations == 1


def test_the_copy_of_a_read_only_argument_can_be_written():
    def centred(a):
        flat = a.ravel()
        flat -= flat.mean()
        return flat @ flat

    a = LAYOUTS["fortran"](3)
    a.flags.writeable = False
    assert_same(interpreted(ad.grad(centred))(a), 2 * (a - a.mean()))


def test_an_order_that_depends_on_the_data_is_refused_only_if_it_matters():
    def f(a, reads_both):
        b = a.copy("F") if a[0, 0] > 0 else a.copy("C")
        flat = b.ravel()
        flat += 1
        return flat.sum() + (b.sum() if reads_both else 0)

    assert interpreted(ad.jit(f))(np.ones((2, 2)), False) == 8
    with pytest.raises(ad.TraceError, match="share memory"):
        interpreted(ad.jit(f))(np.ones((2, 2)), True)


def test_strides_are_the_real_ones():
    def windows(a):
        rows, columns = a.strides
        column = a[:, 1]
        pairs = as_strided(column, (len(a) - 1, 2), column.strides * 2)
        return a.strides, pairs.copy(), as_strided(a, (2,), (rows + columns,)).copy()

    agree(windows, lambda a: a, layouts=["c", "fortran", "gaps", "steps"])


VIEWS = {
    "slice": lambda a, k: a[k:, ::-2],
    "row": lambda a, k: a[k],
    "new axis": lambda a, k: a[None, :, k].T,
    "one row": lambda a, k: a[k : k + 1],
    "element": lambda a, k: a[k, k, ...],
    "empty": lambda a, k: a[:0],
    "flat": lambda a, k: a.reshape(-1)[k:],
    "flat transpose": lambda a, k: a.T.ravel(),
    "diagonal": lambda a, k: np.diagonal(a),
    "broadcast": lambda a, k: np.broadcast_to(a[k], (2, 4)),
    "windows": lambda a, k: sliding_window_view(a, 2, axis=0),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_of_an_argument_is_returned_as_one(view):
    compiled = interpreted(ad.jit(view))
    for make in LAYOUTS.values():
        a = make(3)
        got, want = compiled(a, 1), view(a, 1)
        a += 1
        assert_same(got, want)
        assert got.flags.writeable == want.flags.writeable


@pytest.mark.parametrize("backend", [interpreted, lambda f: on(kernel, f)])
def test_results_that_overlap_share_memory(backend):
    def f(x, k):
        y = 2 * x
        return y[k:], 1.5, y, y.reshape(2, -1).T, y[0]

    got, want = backend(ad.jit(f))(np.arange(6.0), 2), f(np.arange(6.0), 2)
    for result in (got, want):
        result[0][0] = -1
    assert_same(got, want)


def test_a_view_stored_under_a_derivative_is_one_of_the_argument():
    memory, x = SimpleNamespace(), np.arange(3.0)

    def loss(x):
        memory.tail = x[1:]
        return x @ x

    interpreted(ad.grad(loss))(x)
    x += 1
    assert memory.tail.tolist() == [2, 3]


@pytest.mark.parametrize("backend", [interpreted, lambda f: on(kernel, f)])
def test_views_bound_in_one_call_see_the_writes_of_the_next(backend):
    def bind(model):
        model.flat = np.arange(40.0)
        model.layers = [model.flat[2 * k : 2 * k + 2] for k in range(20)]

    def step(model):
        model.flat -= 1
        return model.layers[3].sum()

    model, plain, compiled = SimpleNamespace(), SimpleNamespace(), backend(ad.jit(step))
    backend(ad.jit(bind))(model), bind(plain)
    assert [compiled(model) for _ in range(3)] == [step(plain) for _ in range(3)]
    assert_same(model, plain)


def test_rows_that_a_loop_returns_cannot_be_mistaken_for_views():
    a = LAYOUTS["c"](30)
    rows = interpreted(ad.jit(lambda a: [row for row in a if row[0] > 50]))(a)
    assert_same(rows, list(a[13:]))
    with pytest.raises(ValueError, match="read-only"):
        rows[0][0] = 1


@pytest.mark.parametrize("backend", [interpreted, lambda f: on(kernel, f)])
def test_arguments_may_overlap(backend):
    def accumulate(later, earlier):
        for k in range(len(later)):
            later[k] += earlier[k]
        return earlier.sum()

    compiled = backend(ad.jit(accumulate))
    cuts = [np.s_[1:9], np.s_[:8]], [np.s_[2:10], np.s_[1:9]], [np.s_[:8], np.s_[12:]]
    for cut in (*cuts, [np.s_[:16:2], np.s_[7::-1]]):
        mine, theirs = np.arange(20.0), np.arange(20.0)
        got = compiled(mine[cut[0]], mine[cut[1]])
        assert_same((got, mine), (accumulate(theirs[cut[0]], theirs[cut[1]]), theirs))


def test_an_overlap_in_another_dtype_is_refused():
    def f(a, bits):
        a += 1
        return bits[0]

    a = np.zeros(2)
    with pytest.raises(ad.TraceError, match="overlaps"):
        interpreted(ad.jit(f))(a, a.view("i8"))
