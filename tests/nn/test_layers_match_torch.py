"""Outputs, gradients and buffers agree with PyTorch's, over seeded random configurations."""

import importlib
import sys

import numpy as np
import pytest
import safetensors.numpy
from helpers.parity import compare

from ad import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def flip(rng):
    return pick(rng, False, True)


def ints(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def packed_call(lengths):
    def call(torch, module, x, *state):
        utils, first = torch.nn.utils.rnn, module.batch_first
        out, state = module(utils.pack_padded_sequence(x, lengths, first, False), *state)
        return utils.pad_packed_sequence(out, first, total_length=x.shape[first])[0], state

    return call


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers(kind, seed, pytorch):
    rng = np.random.default_rng([seed, len(kind), ord(kind[0])])
    (inputs, hidden, batch), steps = ints(rng, 2, 4, 3), pick(rng, 1, 3, 35)
    options = {name: flip(rng) for name in ("bias", "batch_first", "bidirectional")}
    options["num_layers"] = pick(rng, 1, 2)
    if kind != "GRU" and seed % 2:
        options |= {"nonlinearity": "relu"} if kind == "RNN" else {"proj_size": 1}
    batches = () if seed == 5 else (batch,)
    shape = (*batches, steps) if options["batch_first"] else (steps, *batches)
    args = [rng.normal(size=(*shape, inputs))]
    if flip(rng):
        rows = options["num_layers"] * (1 + options["bidirectional"])
        h = rng.normal(size=(rows, *batches, options.get("proj_size", hidden)))
        args.append((h, rng.normal(size=(rows, *batches, hidden))) if kind == "LSTM" else h)
    lengths = ints(rng, 1, steps, batch)
    ragged = ((), {"lengths": lengths}, packed_call(lengths)) if seed < 3 else ()
    compare(pytorch, lambda nn: getattr(nn, kind)(inputs, hidden, **options), tuple(args), *ragged)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("kind", ["RNNCell", "GRUCell", "LSTMCell"])
def test_cells(kind, batch, rng, pytorch):
    x, h, c = (rng.normal(size=(*batch, n)) for n in (3, 4, 4))
    args = (x, (h, c) if kind == "LSTMCell" else h) if batch else (x,)
    compare(pytorch, lambda nn: getattr(nn, kind)(3, 4, bool(batch)), args)


def image(rng, channels, rank):
    return rng.normal(size=(*pick(rng, (), (1,), (2,)), channels, *ints(rng, 6, 8, rank)))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_convolutions(kind, seed, pytorch):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    groups, inputs, outputs = ints(rng, 1, 2, 3)
    stride, size = ints(rng, 1, 3, rank), ints(rng, 1, 3, rank)
    options = {"stride": stride, "dilation": ints(rng, 1, 2, rank), "bias": flip(rng)}
    options |= {"padding": ints(rng, 0, 2, rank), "groups": groups}
    if kind == "ConvTranspose":
        options["output_padding"] = tuple(int(rng.integers(step)) for step in stride)
    else:
        options["padding_mode"] = ("zeros", "reflect", "replicate", "circular")[seed % 4]
        options |= {"padding": "same", "stride": 1} if seed > 7 else {}
    channels = groups * inputs, groups * outputs
    x = image(rng, channels[0], rank)
    compare(pytorch, lambda nn: getattr(nn, f"{kind}{rank}d")(*channels, size, **options), (x,))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["MaxPool", "AvgPool", "AdaptiveAvgPool"])
def test_pooling(kind, seed, pytorch):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    size, options = ints(rng, 2, 3, rank), {}
    if kind != "AdaptiveAvgPool":
        options = {"stride": pick(rng, None, 1, 2), "padding": seed % 2, "ceil_mode": flip(rng)}
        options |= {"dilation": seed // 3 + 1} if kind == "MaxPool" else {}
        options |= {"count_include_pad": seed < 3} if kind == "AvgPool" else {}
    compare(
        pytorch, lambda nn: getattr(nn, f"{kind}{rank}d")(size, **options), (image(rng, 2, rank),)
    )


LAYERS = [
    ("Linear", (4, 2)),
    ("Linear", (4, 1, False)),
    ("LayerNorm", (4,)),
    ("LayerNorm", ((3, 4), 0.1, False)),
    ("BatchNorm1d", (3,)),
    ("BatchNorm1d", (3, 0.1, None, False)),
    ("BatchNorm1d", (3, 0.1, 0.5, True, False)),
    ("Flatten", ()),
    ("Flatten", (0, -2)),
    ("Unflatten", (-1, (2, -1))),
    ("Softmax", (1,)),
    ("LogSoftmax", (-1,)),
    ("GELU", ("tanh",)),
    ("Softplus", (2.0, 3.0)),
    ("LeakyReLU", (0.3,)),
    *((name, ()) for name in "ReLU ReLU6 ELU Hardtanh Sigmoid Tanh SiLU GELU LogSigmoid".split()),
]


@pytest.mark.parametrize(("kind", "args"), LAYERS, ids=str)
def test_other_layers_even_at_their_kinks(kind, args, rng, pytorch):
    x = 3 * rng.normal(size=(2, 3, 4))
    x[0, 0] = 0, 6, 1, -1
    compare(pytorch, lambda nn: getattr(nn, kind)(*args), (x,))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("rank", [2, 3])
def test_batch_norm_of_images(rank, training, rng, pytorch):
    x = rng.normal(size=(2, 3) + (2,) * rank)
    compare(pytorch, lambda nn: getattr(nn, f"BatchNorm{rank}d")(3).train(training), (x,))


@pytest.mark.parametrize("padding", [None, 0, -1])
def test_embedding(padding, pytorch):
    compare(
        pytorch, lambda nn: nn.Embedding(4, 2, padding), (), (np.array([[0, 3, 3], [1, 0, 2]]),)
    )


def loss_module(kind, options):
    def build(library):
        convert = np.array if library is nn else sys.modules["torch"].tensor
        given = {k: convert(x) if isinstance(x, np.ndarray) else x for k, x in options.items()}
        return getattr(library, kind)(**given)

    return build


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("kind", ["MSE", "L1", "Huber", "BCE", "BCEWithLogits"])
def test_elementwise_losses(kind, reduction, rng, pytorch):
    x, y, options = 2 * rng.normal(size=(3, 4)), rng.random((3, 4)), {"reduction": reduction}
    x = rng.random((3, 4)) if kind == "BCE" else x
    x[0, :2] = 0, 1
    if kind.startswith("BCE") and reduction == "sum":
        options["weight"] = rng.random(4)
        options |= {"pos_weight": rng.random(4)} if kind != "BCE" else {}
    y[0, :2] = (1, 0) if kind == "BCE" else y[0, :2]
    compare(pytorch, loss_module(kind + "Loss", options), (x,), (y,))


@pytest.mark.parametrize("seed", range(18))
def test_classification_losses(seed, pytorch):
    rng = np.random.default_rng(seed)
    shape = pick(rng, (5,), (4, 5), (2, 5, 3, 2))
    options = {"reduction": ("mean", "sum", "none")[seed % 3]}
    options |= {"weight": rng.random(5)} if flip(rng) else {}
    options |= {"label_smoothing": 0.2} if seed < 14 and flip(rng) else {}
    target = rng.random(shape)
    if seed > 3:
        target = np.array(rng.integers(5, size=shape[:1] + shape[2:] if shape[1:] else ()))
        options |= {"ignore_index": 1} if target.ndim else {}
    kind = "CrossEntropyLoss" if seed < 14 else "NLLLoss"
    compare(pytorch, loss_module(kind, options), (rng.normal(size=shape),), (target,))


@pytest.mark.parametrize("seed", range(9))
def test_ctc(seed, pytorch):
    rng = np.random.default_rng(seed)
    steps, blank = pick(rng, 5, 40), pick(rng, 0, 3)
    frames, sizes = rng.integers(2, steps + 1, 4), rng.integers(0, 5, 4)
    targets = rng.integers(1, 3, (4, 4))
    if seed % 2:
        targets = np.concatenate([row[:n] for row, n in zip(targets, sizes)])

    def build(nn):
        class Reader(nn.Module):
            def forward(self, scores, *rest):
                options = blank, ("mean", "sum", "none")[seed % 3], True
                return nn.functional.ctc_loss(nn.functional.log_softmax(scores, 2), *rest, *options)

        return Reader()

    compare(pytorch, build, (rng.normal(size=(steps, 4, 4)),), (targets, frames, sizes))


def network(nn):
    head = nn.Flatten(), nn.Linear(4 * 4 * 3, 5), nn.LayerNorm(5), nn.GRUCell(5, 3)
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), *head
    )


def test_a_compiled_network(compiled, rng, pytorch):
    compare(pytorch, network, (rng.normal(size=(3, 2, 8, 7)),))


def test_compiled_ragged_bidirectional_lstm(compiled, rng, pytorch):
    lengths = np.array([40, 7, 1])
    ragged = (), {"lengths": lengths}, packed_call(lengths)
    compare(
        pytorch,
        lambda nn: nn.LSTM(2, 3, bidirectional=True),
        (rng.normal(size=(40, 3, 2)),),
        *ragged,
    )


@pytest.mark.parametrize(
    ("kind", "args"),
    [
        ("Linear", (300, 200)),
        ("Conv2d", (40, 200, 3, 1, 0, 1, 2)),
        ("ConvTranspose1d", (40, 200, 3, 1, 0, 0, 2)),
        ("LSTM", (30, 100)),
        ("GRUCell", (30, 100)),
        ("Embedding", (300, 100)),
        ("MultiheadAttention", (200, 2, 0.0, True, True)),
        ("Transformer", (200, 2, 1, 1, 300)),
    ],
)
def test_initial_weights_are_distributed_alike(kind, args, pytorch):
    def spreads(torch):
        torch.manual_seed(0)
        return {k: x.std().item() for k, x in getattr(torch.nn, kind)(*args).state_dict().items()}

    theirs = pytorch.value(spreads)
    for key, x in getattr(nn, kind)(*args).state_dict().items():
        assert x.dtype == np.float32
        assert x.std() == pytest.approx(theirs[key], rel=0.2)


def test_files_move_both_ways(tmp_path, rng, pytorch):
    path, x, ours = tmp_path / "weights", rng.normal(size=(3, 2, 8, 7)), network(nn).double()

    def from_the_file(torch):
        theirs = network(torch.nn).double().eval()
        theirs.load_state_dict(importlib.import_module("safetensors.torch").load_file(path))
        return [theirs(torch.tensor(x))]

    def write(torch):
        safetensors.torch.save_file(network(torch.nn).state_dict(), path)

    ours(x)
    nn.save(path, ours)
    assert safetensors.numpy.load_file(path).keys() == ours.state_dict().keys()
    pytorch.assert_gives([ours.eval()(x)], from_the_file)
    pytorch.file(path, write)
    nn.load(path, ours)
    pytorch.assert_gives([ours(x)], from_the_file)


def test_a_tied_weight_that_torch_saved_once_in_bfloat16(tmp_path, pytorch):
    def tied(nn):
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        model[1].weight = model[0].weight
        return model

    def write(torch):
        theirs = tied(torch.nn).bfloat16()
        theirs[0].weight.data[...] = torch.tensor(weight)
        safetensors.torch.save_model(theirs, path)

    path, weight = tmp_path / "tied", [[1.5, -(2.0**100)], [0.0, 0.375]]
    pytorch.file(path, write)
    nn.load(path, ours := tied(nn))
    assert ours[1].weight.tolist() == weight


def test_an_unreadable_dtype_is_named(tmp_path, pytorch):
    def write(torch):
        safetensors.torch.save_file({"weight": torch.ones(1, 1).to(torch.float8_e5m2)}, path)

    pytorch.file(path := tmp_path / "small", write)
    with pytest.raises(ValueError, match="'weight' has the dtype F8_E5M2"):
        nn.load(path, nn.Linear(1, 1, bias=False))


def test_a_checkpoint_may_lack_the_count_of_batches(tmp_path):
    state = {k: x + 1 for k, x in nn.BatchNorm1d(2).state_dict().items() if "num" not in k}
    safetensors.numpy.save_file(state, tmp_path / "old")
    nn.load(tmp_path / "old", first := nn.BatchNorm1d(2))
    assert (second := nn.BatchNorm1d(2)).load_state_dict(state) == ([], [])
    assert first.running_mean.tolist() == second.running_mean.tolist() == [1, 1]
