"""Values from gaussx's notebook on kernel approximations, reproduced with `jax.random` in float64."""

import jax
import numpy as np
import pytest
from reference import Dense

import kerndsl as kd

pytestmark = pytest.mark.usefixtures("x64")


def normals(seed):
    return [
        np.asarray(jax.random.normal(key, (200,))) for key in jax.random.split(jax.random.PRNGKey(seed), 3)
    ]


@pytest.fixture
def x():
    key = jax.random.split(jax.random.PRNGKey(42))[0]
    return np.asarray(jax.random.uniform(key, (500,), minval=-4, maxval=4))


@pytest.mark.parametrize("backend", ["auto", "icd"])
def test_hsic(backend):
    a, b, c = normals(7)
    found = [kd.hsic(a, other, "RBF(1)", "RBF(1)", tol=1e-8, backend=backend) for other in (a + 0.3 * b, c)]
    assert found == pytest.approx([0.055927, 0.002026], abs=5e-7)


@pytest.mark.parametrize("backend", ["auto", "nystrom"])
@pytest.mark.parametrize(
    ("unbiased", "expected"), [(False, [0.148538, 0.004874]), (True, [0.144044, 0.000502])]
)
def test_mmd(backend, unbiased, expected):
    a, b, c = normals(13)
    found = [kd.mmd_squared(a, other, "RBF(1)", unbiased, tol=1e-8, backend=backend) for other in (b + 1, c)]
    assert found == pytest.approx(expected, abs=5e-7)


def test_nystrom_on_landmarks_with_condition_number_3e14(x):
    k = kd.kernel("nystrom(RBF(0.8), landmarks=Z)", Z=np.linspace(-4, 4, 30))
    assert np.linalg.norm(kd.compile(k, x).dense() - Dense("RBF(0.8)", x).K) < 1e-6


def test_given_fourier_features(x):
    p, q = jax.random.split(jax.random.PRNGKey(99))
    W, b = jax.random.normal(p, (500, 1)) / 0.8, jax.random.uniform(q, (500,), maxval=2 * np.pi)
    plan = kd.compile(kd.kernel("rff(RBF(0.8), frequencies=W, phases=b)", W=W, b=b), x)
    assert np.linalg.norm(plan.dense() - Dense("RBF(0.8)", x).K) == pytest.approx(24.3464, abs=5e-5)
    assert plan.factor() == pytest.approx(
        np.sqrt(2 / 500) * np.cos(x[:, None] @ np.asarray(W).T + b), abs=1e-13
    )
