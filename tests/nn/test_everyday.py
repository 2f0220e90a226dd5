"""Padding, resizing, further norms and losses, initialisers, and the idioms of ported code."""

import copy
import pickle
import sys

import numpy as np
import pytest
from fuzz.oracle import load
from helpers.parity import as_module, compare
from helpers.support import assert_same

import ad
from ad import nn, optim
from ad.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
LINE, IMAGE, VOLUME = (2, 4, 7), (2, 4, 5, 6), (1, 4, 3, 4, 3)
LAYERS = [
    ("GroupNorm(2, 4)", IMAGE),
    ("GroupNorm(1, 4, affine=False)", (3, 4)),
    ("InstanceNorm1d(4)", LINE[1:]),
    ("InstanceNorm2d(4, affine=True, track_running_stats=True)", IMAGE),
    ("InstanceNorm3d(4, track_running_stats=True).eval()", VOLUME),
    ("RMSNorm(7)", LINE),
    ("RMSNorm((4, 7), 0.1, False)", LINE),
    ("PReLU()", LINE),
    ("PReLU(4, 0.1)", IMAGE),
    ("GLU(1)", LINE),
    ("AdaptiveMaxPool1d(3)", LINE[1:]),
    ("AdaptiveMaxPool2d((7, None))", IMAGE),
    ("AdaptiveMaxPool3d((2, 2, 1))", VOLUME),
    ("Upsample(scale_factor=2)", IMAGE),
    ("Upsample(scale_factor=1.7, mode='linear')", LINE),
    ("Upsample((3, 11), mode='bilinear', align_corners=True)", IMAGE),
    ("utils.parametrizations.weight_norm(nn.Conv1d(4, 2, 3))", LINE),
    ("utils.parametrizations.weight_norm(nn.Linear(7, 2), dim=None)", LINE),
    ("utils.weight_norm(nn.ConvTranspose1d(4, 2, 3), dim=1)", LINE),
]
FUNCTIONS = [
    ("pad(x, (2, 0))", LINE),
    ("pad(x, (1, -2, 0, 1, 1, 0), value=1.5)", LINE),
    ("pad(x, (2, 3, 1, -1), 'reflect')", IMAGE),
    ("pad(x, (0, 9), 'replicate')", LINE),
    ("pad(x, (2, 1, -1, 3), 'circular')", IMAGE),
    ("interpolate(x, 23)", LINE),
    ("interpolate(x, scale_factor=(0.7, 2.3))", IMAGE),
    ("interpolate(x, (8, 4), mode='nearest-exact')", IMAGE),
    ("interpolate(x, None, 1.5, 'bilinear', False, True)", IMAGE),
    ("interpolate(x, (9, 4), mode='bicubic')", IMAGE),
    ("interpolate(x, (1, 9), mode='bicubic', align_corners=True)", IMAGE),
    ("interpolate(x, scale_factor=2.0, mode='trilinear')", VOLUME),
    ("interpolate(x, (2, 4), mode='area')", IMAGE),
    ("adaptive_max_pool2d(F.relu(x).round(), 2)", IMAGE),
    ("normalize(x)", LINE),
    ("normalize(x, 1, -1, 6.0)", LINE),
    ("normalize(0 * x)", LINE),
    ("cosine_similarity(x, x[:1, :, :1] + 1)", LINE),
]


@pytest.mark.parametrize(("text", "shape"), LAYERS, ids=[text for text, _ in LAYERS])
def test_layers(text, shape, pytorch, rng):
    compare(pytorch, lambda nn: eval(f"nn.{text}"), (rng.normal(size=shape),))


@pytest.mark.parametrize(("text", "shape"), FUNCTIONS, ids=[text for text, _ in FUNCTIONS])
def test_functions(text, shape, pytorch, rng):
    compare(pytorch, as_module(load(f"f = lambda F, x: F.{text}")), (rng.normal(size=shape),))


@pytest.mark.parametrize(
    ("text", "variance"),
    [
        ("SmoothL1Loss(beta=0.5)", None),
        ("SmoothL1Loss(reduction='none', beta=0.0)", None),
        ("KLDivLoss(reduction='batchmean')", None),
        ("KLDivLoss(reduction='none', log_target=True)", None),
        ("PoissonNLLLoss(full=True)", None),
        ("PoissonNLLLoss(False, reduction='sum')", None),
        ("CosineSimilarity(0)", None),
        ("GaussianNLLLoss(full=True, eps=0.3)", (3, 4)),
        ("GaussianNLLLoss(reduction='none')", (3,)),
    ],
)
def test_losses(text, variance, pytorch, rng):
    x, target = rng.random((3, 4)), rng.integers(4, size=(3, 4)).astype(float)
    inputs = (x, target, rng.random(variance)) if variance else (x,)
    compare(pytorch, lambda nn: eval(f"nn.{text}"), inputs, () if variance else (target,))


@pytest.mark.parametrize(("rank", "shape"), [(1, (60, 3)), (2, (6, 10, 3, 2)), (3, (60, 2, 2, 2))])
def test_channel_dropout(rank, shape, pytorch):
    layer, x = getattr(nn, f"Dropout{rank}d")(0.25), np.ones(shape)

    def values_by_channel(y):
        return sorted({tuple(np.unique(row).round(9)) for row in np.reshape(y, (60, -1))})

    def ask(torch):
        torch.manual_seed(0)
        return values_by_channel(
            getattr(torch.nn, f"Dropout{rank}d")(0.25)(torch.tensor(x)).numpy()
        )

    assert list(map(list, values_by_channel(ad.jit(layer)(x)))) == pytorch.value(ask)
    assert layer.eval()(x) is x


@pytest.mark.parametrize(
    "text",
    [
        "uniform_(w, -1, 3)",
        "normal_(w, 1, 2)",
        "trunc_normal_(w, 0.5, 2, -1, 3)",
        "xavier_uniform_(w, init.calculate_gain('tanh'))",
        "xavier_normal_(w, init.calculate_gain('leaky_relu', 0.5))",
        "kaiming_uniform_(w, 5**0.5)",
        "kaiming_normal_(w, mode='fan_out', nonlinearity='relu')",
        "orthogonal_(w, 2)",
        "sparse_(w.reshape(60, -1), 0.4, 1.0)",
        "dirac_(w, 2)",
        "eye_(w.reshape(60, -1))",
        "constant_(w, 3)",
        "ones_(w)",
    ],
)
def test_initialisers(text, pytorch):
    def moments(init, w):
        eval(f"init.{text}")
        return [float(x) for x in (w.mean(), (w**2).mean() ** 0.5, (w**4).mean() ** 0.25)]

    want = pytorch.value(lambda torch: moments(torch.nn.init, torch.zeros(60, 40, 9).double()))
    got = moments(nn.init, np.zeros((60, 40, 9), "f4"))
    assert got == pytest.approx(want, abs=0.03 * want[1])


def test_lists_and_dicts_of_parameters(pytorch, rng):
    def build(library):
        ones = np.ones if library is nn else sys.modules["torch"].ones

        class Mixer(library.Module):
            def __init__(self):
                super().__init__()
                self.gains = library.ParameterList(library.Parameter(ones(2)) for _ in range(2))
                self.named = library.ParameterDict({"shift": library.Parameter(ones(2))})

            def forward(self, x):
                return x * self.gains[0] / self.gains[1] + self.named["shift"]

        return Mixer()

    compare(pytorch, build, (rng.normal(size=2),))


def test_orthogonal_rows():
    w = nn.init.orthogonal_(np.zeros((3, 5)), generator=1)
    assert_same(w @ w.T, np.eye(3))


@pytest.mark.parametrize(
    "options", [{}, {"batch_first": True, "padding_value": -1.0, "padding_side": "left"}]
)
def test_pad_sequence(options, pytorch, rng):
    parts = [rng.normal(size=(n, 2)) for n in (2, 4, 1)]
    got = nn.utils.rnn.pad_sequence(parts, **options)
    assert_same(ad.jit(nn.utils.rnn.pad_sequence)(parts, **options), got)
    pytorch.assert_gives(
        [got],
        lambda torch: [torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, parts)], **options)],
    )


@pytest.mark.parametrize("freeze", [True, False])
def test_pretrained_embeddings(freeze):
    table = nn.Embedding.from_pretrained(rows := np.ones((3, 2), "f4"), freeze, padding_idx=0)
    grads = ad.grad(lambda m: m(np.array([0, 2])).sum())(table)
    assert grads.weight[:, 0].tolist() == [0, 0, not freeze]
    assert table.weight is not rows and table.weight.all() and table.num_embeddings == 3


def test_a_normalised_weight_is_copied_pickled_loaded_and_removed():
    plain, x = nn.Linear(3, 2), np.ones(3, "f4")
    old = nn.utils.weight_norm(copy.deepcopy(plain))
    new = nn.utils.parametrizations.weight_norm(nn.Linear(3, 2))
    new.load_state_dict(old.state_dict())
    for layer in (old, new, copy.deepcopy(new), pickle.loads(pickle.dumps(new))):
        assert_same(layer(x), plain(x))
        assert isinstance(layer, nn.Linear) and len(layer.parameters()) == 3
    assert_same(nn.utils.remove_weight_norm(old).state_dict(), plain.state_dict())


def test_what_has_no_meaning_here_is_accepted():
    layers = nn.ReLU(inplace=True), nn.LeakyReLU(0.1, True), nn.Dropout(0.0, True)
    model = nn.Sequential(*layers, nn.LSTM(2, 2, device="cpu")).to("cpu").cpu()
    assert model.to("cpu", np.float64)[3].weight_ih_l0.dtype == np.float64

    @ad.jit
    def run(x):
        model[3].flatten_parameters(), model.zero_grad(), opt.zero_grad()
        return model(F.relu(x, inplace=True))[0]

    opt, x = optim.SGD(model), np.array([[-1.0, 2.0]])
    assert_same(run(x), model[3](F.relu(x))[0])
    with pytest.raises(ValueError, match="only device"):
        model.to("cuda:0")


@pytest.mark.parametrize("wrap", [ad.jit, lambda f: f], ids=["jit", "plain"])
@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("x.view(-1)", "reshape"),
        ("x.view(2, -1, 3)", "reshape"),
        ("x.reshape(x.size(0), -1)", "x.shape[k]"),
        ("x.sum(dim=1)", "axis="),
        ("np.concatenate([x, x], dim=1)", "axis="),
        ("x.mean(1, keepdim=True)", "keepdims="),
        ("x.unsqueeze(0)", "expand_dims"),
        ("x.transpose(1, 2)", "swapaxes"),
        ("x.flatten(1)", "reshape"),
        ("x.sum().detach()", "stop_gradient"),
    ],
)
def test_a_tensors_spelling_gets_numpys(text, advice, wrap):
    layer = as_module(load(f"import numpy as np\nf = lambda F, x: {text}"))(nn)
    with pytest.raises((ad.TraceError, AttributeError, TypeError, ValueError)) as caught:
        wrap(layer)(np.ones((2, 3, 4)))
    assert advice in str(caught.value)


def test_explain_names_the_line_where_float64_enters():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))

    def loss(model, x, noise):
        hidden = model[0](x)
        hidden = hidden + noise
        return model[2](model[1](hidden)).sum()

    def step(x, noise):
        return optim.clip_grad_norm_(ad.grad(loss)(model, x, noise), 1.0)

    x = np.ones((4, 3), "f4")
    assert "float64" not in str(ad.explain(step, x, x))
    for function, args in ((step, ()), (loss, (model,)), (ad.grad(loss), (model,))):
        lines = str(ad.explain(function, *args, x, np.ones(3))).splitlines()
        found = [lines[k - 1] for k, line in enumerate(lines) if "float64" in line]
        assert len(found) == 1 and found[0].endswith("hidden + noise")
