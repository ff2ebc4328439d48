"""Faults that users of kernel libraries have met."""

import subprocess
import sys

import jax
import numpy as np
import pytest
import reference
from reference import Dense

import kerndsl as kd
from kerndsl.planner import Objective

BACKENDS = ["exact", "icd", "nystrom"]
rng = np.random.default_rng(0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_large_offsets_with_jax_left_in_float32(backend):
    assert not jax.config.jax_enable_x64
    K = kd.compile("RBF(1)", [0, 1, 1e9, 1e9 + 1], backend=backend).dense()
    assert [K[0, 1], K[2, 3]] == pytest.approx([0.606531] * 2, abs=1e-6)
    K = kd.compile("RBF(10)", 1.7e9 + np.arange(60), tol=1e-9, backend=backend).dense()
    assert K.dtype == np.float64 and K[0, 10] == pytest.approx(0.606531, abs=1e-6)
    assert not jax.config.jax_enable_x64


def test_random_features_at_a_large_offset():
    near, far = (
        kd.compile("rff(RBF(10), features=64)", offset + np.arange(60.0)).dense() for offset in (0, 1.7e15)
    )
    assert far == pytest.approx(near, abs=1e-12)


def test_many_columns_far_from_the_origin():
    X = rng.normal(size=(80, 40))
    X[40:] += 1e8
    for points in (X, X[40:]):
        assert kd.compile("Matern32(6)", points).dense() == pytest.approx(
            Dense("Matern32(6)", points).K, abs=1e-12
        )


@pytest.mark.parametrize("pin", ["{}", "icd({})", "nystrom({}, rank=4)", "rff({}, features=8)"])
def test_gradients_are_finite_at_repeated_rows(pin):
    plan = kd.compile(pin.format("Matern12(1) + Matern32(1) + Matern52(1)"), [0, 0, 1, 1, 2.0], noise=0.1)
    gradient = Objective(plan, np.arange(5.0))(plan.params).gradient
    assert all(np.isfinite(slope) and slope != 0 for slope in gradient.values())


@pytest.mark.parametrize("backend", BACKENDS)
def test_white_is_by_row_and_counts_as_noise(backend):
    posterior = kd.compile("RBF() + 0.5 * White()", [0, 0], noise=0, backend=backend).condition([1, 3])
    assert posterior.mean([0]) == pytest.approx([1.6])
    assert posterior.variance([0]) == pytest.approx([0.2])
    assert posterior.variance([0], include_white=True) == pytest.approx([0.7])


def test_white_alone_needs_no_matrix():
    assert kd.compile("2 * White()", np.zeros(300_000), noise=1).logdet() == pytest.approx(
        300_000 * np.log(3)
    )


def test_y_as_a_column():
    value = kd.compile("RBF()", [0, 1], noise=0.1).log_likelihood([[1], [2]])
    assert isinstance(value, float) and value == pytest.approx(-3.577043, abs=1e-6)


def test_one_row():
    plan = kd.compile("3 * RBF()", [5.0], noise=1)
    assert plan.solve([2.0]) == pytest.approx([0.5])
    assert plan.eigh(1)[0] == pytest.approx([3])


def test_no_stale_state():
    X, y, noise = np.linspace(0, 1, 20), np.ones(20), np.full(20, 0.1)
    expected = Dense("RBF(0.3)", X, 0.1).log_likelihood(y)
    plan = kd.compile("RBF(0.3)", X, noise)
    X *= 5
    noise *= 5
    plan.params["noise"][:] = 7
    plan.kernel.with_params({"RBF.lengthscale": 9})
    plan.solve(y)[:] = 0
    assert plan.log_likelihood(y) == pytest.approx(expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_prediction_does_not_depend_on_its_batch(backend):
    X = np.linspace(0, 1, 100)
    posterior = kd.compile("RBF(0.2)", X, 0.01, backend=backend).condition(np.sin(X))
    for others in (rng.uniform(size=999), [1e12]):
        batch = np.append(0.37, others)
        assert posterior.mean(batch)[0] == pytest.approx(posterior.mean([0.37])[0], abs=1e-10)
        assert posterior.variance(batch)[0] == pytest.approx(posterior.variance([0.37])[0], abs=1e-13)


@pytest.mark.parametrize("expression", ["RBF()", "nystrom(RBF(), rank=2)", "Constant(1)"])
def test_duplicates(expression):
    assert kd.compile(expression, [1, 1, 1, 1], noise=0.1).logdet() == pytest.approx(-5.496768, abs=1e-6)
    plan = kd.compile(expression, [1, 1, 1, 1], noise=0)
    for query in (plan.logdet, lambda: plan.solve(np.ones(4)), lambda: plan.condition(np.ones(4))):
        with pytest.raises(kd.PlanError, match="singular"):
            query()


@pytest.mark.parametrize("backend", ["exact", "icd"])
def test_sampling_a_smooth_prior(backend):
    X = np.linspace(0, 10, 1000)
    draws = kd.compile("RBF(1.6)", X, backend=backend).sample(4000)
    assert draws.shape == (1000, 4000)
    assert np.abs(draws @ draws.T / 4000 - Dense("RBF(1.6)", X).K).max() < 0.1


def test_variance_stays_between_zero_and_a_tiny_noise():
    X = np.linspace(0, 1, 200)
    variance = kd.compile("RBF(0.2)", X, noise=1e-10).condition(np.sin(X)).variance(X)
    assert variance.min() >= 0 and variance.max() <= 1e-10 + 1e-14


def test_both_sides_of_the_switch_from_exact_keep_the_promise():
    seen = []
    for count in (1200, 2300):
        X = rng.uniform(size=(count, 1))
        plan = kd.compile("RBF(0.1)", X, 0.01)
        reference.assert_inverse_promises(plan, Dense("RBF(0.1)", X, 0.01), rng.normal(size=count))
        seen.append(plan.backends)
    assert seen == [{"exact"}, {"icd"}]


@pytest.mark.parametrize("backend", ["icd", "nystrom"])
def test_tolerances_are_relative(backend):
    X = np.random.default_rng(1).uniform(size=(400, 2))
    plans = [kd.compile(f"{scale} * RBF(0.4)", X, 0.1 * scale, backend=backend) for scale in (1, 1e12, 1e-12)]
    assert len({plan.rank for plan in plans}) == 1
    assert [plan.error for plan in plans] == pytest.approx([plans[0].error] * 3, rel=1e-3)


def test_variance_returns_to_the_prior_far_from_the_data():
    X = np.linspace(0, 1, 200)
    posterior = kd.compile("nystrom(RBF(0.05), rank=20)", X, noise=1e-4).condition(np.sin(X))
    assert posterior.variance([5.0]) == pytest.approx([1.0])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_prediction_runs_in_bounded_memory():
    program = """
import re, numpy as np, kerndsl as kd
rng = np.random.default_rng(0)
posterior = kd.compile("Matern32(0.3)", rng.uniform(size=(2000, 2)), 0.1).condition(rng.normal(size=2000))
new = rng.uniform(size=(1_000_000, 2))
assert np.isfinite(posterior.mean(new)).all() and posterior.variance(new[:80_000]).min() > 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    kilobytes = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    assert int(kilobytes) < 1e6


def test_compilation_is_keyed_on_structure_and_buckets(compilations):
    X, y = rng.normal(size=(200, 3)), rng.normal(size=200)
    for lengthscale in np.linspace(0.5, 3, 20):
        kd.compile(f"Matern52({lengthscale}) * Linear()", X[:90], noise=lengthscale).log_likelihood(y[:90])
    assert len(compilations) == 1
    for count in range(100, 201):
        kd.compile("Matern52(1) * Linear()", X[:count], noise=0.1).log_likelihood(y[:count])
    assert len(compilations) <= 1 + 4


def test_compile_computes_nothing(compilations):
    plan = kd.compile("Matern12(0.01)", rng.normal(size=(200_000, 3)), noise=0.1)
    assert "200,000 rows" in repr(plan) and not compilations


def test_a_sum_of_500_terms():
    X, y = rng.normal(size=30), rng.normal(size=30)
    expression = " + ".join(f"{1 / i} * RBF({i / 50})" for i in range(1, 501))
    assert kd.compile(expression, X, 0.1).solve(y) == pytest.approx(Dense(expression, X, 0.1).solve(y))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda plan: plan.solve(np.ones(5)), kd.DataError, r"\(5,\).*\(4,\)"),
        (lambda plan: plan.solve([1, 2, np.nan, 4]), kd.DataError, "row 2"),
        (lambda plan: plan.log_likelihood([1e200] * 4), kd.DataError, "overflows"),
        (lambda plan: plan.condition(np.ones(4)).mean([1.0]), kd.DataError, r"\(1, 1\)"),
        (lambda plan: plan.condition(np.ones(4)).mean([[1, 2]], "trend"), kd.DataError, "no component"),
        (lambda plan: plan.eigh(5), kd.DataError, "from 1 to 4"),
        (lambda plan: plan.sample(1.5), kd.DataError, "whole number"),
        (lambda plan: plan.explain("det"), kd.DataError, "logdet"),
        (lambda plan: plan.log_likelihood(np.ones(4), np.ones((4, 2))), kd.DataError, "depend"),
        (lambda plan: kd.compile("RBF()", [1, 2], noise=-1), kd.DataError, "negative"),
        (lambda plan: kd.compile("RBF()", [1, 2], noise=[1, 2, 3]), kd.DataError, r"\(3,\)"),
        (lambda plan: kd.compile("RBF()", [1, 2], noise=np.nan), kd.DataError, "noise"),
        (lambda plan: kd.compile("RBF()", [1, 2], noise=None), kd.DataError, "noise"),
        (lambda plan: kd.compile("RBF()", [1, 2], tol=0), kd.DataError, "tol"),
        (lambda plan: kd.compile("RBF()", [1, 2], memory="lots"), kd.DataError, "4GB"),
        (lambda plan: kd.compile("RBF()", [1, 2], backend="magic"), kd.PlanError, "nystrom"),
        (lambda plan: kd.compile("Polynomial(90)", [1e9, 2], 1).logdet(), kd.DataError, "overflows"),
        (lambda plan: kd.compile("icd(Polynomial(90))", [1e9, 2], 1).logdet(), kd.DataError, "overflows"),
        (
            lambda plan: kd.compile("rff(Linear(), features=8)", [1, 2], 1).logdet(),
            kd.PlanError,
            "stationary",
        ),
        (lambda plan: kd.compile("rff(RBF())", [1, 2], 1, tol=1e-12).solve([1, 2]), kd.PlanError, "features"),
        (lambda plan: kd.compile("icd(RBF())", [1, 2], 0).logdet(), kd.PlanError, "noise"),
    ],
)
def test_bad_input_gets_a_clear_error(call, error, message):
    with pytest.raises(error, match=message):
        call(kd.compile("RBF()", np.arange(8).reshape(4, 2), noise=0.1))
