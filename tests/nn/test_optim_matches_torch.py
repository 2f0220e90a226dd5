import numpy as np
import pytest

import ad
from ad import nn, optim

torch = pytest.importorskip("torch")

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
    ("StepLR", {"step_size": 3, "gamma": 0.5}),
    ("MultiStepLR", {"milestones": [2, 2, 5]}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("LinearLR", {"start_factor": 0.1, "total_iters": 4}),
    ("CosineAnnealingLR", {"T_max": 6, "eta_min": 0.01}),
    ("LambdaLR", {"lr_lambda": lambda epoch: 1 / (2 + epoch)}),
    ("ReduceLROnPlateau", {"patience": 1, "factor": 0.5, "min_lr": 0.02}),
]


def tied(nn):
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)).double()
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize("wrap", [ad.jit, lambda f: f], ids=["jit", "plain"])
@pytest.mark.parametrize(("kind", "options"), OPTIMISERS, ids=str)
def test_training_with_ties_clipping_and_freezing(kind, options, wrap, rng):
    torch.manual_seed(0)
    ours, theirs, x = tied(nn), tied(torch.nn), rng.normal(size=(4, 3))
    ours.load_state_dict(theirs.state_dict())
    mine = getattr(optim, kind)(ours, lr=0.05, **options)
    other = getattr(torch.optim, kind)(theirs.parameters(), lr=0.05, **options)
    gradient = ad.grad(lambda m: (m(x) ** 2).sum())

    @wrap
    def step():
        grads = gradient(ours)
        norm = optim.clip_grad_norm_(grads, 3.0)
        optim.clip_grad_value_(grads, 1.0)
        mine.step(grads)
        return norm

    for k in range(6):
        ours.requires_grad_(k > 1, "0.bias")
        theirs[0].bias.requires_grad_(k > 1)
        other.zero_grad()
        (theirs(torch.tensor(x)) ** 2).sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 3.0)
        torch.nn.utils.clip_grad_value_(theirs.parameters(), 1.0)
        other.step()
        assert step() == pytest.approx(norm.item(), rel=1e-9)
    for key, want in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[key], want, rtol=1e-9)


@pytest.mark.parametrize("wrap", [ad.jit, lambda f: f], ids=["jit", "plain"])
@pytest.mark.parametrize(("kind", "options"), SCHEDULES, ids=[kind for kind, _ in SCHEDULES])
def test_schedules(kind, options, wrap):
    mine, other = optim.SGD([np.ones(1)], 0.1), torch.optim.SGD([torch.ones(1)], 0.1)
    ours = getattr(optim.lr_scheduler, kind)(mine, **options)
    theirs = getattr(torch.optim.lr_scheduler, kind)(other, **options)
    step = wrap(lambda *loss: ours.step(*loss))
    for loss in [3.0, 2.0, 2.5, 2.0, 1.0, 1.5, 1.5, 1.5, 1.5, 1.5]:
        assert mine.lr == pytest.approx(other.param_groups[0]["lr"])
        args = [loss] if kind == "ReduceLROnPlateau" else []
        other.step()
        theirs.step(*args)
        step(*args)
