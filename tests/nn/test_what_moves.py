"""State is never stepped, nor is a parameter that the loss does not reach."""

import copy
import pickle
from collections import deque

import numpy as np
import pytest
from helpers.support import assert_same

import ad
from ad import nn, optim

X = np.linspace(-1, 1, 12).reshape(4, 3)
OPTIMISERS = {
    "AdamW": lambda p: optim.AdamW(p, lr=0.1),
    "SGD": lambda p: optim.SGD(p, lr=0.1, momentum=0.9, weight_decay=0.1),
    "RMSprop": lambda p: optim.RMSprop(p, momentum=0.5, weight_decay=0.1),
}


def clipped_step(opt, grads):
    norm = optim.clip_grad_norm_(grads, 0.5)
    opt.step(grads)
    return norm


def stepper(how, opt, loss):
    """A training step that is compiled whole, in two parts, or only in its gradient."""
    gradient = ad.grad(loss)
    update = ad.jit(clipped_step) if how == "apart" else clipped_step

    def step(*args):
        return update(opt, gradient(*args))

    return ad.jit(step) if how == "whole" else step


every_way = pytest.mark.parametrize("how", ["whole", "apart", "plain"])


class Box:
    def __init__(self, h):
        self.h = h


def overwrite(m, h):
    m.kept[...] = h


def set_item(m, h):
    m.kept[0] = h


STORES = {
    "attribute": (lambda h: h, lambda m: m.kept, lambda m, h: setattr(m, "kept", h)),
    "in place": (lambda h: h, lambda m: m.kept, overwrite),
    "tuple": (lambda h: (h, 1), lambda m: m.kept[0], lambda m, h: setattr(m, "kept", (h, 1))),
    "list": (lambda h: [h], lambda m: m.kept[0], set_item),
    "dict": (lambda h: {0: h}, lambda m: m.kept[0], set_item),
    "object": (Box, lambda m: m.kept.h, lambda m, h: setattr(m.kept, "h", h)),
    "deque": (lambda h: deque([h], 1), lambda m: m.kept[0], lambda m, h: m.kept.append(h)),
    "none at first": (
        lambda h: None,
        lambda m: np.zeros(3) if m.kept is None else m.kept,
        lambda m, h: setattr(m, "kept", h),
    ),
}


@every_way
@pytest.mark.parametrize("base", [nn.Module, object])
@pytest.mark.parametrize("store", STORES)
def test_state_is_neither_stepped_nor_clipped_however_it_is_stored(store, base, how):
    make, get, put = STORES[store]

    class Net(base):
        def __init__(self):
            self.w, self.kept = np.array([0.5, -1.0, 2.0]), make(np.zeros(3))

    def advance(w, h):
        for x in X:
            h = np.tanh(w * x + h)
        return h

    def loss(model):
        put(model, advance(model.w, get(model)))
        return get(model).sum()

    model, w, h = Net(), Net().w, np.zeros(3)
    step, other = stepper(how, optim.AdamW(model, lr=0.1), loss), optim.AdamW([w], lr=0.1)
    for _ in range(3):
        grad, h = ad.grad(lambda w, h: advance(w, h).sum())(w, h), advance(w, h)
        assert step(model) == pytest.approx(clipped_step(other, [grad]))
        assert_same((model.w, get(model)), (w, h))


class Learner(nn.Module):
    """Its state starts as a parameter."""

    def __init__(self):
        super().__init__()
        self.h = self.h0 = np.ones(3)
        self.cell = nn.RNNCell(3, 3, dtype=float)

    def forward(self, x):
        self.h = self.cell(x, self.h)
        return self.h.sum()


@every_way
@pytest.mark.parametrize("given", [lambda m: m, nn.Module.parameters, lambda m: [{"params": m}]])
def test_a_learned_start_is_trained_when_it_is_used(given, how):
    model = Learner()
    step = stepper(how, optim.Adam(given(model)), lambda m: m(X[0]))
    for is_reset in (True, False, True):
        model.h = model.h0 if is_reset else model.h
        start, want = model.h0.copy(), model.cell(X[0], model.h)
        step(model)
        assert_same(model.h, want)
        assert np.any(model.h0 != start) == is_reset


def test_state_has_its_derivative_and_survives_fit():
    model = Learner()
    model.h = np.zeros(3)
    want = ad.grad(lambda h: model.cell(X[0], h).sum())(model.h), model.cell(X[0], model.h)
    assert_same(ad.grad(lambda m: m(X[0]))(copy.deepcopy(model)).h, want[0])
    nn.fit(model, lambda m, x: m(x[0]), X[:1], optim.AdamW(model, lr=1.0), progress=False)
    assert_same(model.h, want[1])


def test_weights_that_the_call_clips_or_masks_in_place_are_still_trained():
    def loss(m):
        np.clip(m.weight, -0.1, 0.1, out=m.weight)
        m.bias *= m.mask
        return m(X).sum()

    model = nn.Linear(3, 2)
    model.register_buffer("mask", np.array([1, 0], np.float32))
    (opt := optim.Adam(model)).step(ad.grad(loss)(model))
    assert opt.state["steps"].tolist() == [1, 1]


def by_branch(heads, task):
    return (heads[0](X) if task == 0 else heads[1](X)).sum()


TASKS = {
    "name": (lambda m, task: m[int(task)](X).sum(), str),
    "index": (lambda m, task: m[task](X).sum(), int),
    "branch": (by_branch, np.float64),
    "data": (lambda m, task: by_branch(m, task.sum()), np.atleast_1d),
}


@every_way
@pytest.mark.parametrize(("choice", "kind"), list(zip(TASKS, [*OPTIMISERS, "AdamW"])))
def test_a_head_moves_only_in_the_steps_that_reach_it(choice, kind, how):
    (loss, convert), make = TASKS[choice], OPTIMISERS[kind]
    model = nn.ModuleList(nn.Linear(3, 1, dtype=float) for _ in range(2))
    step, twins = stepper(how, make(model), loss), copy.deepcopy(model)
    alone = [stepper("plain", make(head), lambda m: m(X).sum()) for head in twins]
    for task in (0, 1, 1, 0):
        step(model, convert(task))
        alone[task](twins[task])
        assert_same(model.state_dict(), twins.state_dict())


@every_way
def test_an_unreached_array_in_a_plain_container_stays_still(how):
    params = {"a": np.ones(2), "b": np.ones(2)}
    step = stepper(how, opt := optim.AdamW(params), lambda p, key: p[key].sum())
    step(params, "a")
    before = params["a"].copy()
    step(params, "b")
    assert np.array_equal(params["a"], before) and opt.state["steps"].tolist() == [1, 1]


@every_way
@pytest.mark.parametrize("make", [lambda: nn.Linear(3, 2), lambda: [np.ones(3), np.ones(2)]])
def test_a_parameter_that_is_reached_with_a_zero_derivative_decays(make, how):
    def loss(m):
        return np.maximum((m(X).sum() if callable(m) else m[0].sum() + m[1].sum()) - 99, 0)

    stepper(how, opt := optim.AdamW(params := make()), loss)(params)
    assert opt.state["steps"].tolist() == [1, 1]


def test_notes_survive_copies_and_branches():
    model = nn.ModuleList([Learner(), nn.Linear(3, 1)])
    model[0].h = np.zeros(3)
    opt = optim.AdamW(model)

    @ad.jit
    def step(x):
        first, second = ad.grad(lambda m: m[0](x)), ad.grad(lambda m: m[1](x)[0])
        opt.step(first(model) if x[0] > 0 else second(model))

    step(X[0])
    assert opt.state["steps"].tolist() == [0] * 6 + [1, 1]
    step(X[-1])
    opt.step(pickle.loads(pickle.dumps(ad.grad(lambda m: m[0](X[0]))(model))))
    assert opt.state["steps"].tolist() == [0, 0, 2, 2, 2, 2, 1, 1]


def test_a_pullback_tells_of_state_too():
    model = Learner()
    model.h, want = np.zeros(3), model.cell(X[0], np.zeros(3))
    opt, (_, pullback) = optim.Adam(model), ad.vjp(lambda m: m(X[0]), model)
    opt.step(pullback(1.0)[0])
    assert_same(model.h, want)
    assert opt.state["steps"].tolist() == [0, 0, 1, 1, 1, 1]


def test_a_branch_in_a_helper_that_is_compiled_once_does_not_count_as_reaching():
    def block(w, spare, x):
        for _ in range(3):
            x = np.tanh(x * w + np.sin(x) * np.cos(x) + np.exp(-x * x))
        return x * spare if x[0] > 2 else x

    def loss(m, x):
        for _ in range(12):
            x = block(m[0].bias, m[1].bias, block(m[0].weight[0], m[1].weight[0], x))
        return x.sum()

    opt = optim.AdamW(model := nn.ModuleList(nn.Linear(3, 3, dtype=float) for _ in range(2)))
    opt.step(ad.grad(loss)(model, X[0]))
    assert opt.state["steps"].tolist() == [1, 1, 0, 0]
