import copy
import re

import numpy as np
import pytest
from helpers.support import assert_same

import ad
from ad import nn, optim

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
both_ways = pytest.mark.parametrize("wrap", [ad.jit, lambda f: f], ids=["jit", "plain"])

OPTIMISERS = [
    ("SGD", {"dampening": 0.5}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.5), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]
SCHEDULES = [
    "StepLR(opt, 3, 0.5)",
    "MultiStepLR(opt, [2, 2, 5])",
    "ExponentialLR(opt, 0.9)",
    "LinearLR(opt, 0.1, total_iters=4)",
    "ConstantLR(opt, 0.5, 7)",
    "PolynomialLR(opt, 8, 2.0)",
    "CosineAnnealingLR(opt, 6, 0.01)",
    "CosineAnnealingWarmRestarts(opt, 2, 2, 0.01)",
    "CosineAnnealingWarmRestarts(opt, 3)",
    "LambdaLR(opt, halving)",
    "OneCycleLR(opt, [0.5, 0.2], 10)",
    "OneCycleLR(opt, 0.5, None, 3, 4, 0.25, 'linear', three_phase=True)",
    "SequentialLR(opt, [s.LinearLR(opt, 0.1, total_iters=3), s.CosineAnnealingLR(opt, 7)], [3])",
    "ChainedScheduler([s.ConstantLR(opt, 0.1, 2), s.ExponentialLR(opt, 0.9)])",
    "ReduceLROnPlateau(opt, patience=1, factor=0.5, min_lr=0.02)",
    "ReduceLROnPlateau(opt, 'max', 0.5, 0, 0.6, 'abs', 2)",
]


def halving(epoch):
    return 1 / (2 + epoch)


def tied(nn):
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)).double()
    model[2].weight = model[0].weight
    return model


@both_ways
@pytest.mark.parametrize(("kind", "options"), OPTIMISERS, ids=str)
def test_training_with_ties_clipping_and_freezing(kind, options, wrap, rng, pytorch):
    ours, x, norms = tied(nn), rng.normal(size=(4, 3)), []
    start = {key: array.copy() for key, array in ours.state_dict().items()}
    mine = getattr(optim, kind)(ours, lr=0.05, **options)
    gradient = ad.grad(lambda m: (m(x) ** 2).sum())

    @wrap
    def step():
        grads = gradient(ours)
        norm = optim.clip_grad_norm_(grads, 3.0)
        optim.clip_grad_value_(grads, 1.0)
        mine.step(grads)
        return norm

    def ask(torch):
        theirs, norms = tied(torch.nn), []
        theirs.load_state_dict({key: torch.tensor(array) for key, array in start.items()})
        other = getattr(torch.optim, kind)(theirs.parameters(), lr=0.05, **options)
        for k in range(6):
            theirs[0].bias.requires_grad_(k > 1)
            other.zero_grad()
            (theirs(torch.tensor(x)) ** 2).sum().backward()
            norms.append(torch.nn.utils.clip_grad_norm_(theirs.parameters(), 3.0).item())
            torch.nn.utils.clip_grad_value_(theirs.parameters(), 1.0)
            other.step()
        return [norms, *theirs.parameters()]

    for k in range(6):
        ours.requires_grad_(k > 1, "0.bias")
        norms.append(step())
    pytorch.assert_gives([norms, *ours.parameters()], ask, 1e-9)


def groups(model):
    """A list of arrays in an order of its own, and an iterator. The last layer is left out."""
    biases = {"params": [model[1].bias, model[0].bias], "lr": 0.2, "weight_decay": 0}
    return [biases, {"params": (layer.weight for layer in model[:2]), "name": "weights"}]


@both_ways
@pytest.mark.parametrize(("kind", "options"), OPTIMISERS[1::2], ids=str)
def test_groups_with_accumulated_gradients(kind, options, wrap, rng, pytorch, tmp_path):
    def build(nn):
        return nn.Sequential(*(nn.Linear(2, 2) for _ in range(3))).double()

    ours, xs = build(nn), rng.normal(size=(3, 4, 2))
    start = {key: array.copy() for key, array in ours.state_dict().items()}
    mine = getattr(optim, kind)(groups(ours), lr=0.05, **options)
    gradient = ad.grad(lambda m, x: (m(x) ** 2).mean())

    @wrap
    def step():
        total = None
        for x in xs:
            total = optim.accumulate(total, gradient(ours, x), 1 / len(xs))
        mine.step(total)

    def ask(torch):
        theirs = build(torch.nn)
        theirs.load_state_dict({key: torch.tensor(array) for key, array in start.items()})
        other = getattr(torch.optim, kind)(groups(theirs), lr=0.05, **options)
        for _ in range(3):
            other.zero_grad()
            (theirs(torch.tensor(xs)) ** 2).mean().backward()
            other.step()
            other.param_groups[1]["lr"] *= 0.5
        return list(theirs.parameters())

    for _ in range(3):
        step()
        mine.param_groups[1]["lr"] *= 0.5
    pytorch.assert_gives(ours.parameters(), ask, 1e-9)
    nn.save(tmp_path / "run", ours, mine)
    nn.load(tmp_path / "run", ours, again := getattr(optim, kind)(groups(ours), **options))
    assert_same(again.state_dict(), mine.state_dict())


@both_ways
@pytest.mark.parametrize("text", SCHEDULES)
def test_schedules_of_groups_whose_rate_is_also_assigned(text, wrap, pytorch):
    def run(library, ones, wrap):
        s = library.lr_scheduler
        opt = library.SGD([{"params": [ones(1)]}, {"params": [ones(1)], "lr": 0.3}], 0.1, 0.5)
        schedule, rows = eval(f"s.{text}", {"s": s, "opt": opt, "halving": halving}), []
        step = wrap(lambda *loss: schedule.step(*loss))
        for k, loss in enumerate([3.0, 2.0, 2.5, 2.0, 1.0, 1.5, 3.5, 1.5, 1.5, 1.5]):
            rows.append([group[key] for group in opt.param_groups for key in ("lr", "momentum")])
            opt.param_groups[1]["lr"] *= 0.5 if k == 4 else 1
            step(*[loss] * ("Plateau" in text))
        return [rows, schedule.get_last_lr()]

    got = run(optim, np.ones, wrap)
    pytorch.assert_gives(got, lambda torch: run(torch.optim, torch.ones, lambda f: f))


def test_sgd_touches_only_the_rows_of_an_embedding_that_are_used(compiled):
    table, words = nn.Embedding(5000, 3, padding_idx=0), np.array([[4, 0, 4], [9, 4, 7]])
    twin, opt = copy.deepcopy(table), optim.SGD(table, lr=0.1)
    gradient = ad.grad(lambda m: (m(words).mean(1) ** 2).sum() + m(words[0]).sum())
    step = ad.jit(lambda: opt.step(gradient(table)))
    step()
    optim.SGD(twin, lr=0.1).step(gradient(twin))
    assert_same(table.weight, twin.weight)
    assert not re.search(r"nest .*(5000|15000)|copy", ad.explain(step).loop_ir)
