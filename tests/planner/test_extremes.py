"""Inputs at the edge of float64: large terms beside small ones, and parameters on their boundaries."""

import pickle

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
import reference
from reference import Dense

import kerndsl as kd
from kerndsl.planner import Objective

YEARS = np.linspace(2010, 2020, 24)


def precise(formula, x, y, noise, new):
    """The logdet, the log likelihood, and the posterior mean and variance at one point, to 60 digits."""
    with mpmath.workdps(60):
        x, new = list(map(mpmath.mpf, x)), mpmath.mpf(new)
        A = mpmath.matrix([[formula(a, b) for b in x] for a in x]) + noise * mpmath.eye(len(x))
        inverse, y, cross = A**-1, mpmath.matrix(y), mpmath.matrix([formula(a, new) for a in x])
        logdet = mpmath.log(mpmath.det(A))
        likelihood = -((y.T * inverse * y)[0] + logdet + len(x) * mpmath.log(2 * mpmath.pi)) / 2
        variance = formula(new, new) - (cross.T * inverse * cross)[0]
        return tuple(map(float, (logdet, likelihood, (cross.T * inverse * y)[0], variance)))


@pytest.mark.parametrize(
    ("expression", "formula", "x"),
    [
        ("Polynomial(2) + RBF(3)", lambda a, b: (a * b + 1) ** 2 + mpmath.exp(-((a - b) ** 2) / 18), YEARS),
        ("Linear() + Matern12(2)", lambda a, b: a * b + mpmath.exp(-abs(a - b) / 2), YEARS + 1.7e9),
    ],
)
def test_large_features_do_not_round_the_other_terms_away(expression, formula, x):
    y = np.sin(YEARS)
    plan = kd.compile(expression, x, noise=0.1)
    posterior, new = plan.condition(y), [x[-1] + 1]
    found = plan.logdet(), plan.log_likelihood(y), posterior.mean(new)[0], posterior.variance(new)[0]
    assert found == pytest.approx(precise(formula, x, y, 0.1, new[0]), abs=1e-5)
    assert plan.backends == {"exact", "features"}
    objective = Objective(plan, y)
    expected = reference.log_gradient(objective.value, plan.params, step=0.02)
    assert reference.in_logs(objective(plan.params).gradient, plan.params) == pytest.approx(
        expected, abs=1e-4
    )


def test_a_logdet_that_rounding_has_spoiled_is_refused():
    with pytest.raises(kd.PlanError, match="within reach"):
        kd.compile("Linear() * RBF(30)", 1e6 + YEARS, noise=0.1).logdet()


@pytest.mark.parametrize("expression", ["2 * (Linear() + White())", "(2 * Linear() + 2 * White())[0] * 1"])
def test_white_survives_beside_a_huge_variance(expression):
    t = 1.7e9 + 3600 * np.arange(100)
    assert kd.compile(expression, t, noise=0.01).logdet() == pytest.approx(
        100 * np.log(2.01) + np.log1p(2 * t @ t / 2.01)
    )


@pytest.mark.parametrize("expression", ["Periodic(1, 1.1)", "Cosine(0.1)"])
def test_the_gradient_in_a_period_that_divides_the_inputs(expression):
    x = np.linspace(0, 10, 101)
    plan, dense, y = kd.compile(expression, x, noise=0.1), Dense(expression, x, 0.1), np.sin(5.5 * x)
    expected = reference.log_gradient(
        lambda params: dense.at(params).log_likelihood(y), plan.params, step=1e-6
    )
    found = reference.in_logs(Objective(plan, y)(plan.params).gradient, plan.params)
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("expression", ["Polynomial(2, z)", "Constant(z) + Linear()", "z * Linear() + 1"])
def test_the_gradient_of_features_at_a_variance_of_zero(expression):
    x, k = np.linspace(0, 1, 20), kd.kernel(expression, z=0.0)
    plan, dense = kd.compile(k, x, noise=0.1), Dense(k, x, 0.1)
    slope = (dense.at({"z": 1e-9}).log_likelihood(x) - dense.log_likelihood(x)) / 1e-9
    assert plan.backends == {"features"}
    assert Objective(plan, x)(plan.params).gradient["z"] == pytest.approx(slope, rel=1e-4)


def test_clusters_are_asked_for_until_a_lone_row_is_among_them():
    x = np.append(np.tile(np.arange(10.0), 600), 50)
    assert kd.compile('nystrom(RBF(1), landmarks="kmeans")', x, noise=0.1).rank == 11


def test_a_tiny_right_hand_side():
    x, b = np.linspace(0, 1, 200), np.random.default_rng(0).normal(size=200)
    solution = kd.compile("icd(RBF(0.1))", x, 0.1, tol=1e-9).solve(1e-170 * b) * 1e170
    assert np.linalg.norm(Dense("RBF(0.1)", x, 0.1).A @ solution - b) <= 1e-9 * np.linalg.norm(b)


def test_a_plan_with_no_noise_describes_its_factor():
    plan = kd.compile("nystrom(RBF(1), rank=50)", np.tile([0.0, 1, 2], 100))
    assert plan.rank == 3 and plan.backends == {"nystrom"} and plan.explain().startswith("factor")
    assert pickle.loads(pickle.dumps(plan)).factor() == pytest.approx(plan.factor())
    assert kd.compile("White()", [1, 2, 3]).factor() == pytest.approx(np.eye(3))


@pytest.mark.usefixtures("x64")
def test_emitted_functions_match_frames_by_name_and_check_what_they_can():
    frame = pd.DataFrame({"a": [0.0, 1, 3], "b": [5.0, 5, 5], "label": list("xyx")})
    k = kd.kernel("RBF(1)[a] * Categorical()[label]")
    for kernel in (k, k.bind(frame)):
        assert np.asarray(kd.emit.gram(kernel)({}, frame[["label", "b", "a"]])) == pytest.approx(k(frame))
    fixed = np.arange(3.0)
    assert jax.jit(lambda ell: kd.emit.gram("RBF(1)")({"RBF.lengthscale": ell}, fixed))(2.0)[
        0, 2
    ] == pytest.approx(np.exp(-0.5))
    for call in (
        lambda: kd.emit.gram("Brownian()")({}, np.array([-1.0, 1])),
        lambda: kd.emit.gram("RBF(1)")({"RBF.lengthscale": None}, fixed),
        lambda: kd.emit.hsic(k, k)(None, frame, frame),
        lambda: kd.compile(kd.kernel("nystrom(Brownian(), landmarks=Z)", Z=[-1.0, 2]), fixed).factor(),
    ):
        with pytest.raises(kd.DataError):
            call()
