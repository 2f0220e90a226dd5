"""Optimisers over plain containers, `fit`, and files."""

import copy
import json
import os

import numpy as np
import pytest
import safetensors.numpy
from helpers.support import assert_same

import ad
from ad import nn, optim
from ad.nn import functional as F


@pytest.fixture
def data(rng):
    x = rng.normal(size=(20, 3)).astype(np.float32)
    return x, x[:, :1] - 2 * x[:, 2:]


def mse(model, x, y):
    return F.mse_loss(model(x), y)


def network(width=4):
    return nn.Sequential(
        nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Linear(width, 1)
    )


def snapshot(*things):
    return copy.deepcopy([thing.state_dict() for thing in things])


def assert_identical(got, want):
    np.testing.assert_equal(got, want)


def test_any_container_with_ties_in_one_compiled_step(compiled):
    shared = np.array([1.0, 2.0])
    params = {"a": [shared, np.array(3.0, np.float32)], "b": (shared,)}
    opt = optim.SGD(params, lr=1)
    step = ad.jit(lambda: opt.step(ad.grad(lambda p: p["a"][0] @ p["b"][0] + p["a"][1])(params)))
    for opt.lr in (0.25, 0, np.float32(0.125)):
        step()
    assert shared.tolist() == [0.375, 0.75] and params["a"][1] == 2.625
    assert step.compilations == 1


def test_an_optimiser_of_listed_parameters_takes_a_module_as_gradient(data):
    model = network().eval().requires_grad_(False, "0.bias")
    twin = copy.deepcopy(model)
    optim.AdamW(iter(model.parameters())).step(ad.grad(mse)(model, *data))
    optim.AdamW(twin).step(ad.grad(mse)(twin, *data))
    assert_identical(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("wrap", [ad.jit, lambda f: f], ids=["jit", "plain"])
@pytest.mark.parametrize("wrong", [{}, {"b": np.ones(1)}, {"b": np.ones((2, 2))}])
def test_gradients_of_another_structure_change_nothing(wrong, wrap):
    params = {"a": np.ones(2), "b": np.ones(2)}
    opt = optim.Adam(params)
    with pytest.raises(ValueError, match="'b'"):
        wrap(opt.step)({"a": np.ones(2), **wrong})
    assert params["a"].tolist() == [1, 1] and not opt.state["steps"].any()


def test_optimisers_refuse_what_they_cannot_update():
    with pytest.raises(TypeError, match="'scale' is a number"):
        optim.Adam({"w": np.ones(2), "scale": 1.0})
    with pytest.raises(ValueError, match="no float arrays"):
        optim.Adam(nn.ReLU())
    with pytest.raises(ValueError, match="lr"):
        optim.Adam([np.ones(1)], lr=-1)
    opt = optim.Adam(params := {"a": np.ones(1)})
    params["b"] = np.ones(1)
    with pytest.raises(ValueError, match="added"):
        opt.step(params)


def test_fit_learns_and_reports(data, compiled, capsys):
    model = nn.Linear(3, 1)
    opt = optim.SGD(model, lr=0.2)
    scheduler = optim.lr_scheduler.StepLR(opt, 20, 0.5)
    options = {"epochs": 30, "batch_size": 10, "scheduler": scheduler, "max_grad_norm": 5.0}
    history = nn.fit(model, mse, data, opt, validation=data, **options)
    np.testing.assert_allclose(model.weight, [[1, 0, -2]], atol=1e-2)
    assert history["lr"] == [0.2] * 20 + [0.1] * 10
    assert history["loss"][0] > 0.1 > 1e-4 > history["val_loss"][-1]
    assert "60/60" in capsys.readouterr().err


@pytest.mark.parametrize(("drop_last", "count"), [(False, 20), (True, 16)])
def test_fit_weighs_each_example_once(drop_last, count, data):
    model, (x, y) = nn.Linear(3, 1), data
    options = {"batch_size": 8, "drop_last": drop_last, "shuffle": not drop_last}
    history = nn.fit(model, mse, data, optim.SGD(model, lr=0), **options)
    assert history["loss"] == [pytest.approx(mse(model, x[:count], y[:count]), rel=1e-5)]


def test_validation_is_in_evaluation_mode_and_drives_a_plateau_schedule(data):
    model = network()
    model[1].eval()
    opt = optim.SGD(model, lr=1e-12)
    scheduler = optim.lr_scheduler.ReduceLROnPlateau(opt, patience=0, factor=0.5, eps=0)
    history = nn.fit(model, mse, data, opt, epochs=3, validation=data, scheduler=scheduler)
    assert [layer.training for layer in model] == [True, False, True, True]
    assert history["val_loss"][-1] == pytest.approx(mse(model.eval(), *data), rel=1e-5)
    assert history["lr"] == [1e-12, 1e-12, 5e-13]


def steep(model, x, y):
    """Finite, with an infinite slope where the batch holds a zero."""
    return (
        mse(model, x, y)
        + np.sqrt(np.abs(y).min() + model[3].bias - ad.stop_gradient(model[3].bias))[0]
    )


@pytest.mark.parametrize(("loss", "poison"), [(mse, np.nan), (steep, 0)])
def test_fit_stops_before_a_step_that_is_not_finite(loss, poison, data, compiled):
    (x, y), model = data, network()
    twin, options = copy.deepcopy(model), {"batch_size": 5, "shuffle": False}
    y[12], opt, other = poison, optim.Adam(model), optim.Adam(twin)
    with pytest.raises(FloatingPointError, match=r"step 3 \(epoch 1\)"):
        nn.manual_seed(1)
        nn.fit(model, loss, data, opt, **options)
    nn.manual_seed(1)
    nn.fit(twin, loss, (x[:10], y[:10]), other, **options)
    assert_identical(snapshot(model, opt), snapshot(twin, other))


def test_fit_refuses_data_of_unequal_lengths(data):
    with pytest.raises(ValueError, match=r"\[20, 3\]"):
        nn.fit(model := network(), mse, (data[0], data[1][:3]), optim.SGD(model))


def training(seed, width=4):
    nn.manual_seed(seed)
    opt = optim.Adam(model := network(width), lr=0.1 / seed)
    return model, opt, optim.lr_scheduler.CosineAnnealingLR(opt, 4)


@pytest.mark.parametrize("source", [lambda: None, lambda: 3, np.random.default_rng])
def test_resuming_reproduces_the_uninterrupted_run(source, data, tmp_path):
    def run(model, opt, scheduler, rng):
        return nn.fit(model, mse, data, opt, epochs=2, batch_size=10, scheduler=scheduler, rng=rng)

    first, rng = training(1), source()
    run(*first, rng)
    nn.save(tmp_path / "run", *first, rng=rng)
    history = run(*first, rng)
    second, rng = training(2), source()
    nn.load(tmp_path / "run", *second, rng=rng)
    assert run(*second, rng) == history
    assert_identical(snapshot(*second), snapshot(*first))


def test_plain_containers_and_strided_arrays_are_saved(tmp_path):
    params = {"w": [np.arange(6.0).reshape(2, 3).T], "n": np.array(3)}
    nn.save(tmp_path / "params", params)
    nn.load(tmp_path / "params", into := {"w": [np.zeros((3, 2))], "n": np.array(0)})
    assert_same(into, params)


def rewritten(change):
    def damage(path):
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
        change(tensors := safetensors.numpy.load_file(path), metadata)
        safetensors.numpy.save_file(tensors, path, metadata)

    return damage


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    size = int.from_bytes(data[:8], "little")
    data[8 + size + json.loads(data[8 : 8 + size])["3.weight"]["data_offsets"][0]] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (flip_a_bit, "'3.weight' is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-5]), "cannot load .*run"),
        (lambda path: path.write_bytes(b""), "cannot load .*run"),
        (lambda path: nn.save(path, *training(1, width=5)), r"'0.weight' has shape \(5, 3\)"),
        (lambda path: nn.save(path, network()), "'jitgrad.optimizer' is missing"),
        (lambda path: nn.save(path, m := network(), optim.AdamW(m)), "AdamW, not Adam"),
        (lambda path: nn.save(path, network().append(nn.Linear(1, 1))), "unexpected key '4.bias'"),
        (rewritten(lambda t, _: t.pop("1.running_var")), "missing key '1.running_var'"),
        (rewritten(lambda t, _: t.pop("optimizer/steps")), "missing key 'optimizer/steps'"),
        (rewritten(lambda t, _: t.pop("random/default")), "missing key 'random/default'"),
        (rewritten(lambda _, m: m.update({"jitgrad.format_version": "2"})), "version' is 2"),
        (rewritten(lambda _, m: m.update({"jitgrad.checksums": "{"})), "checksums' is damaged"),
    ],
)
def test_a_bad_file_names_its_fault_and_changes_nothing(damage, words, tmp_path):
    nn.save(tmp_path / "run", *training(1))
    damage(tmp_path / "run")
    before = snapshot(*(things := training(2)))
    with pytest.raises(ValueError, match=words):
        nn.load(tmp_path / "run", *things)
    assert_identical(snapshot(*things), before)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("no space left")

    nn.save(path := tmp_path / "run", network())
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        nn.save(path, network())
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_load_state_dict_is_whole_or_partial_as_asked():
    model, part = nn.Linear(1, 1), {"bias": [7.0], "other": [1.0]}
    with pytest.raises(ValueError, match="missing key 'weight'; unexpected key 'other'"):
        model.load_state_dict(part)
    assert model.bias != 7
    assert model.load_state_dict(part, strict=False) == (["weight"], ["other"]) and model.bias == 7
