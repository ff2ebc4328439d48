"""Every backend against the dense oracle, on generated expressions and data."""

import jax
import numpy as np
import pytest
import reference
from expressions import composed, finite, problems, rough, smooth
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import Dense

import kerndsl as kd
from kerndsl.planner import Objective


def assert_gradient(plan, dense, y):
    found = Objective(plan, y)(plan.params)
    assert found.value == pytest.approx(plan.log_likelihood(y), abs=plan.tol * len(y) * 100)
    expected = reference.log_gradient(lambda params: dense.at(params).log_likelihood(y), plan.params)
    assert reference.in_logs(found.gradient, plan.params) == pytest.approx(expected, abs=1e-5 * len(y))


@pytest.mark.parametrize(
    ("backend", "leaves", "rows"),
    [
        ("exact", smooth | rough | finite, [70, 300]),
        ("icd", smooth | finite, [150, 300]),
        ("nystrom", smooth | rough, [150, 300]),
        ("features", finite, [300]),
    ],
    ids=["exact", "icd", "nystrom", "features"],
)
@settings(max_examples=5)
@given(data=st.data())
def test_answers_and_gradients_keep_their_promises(backend, leaves, rows, data):
    expression, (X, y, noise, new) = data.draw(composed(leaves)), data.draw(problems(rows))
    plan, dense = kd.compile(expression, X, noise, tol=1e-8, backend=backend), Dense(expression, X, noise)
    assert_gradient(plan, dense, y)
    reference.assert_inverse_promises(plan, dense, y)
    reference.assert_prediction_promise(plan, dense, y, new)
    reference.assert_kernel_promises(plan, dense, y)
    assert plan.backends == {backend}


@settings(max_examples=5)
@given(composed(smooth | rough), problems([120]))
def test_random_features_approximate_the_kernel_and_solve_their_own_matrix(expression, problem):
    X, y, noise, _ = problem
    expression = expression.removesuffix(" + 0.05 * White()")
    plan, dense = kd.compile(f"rff({expression}, features=8000)", X, noise), Dense(expression, X, noise)
    approximation = plan.dense()
    assert np.sqrt(np.mean((approximation - dense.K) ** 2)) <= 3 * dense.K.max() / np.sqrt(8000)
    assert plan.log_likelihood(y) == pytest.approx(
        reference.gaussian_log_likelihood(approximation + dense.A - dense.K, y), rel=1e-9
    )
    assert abs(plan.log_likelihood(y) - dense.log_likelihood(y)) <= plan.error * (len(y) + y @ dense.solve(y))
    objective = Objective(plan, y)
    expected = reference.log_gradient(objective.value, plan.params, step=1e-6)
    found = reference.in_logs(objective(plan.params).gradient, plan.params)
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-5 * len(y))


@settings(max_examples=4)
@given(composed(smooth, stationary=True), problems([300]))
def test_random_features_are_sized_to_a_loose_tolerance(expression, problem):
    X, y, noise, _ = problem
    plan, dense = kd.compile(expression, X, noise, tol=0.05, backend="rff"), Dense(expression, X, noise)
    assert abs(plan.logdet() - dense.logdet()) <= 0.05 * len(y)
    assert abs(plan.log_likelihood(y) - dense.log_likelihood(y)) <= 0.05 * (len(y) + y @ dense.solve(y))
    assert plan.backends == {"rff"}


@pytest.mark.parametrize(
    "kernel", ["RationalQuadratic(0.8, 2)", "Periodic(0.9, 1.5)", "RBF(0.6) + 0.5 * Matern32(2)"]
)
@pytest.mark.usefixtures("x64")
def test_frozen_frequencies_follow_the_parameters(kernel):
    X, v = np.linspace(0, 2, 60), np.ones(60)
    plan = kd.compile(f"rff({kernel}, features=20000)", X)
    moved = {key: 1.2 * value for key, value in plan.params.items()}
    expected = Dense(plan.kernel, X).at(moved).A @ v
    assert np.abs(kd.emit.matvec(plan)(moved, v) - expected).max() < 0.01 * expected.max()
    assert np.abs(plan.matvec(v) - expected).max() > 0.04 * expected.max()


@pytest.mark.parametrize("landmarks", ["rpcholesky", "rls", "rls-accelerated", "uniform", "kmeans"])
def test_each_way_to_choose_landmarks(landmarks):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 2)), rng.normal(size=400)
    expression = f'nystrom(RBF(1.5), landmarks="{landmarks}")'
    plan, dense = kd.compile(expression, X, 0.1, tol=1e-3), Dense("RBF(1.5)", X, 0.1)
    reference.assert_inverse_promises(plan, dense, y)
    assert plan.rank < 300

    repeated = np.tile([0.0, 1, 2], 100)
    plan = kd.compile(f'nystrom(RBF(1), rank=50, landmarks="{landmarks}")', repeated, 0.1)
    assert plan.rank == 3
    assert plan.logdet() == pytest.approx(Dense("RBF(1)", repeated, 0.1).logdet(), rel=1e-10)


def test_leverage_scores_and_random_pivots_find_small_clusters():
    rng = np.random.default_rng(1)
    X = np.vstack([0.2 * rng.normal(size=(1900, 2)), np.repeat(rng.uniform(-40, 40, (20, 2)), 5, axis=0)])

    def error(landmarks):
        U = kd.compile(f'nystrom(RBF(1), rank=96, landmarks="{landmarks}")', X).factor()
        return len(X) - np.sum(U**2)

    assert max(map(error, ["rpcholesky", "rls"])) < error("uniform") / 5


@pytest.mark.usefixtures("x64")
def test_given_landmarks_lie_in_the_columns_that_the_pin_sees():
    rng = np.random.default_rng(2)
    X, y, Z = rng.normal(size=(700, 2)), rng.normal(size=700), np.linspace(-2, 2, 5)[:, None]
    k = kd.kernel("s * Rescaling(1 + x[0]^2) * nystrom(Matern32(ell), landmarks=Z)[1]", s=2.0, ell=0.7, Z=Z)

    def matrix(params):
        inner = Dense(f"Matern32({float(params['ell'])!r})", Z)
        cross = (1 + X[:, :1] ** 2) * inner.gram(X[:, 1:], Z)
        return params["s"] * cross @ inner.solve(cross.T) + params["noise"] * np.eye(700)

    plan = kd.compile(k, X, noise=0.2)
    assert plan.solve(y) == pytest.approx(np.linalg.solve(matrix(plan.params), y), abs=1e-9)
    for name, dense in [
        ("log_likelihood", lambda params: reference.gaussian_log_likelihood(matrix(params), y)),
        ("solve", lambda params: np.linalg.solve(matrix(params), y) @ X[:, 0]),
        ("matvec", lambda params: matrix(params) @ y @ X[:, 0]),
    ]:
        f = getattr(kd.emit, name)(plan)
        weights = 1.0 if name == "log_likelihood" else X[:, 0]
        found = jax.grad(lambda params, f=f, weights=weights: (f(params, y) * weights).sum())
        expected = reference.log_gradient(dense, plan.params)
        assert reference.in_logs(found(plan.params), plan.params) == pytest.approx(
            expected, rel=1e-6, abs=1e-7
        )


def test_backends_mix_in_one_plan():
    rng = np.random.default_rng(3)
    X, y = rng.uniform(size=(500, 2)), rng.normal(size=500)
    plan = kd.compile("exact(Matern12(0.3)) + icd(2 * RBF(0.5)) + nystrom(RBF(0.2)[0])", X, 0.1, tol=1e-8)
    dense = Dense(plan.kernel, X, 0.1)
    assert_gradient(plan, dense, y)
    reference.assert_inverse_promises(plan, dense, y)
    reference.assert_kernel_promises(plan, dense, y)
    assert plan.backends == {"exact", "icd", "nystrom"}
