"""The planner's choices, its refinement, and the queries of a plan."""

import numpy as np
import pytest
import reference
import scipy.linalg
from reference import Dense

import kerndsl as kd

rng = np.random.default_rng(0)


def test_each_term_gets_its_own_backend_and_explain_says_so():
    k = "trend = 2 * RBF(0.5); slope = Linear(); trend + slope + 0.1 * White()"
    plan = kd.compile(k, rng.uniform(size=(60_000, 2)), noise=0.01, memory="1GB")
    assert plan.backends == {"icd", "features"}
    assert 10 < plan.rank < 150 and 0 < plan.error <= 1e-6
    heading, _, trend, slope, white, losers = plan.explain().splitlines()
    assert heading.startswith("log_likelihood · 60,000 rows · tol 1e-06 · about")
    assert trend.split()[1:4] == ["trend", "icd", "rank"] and "(bound)" in trend
    assert slope.split()[1:6] == ["slope", "features", "2", "features", "exact"]
    assert "diagonal" in white and "exact (needs 15" in losers


def test_explain_shows_rewrites():
    assert "is one RBF" in kd.compile("RBF(2)^3", [0, 1], 0.1).explain()


def test_a_request_out_of_reach_says_what_is_within_it():
    plan = kd.compile("Matern12(0.05)", rng.uniform(size=(300_000, 3)), noise=0.01, memory="300MB")
    with pytest.raises(
        kd.PlanError, match=r"(?s)exact: needs \d+ GB.*nystrom: needs rank.*tol=.* is within reach"
    ):
        plan.logdet()


def test_the_same_seed_gives_the_same_answers():
    X = rng.normal(size=(300, 2))
    k = "nystrom(RBF(1), rank=20) + rff(Matern32(1), features=30)"
    first, again, other = (kd.compile(k, X, 0.1, seed=seed).logdet() for seed in (1, 1, 2))
    assert first == again != other


def fourier_solution(x, b, lengthscale, noise):
    """A⁻¹ b and logdet A on an even grid of a circle, where A is circulant."""
    spectrum = np.fft.fft(np.exp(-2 * np.sin(np.pi * x) ** 2 / lengthscale**2)).real.clip(0) + noise
    return spectrum, np.fft.ifft(np.fft.fft(b) / spectrum).real


@pytest.mark.parametrize("target", ["noise", "spike", "just unresolved"])
@pytest.mark.parametrize("backend", ["auto", "nystrom"])
def test_each_right_hand_side_is_checked_on_more_rows_than_the_sample(target, backend):
    count = 40_000
    x = np.arange(count) / count
    b = {
        "noise": rng.normal(size=count),
        "spike": 1.0 * (x == x[777]),
        "just unresolved": np.cos(2 * np.pi * 62 * x),
    }[target]
    spectrum, solution = fourier_solution(x, b, 0.1, 0.01)
    plan = kd.compile("Periodic(0.1, 1)", x, noise=0.01, backend=backend)
    expected = -0.5 * (b @ solution + np.log(2 * np.pi * spectrum).sum())
    assert abs(plan.log_likelihood(b) - expected) <= 1e-6 * (count + b @ solution)
    residual = np.fft.ifft(np.fft.fft(plan.solve(b)) * spectrum).real - b
    assert np.linalg.norm(residual) <= 1e-6 * np.linalg.norm(b)
    assert plan.rank < 250


@pytest.mark.parametrize("tol", [1e-6, 1e-10])
def test_a_likelihood_on_enough_rows_to_whiten_after_summing(tol):
    count = 2**19
    x = np.arange(count) / count
    y = np.sin(2 * np.pi * x) + rng.normal(size=count)
    spectrum, solution = fourier_solution(x, y, 0.08, 1.0)
    expected = -0.5 * (y @ solution + np.log(2 * np.pi * spectrum).sum())
    plan = kd.compile("Periodic(0.08, 1)", x, noise=1.0, tol=tol)
    assert abs(plan.log_likelihood(y) - expected) <= plan.error * (count + y @ solution) <= tol * 3 * count
    assert plan.runner.report("log_likelihood").decision.layout.width ** 2 * count > 1e10


def test_a_solve_converges_with_features_down_to_rounding_level():
    X = np.random.default_rng(1).uniform(size=(200_000, 2))
    y = np.sin(6 * X[:, 0]) + 0.1 * rng.normal(size=len(X))
    plan, dense = (
        kd.compile("2.13 * RBF([0.373, 0.476])", X, noise=0.01),
        Dense("2.13 * RBF([0.373, 0.476])", X[:1]),
    )
    assert plan.condition(y).mean([[0.5, 0.5]]) == pytest.approx([np.sin(3)], abs=0.005)
    x = plan.solve(y)
    residual = dense.gram(X[:20], X) @ x + 0.01 * x[:20] - y[:20]
    assert np.sqrt(np.mean(residual**2) / np.mean(y**2)) <= 1e-6


def test_rows_that_the_sample_missed_are_found():
    # Three rows in the middle of the range, each far from all the others.
    X = np.concatenate([rng.uniform(-101, -100, 15_000), [-3.0, 0, 3], rng.uniform(100, 101, 15_000)])
    for expression in ("RBF(0.5)", "nystrom(RBF(0.5), rank=64)"):
        U = kd.compile(expression, X, tol=1e-9).factor()
        assert np.sum(U**2, axis=1).min() > 1 - 1e-5


@pytest.mark.parametrize(
    "expression", ["Matern32(0.5)", "icd(RBF(0.5)) + Linear()", "icd(RBF(0.5)) + 0.1 * White()"]
)
@pytest.mark.parametrize("centered", [False, True])
def test_queries_of_the_kernel_matrix(expression, centered):
    X, new = rng.uniform(size=(300, 2)), rng.uniform(size=(7, 2))
    plan, dense = kd.compile(expression, X, noise=5.0, tol=1e-12), Dense(expression, X)
    H = np.eye(300) - centered / 300
    K, U = H @ dense.K @ H, plan.factor(centered)
    assert pytest.approx(K, abs=1e-9) == U @ U.T
    assert plan.dense(centered) == pytest.approx(K, abs=1e-9)
    cross = (dense.gram(new, X) - centered * dense.K.mean(axis=0)) @ H
    assert plan.features(new, centered) @ U.T == pytest.approx(cross, abs=1e-7)
    for count in (4, 200):
        values, vectors = plan.eigh(count, centered)
        assert values == pytest.approx(np.linalg.eigvalsh(K)[::-1][:count], abs=1e-8)
        assert vectors.T @ vectors == pytest.approx(np.eye(count), abs=1e-9)
        assert pytest.approx(vectors * values, abs=1e-7) == K @ vectors
    draws = plan.sample(20_000, centered)
    assert np.abs(draws @ draws.T / 20_000 - K).max() < 0.06 * K.max()


@pytest.mark.parametrize("backend", ["exact", "icd"])
def test_components_and_a_regressed_mean(backend):
    X, new = rng.uniform(size=(300, 1)), np.linspace(-0.3, 1.3, 9)[:, None]
    y = np.column_stack([np.sin(9 * X[:, 0]) + 4, X[:, 0]]) + 0.1 * rng.normal(size=(300, 2))
    k = "slow = RBF(1); fast = 0.5 * RBF(0.15); 2 * (slow + fast)"
    plan, dense = kd.compile(k, X, 0.01, tol=1e-8, backend=backend), Dense(k, X, 0.01)
    F, F_new = (np.column_stack([np.ones(len(x)), x]) for x in (X, new))
    precision = F.T @ dense.solve(F)
    coefficients = np.linalg.solve(precision, F.T @ dense.solve(y))
    assert plan.log_likelihood(y, F) == pytest.approx(dense.log_likelihood(y - F @ coefficients), abs=1e-5)

    posterior = plan.condition(y, F)
    assert posterior.coefficients == pytest.approx(coefficients, abs=1e-4)
    for component, part, design in [(None, dense, F_new), ("fast", Dense("RBF(0.15)", X), 0 * F_new)]:
        cross = part.gram(new, X)
        left = design - cross @ dense.solve(F)
        covariance = (
            part.gram(new, new) - cross @ dense.solve(cross.T) + left @ np.linalg.solve(precision, left.T)
        )
        arguments = (new, component, None if component else design)
        mean = design @ coefficients + cross @ dense.solve(y - F @ coefficients)
        assert posterior.mean(*arguments) == pytest.approx(mean, abs=1e-3)
        assert posterior.covariance(*arguments) == pytest.approx(covariance, abs=1e-3)
        assert posterior.variance(*arguments) == pytest.approx(covariance.diagonal(), abs=1e-3)
    parts = posterior.mean(new, "slow") + posterior.mean(new, "fast") + F_new @ posterior.coefficients
    assert parts == pytest.approx(posterior.mean(new, design=F_new), abs=1e-7)


def test_a_factorisation_of_many_tiles_with_several_right_hand_sides():
    X, b = rng.normal(size=(1100, 3)), rng.normal(size=(1100, 3))
    plan, dense = kd.compile("Matern32(1)", X, 0.1), Dense("Matern32(1)", X, 0.1)
    assert plan.solve(b) == pytest.approx(dense.solve(b), abs=1e-10)
    assert plan.matvec(b) == pytest.approx(dense.A @ b, abs=1e-10)
    reference.assert_prediction_promise(plan, dense, b[:, 0], X[:5] + 0.1)
    assert plan.rank == 1100 and plan.error == 0


def test_finite_features_far_from_the_origin_solve_as_well_as_cholesky():
    X, b = 2000 + rng.uniform(size=(500, 2)), rng.normal(size=500)
    plan, dense = kd.compile("Linear() + 1", X, 0.01), Dense("Linear() + 1", X, 0.01)
    residuals = [np.linalg.norm(dense.A @ x - b) for x in (plan.solve(b), dense.solve(b))]
    assert plan.backends == {"features"} and residuals[0] <= 10 * residuals[1]


@pytest.mark.parametrize("expression", ["RBF(1)", "Hermite(1, 3)", "Matern32(3) + 0.001 * White()"])
def test_incomplete_cholesky(expression):
    x = np.random.default_rng(5).normal(size=60)
    K, (L, perm) = Dense(expression, x).K, kd.incomplete_cholesky(expression, x, eps=0.01)
    residual = K - L[perm] @ L[perm].T
    assert np.trace(residual) <= 0.01 < np.trace(residual) + np.sum(L[:, -1] ** 2)
    assert np.linalg.eigvalsh(residual).min() > -1e-12 and np.array_equal(L, np.tril(L))
    lapack = scipy.linalg.lapack.dpstrf(K, lower=True)[0]
    assert np.diagonal(L) == pytest.approx(np.diagonal(lapack)[: L.shape[1]], rel=1e-6)
