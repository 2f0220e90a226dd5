"""Blind deblurring of a photograph: Poisson fit under a Gaussian blur, with total variation."""

import numpy as np


def blur(image, width):
    fy, fx = np.meshgrid(*map(np.fft.fftfreq, image.shape), indexing="ij")
    response = np.exp(-2 * (np.pi * width) ** 2 * (fx**2 + fy**2))
    return np.real(np.fft.ifft2(np.fft.fft2(image) * response))


def loss(unknowns, counts, dead):
    log_image, width = unknowns
    image = np.exp(log_image)
    rows, columns = counts.shape
    expected = blur(np.pad(image, 4, mode="reflect"), width)[4:-4, 4:-4]
    expected = expected.reshape(rows, 2, columns, 2).sum(axis=(1, 3))
    fit = (expected - counts * np.log(expected))[~dead].sum()
    edges = sum((np.roll(image, 1, axis) - image) ** 2 for axis in (0, 1))
    return fit + 0.1 * np.sqrt(edges + 1e-4).sum() + np.percentile(image, 90)


def inputs(rng):
    return [rng.normal(0, 0.3, (12, 16)), 1.1], rng.poisson(4, (6, 8)), rng.random((6, 8)) < 0.1
