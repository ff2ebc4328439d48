"""Emitted functions under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import Dense

import kerndsl as kd

pytestmark = pytest.mark.usefixtures("x64")
rng = np.random.default_rng(0)
K = kd.kernel("s * RBF(ell) + w * White() + Linear()", s=1.5, ell=0.6, w=0.05)


@pytest.mark.parametrize(("backend", "rows"), [("exact", 600), ("icd", 200)])
@pytest.mark.parametrize("query", ["log_likelihood", "logdet", "solve", "matvec"])
def test_values_and_gradients(query, backend, rows):
    X, y, weights = rng.uniform(size=(rows, 2)), rng.normal(size=rows), rng.normal(size=rows)
    plan, dense = kd.compile(K, X, 0.1, tol=1e-8, backend=backend), Dense(K, X, 0.1)
    f = getattr(kd.emit, query)(plan, ranges={"ell": (0.5, 1), "s": (1, 2)})
    emitted, expected = {
        "log_likelihood": (f, lambda dense: dense.log_likelihood(y)),
        "logdet": (lambda params, y: f(params), Dense.logdet),
        "solve": (lambda params, y: f(params, y) @ weights, lambda dense: dense.solve(y) @ weights),
        "matvec": (lambda params, y: f(params, y) @ weights, lambda dense: dense.A @ y @ weights),
    }[query]
    params = plan.params | {"ell": 0.9}
    value, (gradient, in_y) = jax.jit(jax.value_and_grad(emitted, (0, 1)))(params, y)
    assert value == pytest.approx(expected(dense.at(params)), rel=1e-7)
    slopes = reference.log_gradient(lambda params: expected(dense.at(params)), params)
    assert reference.in_logs(gradient, params) == pytest.approx(slopes, abs=1e-5 * rows)
    moved = dense.at(params)
    wanted = {
        "log_likelihood": -moved.solve(y),
        "logdet": 0 * y,
        "solve": moved.solve(weights),
        "matvec": moved.A @ weights,
    }
    assert np.asarray(in_y) == pytest.approx(wanted[query], abs=1e-5)


@pytest.mark.parametrize("expression", ["Matern52(ell)", "nystrom(Matern52(ell), rank=12)"])
def test_vmap_and_second_derivatives(expression):
    X, y = rng.uniform(size=40), rng.normal(size=40)
    f = kd.emit.log_likelihood(kd.compile(kd.kernel(expression, ell=0.3), X, 0.1))
    values = jax.vmap(lambda ell: f({"ell": ell}, y))(0.3 + 1e-3 * jnp.arange(-1, 2))
    assert float(values[1]) == pytest.approx(float(f({}, y)))
    curvature = jax.hessian(lambda ell: f({"ell": ell}, y))(0.3)
    assert float(curvature) == pytest.approx(float(values[0] - 2 * values[1] + values[2]) / 1e-6, rel=1e-3)


def test_an_affordable_exact_backend_holds_for_any_parameters():
    X, y = rng.uniform(size=2400), rng.normal(size=2400)
    plan = kd.compile("RBF(0.5)", X, 0.1)
    assert plan.backends == {"icd"}
    value = kd.emit.log_likelihood(plan)({"RBF.lengthscale": 0.001}, y)
    assert value == pytest.approx(Dense("RBF(0.001)", X, 0.1).log_likelihood(y))


def test_a_large_plan_asks_for_ranges_and_holds_within_them():
    X = rng.uniform(size=30_000)
    y = np.sin(8 * X) + 0.3 * rng.normal(size=30_000)
    plan = kd.compile(kd.kernel("s * RBF(ell)", s=1.0, ell=0.5), X, 0.1)
    with pytest.raises(kd.PlanError, match="ranges="):
        kd.emit.log_likelihood(plan)
    f = kd.emit.log_likelihood(plan, ranges={"ell": (0.05, 20), "s": (0.1, 10), "noise": (0.01, 1)})
    for params in [{"ell": 0.05, "s": 10, "noise": 0.01}, {"ell": 20, "s": 10, "noise": 0.01}, {"ell": 0.3}]:
        expected = plan.with_params(params).log_likelihood(y)
        assert f(params, y) == pytest.approx(expected, abs=2e-6 * (30_000 + 2 * abs(expected)))
    assert np.isnan(f({"ell": 0.005}, y))


def test_plans_of_one_structure_share_compiled_code(compilations):
    for lengthscale in (1.0, 2.0):
        plan = kd.compile(f"Matern12({lengthscale})", rng.normal(size=(50, 2)), 0.1)
        kd.emit.log_likelihood(plan)(plan.params, np.ones(50))
    assert len(compilations) == 1


def test_float64_is_required_of_plans():
    plan = kd.compile("RBF(1)", [0, 1], 0.1)
    f = kd.emit.logdet(plan)
    with jax.enable_x64(False):
        for call in (lambda: kd.emit.solve(plan), lambda: f({})):
            with pytest.raises(kd.KernelError, match="jax_enable_x64"):
                call()


def test_mistakes_in_a_call():
    plan = kd.compile(K, [0, 1, 2], 0.1)
    f = kd.emit.solve(plan)
    for call, message in [
        (lambda: f({"el": 1.0}, np.ones(3)), "'ell'"),
        (lambda: f({"ell": np.ones(2)}, np.ones(3)), "shape"),
        (lambda: f({}, np.ones(4)), r"\(4,\)"),
        (lambda: kd.emit.solve(plan, ranges={"ell": (2, 1)}), "in order"),
        (lambda: kd.emit.mmd_squared("RBF()"), r"k\.bind\(X\)"),
        (lambda: kd.emit.gram("RBF(1)[5]")({}, np.ones((2, 2))), "column 5"),
        (lambda: kd.emit.gram("RBF(1)")({}, np.ones((2, 2)), np.ones((2, 3))), r"\(2, 3\)"),
    ]:
        with pytest.raises(kd.DataError, match=message):
            call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_a_kernel_follow_the_dtype(dtype):
    X, Y = rng.normal(size=(2, 30, 2)).astype(dtype)
    k = kd.kernel("2 * Matern32([1, 2]) * Periodic(1, 3) + 0.1 * White()")
    results = [
        (kd.emit.gram(k)(k.params, X, Y), Dense(k, X).gram(X, Y)),
        (kd.emit.gram(k)(k.params, X), Dense(k, X).K),
        (kd.emit.mmd_squared(k, True)(k.params, X, Y), kd.mmd_squared(X, Y, k, True)),
        (kd.emit.hsic(k, k)((k.params, k.params), X, Y), kd.hsic(X, Y, k, k)),
    ]
    for found, expected in results:
        assert found.dtype == dtype
        assert np.asarray(found) == pytest.approx(expected, abs=50 * float(np.finfo(dtype).eps))


@pytest.mark.parametrize("name", ["hsic", "mmd_squared"])
def test_statistics_are_differentiable_in_the_data(name):
    X, Y, direction = rng.normal(size=(3, 600, 2))
    k = kd.kernel("Matern52(1.2)")
    f, params = (kd.emit.hsic(k, k), ({}, {})) if name == "hsic" else (kd.emit.mmd_squared(k), {})
    slope = np.vdot(jax.grad(f, 1)(params, X, Y), direction)
    ahead, behind = (getattr(kd, name)(X + step * direction, Y, k) for step in (1e-5, -1e-5))
    assert slope == pytest.approx((ahead - behind) / 2e-5, rel=1e-5)


def test_the_map_to_unconstrained_parameters():
    k = kd.kernel("t = -1; bounded(2, 1, 5) * RBF([1, 2]) * Rescaling(sigmoid(x[0] - t))")
    plan = kd.compile(k, np.eye(2), 0.1)
    space = kd.emit.unconstrained(plan)
    free = space.forward(plan.params)
    for key, value in space.inverse(free).items():
        assert value == pytest.approx(plan.params[key])
    slopes = jax.grad(lambda free: sum(jnp.sum(value) for value in space.inverse(free).values()))(free)
    assert space.log_jacobian(free) == pytest.approx(sum(np.log(slope).sum() for slope in slopes.values()))
    k.with_params(
        {
            key: value
            for key, value in space.inverse(jax.tree.map(lambda v: v + 9, free)).items()
            if key != "noise"
        }
    )
