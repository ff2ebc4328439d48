"""The building blocks, against NumPy."""

import jax
import numpy as np
import pytest
import scipy.linalg

from kerndsl.linalg.cholesky import Cholesky
from kerndsl.linalg.tiles import bucket, put_tile, take_tile, tile_size
from kerndsl.linalg.whitening import whitener
from kerndsl.numerics import exp, sincos_turns

pytestmark = pytest.mark.usefixtures("x64")
rng = np.random.default_rng(0)


def test_buckets_waste_little_and_split_into_tiles():
    for count in np.unique(np.geomspace(1, 1e9, 2000).astype(int)).tolist():
        size = bucket(count)
        assert count <= size <= max(count + 63, 1.07 * count)
        assert tile_size(size, 512) <= 512


def test_tiled_cholesky_and_its_inverse():
    root = rng.normal(size=(896, 960))
    A = root @ root.T

    @jax.jit
    def inverse(A):
        factor = Cholesky.of(lambda i, j, width: take_tile(take_tile(A, i, width).T, j, width), 896)

        def place(i, j, tile, found):
            return put_tile(found, put_tile(take_tile(found, j, factor.width).T, tile.T, i).T, j)

        return factor.diagonal(), factor.fold_inverse(place, 0 * A)

    diagonal, lower = inverse(A)
    assert np.asarray(diagonal) == pytest.approx(np.linalg.cholesky(A).diagonal())
    assert np.abs(np.tril(lower - np.linalg.inv(A))).max() < 1e-12


@pytest.mark.parametrize("noise", [1e-3, 1e-11])
def test_tiled_cholesky_is_as_stable_as_lapack(noise):
    x = np.linspace(0, 1, 896)
    A, b = np.exp(-0.5 * ((x[:, None] - x) / 0.2) ** 2) + noise * np.eye(896), np.sin(5 * x)

    @jax.jit
    def solve(A):
        return Cholesky.of(lambda i, j, width: take_tile(take_tile(A, i, width).T, j, width), 896).solve(
            b[None]
        )[0]

    lapack = scipy.linalg.cho_solve(scipy.linalg.cho_factor(A), b)
    assert np.linalg.norm(A @ solve(A) - b) <= 5 * np.linalg.norm(A @ lapack - b)


def test_whitening_a_singular_matrix_with_rows_of_any_size():
    root = rng.normal(size=(192, 50)) * np.geomspace(1e-9, 1e9, 192)[:, None]
    order, W = map(np.asarray, jax.jit(whitener)(root @ root.T))
    U = W @ root[order]
    assert np.abs(U.T @ U - np.eye(50)).max() < 1e-9 and np.array_equal(W, np.tril(W))


def test_elementary_functions():
    x = np.linspace(-250, 50, 10_001)
    assert np.abs(exp(jax.numpy.asarray(x)) / np.exp(x) - 1).max() < 5e-16
    turns = np.linspace(-1, 1, 10_001)
    sin, cos = sincos_turns(turns)
    assert np.abs(cos + 1j * sin - np.exp(2j * np.pi * turns)).max() < 2e-15
