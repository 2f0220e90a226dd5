"""Mean reflectance of a multilayer optical coating, by complex transfer matrices."""

from functools import reduce

import numpy as np

INDEX = {"MgF2": 1.38, "TiO2": 2.4 + 0.002j, "glass": 1.52}


def layer_matrix(n, thickness, wavelength):
    delta = 2 * np.pi * n * thickness / wavelength
    return np.array(
        [[np.cos(delta), 1j * np.sin(delta) / n], [1j * n * np.sin(delta), np.cos(delta)]]
    )


def loss(thicknesses, materials, wavelengths):
    reflectance = np.empty(len(wavelengths))
    for k, wavelength in enumerate(wavelengths):
        layers = [layer_matrix(INDEX[m], d, wavelength) for m, d in zip(materials, thicknesses)]
        b, c = reduce(np.matmul, layers, np.eye(2)) @ [1, INDEX["glass"]]
        reflectance[k] = abs((b - c) / (b + c)) ** 2
    return np.trapezoid(reflectance, wavelengths) / np.ptp(wavelengths)


def inputs(rng):
    return rng.uniform(40, 120, 4), ["MgF2", "TiO2"] * 2, np.linspace(420, 680, 40)
