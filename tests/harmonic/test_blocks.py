"""Rows that are closed under the maps, or nearly, against dense NumPy."""

import itertools

import jax
import numpy as np
import pytest
import reference
from orbits import globe, normal, rotated, shuffled
from reference import Dense

import kerndsl as kd
from kerndsl.planner import Objective, record

GLOBAL = "hkd(sphere(Matern32(0.6)), shift(12, period=360, column=0))"
TURNING = "hkd(Matern52(0.8), rotate(6))"
GRID, WHEEL = shuffled(globe(12, 7)), shuffled(np.vstack([rotated(normal(11, 2), 6), [[0, 0]]]))
CUBE = np.array(list(itertools.product([-1.0, 0, 1], [-0.7, 0, 0.7], [-1.0, 0, 1])))
TORUS = np.array(list(itertools.product(np.arange(6) / 3 + 1e3, np.arange(4) * 0.75 - 9, [0, 0.4])))


def assert_exact(expression, X, noise, backends=("harmonic",), everything=True):
    y, new, design = normal(len(X), seed=2), X[:5] * 0.9 + 0.1, normal(len(X), 2, seed=3)
    plan, dense = kd.compile(expression, X, noise, tol=1e-9), Dense(expression, X, noise)
    assert plan.backends == set(backends)
    coefficients = np.linalg.solve(design.T @ dense.solve(design), design.T @ dense.solve(y))
    expected = dense.log_likelihood(y - design @ coefficients)
    assert plan.log_likelihood(y, design) == pytest.approx(expected, rel=1e-10)
    assert plan.runner.reports["log_likelihood"].decision.layout.names == set(backends)
    if not everything:
        return
    assert plan.solve(y) == pytest.approx(dense.solve(y), rel=1e-8, abs=1e-9)
    assert plan.matvec(y) == pytest.approx(dense.A @ y, abs=1e-10)
    posterior, (mean, covariance) = plan.condition(y), dense.posterior(y, new)
    assert posterior.mean(new) == pytest.approx(mean, abs=1e-9)
    assert posterior.covariance(new) == pytest.approx(covariance, abs=1e-9)
    assert posterior.leave_one_out()[1] == pytest.approx(1 / np.linalg.inv(dense.A).diagonal(), rel=1e-8)
    slopes = reference.log_gradient(lambda params: dense.at(params).log_likelihood(y), plan.params)
    found = Objective(plan, y)(plan.params).gradient
    assert reference.in_logs(found, plan.params) == pytest.approx(slopes, rel=1e-7, abs=1e-7)


def test_a_global_grid_with_invariant_terms_and_noise_by_latitude():
    assert_exact(f"2 * {GLOBAL} + 1 + RBF(40)[1] + 0.1 * White()", GRID, 0.1 + GRID[:, 1] ** 2 / 1e4)
    assert "7 real blocks of 7" in kd.compile(GLOBAL, GRID, 0.1).explain()


def test_complex_blocks_with_a_fixed_point_and_repeated_rows():
    assert_exact(TURNING, np.vstack([WHEEL, WHEEL, [[0, 0]]]), 0.1)


def test_missing_rows_uneven_noise_and_a_term_that_is_not_invariant():
    X = np.vstack([WHEEL[:60], WHEEL[:3]])
    noise = np.where(np.arange(len(X)) % 9 == 0, 0.5, 0.1)
    assert_exact(f"{TURNING} + 3 * Linear()[0]", X, noise, ("harmonic", "features"))


@pytest.mark.parametrize(
    ("expression", "X", "noise"),
    [
        ("hkd(Matern32(1), reflect(0), reflect(1), negate())", CUBE, 0),
        ("hkd(Matern32(1), permute([2, 1, 0]), reflect(1))", CUBE, 0.1),
        ("hkd(Matern32(1)[0, 1], rotate(4), negate()) * RBF(1)[2]", rotated(normal(9, 3), 4), 0.1),
        ("hkd(Periodic(1, fixed([2, 3])), shift(6, 2), shift(4, 3, column=1))[0, 1] * RBF(1)[2]", TORUS, 0.1),
        (
            "hkd(Matern32(1), rotate(5))[2, 0]",
            np.column_stack([rotated(normal(8, 2), 5), normal(40)])[:, [1, 2, 0]],
            0.1,
        ),
        ("hkd(Matern32(1), pca(2))", CUBE * [3, 2, 1] @ np.linalg.qr(normal(3, 3))[0] + 5, 0.1),
        ("sphere(hkd(Matern32(0.6), rotate(12), reflect(2)))", GRID, 0.1),
        (GLOBAL, np.vstack([GRID[:70], GRID[:9] + np.array([360, 0]), [[0, 90]]]), 0.1),
        ("hkd(Periodic(0.01, fixed(1)), shift(1250, 1))", np.arange(1250)[:, None] / 1250 + 7, 0.1),
        ("hkd(Matern12(1), rotate(3))", rotated(normal(170, 2), 3), 0.1),
    ],
)
def test_each_kind_of_group(expression, X, noise):
    assert_exact(expression, shuffled(X), noise, everything=False)


def test_iteration_answers_when_the_schur_complement_does_not_fit():
    expression, X = (
        "hkd(sphere(Matern32(0.3)), shift(120, period=360)) + Linear()[0] / 1e4",
        shuffled(globe(120, 20), 0.6),
    )
    y, noise, new = normal(len(X)), np.random.default_rng(0).uniform(0.05, 0.2, len(X)), globe(3, 2)
    plan, dense = (
        kd.compile(expression, X, noise, memory="4MB", backend="harmonic"),
        Dense(expression, X, noise),
    )
    assert np.linalg.norm(dense.A @ plan.solve(y) - y) <= 1e-6 * np.linalg.norm(y)
    assert "preconditioned iteration" in plan.explain("solve")
    posterior, (mean, covariance) = plan.condition(y), dense.posterior(y, new)
    assert posterior.mean(new) == pytest.approx(mean, abs=1e-4)
    assert posterior.covariance(new) == pytest.approx(covariance, abs=1e-6)
    with pytest.raises(kd.PlanError, match="nothing answers logdet"):
        plan.logdet()


def test_rounded_coordinates_are_snapped_unless_the_kernel_would_notice():
    expression, X = "hkd(sphere(Matern32(0.6)), shift(7, period=360))", globe(7, 5)
    plan = kd.compile(expression, X.round(4), 0.1)
    assert "the largest move is 4.3e-05" in plan.explain()
    assert plan.logdet() == pytest.approx(Dense(expression, X, 0.1).logdet(), rel=1e-12)
    assert kd.compile(expression, X + 1e-2 * normal(*X.shape), 0.1).backends == {"exact"}
    x = np.array([0.0, 1, 1e9, 1e9 + 1])
    plan = kd.compile("hkd(RBF(1), negate())", np.append(x, -x[1:]), 0.1)
    assert "snapped" not in plan.explain()
    assert plan.logdet() == pytest.approx(Dense("RBF(1)", plan.points, 0.1).logdet(), rel=1e-12)


def test_a_singular_matrix_is_an_error():
    with pytest.raises(kd.PlanError, match="singular"):
        kd.compile(TURNING, np.vstack([WHEEL, WHEEL])).logdet()
    with pytest.raises(kd.PlanError, match="no term"):
        kd.compile("RBF(1)", WHEEL, 0.1, backend="harmonic").logdet()


@pytest.mark.usefixtures("x64")
def test_emitted_functions_hold_at_other_values():
    y, plan = normal(len(GRID)), kd.compile(GLOBAL, GRID, 0.1)
    dense, moved = Dense(GLOBAL, GRID, 0.1), {key: 1.7 * value for key, value in plan.params.items()}
    found = jax.grad(lambda params: kd.emit.solve(plan)(params, y) @ y)(moved)
    expected = reference.log_gradient(lambda params: dense.at(params).solve(y) @ y, moved)
    assert reference.in_logs(found, moved) == pytest.approx(expected, rel=1e-7)
    # One noise a row may move in any way, and so may a White that is not invariant.
    uneven = {"noise": np.linspace(0.1, 1, len(GRID))}
    f = kd.emit.log_likelihood(kd.compile(GLOBAL, GRID, np.full(len(GRID), 0.1)))
    assert f(uneven, y) == pytest.approx(dense.at(uneven).log_likelihood(y), rel=1e-10)
    boxed = kd.emit.log_likelihood(kd.compile(GLOBAL, GRID, np.full(len(GRID), 0.1)), ranges={})
    assert boxed({}, y) == pytest.approx(dense.log_likelihood(y), rel=1e-10)
    assert np.isnan(boxed(uneven, y))
    k = kd.kernel(f"{GLOBAL} + White() * Rescaling(exp(a * x[0]))", a=0.0)
    value = Objective(kd.compile(k, GRID, 0.1), y).value({"a": 0.01})
    assert value == pytest.approx(Dense(k, GRID, 0.1).at({"a": 0.01}).log_likelihood(y), rel=1e-10)


def test_a_choice_is_restored_from_its_arrays():
    y, plan = normal(len(WHEEL)), kd.compile(TURNING, WHEEL, 0.1)
    posterior = plan.condition(y)
    restored = record.restore(record.record(plan, posterior.system.decision), "predict", None)
    assert np.array_equal(record.condition(*restored, y, None).mean(WHEEL), posterior.mean(WHEEL))
