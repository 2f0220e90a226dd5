"""An LSTM, written as an ordinary NumPy loop, learns to write like Python's documentation."""

import re
from pydoc_data.topics import topics

import numpy as np
from tqdm import trange

import ad

HIDDEN, BATCH, LENGTH = 128, 32, 48


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def cell(weights, symbols, h, c):
    gates = weights["embed"][symbols] + h @ weights["recur"]
    i, f, g, o = np.split(gates, 4, axis=-1)
    c = sigmoid(f + 1) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def loss(weights, lines):
    """The mean surprise, in nats, at each next character of a batch of lines."""
    h = c = np.zeros((len(lines), HIDDEN), np.float32)
    states = []
    for t in range(lines.shape[1] - 1):
        h, c = cell(weights, lines[:, t], h, c)
        states.append(h)
    scores = np.concatenate(states) @ weights["read"]
    scores -= scores.max(axis=1, keepdims=True)
    wanted = lines[:, 1:].T.ravel()
    return np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(wanted)), wanted])


def sample(weights, alphabet, prompt, rng, length=300, temperature=0.5):
    h = c = np.zeros(HIDDEN, np.float32)
    text = prompt
    for t in range(length):
        h, c = cell(weights, alphabet.index(text[t]), h, c)
        if t + 1 == len(text):
            scores = h @ weights["read"] / temperature
            text += alphabet[np.argmax(scores + rng.gumbel(size=len(alphabet)))]
    return text


def main(steps=2000):
    text = re.sub(r"[^a-z,.]+", " ", " ".join(topics.values()).lower())
    letters, symbols = np.unique(list(text), return_inverse=True)
    rng, size = np.random.default_rng(0), len(letters)
    shapes = {"embed": (size, 4 * HIDDEN), "recur": (HIDDEN, 4 * HIDDEN), "read": (HIDDEN, size)}
    weights = {name: rng.normal(0, 0.08, shape).astype("f4") for name, shape in shapes.items()}
    optimiser = ad.optim.Adam(weights, lr=0.01)

    @ad.jit  # The loop, its adjoint and the update become one kernel.
    def train(lines):
        value, grads = ad.value_and_grad(loss)(weights, lines)
        optimiser.step(grads)
        return value

    losses, progress = [], trange(steps, desc="training", unit="step")
    for step in progress:
        starts = rng.integers(len(symbols) - LENGTH, size=(BATCH, 1))
        losses.append(train(symbols[starts + np.arange(LENGTH + 1)]))
        if step % (steps // 5) == 0 or step == steps - 1:
            progress.write(f"step {step:4}: loss {np.mean(losses[-20:]):.2f}")
    print("\n" + sample(weights, "".join(letters), "the value of ", rng))
    return losses


if __name__ == "__main__":
    main()
