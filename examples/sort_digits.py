"""Teach a Transformer to sort strings of digits of many lengths. Saves sorting.png."""

import numpy as np
from matplotlib.figure import Figure

import ad
from ad import nn
from ad.nn import functional as F

LONGEST, WIDTH, PADDING = 10, 32, 10


class Sorter(nn.Module):
    def __init__(self):
        super().__init__()
        self.digits = nn.Embedding(11, WIDTH, padding_idx=PADDING)
        self.places = nn.Embedding(LONGEST, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 64, 0.0, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, strings):
        x = self.digits(strings) + self.places(np.arange(strings.shape[1]))
        return self.head(self.encoder(x, src_key_padding_mask=strings == PADDING))


def loss(model, strings, answers):
    return F.cross_entropy(model(strings).swapaxes(1, 2), answers, ignore_index=PADDING)


def accuracy(model, strings, answers):
    return np.sum(model(strings).argmax(axis=2) == answers) / np.sum(answers != PADDING)


def batch(rng):
    """Strings of similar lengths and their sorted forms, padded to the longest."""
    lengths = rng.integers(5, LONGEST + 1) - rng.integers(3, size=32)
    strings = nn.utils.rnn.pad_sequence([rng.integers(10, size=n) for n in lengths], True, PADDING)
    return strings, np.sort(strings, axis=1)


def main(epochs=40):
    """Returns the share of digits in new strings that the model puts in the right place."""
    nn.manual_seed(0)
    rng, model = np.random.default_rng(0), Sorter()
    training, validation, test = ([batch(rng) for _ in range(count)] for count in (100, 10, 10))
    opt = ad.optim.AdamW(model)
    schedule = ad.optim.lr_scheduler.OneCycleLR(opt, 0.01, epochs * len(training))
    options = {"validation": validation, "metrics": [accuracy], "patience": 8}
    history = nn.fit(model, loss, training, opt, epochs=epochs, scheduler=schedule, **options)

    score = np.mean([accuracy(model, *pair) for pair in test])
    string = np.array([[3, 1, 4, 1, 5, 9, 2, 6]])
    print(f"{string[0]} -> {nn.predict(model, string)[0].argmax(axis=1)}; {score:.1%} are right")

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "epoch", "ylabel": "share of digits in place"})
    for key, label in (("accuracy", "training"), ("val_accuracy", "validation")):
        axes.plot(range(1, len(history[key]) + 1), history[key], label=label)
    axes.legend()
    figure.savefig("sorting.png")
    return score


if __name__ == "__main__":
    main()
