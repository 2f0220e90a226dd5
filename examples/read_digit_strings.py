"""Read strings of handwritten digits with convolutions, a GRU and CTC. Saves digit_strings.png.

The strings are pasted together from scikit-learn's digits. No test digit is seen in training.
"""

import itertools

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import ad
from ad import nn
from ad.nn import functional as F

WIDTH, LONGEST, BLANK = 64, 6, 10


def make_strings(digits, labels, count, rng):
    """Images of 2 to `LONGEST` digits at uneven spacing, with their padded labels and lengths."""
    images = rng.normal(0, 0.05, (count, 1, 8, WIDTH)).astype(np.float32)
    picks = rng.integers(len(digits), size=(count, LONGEST))
    lengths = rng.integers(2, LONGEST + 1, count)
    for image, chosen, length in zip(images, picks, lengths):
        for k, left in zip(chosen, np.cumsum(rng.integers(7, 11, length)) - 7):
            image[0, :, left : left + 8] += digits[k]
    return images, labels[picks], lengths


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.columns = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d((2, 1)),
            nn.Flatten(1, 2),
        )
        self.rnn = nn.GRU(64, 48, bidirectional=True)
        self.head = nn.Linear(96, BLANK + 1)

    def forward(self, images):
        """Log-probabilities by frame, image and class."""
        frames = self.columns(images).transpose(2, 0, 1)
        return F.log_softmax(self.head(self.rnn(frames)[0]), dim=2)


def loss(model, images, labels, lengths):
    log_probs = model(images)
    return F.ctc_loss(log_probs, labels, np.full(len(images), len(log_probs)), lengths, BLANK)


def read(model, images):
    """The likeliest class of each frame, with repeats merged and blanks dropped."""
    paths = ad.jit(model)(images).argmax(axis=2).T
    return ["".join(str(k) for k, _ in itertools.groupby(path) if k != BLANK) for path in paths]


def edit_distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def main(epochs=8, strings=8000):
    """Returns the share of held-out characters that are read correctly."""
    nn.manual_seed(0)
    rng, data = np.random.default_rng(0), load_digits()
    digits = data.images / 16
    train = make_strings(digits[:1400], data.target[:1400], strings, rng)
    images, labels, lengths = make_strings(digits[1400:], data.target[1400:], 500, rng)

    model = Reader()
    opt = ad.optim.Adam(model, lr=5e-3)
    schedule = ad.optim.lr_scheduler.CosineAnnealingLR(opt, epochs)
    nn.fit(model, loss, train, opt, epochs=epochs, scheduler=schedule, max_grad_norm=5.0)

    texts = read(model, images)
    truths = ["".join(map(str, row[:length])) for row, length in zip(labels, lengths)]
    accuracy = 1 - sum(map(edit_distance, texts, truths)) / lengths.sum()
    print(f"{accuracy:.1%} of {lengths.sum():,} held-out characters are read correctly")

    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, image, text, truth in zip(figure.subplots(4, 3).flat, images, texts, truths):
        axes.imshow(image[0], cmap="gray_r", vmin=0, vmax=1)
        axes.set(title=text if text == truth else f"{text}, not {truth}", xticks=[], yticks=[])
    figure.savefig("digit_strings.png")
    return accuracy


if __name__ == "__main__":
    main()
