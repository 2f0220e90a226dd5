"""A run with dropout that release 0.1.0 saved part-way through, in format 1.

Run under that release (commit 40754e0), this script writes the checkpoint, resumes it and records
the outcome. Never run it under another: the files are what later releases must read.
"""

from pathlib import Path

import numpy as np
import safetensors.numpy

from ad import nn, optim
from ad.nn import functional as F

CHECKPOINT = Path(__file__).parents[1] / "nn" / "data" / "format1.safetensors"
RESUMED = Path(__file__).parents[1] / "nn" / "data" / "format1_resumed.safetensors"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(2, 3, 2, batch_first=True, dropout=0.25)
        self.spare = nn.RNN(3, 3, 2, batch_first=True)  # It has a generator that it never uses.
        self.head = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(0.3), nn.Linear(3, 1))
        self.seeded = nn.Dropout(0.1, rng=7)

    def forward(self, x):
        return self.head(F.dropout(self.spare(self.rnn(self.seeded(x))[0])[0][:, -1], 0.2))


def loss(model, x, y):
    return F.mse_loss(model(x), y)


def build(seed):
    nn.manual_seed(seed)
    opt = optim.AdamW(model := Net().double(), lr=0.05)
    return model, opt, optim.lr_scheduler.CosineAnnealingLR(opt, 6, 0.01)


def train(model, opt, scheduler):
    """Two epochs, and then every number that they give."""
    x = np.sin(np.arange(96.0)).reshape(16, 3, 2)
    options = {"epochs": 2, "batch_size": 8, "scheduler": scheduler, "progress": False}
    history = nn.fit(model, loss, (x, x[:, 0, :1]), opt, **options)
    parts = {"history": history, "model": model.state_dict(), "optimizer": opt.state_dict()}
    return {f"{name}/{key}": np.array(x) for name in parts for key, x in parts[name].items()}


if __name__ == "__main__":
    train(*(run := build(1)))
    nn.save(CHECKPOINT, *run)
    nn.load(CHECKPOINT, *(run := build(2)))
    safetensors.numpy.save_file(train(*run), RESUMED)
