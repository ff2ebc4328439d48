"""Rows that are closed under some maps, built without the package's own code."""

import numpy as np


def rotated(points, order):
    z = (points[:, 0] + 1j * points[:, 1]) * np.exp(2j * np.pi * np.arange(order) / order)[:, None]
    return np.column_stack([z.real.ravel(), z.imag.ravel(), np.tile(points[:, 2:], (order, 1))])


def globe(longitudes, latitudes):
    """The centres of a grid's cells, in degrees."""
    lon, lat = np.meshgrid(
        (np.arange(longitudes) + 0.5) * 360 / longitudes - 180,
        (np.arange(latitudes) + 0.5) * 180 / latitudes - 90,
    )
    return np.column_stack([lon.ravel(), lat.ravel()])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def shuffled(X, keep=1.0):
    return X[np.random.default_rng(1).permutation(len(X))[: round(keep * len(X))]]
