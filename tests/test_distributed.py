"""`ad.distributed` on a real cluster of two worker processes."""

import copy
import os
import random
import sys
import types

import dask
import numpy as np
import pytest
import scipy.optimize
from distributed import Client, LocalCluster
from fuzz.oracle import load
from helpers.support import assert_same

import ad
from ad import nn
from ad.distributed.worker import slot
from codegen.runtime.thread_pool import thread_count

# As in a notebook, the workers can import neither the function nor the class of its parameters.
loss = load("""
import numpy as np

def f(params, shard, penalty=0.0):
    total = 0.0
    for row, target in zip(*shard):
        miss = row @ params["w"] + params["b"] - target
        total += miss * miss if abs(miss) < 1 else 2 * abs(miss) - 1
    return total + penalty * np.sum(params["w"] ** 2)
""")
rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
y = X @ [1.0, -2.0, 0.5] + 0.25
SHARDS = list(zip(np.split(X, 4), np.split(y, 4)))
START = {"w": np.zeros(3), "b": 0.0}
whole = ad.value_and_grad(loss)


@pytest.fixture(scope="module")
def client():
    with LocalCluster(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        with Client(cluster) as client:
            yield client


def compilations(objective):
    counts = objective.client.run(
        lambda token: slot(token)[0].compiled.compilations, objective._token
    )
    return list(counts.values())


@pytest.mark.parametrize("kind", ["local", "delayed", "future"])
def test_the_sum_equals_the_single_process_result(client, kind):
    make = {
        "local": lambda shard: shard,
        "delayed": dask.delayed(tuple),
        "future": lambda shard: client.submit(tuple, shard),
    }[kind]
    objective = ad.distributed.value_and_grad(loss, map(make, SHARDS))
    params = {"w": np.ones(3, np.float32), "b": 0.5}
    assert_same(objective(params, 0.25), whole(params, (X, y), 1.0))


def test_workers_compile_once_keep_their_shards_and_use_one_thread_per_task(client):
    objective = ad.distributed.value_and_grad(loss, SHARDS, client, memory="100MB")
    homes = client.who_has(objective.futures)
    for b in range(8):
        objective(START | {"b": float(b)})

    assert compilations(objective) == [1, 1]
    assert set(client.run(thread_count).values()) == {1}
    assert client.who_has(objective.futures) == homes
    assert len({worker for workers in homes.values() for worker in workers}) == 2


def test_parameters_of_a_notebooks_class_compile_once(client):
    model, error = load("""
class Line:
    def __init__(self):
        self.slope = 1.0
    def __call__(self, x):
        return self.slope * x if self.slope > 0 else x
f = Line(), lambda model, shard: ((model(shard[0][:, 0]) - shard[1]) ** 2).sum()
""")
    objective = ad.distributed.value_and_grad(error, SHARDS)
    for model.slope in (1.0, 2.0, 3.0):
        got = objective(model)
        assert type(got[1]) is type(model)
        assert_same(got, ad.value_and_grad(error)(model, (X, y)))
    assert compilations(objective) == [1, 1]


def test_an_optimiser_trains_a_module_as_it_would_locally(client):
    def error(model, shard):
        return ((model(shard[0])[:, 0] - shard[1]) ** 2).sum()

    model = ad.nn.Sequential(ad.nn.Linear(3, 4), ad.nn.Tanh(), ad.nn.Linear(4, 1))
    twin, local = copy.deepcopy(model), ad.value_and_grad(error)
    objective = ad.distributed.value_and_grad(error, SHARDS)
    mine, theirs = ad.optim.SGD(model, lr=1e-4), ad.optim.SGD(twin, lr=1e-4)
    for _ in range(3):
        mine.step(objective(model)[1])
        theirs.step(local(twin, (X, y))[1])
    assert_same(dict(model.state_dict()), dict(twin.state_dict()), rtol=1e-4)
    assert compilations(objective) == [1, 1]


def test_a_modules_gradient_keeps_its_ties_and_settings(client):
    def size(model, shard):
        return (model(shard[0]) ** 2).sum()

    model = ad.nn.Sequential(ad.nn.Linear(3, 3), ad.nn.Linear(3, 3))
    model[1].weight = model[0].weight
    grads = ad.distributed.value_and_grad(size, SHARDS)(model)[1]
    assert grads[1].weight is grads[0].weight and grads[0].in_features == 3
    assert_same(grads.state_dict(), ad.grad(size)(model, (X, y)).state_dict(), rtol=1e-4)


def test_scipy_minimises_it(client):
    flat = ad.distributed.value_and_grad(lambda p, s: loss({"w": p[:3], "b": p[3]}, s), SHARDS)
    fit = scipy.optimize.minimize(flat, np.zeros(4), jac=True, method="L-BFGS-B")
    np.testing.assert_allclose(fit.x, [1, -2, 0.5, 0.25], atol=1e-5)


def test_errors_on_a_worker_reach_the_caller(client):
    objective = ad.distributed.value_and_grad(lambda p, shard: p[shard], [0, 5])
    with pytest.raises(IndexError, match="out of bounds"):
        objective(np.ones(2))
    assert objective(np.ones(6))[0] == 2
    with pytest.raises(ValueError, match="at least one shard"):
        ad.distributed.value_and_grad(loss, [])


def test_the_functions_own_os_error_is_not_taken_for_a_lost_worker(client):
    def reader(w, shard):
        if w[0] > 0:
            raise FileNotFoundError("no such table")
        return w.sum()

    with pytest.raises(FileNotFoundError, match="no such table"):
        ad.distributed.value_and_grad(reader, [0])(np.ones(2))


def test_a_shard_may_hold_delayed_values_and_futures(client):
    shards = [(dask.delayed(np.array)(rows), client.submit(np.array, ys)) for rows, ys in SHARDS]
    assert_same(ad.distributed.value_and_grad(loss, shards)(START), whole(START, (X, y)))


def test_buffers_come_back_as_their_mean_and_an_unreached_head_stays_still(client):
    def size(model, shard):
        model.last = (shard[0][0].copy(),)
        return (model["used"](model["norm"](shard[0])) ** 2).sum()

    layers = {"norm": nn.BatchNorm1d(3), "used": nn.Linear(3, 1), "idle": nn.Linear(3, 1)}
    model = nn.ModuleDict(layers).double()
    model.register_buffer("last", (first := np.zeros(3),))
    opt = ad.optim.AdamW([{"params": model["idle"]}, {"params": model["used"]}])
    opt.step(ad.distributed.value_and_grad(size, SHARDS)(model)[1])
    assert_same(model["norm"].running_mean, 0.1 * X.mean(axis=0))
    assert_same(model.last, (X[::50].mean(axis=0),))
    assert model["norm"].num_batches_tracked == 1 and not first.any()
    assert opt.state["steps"].tolist() == [0, 0, 1, 1]


def test_other_writes_are_refused(client):
    total = np.zeros(1)

    def writer(params, shard, notes, how):
        if how == "params.w":
            params["w"] *= 2
        elif how == "params.b":
            params["b"] = 1.0
        elif how == "rest.0":
            notes.append(1.0)
        else:
            total[0] += 1
        return params["w"].sum()

    objective = ad.distributed.value_and_grad(writer, [0])
    for how in ("params.w", "params.b", "rest.0", "captured variable"):
        with pytest.raises(ad.TraceError, match=f"changes .*{how}"):
            objective({"w": np.ones(2), "b": 0.0}, [], how)


def test_each_shard_has_its_own_stream_wherever_it_runs(client):
    rng, given = np.random.default_rng(), np.random.default_rng()

    def noisy(w, k, layer, other):
        masks = layer(np.ones(40)) @ np.sqrt(np.arange(40))
        draws = rng.normal(), other.normal(), np.random.rand(), masks, random.random()
        return w[k] @ np.array(draws)

    def two_calls(shards):
        for generator in (rng, given):
            generator.bit_generator.state = np.random.PCG64(0).state
        nn.manual_seed(0), np.random.seed(0), random.seed(0)
        objective = ad.distributed.value_and_grad(noisy, shards)
        return np.array([objective(np.ones((4, 5)), nn.Dropout(), given)[1] for _ in range(2)])

    spread = two_calls(range(4))
    assert len(np.unique(spread)) == spread.size
    together = client.scatter([0, 1, 2, 3], workers=min(client.nthreads()), hash=False)
    # Dask itself draws from Python's generator.
    assert np.array_equal(two_calls(together)[..., :4], spread[..., :4])


def test_the_workers_see_captured_variables_as_they_are_at_each_call(client, monkeypatch):
    scale = np.ones(1)
    objective = ad.distributed.value_and_grad(lambda w, shard: scale[0] * w, [0, 0])
    for scale[0] in (1.0, 3.0):
        assert objective(1.0) == (2 * scale[0], 2 * scale[0])

    monkeypatch.setitem(sys.modules, "settings", settings := types.ModuleType("settings"))
    settings.SCALE = 1.0
    objective = ad.distributed.value_and_grad(lambda w, shard: settings.SCALE * w, [0])
    settings.SCALE = 2.0
    with pytest.raises(ad.TraceError, match="SCALE` has changed"):
        objective(1.0)


@pytest.mark.parametrize("wrap", [tuple, dask.delayed(tuple)], ids=["local", "delayed"])
def test_a_worker_that_dies_in_a_step_changes_nothing(client, wrap):
    objective = ad.distributed.value_and_grad(loss, map(wrap, SHARDS))
    before = objective(START)
    (victim, *_) = client.who_has(objective.futures)[objective.futures[0].key]

    def die_in_the_next_step(token):
        slot(token)[0] = lambda *args: os._exit(1)

    client.run(die_in_the_next_step, objective._token, workers=[victim])
    after = objective(START)
    assert after[0] == before[0] and np.array_equal(after[1]["w"], before[1]["w"])
    assert victim not in client.nthreads()
    client.wait_for_workers(2)
    assert_same(objective(START), whole(START, (X, y)))
