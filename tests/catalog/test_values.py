"""Values of the base kernels against scikit-learn, SciPy, mpmath and their definitions as integrals."""

import functools

import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as sk

from kerndsl.catalog import CATALOG
from kerndsl.numerics import float64

X = np.random.default_rng(0).uniform(0.05, 0.95, (7, 2))
T = X[:, :1]
SCALES = np.array([0.3, 0.8])
R, LAG = cdist(X / SCALES, X / SCALES), T - T.T
EARLY = np.minimum(T, T.T)


@pytest.fixture(autouse=True)
def _float64():
    with float64():
        yield


def function(name, **arguments):
    entry = CATALOG[name]
    return functools.partial(entry.value, **{a.name: a.default for a in entry.arguments} | arguments)


def gram(name, rows, **arguments):
    x = np.array(rows, float).reshape(len(rows), -1).T
    return np.asarray(jax.jit(function(name, **arguments))(x[:, :, None], x[:, None, :]))


def mixed_derivative(k):
    return jax.jit(lambda x, y: jax.jacfwd(jax.grad(k), 1)(x, y)[0, 0])


@pytest.mark.parametrize(
    ("name", "rows", "arguments", "expected"),
    [
        ("RBF", X, {"lengthscale": SCALES}, sk.RBF(SCALES)(X)),
        ("Matern12", X, {"lengthscale": SCALES}, sk.Matern(SCALES, nu=0.5)(X)),
        ("Matern32", X, {"lengthscale": SCALES}, sk.Matern(SCALES, nu=1.5)(X)),
        ("Matern52", X, {"lengthscale": SCALES}, sk.Matern(SCALES, nu=2.5)(X)),
        ("Matern", X, {"lengthscale": SCALES, "nu": 1.7}, sk.Matern(SCALES, nu=1.7)(X)),
        ("RationalQuadratic", X, {"lengthscale": 0.4, "alpha": 0.7}, sk.RationalQuadratic(0.4, 0.7)(X)),
        ("Periodic", T, {"lengthscale": 0.7, "period": 0.3}, sk.ExpSineSquared(0.7, 0.3)(T)),
        ("Cosine", T, {"period": 0.3}, np.cos(2 * np.pi * LAG / 0.3)),
        ("Linear", X, {}, sk.DotProduct(0)(X)),
        ("Polynomial", X, {"degree": 3, "offset": 4.0}, (sk.DotProduct(2) ** 3)(X)),
        ("PoweredExponential", X, {"lengthscale": SCALES, "power": 0.6}, np.exp(-(R**0.6))),
        ("GeneralizedCauchy", X, {"lengthscale": SCALES, "alpha": 1.5, "beta": 3.0}, (1 + R**1.5 / 3) ** -2),
        ("Sinc", X, {"lengthscale": SCALES}, np.sinc(R)),
        ("Bessel", X, {"lengthscale": SCALES / 40}, special.j0(40 * R)),
        ("SpectralMixture", T, {"period": 0.3}, sk.RBF()(T) * np.cos(2 * np.pi * LAG / 0.3)),
        ("Brownian", T, {}, EARLY),
        ("BrownianBridge", T, {}, EARLY - T * T.T),
        ("FractionalBrownian", T, {"hurst": 0.5}, EARLY),
        ("FractionalBrownian", T, {"hurst": 0.2}, (T**0.4 + T.T**0.4 - np.abs(LAG) ** 0.4) / 2),
        ("OrnsteinUhlenbeck", T, {"lengthscale": 0.5}, np.exp(-2 * np.abs(LAG)) - np.exp(-2 * (T + T.T))),
        (
            "After",
            T,
            {"location": 0.5, "width": 0.1},
            special.expit(10 * T - 5) * special.expit(10 * T.T - 5),
        ),
        (
            "Before",
            T,
            {"location": 0.5, "width": 0.1},
            special.expit(5 - 10 * T) * special.expit(5 - 10 * T.T),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_closed_forms(name, rows, arguments, expected):
    assert_allclose(gram(name, rows, **arguments), expected, atol=1e-13, rtol=1e-13)


@pytest.mark.parametrize(
    ("name", "arguments", "variance"),
    [
        ("RBF", {}, 1),
        ("Matern32", {}, 3),
        ("Matern52", {}, 5 / 3),
        ("Matern", {"nu": 1.25}, 5),
        ("RationalQuadratic", {}, 1),
        ("Wendland", {}, 20),
        ("Sinc", {}, np.pi**2 / 3),
        ("Bessel", {}, 0.5),
        ("SHO", {"quality": 0.5}, 4 * np.pi**2),
        ("SHO", {"quality": 0.1}, 4 * np.pi**2),
    ],
)
def test_derivatives_at_zero_distance(name, arguments, variance):
    k, x = function(name, **arguments), np.array([0.7])
    assert jax.jit(jax.grad(k))(x, x)[0] == pytest.approx(0, abs=1e-14)
    assert mixed_derivative(k)(x, x) == pytest.approx(variance, rel=1e-13)


@pytest.mark.parametrize(
    ("name", "arguments", "variance"), [("Matern52", {}, 25), ("Matern", {"nu": 3}, 13.5)]
)
def test_fourth_derivative_at_zero_distance(name, arguments, variance):
    k, x = function(name, **arguments), np.array([0.7])
    assert mixed_derivative(mixed_derivative(k))(x, x) == pytest.approx(variance, rel=1e-13)


def test_integrated_brownian_motion_has_brownian_motion_as_its_derivative():
    slope = mixed_derivative(function("IntegratedBrownian"))
    assert_allclose([[slope(a, b) for a in T] for b in T], EARLY, rtol=1e-14)
    assert_allclose(gram("IntegratedBrownian", [0, 1, 2]), [[0, 0, 0], [0, 1 / 3, 5 / 6], [0, 5 / 6, 8 / 3]])


@pytest.mark.parametrize("smoothness", [1, 2, 3])
def test_wendland_is_its_integral(smoothness):
    m = 5 // 2 + smoothness + 1

    def integral(r):
        return integrate.fixed_quad(
            lambda u: u * (u * u - r * r) ** (smoothness - 1) * (1 - u) ** m, r, 1, n=10
        )[0]

    r = [0, 0.1, 0.5, 0.9, 1, 3]
    expected = [integral(min(one, 1)) / integral(0) for one in r]
    assert_allclose(gram("Wendland", r, smoothness=smoothness, dimension=5)[0], expected, atol=1e-14)


def test_oscillator_solves_its_equation_across_critical_damping():
    k = jax.jit(jax.vmap(jax.value_and_grad(lambda q, x: function("SHO")(x, 0 * x, quality=q)), (None, 0)))
    lags = np.r_[0, np.geomspace(1e-4, 30, 25)]
    for quality in [0.01, 0.3, 0.4999, 0.5 - 1e-9, 0.5, 0.5 + 1e-15, 0.5 + 1e-6, 0.51, 2.0, 100.0]:
        drift, change = np.array([[0, 1], [-1, -1 / quality]]), np.array([[0, 0], [0, quality**-2]])
        exact = np.array([linalg.expm_frechet(drift * t, change * t) for t in 2 * np.pi * lags])[:, :, 0, 0]
        assert_allclose(np.transpose(k(quality, lags[:, None])), exact, atol=1e-12, rtol=1e-10)


def test_gibbs_is_the_overlap_of_gaussian_bumps():
    lengths = 0.2 + T[:, 0]
    grid = np.linspace(-10, 10, 801)
    bumps = np.exp(-((grid - X[:, :, None]) ** 2) / lengths[:, None, None] ** 2)
    bumps /= np.linalg.norm(bumps, axis=2, keepdims=True)
    overlap = np.einsum("icg,jcg->ijc", bumps, bumps).prod(axis=2)
    assert_allclose(gram("Gibbs", np.c_[X, lengths / 2], scale=2.0), overlap, atol=1e-13)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_arc_cosine_is_the_mean_over_hidden_units(order):
    v = np.c_[T * np.sqrt(9.0), np.full(len(T), np.sqrt(0.4))]
    norms, angles = np.linalg.norm(v, axis=1), np.arctan2(*v.T)

    def mean(a, b):  # over the direction of the weights; their length contributes 2^order order!
        both_active = max(a, b) - np.pi / 2, min(a, b) + np.pi / 2
        return integrate.fixed_quad(lambda w: (np.cos(w - a) * np.cos(w - b)) ** order, *both_active, n=30)[0]

    expected = np.array([[mean(a, b) for a in angles] for b in angles]) * np.outer(norms, norms) ** order
    found = gram("ArcCosine", T, order=order, weight_variance=9.0, bias_variance=0.4)
    assert_allclose(found, expected * (1, 2, 8)[order] / np.pi, rtol=1e-13)


def test_arc_cosine_resolves_a_tiny_angle():
    assert 1 - gram("ArcCosine", [0, 1e-9], order=0)[0, 1] == pytest.approx(1e-9 / np.pi, rel=1e-6)


def test_neural_network_is_the_mean_over_hidden_units():
    nodes, weights = special.roots_hermitenorm(80)
    units = special.erf(np.sqrt(0.7) * T[:, :, None] * nodes[:, None] + np.sqrt(0.4) * nodes)
    expected = np.einsum("iab,jab,a,b->ij", units, units, weights, weights) / (2 * np.pi)
    assert_allclose(gram("NeuralNetwork", T, weight_variance=0.7, bias_variance=0.4), expected, atol=1e-12)


@mp.workdps(50)
def test_neural_network_of_huge_inputs():
    squared = 2 * (mp.mpf(1e9) ** 2 + 1)
    expected = float(1 - 2 / mp.pi * mp.asin(squared / (1 + squared)))
    assert 1 - gram("NeuralNetwork", [1e9])[0, 0] == pytest.approx(expected, rel=1e-6)


def test_coregional_indexes_its_matrix_and_keeps_unseen_labels_apart():
    loadings, specific = X[:3] - 0.5, T[:3, 0]
    matrix = loadings @ loadings.T + np.diag(specific)
    found = gram(
        "Coregional", [2, 0, 2, 3, 3, 4, -1, 0.5], levels=3, rank=2, loadings=loadings, specific=specific
    )
    unseen = np.trace(matrix) / 3 * linalg.block_diag(np.ones((2, 2)), np.eye(3))
    assert_allclose(found, linalg.block_diag(matrix[np.ix_([2, 0, 2], [2, 0, 2])], unseen), atol=1e-15)


def test_coregional_starts_independent_and_off_the_saddle():
    start = {a.name: a.array(levels=4, rank=1) for a in CATALOG["Coregional"].arguments if a.array}
    assert_allclose(gram("Coregional", range(4), levels=4, **start), np.eye(4), atol=1e-15)
    k, codes = function("Coregional", levels=4, **start), np.arange(4.0)[None]
    slope = jax.jit(jax.grad(lambda w: k(codes[:, :, None], codes[:, None], loadings=w).sum()))(
        start["loadings"]
    )
    assert np.all(np.asarray(slope) > 1)
