import pickle

import numpy as np
import pytest
from helpers.support import assert_same

import ad
from ad import nn, optim
from ad.nn import functional as F


class Gate(nn.Module):
    """A user's module: settings, a buffer, a bare parameter and children in a plain list."""

    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(3, 3), nn.Dropout(0.5)]
        self.gain, self.repeats, self.shift = nn.Parameter([1.0, 2.0, 3.0]), 2, 0.5
        self.register_buffer("mask", np.array([1.0, 0.0, 1.0]))
        self.register_buffer("calls", np.zeros(()), persistent=False)

    def forward(self, x):
        self.calls += 1
        for _ in range(self.repeats):
            for layer in self.layers:
                x = layer(x)
        return self.mask * self.gain * x + self.shift


def total(model, x):
    return np.sum(model(x) ** 2)


def test_the_gradient_is_a_module_with_zeros_for_what_is_not_trained():
    model = Gate().eval().requires_grad_(False, "layers.0.bias")
    grads = ad.grad(total)(model, np.ones(3))
    assert type(grads) is Gate and (grads.repeats, grads.shift, model.calls) == (2, 0.5, 1)
    moving = {key: bool(x.any()) for key, x in grads.state_dict().items()}
    assert moving == {"gain": True, "mask": False, "layers.0.weight": True, "layers.0.bias": False}


def test_modes_and_freezing_are_seen_by_a_compiled_step():
    model = Gate()
    opt = optim.AdamW(model, lr=0.1, weight_decay=0.5)
    step = ad.jit(lambda x: opt.step(ad.grad(total)(model, x)))
    run = ad.jit(model)
    assert len({run(np.ones((9, 3))).tobytes() for _ in range(3)}) == 3
    model.eval()
    assert_same(run(np.ones((9, 3))), model(np.ones((9, 3))))
    for is_free in (True, False, True):
        model.layers[0].requires_grad_(is_free)
        weight, gain = model.layers[0].weight.copy(), model.gain.copy()
        step(np.ones(3))
        assert np.any(weight != model.layers[0].weight) == is_free and np.any(gain != model.gain)
    assert model.mask.tolist() == [1, 0, 1]


def test_gradients_by_example_are_one_module_of_stacks(compiled, rng):
    # The count of batches is an array with no axes, which evaluation reads and does not write.
    model, xs = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3).eval()), rng.normal(size=(4, 1, 2))
    grads = ad.vmap(ad.grad(total), (None, 0))(model, xs)
    assert grads.training is True and grads[1].eps == 1e-5
    assert_same(grads[0].weight[2], ad.grad(total)(model, xs[2])[0].weight)


def test_a_tied_weight_stays_one_parameter_in_a_vector(rng):
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2)).double()
    model[2].weight = model[0].weight
    vector, unravel = ad.ravel(model)
    assert len(vector) == 8 and len(unravel(vector).parameters()) == 3
    ad.check_grads(total, (model, rng.normal(size=2)))


def test_layers_can_be_subclassed_and_called_at_many_sizes(rng):
    class Filter(nn.Conv1d):
        def forward(self, x):
            return super().forward(x).swapaxes(1, 2)

    class Memory(nn.LSTM):
        def forward(self, x):
            return super().forward(x)[0]

    model = nn.Sequential(Filter(1, 2, 3, padding="same"), Memory(2, 2, batch_first=True))
    gradient = ad.value_and_grad(total)
    for size in range(2, 7):
        x = rng.normal(size=(size, 1, size + 1))
        assert_same(gradient(model, x)[0], total(model, x))


def test_containers():
    first, second = nn.Linear(2, 3), nn.Linear(3, 1)
    chain = nn.Sequential({"first": first, "act": nn.ReLU()}).append(second)
    model = nn.ModuleDict({"chain": chain, "spare": nn.ModuleList([first])})
    assert list(model) == ["chain", "spare"] and "chain" in model and len(chain) == 3
    assert list(chain[::2].state_dict()) == ["first.weight", "first.bias", "2.weight", "2.bias"]
    assert len(model.parameters()) == 4 and len(model.state_dict()) == 6
    assert "(first): Linear(in_features=2, out_features=3)" in repr(model)

    def by_parts(model, x):
        for layer in model["chain"][:-1]:
            x = layer(x)
        return model.chain[-1](x) + sum(p.sum() for p in model["spare"][0].parameters())

    assert_same(ad.jit(by_parts)(model, np.ones(2)), by_parts(model, np.ones(2)))
    del model["spare"]
    with pytest.raises(KeyError, match="spare"):
        model["spare"]
    with pytest.raises(KeyError, match="already exists"):
        model["train"] = first


def test_a_module_used_twice_is_stepped_once():
    layer = nn.Linear(1, 1, bias=False)
    layer.weight[...] = 3
    model = nn.Sequential(layer, layer)
    optim.SGD(model, lr=0.1).step(ad.grad(lambda m: m(np.ones(1))[0])(model))
    assert layer.weight == pytest.approx(3 - 0.1 * 6)


def test_seeds_copies_and_dtypes():
    model = nn.GRU(2, 3, 2, rng=5)
    for same in (nn.GRU(2, 3, 2, rng=np.random.default_rng(5)), pickle.loads(pickle.dumps(model))):
        assert_same(same.state_dict(), model.state_dict())
    assert np.all(nn.GRU(2, 3).weight_hh_l0 != nn.GRU(2, 3).weight_hh_l0)
    x = np.ones((4, 2), np.float32)
    assert model(x)[0].dtype == np.float32 and model.double()(x)[0].dtype == np.float64


def test_float32_survives_every_loss_and_normalisation(rng):
    def everything(x):
        model = nn.Sequential(*layers)
        y, labels = model(x), np.array([0, 1, 2, 1])
        read = F.ctc_loss(F.log_softmax(y, 1), np.array([1]), 4, 1)
        return read + F.cross_entropy(y, labels, label_smoothing=0.1) + F.huber_loss(y, x)

    layers = nn.BatchNorm1d(3, momentum=None), nn.LayerNorm(3), nn.Dropout(), nn.GELU(), nn.ELU()
    x = rng.normal(size=(4, 3)).astype(np.float32)
    assert everything(x).dtype == ad.jit(everything)(x).dtype == np.float32


@pytest.mark.parametrize("p", [0.0, 0.3, 1.0])
def test_dropout_draws_the_same_masks_inside_and_outside_jit(p):
    layer, x = nn.Dropout(p, rng=1), np.ones(4000)
    twin, gradient = nn.Dropout(p, rng=1), ad.grad(lambda x: layer(x).sum())
    for _ in range(2):
        assert_same(gradient(x), mask := twin(x))
    assert np.mean(mask == 0) == pytest.approx(p, abs=0.03)
    assert mask.mean() == pytest.approx(float(p < 1), abs=0.05)


def test_functional_dropout_follows_manual_seed():
    drop, x = ad.jit(F.dropout), np.ones(50)
    first = drop(x)
    assert np.any(first != drop(x))
    nn.manual_seed(0)
    assert_same(F.dropout(x), first)


def test_dropout_comes_between_recurrent_layers_only():
    model, x = nn.RNN(2, 3, 2, dropout=1.0), np.ones((4, 1, 2))
    run = ad.jit(lambda x: model(x)[0])
    assert_same(run(x), run(2 * x))
    assert run(x).all()
    model.eval()
    assert np.all(run(x) != run(2 * x))


@pytest.mark.parametrize("steps", [7, 40])
def test_truncation_is_backpropagation_through_each_block_alone(steps, rng):
    model, x = nn.LSTM(2, 3).double(), rng.normal(size=(steps, 2, 2))

    def by_blocks(model):
        state, loss = None, 0.0
        for start in range(0, steps, 5):
            out, state = model(x[start : start + 5], ad.stop_gradient(state))
            loss += out.sum()
        return loss

    got = ad.grad(lambda m: m(x, truncate=5)[0].sum())(model)
    assert_same(got.state_dict(), ad.grad(by_blocks)(model).state_dict())


def test_truncation_cuts_both_directions_at_the_same_places():
    model = nn.GRU(1, 2, bidirectional=True)
    reach = ad.grad(lambda x: model(x, truncate=3)[0][4].sum())(np.ones((8, 1)))
    assert np.flatnonzero(reach).tolist() == [3, 4, 5]


def test_a_learned_initial_state_gets_the_gradient_of_a_given_one(rng):
    model = nn.LSTM(2, 3, 2, learn_initial_state=True).double()
    x, zeros = rng.normal(size=(3, 4, 2)), np.zeros((2, 4, 3))
    h, c = ad.grad(lambda state: model(x, state)[0].sum())((zeros, zeros))
    grads = ad.grad(lambda m: m(x)[0].sum())(model)
    assert_same((grads.h0, grads.c0), (h.sum(1), c.sum(1)))


def test_padding_never_reaches_a_result_or_gradient():
    model, x = nn.GRU(1, 2, bidirectional=True), np.ones((4, 2, 1))
    gradient = ad.value_and_grad(lambda m, x: m(x, lengths=[2, 0])[0].sum())
    value, grads = gradient(model, x)
    x[2:], x[:, 1] = np.nan, np.inf
    assert_same(
        (gradient(model, x)[0], gradient(model, x)[1].parameters()), (value, grads.parameters())
    )


@pytest.mark.parametrize("steps", [2, 50])
def test_ctc_is_finite_at_zero_probabilities(steps, compiled):
    # Every frame is an even choice of blank or 1, so "1" has steps (steps + 1) / 2 spellings.
    def loss(logits):
        targets, log_probs = np.array([[1, -1], [2, 1]]), F.log_softmax(logits, 2)
        losses = F.ctc_loss(log_probs, targets, [steps, steps], [1, 2], reduction="none")
        return losses.sum(), losses

    logits = np.tile([0.0, 0.0, -np.inf], (steps, 2, 1))
    grad, losses = ad.grad(loss, has_aux=True)(logits)
    assert losses == pytest.approx([-np.log(steps * (steps + 1) / 2 ** (steps + 1)), np.inf])
    assert grad[0, 0, 1] == pytest.approx(0.5 - 2 / (steps + 1))
    assert np.isfinite(grad).all() and not grad[:, 1].any()


def test_logit_loss_has_its_curvature_at_zero_and_no_overflow():
    def loss(x):
        return F.binary_cross_entropy_with_logits(x, np.ones(3), reduction="sum")

    x = np.array([0.0, 800.0, -800.0])
    assert_same(ad.value_and_grad(loss)(x), (800 + np.log(2), np.array([-0.5, 0, -1])))
    assert_same(ad.hessian(loss)(x), np.diag([0.25, 0, 0]))


def test_second_derivatives_pass_through_convolution_and_pooling(rng):
    layers = nn.Conv1d(1, 2, 3), nn.Tanh(), nn.MaxPool1d(2), nn.ConvTranspose1d(2, 1, 2, 2)
    model, (x, v) = nn.Sequential(*layers), rng.normal(size=(2, 1, 1, 9))
    gradient = ad.grad(lambda x: total(model, x))
    want = (gradient(x + 1e-6 * v) - gradient(x - 1e-6 * v)) / 2e-6
    assert_same(ad.hvp(lambda x: total(model, x))(x, v), want, rtol=1e-6)


X = np.ones((4, 2, 3))


@pytest.mark.parametrize("wrap", [ad.jit, lambda f: f], ids=["jit", "plain"])
@pytest.mark.parametrize(
    ("layer", "args", "error", "words"),
    [
        (nn.GRU(2, 3), (X,), ValueError, "the last of 2"),
        (nn.GRU(3, 3), (X, X), ValueError, "the state has shape"),
        (nn.GRU(3, 3), (X[:0],), ValueError, "at least one step"),
        (nn.LSTM(3, 3), (X, X[:1]), ValueError, "a pair"),
        (nn.Conv2d(1, 1, 1), (X[0],), ValueError, "3 or 4 axes"),
        (nn.Conv1d(3, 1, 1), (X,), ValueError, "3 channels"),
        (nn.BatchNorm1d(3), (X[0, :1],), ValueError, "more than one value"),
        (nn.BatchNorm2d(2), (X,), ValueError, "cannot take"),
        (nn.LayerNorm(2), (X,), ValueError, "does not end in"),
        (nn.Embedding(3, 2), (np.array([-1]),), IndexError, "at least 0"),
        (nn.MSELoss(), (X[0, 0], X[0, :1].T), ValueError, "the target has shape"),
        (nn.BCELoss(), (2 * X, X), ValueError, "between 0 and 1"),
        (nn.CrossEntropyLoss(), (X[0], np.array([0, 3])), IndexError, "less than 3"),
        (nn.CTCLoss(), (X, np.ones((2, 1), int), [4, 5], [1, 1]), ValueError, "input_lengths"),
        (nn.CTCLoss(), (X, np.ones((2, 1), int), [4, 4], [1, 2]), ValueError, "target_lengths"),
        (nn.CTCLoss(), (X, np.full((2, 1), 3), [4, 4], [1, 1]), IndexError, "targets"),
    ],
)
def test_bad_inputs(layer, args, error, words, wrap):
    with pytest.raises(error, match=words):
        wrap(layer)(*args)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Linear(2, 2, device="cuda"),
        lambda: nn.Linear(2, 2, dtype=np.float16),
        lambda: nn.Dropout(1.5),
        lambda: nn.MaxPool2d(2, return_indices=True),
        lambda: nn.MSELoss(reduction="average"),
        lambda: nn.Conv1d(3, 4, 1, groups=2),
        lambda: nn.Conv1d(1, 1, 3, 2, "same"),
        lambda: nn.Conv2d(1, 1, (1, 2, 3)),
        lambda: nn.GRU(2, 3, proj_size=1),
        lambda: nn.RNN(2, 3, nonlinearity="elu"),
        lambda: nn.Sequential(np.tanh),
    ],
)
def test_unsupported_arguments_are_errors(build):
    with pytest.raises((TypeError, ValueError)):
        build()
