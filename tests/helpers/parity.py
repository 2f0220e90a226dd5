"""Comparing a layer's outputs, gradients and buffers with those of PyTorch's."""

import numpy as np

import ad
from ad import nn
from ad.trace.values.trees import leaves, map_leaves


def tensors(torch, tree):
    def convert(x, _):
        if not isinstance(x, np.ndarray):
            return x
        return torch.tensor(x, requires_grad=x.dtype.kind == "f")

    return map_leaves(convert, tree)


def flat(tree):
    if isinstance(tree, tuple):
        return [x for part in tree for x in flat(part)]
    return [] if tree is None else [tree]


def probe(y):
    return np.cos(np.arange(y.size) ** 1.3).reshape(y.shape)


def compare(pytorch, build, inputs, rest=(), options=None, run_torch=None):
    """`build(nn)` is called on `inputs`, which are differentiated, and then `rest` and `options`.

    `run_torch(torch, module, *arguments)` calls PyTorch's layer, if that is called otherwise.
    """
    ours, options = build(nn).double(), options or {}
    for k, x in enumerate(ours.parameters()):  # Equal weights would hide a mix-up.
        x += 0.1 * np.sin(k + probe(x))
    start = {key: x.copy() for key, x in ours.state_dict().items()}

    def loss(module, inputs):
        outputs = flat(module(*inputs, *rest, **options))
        return sum(np.sum(y * probe(y)) for y in outputs), outputs

    def ask(torch):
        theirs, given = build(torch.nn).double(), tensors(torch, inputs)
        theirs.load_state_dict({key: torch.tensor(x) for key, x in start.items()})
        args = *given, *tensors(torch, rest)
        if run_torch:
            want = flat(run_torch(torch, theirs, *args))
        else:
            want = flat(theirs(*args, **tensors(torch, options)))
        sum((y * torch.tensor(probe(y.detach().numpy()))).sum() for y in want).backward()
        by_weight = [x.grad for x in theirs.parameters()]
        return [*want, *theirs.buffers(), *by_weight, *(x.grad for x in flat(given))]

    assert list(start) == pytorch.value(lambda torch: list(build(torch.nn).state_dict()))
    (grads, by_input), got = ad.grad(loss, (0, 1), has_aux=True)(ours, inputs)
    pytorch.assert_gives([*got, *ours.buffers(), *grads.parameters(), *leaves(by_input)], ask)
    for traced, plain in zip(got, loss(ours, inputs)[1], strict=True):
        np.testing.assert_allclose(plain, traced, rtol=1e-7, atol=1e-9)


def as_module(function):
    """A `build` for `function(F, *inputs)`, where `F` is either library's `functional`."""

    def build(library):
        class Function(library.Module):
            def forward(self, *inputs):
                return function(library.functional, *inputs)

        return Function()

    return build
