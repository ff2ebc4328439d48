"""Matérn and Bessel correlations of real order, against mpmath."""

import functools
import math

import jax
import mpmath as mp
import numpy as np
import pytest

from kerndsl.numerics import float64
from kerndsl.numerics.special import bessel, matern


def with_two_slopes(function, squared):
    def all_three(q):
        return function(q), jax.grad(function)(q), jax.grad(jax.grad(function))(q)

    with float64():
        return np.array(jax.jit(jax.vmap(all_three))(squared))


@mp.workdps(30)
def exact_matern(nu, squared, j):
    nu = mp.mpf(nu)
    z = mp.sqrt(2 * nu * squared)
    return float(2 ** (1 - nu) / mp.gamma(nu) * (-nu) ** j * z ** (nu - j) * mp.besselk(nu - j, z))


@pytest.mark.parametrize("nu", [1e-4, 0.3, 0.5, 1, 1 + 1e-9, 1.5, 2.5, 3.7, 7.9, 8.2, 12.5, 13.5, 200.25])
def test_matern_and_its_slopes_keep_relative_accuracy(nu):
    squared = np.r_[1e-80, 1e-30, np.geomspace(1e-16, 150, 14)]
    for j, found in enumerate(with_two_slopes(functools.partial(matern, nu), squared)):
        np.testing.assert_allclose(found, [exact_matern(nu, q, j) for q in squared], rtol=2e-13)


@pytest.mark.parametrize("nu", [1e-9, 0.3, 1, 1.2, 2.5, 3.7, 12.5, 1e9])
def test_matern_at_zero_and_far_away(nu):
    value, slope, curvature = with_two_slopes(
        functools.partial(matern, nu), np.array([0, 1e30, 1e300, np.nan])
    )
    assert value[:3].tolist() == [1, 0, 0] and np.isnan(value[3])
    assert not slope[1:3].any() and not curvature[1:3].any()
    assert slope[0] == pytest.approx(-nu / (nu - 1) / 2 if nu > 1 else 0, rel=1e-14)
    assert curvature[0] == pytest.approx(nu**2 / (nu - 1) / (nu - 2) / 4 if nu > 2 else 0, rel=1e-14)


def test_matern_of_huge_order_approaches_the_rbf():
    nu, q = 1e8, np.linspace(0, 30, 50)
    expected = np.exp(-q / 2) * (1 + (q**2 / 8 - q / 2) / nu)  # the next term is of order 1/nu²
    np.testing.assert_allclose(
        with_two_slopes(functools.partial(matern, nu), q)[0], expected, atol=1e-14, rtol=0
    )


@pytest.mark.parametrize("nu", [0, 0.5, 2.3, 50])
def test_bessel_and_its_slopes(nu):
    squared = np.r_[0, 1e-9, 63.999, 64, np.geomspace(1e-3, 1e4, 30)] ** 2
    for j, found in enumerate(with_two_slopes(functools.partial(bessel, nu), squared)):
        at_zero = math.prod(-0.25 / (nu + i + 1) for i in range(j))
        expected = [float(mp.hyp0f1(nu + 1 + j, -q / 4)) for q in squared]
        np.testing.assert_allclose(found / at_zero, expected, atol=2e-13 if nu > 20 else 2e-14, rtol=0)


@pytest.mark.parametrize(("function", "nu"), [(matern, 0.05), (matern, 1.3), (matern, 20), (bessel, 0.3)])
def test_float32(function, nu):
    squared = np.r_[0, np.geomspace(1e-30, 1e6, 300)].astype(np.float32)
    single = jax.jit(functools.partial(function, nu))(squared)
    assert single.dtype == np.float32
    with float64():
        double = jax.jit(functools.partial(function, nu))(squared.astype(float))
    np.testing.assert_allclose(single, double, atol=3e-6)
