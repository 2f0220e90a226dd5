"""One Adam step of small networks, spelled alike for `ad.nn` and `torch.nn`."""

import numpy as np
from gradients import noise


def contest(layers, loss, batch):
    def start_from(model, convert):
        shapes = {key: value.shape for key, value in model.named_parameters()}
        weights = {key: noise(*shape, scale=0.05, dtype="f4") for key, shape in shapes.items()}
        model.load_state_dict({key: convert(value) for key, value in weights.items()}, strict=False)
        return model

    def ours():
        import ad

        model = start_from(ad.nn.ModuleDict(layers(ad.nn)), np.asarray)
        optimiser = ad.optim.Adam(model, lr=1e-3)

        @ad.jit
        def step(*data):
            value, grads = ad.value_and_grad(loss)(model, ad.nn.functional, *data)
            optimiser.step(grads)
            return value

        return lambda: step(*batch)

    def torch():
        import torch

        model = start_from(torch.nn.ModuleDict(layers(torch.nn)), torch.from_numpy)
        model.to(memory_format=torch.channels_last)
        optimiser = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
        data = [torch.from_numpy(x) for x in batch]

        def step():
            optimiser.zero_grad()
            value = loss(model, torch.nn.functional, *data)
            value.backward()
            optimiser.step()
            return value.detach()

        return step

    return {"ad": ours, "torch": torch}


def recurrent(kind, inputs, hidden, batch, steps):
    def layers(nn):
        return {"core": getattr(nn, kind)(inputs, hidden), "out": nn.Linear(hidden, inputs)}

    def loss(model, functional, x, y):
        return functional.mse_loss(model["out"](model["core"](x)[0]), y)

    series = noise(steps + 1, batch, inputs, dtype="f4")
    return contest(layers, loss, (series[:-1], series[1:]))


def classifier(channels, side, batch):
    def layers(nn):
        stages = []
        for before, after in zip(channels, channels[1:]):
            stages += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
        features = channels[-1] * (side >> (len(channels) - 1)) ** 2
        return {"net": nn.Sequential(*stages, nn.Flatten(), nn.Linear(features, 10))}

    def loss(model, functional, images, labels):
        return functional.cross_entropy(model["net"](images), labels)

    images = noise(batch, channels[0], side, side, dtype="f4")
    return contest(layers, loss, (images, np.arange(batch) % 10))


def transformer(width, heads, batch, steps):
    def layers(nn):
        sizes = width, heads, 4 * width
        blocks = (nn.TransformerEncoderLayer(*sizes, 0.0, batch_first=True) for _ in range(2))
        return {"net": nn.Sequential(*blocks, nn.Linear(width, 1))}

    def loss(model, functional, x):
        return functional.mse_loss(model["net"](x), x[:, :, :1])

    return contest(layers, loss, (noise(batch, steps, width, dtype="f4"),))


def language_model(words, width, batch, steps):
    def layers(nn):
        core, out = nn.LSTM(width, width, 2), nn.Linear(width, words)
        return {"words": nn.Embedding(words, width), "core": core, "out": out}

    def loss(model, functional, text):
        scores = model["out"](model["core"](model["words"](text[:-1]))[0])
        return functional.cross_entropy(scores.reshape(-1, words), text[1:].reshape(-1))

    return contest(
        layers, loss, (np.random.default_rng(0).integers(words, size=(steps + 1, batch)),)
    )


def residual_net(channels, blocks, side, batch):
    def layers(nn):
        def unit(inputs):
            return nn.Conv2d(inputs, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)

        body = (nn.Sequential(*unit(channels), nn.ReLU(), *unit(channels)) for _ in range(blocks))
        stem, out = nn.Sequential(*unit(3)), nn.Linear(channels, 10)
        return {"stem": stem, "body": nn.ModuleList(body), "out": out}

    def loss(model, functional, images, labels):
        x = model["stem"](images)
        for block in model["body"]:
            x = functional.relu(x + block(x))
        return functional.cross_entropy(model["out"](x.mean((2, 3))), labels)

    return contest(layers, loss, (noise(batch, 3, side, side, dtype="f4"), np.arange(batch) % 10))


WORKLOADS = {
    "lstm-tiny": recurrent("LSTM", 5, 10, batch=2, steps=10),
    "lstm-small": recurrent("LSTM", 16, 32, batch=16, steps=50),
    "lstm-wide": recurrent("LSTM", 32, 128, batch=32, steps=100),
    "gru-odd": recurrent("GRU", 7, 53, batch=9, steps=45),
    "cnn-narrow": classifier((1, 6, 16), 28, batch=64),
    "cnn-wide": classifier((3, 32, 64), 32, batch=32),
    "transformer": transformer(64, 4, batch=16, steps=64),
    "transformer-long": transformer(64, 4, batch=2, steps=1024),
    "language-model": language_model(2000, 128, batch=20, steps=35),
    "residual-net": residual_net(32, 3, 16, batch=32),
}
