"""`fit` on any batches, its early stopping and interruption, and `predict`."""

import copy
import signal

import numpy as np
import pandas as pd
import pytest
from helpers.support import assert_same

import ad
from ad import nn, optim
from ad.driver.compiled import Compiled
from ad.nn import functional as F

X = np.sin(np.arange(60, dtype="f4") ** 2).reshape(20, 3)
Y = X[:, :1] - 2 * X[:, 2:]


def mse(model, x, y):
    return F.mse_loss(model(x), y)


def fit(model, data, loss=mse, lr=0.1, **options):
    return nn.fit(model, loss, data, optim.SGD(model, lr=lr), progress=False, **options)


class Tensor:
    """Like PyTorch's, it gives its contents only once it is detached."""

    def __init__(self, array):
        self.array, self.dtype = array, array.dtype

    def __array__(self, *args, **options):
        raise RuntimeError("call detach first")

    def detach(self):
        return self.array


class Loader:
    def __iter__(self):
        return ([Tensor(X[k : k + 8]), Tensor(Y[k : k + 8])] for k in range(0, 20, 8))


PARTS = [(X[k : k + 8], Y[k : k + 8]) for k in range(0, 20, 8)]
SOURCES = {
    "list of arrays": ([X, Y], mse),
    "frames": ((pd.DataFrame(X), pd.DataFrame(Y)), mse),
    "tensors": ((Tensor(X), Tensor(Y)), mse),
    "loader": (Loader(), mse),
    "list of pairs": (PARTS, mse),
    "list of dicts": ([{"x": x, "y": y} for x, y in PARTS], lambda m, batch: mse(m, **batch)),
    "list of batches": ([np.hstack(x) for x in PARTS], lambda m, x: mse(m, x[:, :3], x[:, 3:])),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_data_gives_the_same_run(kind):
    twin, options = copy.deepcopy(model := nn.Linear(3, 1)), {"batch_size": 8, "shuffle": False}
    data, loss = SOURCES[kind]
    history = fit(model, data, loss, epochs=2, validation=data, **options)
    assert_same(history, fit(twin, (X, Y), epochs=2, validation=(X, Y), **options), 1e-5)
    assert_same(model.weight, twin.weight)


def test_data_that_cannot_be_iterated_again_is_refused():
    with pytest.raises(ValueError, match="spent iterator"):
        fit(nn.Linear(3, 1), iter(PARTS), epochs=2)
    with pytest.raises(TypeError, match="iterable of batches"):
        fit(nn.Linear(3, 1), {"x": X})


@pytest.fixture
def compilations(monkeypatch):
    made, original = [], Compiled.compile
    monkeypatch.setattr(Compiled, "compile", lambda *args: made.append(1) or original(*args))
    return made


def test_ragged_batches_repeated_calls_and_other_seeds_share_their_steps(compilations, rng):
    sizes = [(4, length) for length in range(3, 9)] + [(3, 5), (2, 9)]
    batches = [(rng.normal(size=(*size, 1)).astype("f4"),) for size in sizes]
    for seed in range(3):
        model = nn.RNN(1, 2, batch_first=True, rng=seed)
        fit(model, batches, lambda m, x: m(x)[1].mean())
    assert len(compilations) == 3


def test_patience_stops_early_and_restores_the_best_weights():
    model, validation, rows = nn.Linear(3, 1), (X, Y / 2), []
    metrics = {"error": lambda m, x, y: F.l1_loss(m(x), y)}
    options = {"validation": validation, "metrics": metrics, "callback": rows.append}
    history = fit(model, (X, Y), epochs=99, patience=3, batch_size=8, **options)
    best = int(np.argmin(history["val_loss"]))
    assert len(history["loss"]) == best + 4 == rows[-1]["epoch"]
    assert rows[best] == {"epoch": best + 1} | {key: x[best] for key, x in history.items()}
    found = mse(model, *validation), F.l1_loss(model(X), Y), F.l1_loss(model(X), Y / 2)
    assert found == pytest.approx([rows[best][key] for key in ("val_loss", "error", "val_error")])


def test_a_callback_can_stop_training_and_a_plateau_can_watch_a_metric():
    def constant(model, x, y):
        return 1

    opt = optim.SGD(model := nn.Linear(3, 1), lr=0.1)
    plateau = optim.lr_scheduler.ReduceLROnPlateau(opt, "max", 0.5, patience=0)
    options = {
        "metrics": [constant],
        "scheduler": plateau,
        "callback": lambda row: row["epoch"] > 2,
    }
    history = nn.fit(model, mse, (X, Y), opt, epochs=9, **options)
    assert history["constant"] == [1, 1, 1] and history["lr"] == [0.1, 0.1, 0.05]


def test_one_cycle_is_stepped_after_each_batch():
    opt = optim.Adam(model := nn.Linear(3, 1))
    cycle = optim.lr_scheduler.OneCycleLR(opt, 0.1, epochs=2, steps_per_epoch=3)
    nn.fit(model, mse, PARTS, opt, epochs=2, scheduler=cycle)
    assert cycle.last_epoch == 6


def test_ctrl_c_waits_for_the_end_of_the_step():
    def press(is_now):
        if is_now:
            signal.raise_signal(signal.SIGINT)

    def loss(model, x, y):
        ad.callback(press, None, x[0, 0] == X[8, 0])
        return mse(model, x, y)

    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1))
    twin, handler = copy.deepcopy(model), signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        fit(model, PARTS, loss)
    fit(twin, PARTS[:2])
    assert_same(model.state_dict(), twin.state_dict())
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("data", [X, pd.DataFrame(X), [(x,) for x, _ in PARTS]], ids=type)
def test_predict_is_the_output_in_evaluation_mode(data):
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Dropout())
    got = nn.predict(model, data, batch_size=8)
    assert model[2].training
    assert_same(got, model.eval()(X))


@pytest.mark.parametrize("size", [2, 3, 4])
def test_predict_joins_a_final_state_along_its_own_batch_axis(size):
    model, x = nn.LSTM(3, 2, 2, batch_first=True), X.reshape(4, 5, 3)
    assert_same(nn.predict(model, x, size), model(x), 1e-4)


def test_a_recurrent_layer_is_compiled_once_outside_jit(compilations):
    for seed in range(3):
        nn.GRU(3, 11, rng=seed)(X)
    assert len(compilations) == 1
