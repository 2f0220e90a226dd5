"""Forecast the yearly sunspot number with a recurrent cell of our own. Saves sunspots.png."""

import numpy as np
from matplotlib.figure import Figure
from statsmodels.datasets import sunspots

import ad
from ad import nn

PAST, AHEAD, FIRST_TEST_YEAR = 24, 3, 1940


class LeakyCell(nn.Module):
    """Each unit moves towards a target, at a speed that depends on the input and the state."""

    def __init__(self, hidden):
        super().__init__()
        self.drive = nn.Linear(1, 2 * hidden)
        self.feedback = nn.Linear(hidden, 2 * hidden, bias=False)

    def forward(self, x, h):
        target, speed = np.split(self.drive(x) + self.feedback(h), 2, axis=-1)
        return h + (np.tanh(target) - h) / (1 + np.exp(-speed))


class Forecaster(nn.Module):
    def __init__(self, hidden=12):
        super().__init__()
        self.cell, self.head = LeakyCell(hidden), nn.Linear(hidden, AHEAD)
        self.start = nn.Parameter(np.zeros(hidden, np.float32))

    def forward(self, past):
        h = np.tile(self.start, (len(past), 1))
        for year in past.T:
            h = self.cell(year[:, None], h)
        return self.head(h)


def loss(model, past, future):
    return nn.functional.mse_loss(model(past), future)


def main(epochs=50):
    """Returns the test errors, by years ahead, of the model and of repeating the last cycle."""
    nn.manual_seed(0)
    table = sunspots.load_pandas().data
    years, counts = table["YEAR"].to_numpy(), table["SUNACTIVITY"].to_numpy()
    scaled = (np.sqrt(counts) / 4 - 1.5).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(scaled, PAST + AHEAD)
    dates = np.lib.stride_tricks.sliding_window_view(years, PAST + AHEAD)[:, PAST:]
    train, test = windows[dates[:, -1] < FIRST_TEST_YEAR], windows[dates[:, 0] >= FIRST_TEST_YEAR]

    model = Forecaster()
    opt = ad.optim.AdamW(model, lr=0.01, weight_decay=0.1)
    schedule = ad.optim.lr_scheduler.CosineAnnealingLR(opt, epochs)
    data = train[:, :PAST], train[:, PAST:]
    nn.fit(model, loss, data, opt, epochs=epochs, drop_last=True, scheduler=schedule)

    forecast, truth, last_cycle = (
        (4 * np.maximum(x + 1.5, 0)) ** 2
        for x in (model(test[:, :PAST]), test[:, PAST:], test[:, PAST - 11 : PAST - 11 + AHEAD])
    )
    error, baseline = (np.sqrt(np.mean((x - truth) ** 2, axis=0)) for x in (forecast, last_cycle))
    print(f"RMS error from {FIRST_TEST_YEAR} on, 1 to {AHEAD} years ahead: {error.round(1)}")
    print(f"by repeating the value of 11 years before: {baseline.round(1)}")

    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "year", "ylabel": "sunspot number"})
    axes.plot(years[-110:], counts[-110:], "k", label="observed")
    for k in (0, AHEAD - 1):
        axes.plot(dates[-len(test) :, k], forecast[:, k], label=f"forecast, year {k + 1}")
    axes.axvspan(years[-110], FIRST_TEST_YEAR, color="0.9", label="training data")
    axes.legend()
    figure.savefig("sunspots.png")
    return error, baseline


if __name__ == "__main__":
    main()
