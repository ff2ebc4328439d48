import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

import kerndsl as kd
from kerndsl.models.fitting import driver, fit, plan_for
from kerndsl.models.fitting.scales import with_scales
from kerndsl.planner import Objective

OPTIONS = {"tol": None, "memory": None, "backend": "auto", "seed": 0}


def fitted(text, X, y, noise=None, mean=True, **options):
    """The fit, and its log likelihood."""
    kernel, points = kd.kernel(text).meet(X)
    y = np.reshape(y, (len(points), -1)).astype(float)
    design = np.ones((len(points), 1)) if mean else None
    result = fit(kernel, points, y, design, noise, **(OPTIONS | options))
    return result, result.plan.log_likelihood(y, design)


def sine(rows=150, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 20, rows))
    return x, np.sin(x) + noise * rng.normal(size=rows)


def rbf(x, scale, length):
    return scale * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2)


def profiled(covariance, y):
    """The log likelihood at the best constant mean, summed over the targets."""
    weights = np.linalg.solve(covariance, np.ones(len(y)))
    columns = np.reshape(y, (len(y), -1)).T
    return sum(multivariate_normal(cov=covariance).logpdf(c - weights @ c / weights.sum()) for c in columns)


def best_rbf(x, y, noise=None):
    def loss(z):
        diagonal = np.exp(z[2]) if noise is None else noise
        return -profiled(rbf(x, *np.exp(z[:2])) + diagonal * np.eye(len(x)), y)

    return -minimize(loss, [0, 0.5, -2], method="L-BFGS-B", bounds=[(-5, 5)] * 3).fun


def test_the_maximum_is_that_of_a_dense_optimiser():
    x, y = sine()
    seen = []
    result, value = fitted("RBF()", x, y, progress=lambda *event: seen.append(event))
    assert value == pytest.approx(best_rbf(x, y), abs=0.01)
    assert result.converged and not result.at_bounds
    assert kd.kernel(str(result.kernel)) == result.kernel
    assert seen[-1][1] == result.evaluations
    assert max(event[2] for event in seen) == pytest.approx(value, abs=1e-6)


def test_several_targets_and_a_fixed_noise_for_each_row():
    x, y = sine(60)
    y, noise = np.column_stack([y, 3 - y[::-1]]), np.linspace(0.05, 0.2, 60)
    result, value = fitted("RBF()", x, y, noise)
    assert value == pytest.approx(best_rbf(x, y, noise), abs=0.01)
    assert np.array_equal(result.noise, noise)


def test_the_expansion_matches_dense_formulas():
    x, y = sine()
    at = np.array([0.8, 1.3, 0.1])  # lengthscale, scale, noise
    plan = kd.compile("1.3 * RBF(0.8)", x, noise=0.1)
    assert list(plan.params.values()) == list(at)
    found = Objective(plan, y[:, None], np.ones((150, 1))).expand(at, at)
    gram = rbf(x, 1.3, 0.8)
    changes = [gram * ((x[:, None] - x) / 0.8) ** 2, gram, 0.1 * np.eye(150)]
    inverse = np.linalg.inv(gram + changes[2])
    projection = inverse - np.outer(inverse.sum(0), inverse.sum(0)) / inverse.sum()
    alpha = projection @ y
    moved = np.array([change @ alpha for change in changes])
    assert found.value == pytest.approx(profiled(gram + changes[2], y))
    assert found.gradient == pytest.approx(0.5 * (moved @ alpha - [np.sum(inverse * c) for c in changes]))
    assert found.information == pytest.approx(0.5 * moved @ projection @ moved.T)


@pytest.mark.parametrize("seed", range(4))
def test_the_period_is_found(seed):
    result, _ = fitted("Periodic()", *sine(seed=seed))
    assert result.kernel.params["Periodic.period"] == pytest.approx(2 * np.pi, rel=0.03)


def test_two_periods_beneath_a_trend():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 100, 250)
    y = (
        0.1 * t
        + np.abs(np.sin(np.pi * t / 7))
        + 0.4 * np.sin(2 * np.pi * t / 17)
        + 0.1 * rng.normal(size=250)
    )
    result, _ = fitted("Linear() + Periodic() + Periodic()", t, y)
    params = result.kernel.params
    assert sorted([params["Periodic.period"], params["Periodic_2.period"]]) == pytest.approx(
        [7, 17], rel=0.01
    )
    assert result.kernel.parameters["Linear.center"].value == pytest.approx(t.mean())


def test_a_changepoint_is_located():
    x, _ = sine()
    y = (x > 14) + 0.1 * np.random.default_rng(1).normal(size=150)
    assert fitted("After()", x, y)[0].kernel.params["After.location"] == pytest.approx(14, abs=0.3)


@pytest.mark.parametrize("text", ["RBF()", "Periodic()", "Linear() + Periodic() + Periodic()"])
def test_units_do_not_matter(text):
    x, y = sine(250 if "+" in text else 150)
    (plain, value), (scaled, other) = fitted(text, x, y), fitted(text, 1e6 * x + 1.7e9, 1e4 * y + 1e7)
    assert other + len(x) * np.log(1e4) == pytest.approx(value, abs=1e-3)
    assert scaled.noise == pytest.approx(1e8 * plain.noise, rel=1e-3)
    assert scaled.kernel(1e6 * x + 1.7e9) == pytest.approx(1e8 * plain.kernel(x), abs=1e5)


@pytest.mark.parametrize(("text", "x_unit", "y_unit"), [("RBF(1)", 1e6, 1), ("1 * RBF(1)", 1, 1e6)])
def test_written_values_far_from_the_data_do_not_trap_a_fit(text, x_unit, y_unit):
    x, y = sine()
    value = fitted(text, x_unit * x, y_unit * y)[1] + 150 * np.log(y_unit)
    assert value == pytest.approx(fitted("RBF()", x, y)[1], abs=0.01)


@pytest.mark.parametrize("y", [[7.0] * 5, [0.0] * 5, [3.0]])
def test_constant_targets_and_one_row(y):
    result, value = fitted("RBF()", np.arange(len(y)), y)
    posterior = result.plan.condition(y, np.ones(len(y)))
    assert np.isfinite(value)
    assert posterior.mean([0.5], design=[1]) == pytest.approx(y[0])
    assert 0 <= posterior.variance([0.5], design=[1])[0] < 1e-4


@pytest.mark.parametrize("f", [np.square, np.sin, lambda x: x])
def test_noise_free_points_reach_a_bound(f):
    x = np.linspace(0, 3, 5)
    result, value = fitted("RBF()", x, f(x))
    assert np.isfinite(value) and "noise" in result.at_bounds


def test_noise_free_points_keep_a_written_tolerance():
    x = np.linspace(0, 3, 5)
    result, value = fitted("RBF()", x, x**2, tol=1e-6)
    assert np.isfinite(value) and result.plan.tol == 1e-6 and result.noise < 1e-4


def test_a_singular_step_is_taken_again_shorter():
    x = np.linspace(0, 1, 25)
    result, value = fitted("RBF()", x, x**2, noise=0.0)
    assert value > profiled(rbf(x, 1, 0.05), x**2)
    between = result.plan.condition(x**2, np.ones(25)).mean([0.51], design=[1])
    assert between == pytest.approx(0.51**2, abs=1e-4)


def test_a_matrix_that_is_always_singular_is_named():
    with pytest.raises(kd.PlanError, match="singular"):
        fitted("RBF()", [0, 0, 1], [1, 2, 3], noise=0.0)


def test_bounds_and_fixed_values_hold():
    result, _ = fitted("RBF(bounded(0.2, 0.1, 0.3))", *sine())
    assert result.kernel.params["RBF.lengthscale"] == 0.3
    assert result.at_bounds == ("RBF.lengthscale",)
    result, _ = fitted("fixed(1) * RBF(fixed(2))", *sine(), noise=0.1)
    assert (str(result.kernel), result.noise, result.evaluations) == ("fixed(1) * RBF(fixed(2))", 0.1, 0)


@pytest.mark.parametrize(
    ("text", "scaled"),
    [
        ("RBF() + 2 * Linear() + 3", "1 * RBF() + 2 * Linear() + 3"),
        ("fixed(1) * RBF() + White()", "fixed(1) * RBF() + 1 * White()"),
        ("a = RBF() * Periodic(); a + Linear()", "a = 1 * RBF() * Periodic()\na + 1 * Linear()"),
        ("(RBF() + Linear())[0]", "(1 * RBF() + 1 * Linear())[0]"),
        ("a = RBF(); a + a * Linear()", "a = RBF()\n1 * a + 1 * a * Linear()"),
        ("exp(2 * RBF())", "1 * exp(2 * RBF())"),
    ],
)
def test_each_term_gets_a_scale(text, scaled):
    assert str(with_scales(kd.kernel(text))) == scaled


def test_a_center_stays_at_the_origin_under_hkd():
    x, y = sine(30)
    result, _ = fitted("hkd(Linear(), negate(), part=1)", x, y)
    assert result.kernel.parameters["Linear.center"].value == 0
    result.kernel.meet(x)


@pytest.mark.parametrize(
    ("text", "x", "reason"),
    [("RBF()", np.ones(20), "same in every row"), ("Periodic(1, fixed(1))", np.arange(20), "whole periods")],
)
def test_a_constant_term_is_warned_of(text, x, reason):
    with pytest.warns(UserWarning, match=f"constant on this data.*{reason}"):
        fitted(text, x, sine(20)[1])


def test_restarts_are_checked_and_never_lose():
    with pytest.raises(kd.DataError, match="restarts"):
        fitted("RBF()", *sine(), restarts=-1)
    assert fitted("RBF(1)", *sine(), restarts=3)[1] >= fitted("RBF(1)", *sine())[1] - 0.01


def test_new_values_and_data_compile_nothing(compilations):
    fitted("RBF()", *sine())
    compilations.clear()
    fitted("RBF()", *sine(145, seed=1))
    assert not compilations


def test_blocks_lead_to_the_maximum_of_the_whole(monkeypatch):
    x, y = sine(1200)
    direct = fitted("Matern32()", x, y)[1]
    monkeypatch.setattr(driver, "_DIRECT_ROWS", 0)
    stages = []
    assert fitted("Matern32()", x, y, progress=lambda stage, *_: stages.append(stage))[1] == pytest.approx(
        direct, abs=0.01
    )
    assert stages[0] == "blocks of rows" and 0 < stages.count("all rows") <= 6


def test_an_approximation_is_planned_again_as_the_lengthscale_falls():
    x, y = sine(150)
    result, value = fitted("RBF(4)", x, y, backend="icd", tol=1e-6)
    assert result.plan.backends == {"icd"}
    assert value == pytest.approx(best_rbf(x, y), abs=0.01)


def test_without_a_tolerance_the_rank_is_what_memory_allows():
    x, y = sine(3200)
    kernel, points = kd.kernel("Matern12(5)").meet(x)
    arguments, options = (kernel, points, y[:, None], None, 0.1), OPTIONS | {"memory": "20MB"}
    with pytest.raises(kd.PlanError):
        plan_for(*arguments, **(options | {"tol": 1e-6}))
    plan = plan_for(*arguments, **options)
    grid = np.linspace(1, 19, 50)
    assert plan.backends == {"nystrom"}
    assert np.abs(plan.condition(y).mean(grid) - np.sin(grid)).mean() < 0.1
    result, _ = fitted("Matern12()", x, y, memory="20MB")
    assert "nystrom" not in str(result.kernel) and "held-out" in result.notes[0]
    assert result.noise == pytest.approx(0.09, rel=0.15)
