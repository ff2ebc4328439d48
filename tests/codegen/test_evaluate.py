"""Real powers far out in the tails, and long sums."""

import jax
import mpmath as mp
import numpy as np
import pytest

import kerndsl as kd
from kerndsl.codegen import Covariance

X = np.array([0.0, 0.5, 3, 150, 170, 200, 700, 4000])


def matern(nu):
    def value(x, y):
        z = mp.sqrt(2 * nu) * abs(x - y)
        return mp.mpf(2) ** (1 - nu) / mp.gamma(nu) * z**nu * mp.besselk(nu, z) if z else 1

    return value


def sigmoid(z):
    return 1 / (1 + mp.exp(-z))


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("Matern32()", matern(1.5)),
        ("Matern(1, 0.8)", matern(0.8)),
        ("Matern(1, 40)", matern(40)),
        ("(3 * RBF(20) * Matern12(2)^2)[0]", lambda x, y: 3 * mp.exp(-((x - y) ** 2) / 800 - abs(x - y))),
        ("RationalQuadratic(1, 100)", lambda x, y: (1 + (x - y) ** 2 / 200) ** -100),
        ("PoweredExponential(2, 1.2)^0.5", lambda x, y: mp.exp(-((abs(x - y) / 2) ** 1.2) / 2)),
        ("GeneralizedCauchy(1, 2, 200)", lambda x, y: (1 + (x - y) ** 2 / 200) ** -100),
        ("Periodic(0.03, 7)", lambda x, y: mp.exp(-2 * (mp.sin(mp.pi * (x - y) / 7) / 0.03) ** 2)),
        ("OrnsteinUhlenbeck(1)", lambda x, y: mp.exp(-abs(x - y)) - mp.exp(-x - y)),
        ("Before(1, 1) * Brownian()", lambda x, y: sigmoid(1 - x) * sigmoid(1 - y) * min(x, y)),
        ("Rescaling(exp(-x) / (1 + x^2))", lambda x, y: mp.exp(-x - y) / (1 + x**2) / (1 + y**2)),
        ("normalize(exp(warp(Linear(), x / 20)))", lambda x, y: mp.exp(-((x - y) ** 2) / 800)),
        ("assume_psd((RBF(20) + RBF(20))^0.5)", lambda x, y: mp.sqrt(2 * mp.exp(-((x - y) ** 2) / 800))),
    ],
)
def test_a_small_power_of_a_value_that_underflows(expression, value):
    text = f"({expression})^0.01"
    k = kd.kernel(f"assume_psd({text})" if "assume" in text else text)
    expected = [[float(mp.mpf(value(mp.mpf(x), mp.mpf(y))) ** 0.01) for y in X] for x in X]
    assert k(X) == pytest.approx(np.array(expected), rel=1e-10, abs=1e-100)


@pytest.mark.usefixtures("x64")
def test_the_slope_of_a_real_power_is_right_at_zero_and_far_out():
    k, x = kd.kernel("Matern32(ell)^0.01", ell=1.0), np.array([0.0, 0, 2, 900])
    slope = jax.grad(lambda ell: kd.emit.gram(k)({"ell": ell}, x[:1], x).sum())(1.0)
    z = np.sqrt(3) * x
    assert slope == pytest.approx(np.sum(0.01 * np.exp(0.01 * (np.log1p(z) - z)) * z**2 / (1 + z)), rel=1e-10)


@pytest.mark.usefixtures("x64")
def test_the_program_of_a_long_sum_does_not_grow_with_its_terms():
    def lowered(count):
        k = kd.kernel(" + ".join(f"{i + 1} * RBF({1 + i / 10})" for i in range(count)))
        covariance = Covariance.of(k.tree, {key: p.value for key, p in k.parameters.items()})
        return k, len(jax.make_jaxpr(Covariance.tile)(covariance, X[None], X[None]).eqns)

    (_, few), (k, many) = lowered(10), lowered(200)
    assert many == few
    expected = sum((i + 1) * np.exp(-0.5 * ((X[:, None] - X) / (1 + i / 10)) ** 2) for i in range(200))
    assert k(X) == pytest.approx(expected, rel=1e-12, abs=1e-100)
