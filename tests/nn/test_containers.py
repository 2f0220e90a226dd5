"""Arrays and numbers that a module holds in plain containers, and objects that are miswired."""

import numpy as np
import pytest
from helpers.support import assert_same

import ad
from ad import nn, optim
from ad.nn import functional as F

X = np.linspace(-1, 1, 12).reshape(4, 3)
GRU = nn.GRU(3, 3, rng=0)
both_ways = pytest.mark.parametrize("wrap", [ad.jit, lambda f: f], ids=["jit", "plain"])


class Listed(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.gains = [np.full(3, 2.0) for _ in range(count)]
        self.table = {"shift": np.ones(3)}
        self.rates, self.sizes, self.orders = [0.5] * count, [3] * count, [np.arange(3)]
        self.register_buffer("masks", [np.ones(3)] * 2)

    def forward(self, x):
        y = x[self.orders[0]] * self.masks[0] * self.gains[-1] + self.table["shift"]
        return self.rates[-1] * self.sizes[-1] * y.sum()


def output(model, x=X[0]):
    return model(x).sum()


@pytest.mark.parametrize("count", [2, 20], ids=["short", "packed"])
def test_what_is_in_a_list_has_the_role_of_its_attribute(count):
    model, gradient = Listed(count), ad.grad(output)
    grads = gradient(model)
    assert_same((grads.gains[-1], grads.table["shift"]), (1.5 * X[0], np.full(3, 1.5)))
    assert (grads.rates, grads.sizes) == (model.rates, model.sizes) and not np.any(grads.masks)
    assert ad.ravel(model)[0].size == 3 * count + 3
    assert_same(ad.jvp(output, (model,), (grads,))[1], 2.25 * (X[0] @ X[0] + 3))

    opt = optim.SGD(model, lr=1.0)
    ad.jit(lambda: opt.step(gradient(model)))()
    assert_same(model.gains[-1], 2 - 1.5 * X[0])
    grads = gradient(model.requires_grad_(False))
    assert not np.any(grads.gains) and not grads.table["shift"].any()


def test_part_of_a_list_cannot_be_frozen():
    model = Listed(2)
    with pytest.raises(ValueError, match="together"):
        model.requires_grad_(False, "table.shift", "gains.0")
    assert ad.grad(output)(model).table["shift"].all()
    with pytest.raises(KeyError, match="no parameter 'gain'"):
        model.requires_grad_(False, "gain")


@pytest.mark.parametrize("frozen", [0, 1])
def test_a_tied_weight_that_is_frozen_in_one_place_is_frozen_in_all(frozen):
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    model[1].weight = model[0].weight
    model[frozen].requires_grad_(False)
    grads = ad.grad(output)(model)
    assert not grads[0].weight.any() and not grads[1].weight.any() and grads[1 - frozen].bias.any()
    assert ad.ravel(model)[0].size == 3


def test_a_module_works_without_calling_init():
    class Bare(nn.Module):
        def __init__(self):
            self.gain, self.power = np.ones(3), 2.0
            self.register_buffer("mask", np.ones(3))

        def forward(self, x):
            return self.training * (self.gain * self.mask * x) ** self.power

    grads = ad.grad(output)(model := Bare())
    assert_same((grads.gain, grads.mask), (2 * X[0] ** 2, np.zeros(3)))
    optim.SGD(model).step(grads)


def test_saving_refuses_what_it_would_lose(tmp_path):
    with pytest.raises(TypeError, match="'b' is a number"):
        nn.save(tmp_path / "f", {"w": X, "b": 0.5})
    with pytest.raises(ValueError, match=r"'a\.b'"):
        nn.save(tmp_path / "f", {"a.b": X, "a": {"b": -X}})
    with pytest.raises(TypeError, match="not str"):
        nn.save(tmp_path / "f", "model")
    with pytest.raises(TypeError, match="is a number"):
        nn.ReLU().register_buffer("count", 0)
    assert not list(tmp_path.iterdir())


def test_a_file_keeps_its_permissions_and_the_kind_of_momentum(tmp_path):
    (path := tmp_path / "f").touch(0o600)
    mode, opt = path.stat().st_mode, optim.SGD(model := nn.Linear(1, 1))
    nn.save(path, model, optim.SGD(model, momentum=0.9, nesterov=True))
    nn.load(path, model, opt)
    assert path.stat().st_mode == mode and opt.nesterov is True


def test_appending_to_a_slice_replaces_nothing():
    chain = nn.Sequential(nn.ReLU(), nn.Tanh(), nn.SiLU())[1:].append(nn.ELU())
    assert list(map(type, chain)) == [nn.Tanh, nn.SiLU, nn.ELU]


def test_training_refuses_objects_that_do_not_belong_together():
    model, other = nn.Linear(3, 1), optim.SGD(nn.Linear(3, 1))
    with pytest.raises(ValueError, match="not in the model"):
        nn.fit(model, output, X, other)
    with pytest.raises(ValueError, match="another optimiser"):
        nn.fit(model, output, X, optim.SGD(model), scheduler=optim.lr_scheduler.StepLR(other, 1))
    with pytest.raises(ValueError, match="more than one group"):
        optim.Adam([{"params": model.parameters(), "weight_decay": 0}, {"params": model}])
    stale = optim.SGD(model.parameters())
    with pytest.raises(ValueError, match="has now"):
        stale.step(ad.grad(output)(model.double()))


@both_ways
@pytest.mark.parametrize("clip", [optim.clip_grad_norm_, optim.clip_grad_value_])
def test_clipping_refuses_what_it_cannot_change(clip, wrap):
    grads = {"w": np.full(1, 2.0), "rate": 3.0}
    with pytest.raises(TypeError, match="'rate' is a number"):
        wrap(clip)(grads, 1.0)
    wrap(clip)(grads | {"rate": 0.0}, 1.0)
    assert grads["w"] == pytest.approx(1)
    with pytest.raises(TypeError, match="container"):
        clip(iter([X]), 1.0)


@both_ways
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: F.embedding(np.arange(2), x, 7), IndexError, "padding_idx"),
        (lambda x: F.layer_norm(x, (3,), np.ones(1)), ValueError, "the weight has shape"),
        (lambda x: F.batch_norm(x, None, None), ValueError, "running_mean"),
        (lambda x: F.dropout(x, 2.0, False), ValueError, "between 0 and 1"),
        (lambda x: F.dropout(x, rng=0), TypeError, "not a seed"),
        (lambda x: F.hardtanh(x, 1, -1), ValueError, "above"),
        (lambda x: F.huber_loss(x, x, delta=0), ValueError, "positive"),
        (lambda x: F.binary_cross_entropy(x * x, x), ValueError, "target"),
        (lambda x: F.binary_cross_entropy_with_logits(x[0], x[0], x), ValueError, None),
        (lambda x: F.binary_cross_entropy_with_logits(x[0], x[0], pos_weight=x), ValueError, None),
        (lambda x: GRU(x, (x[:1],)), ValueError, "one array"),
        (lambda x: GRU(x, truncate=1.5), TypeError, "integer"),
    ],
)
def test_arguments_that_would_give_another_result_are_errors(call, error, words, wrap):
    with pytest.raises(error, match=words):
        wrap(call)(X)


@both_ways
def test_keywords_and_defaults_are_pytorchs(wrap):
    assert wrap(nn.L1Loss())(target=X, input=X + 1) == pytest.approx(1)
    assert wrap(F.one_hot)(np.array([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_dropout_with_one_recurrent_layer_warns():
    with pytest.warns(UserWarning, match="between layers"):
        nn.LSTM(2, 2, dropout=0.5)


def test_the_logit_loss_and_its_gradient_share_one_exponential():
    adjoint = str(ad.explain(ad.value_and_grad(F.binary_cross_entropy_with_logits), X, -X).adjoint)
    assert adjoint.count("= exp") == 1
