"""A convolutional variational autoencoder of scikit-learn's digits. Saves vae.png."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import ad
from ad import nn
from ad.nn import functional as F

LATENT = 6


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)
        self.encode = nn.Sequential(
            nn.Conv2d(1, 16, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 2 * 2, 2 * LATENT),
        )
        self.decode = nn.Sequential(
            nn.Linear(LATENT, 32 * 2 * 2),
            nn.ReLU(),
            nn.Unflatten(1, (32, 2, 2)),
            nn.ConvTranspose2d(32, 16, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(16, 1, 4, stride=2, padding=1),
        )

    def forward(self, images):
        """The logits of a reconstruction, and the code's divergence from the prior."""
        mean, log_sigma = np.split(self.encode(images), 2, axis=1)
        code = mean
        if self.training:
            code = mean + np.exp(log_sigma) * self.rng.standard_normal(mean.shape, np.float32)
        divergence = np.sum(0.5 * (mean**2 + np.exp(2 * log_sigma) - 1) - log_sigma)
        return self.decode(code), divergence


def loss(model, images):
    logits, divergence = model(images)
    miss = F.binary_cross_entropy_with_logits(logits, images, reduction="sum")
    # Grey levels carry less than a bit each, so the full penalty would leave the code unused.
    return (miss + 0.3 * divergence) / len(images)


def main(epochs=100):
    """Returns the mean squared error on held-out digits, of the model and of the mean image."""
    nn.manual_seed(0)
    images = (load_digits().images[:, None] / 16).astype(np.float32)
    train, test = images[:1536], images[1536:]
    model = VAE()
    nn.fit(model, loss, train, ad.optim.Adam(model, lr=3e-3), epochs=epochs, batch_size=64)

    rebuilt = F.sigmoid(ad.jit(model.eval())(test)[0])
    codes = model.rng.standard_normal((16, LATENT), np.float32)
    rows = {"held out": test, "rebuilt": rebuilt, "sampled": F.sigmoid(ad.jit(model.decode)(codes))}
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    for axes, (title, row) in zip(figure.subplots(3), rows.items()):
        axes.imshow(np.hstack(row[:16, 0]), cmap="gray_r", vmin=0, vmax=1)
        axes.set(ylabel=title, xticks=[], yticks=[])
    figure.savefig("vae.png")

    error, baseline = np.mean((rebuilt - test) ** 2), np.mean((train.mean(axis=0) - test) ** 2)
    print(f"squared error per held-out pixel: {error:.4f} (the mean image has {baseline:.4f})")
    return error, baseline


if __name__ == "__main__":
    main()
