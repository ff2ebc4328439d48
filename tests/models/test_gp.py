"""GPRegressor against dense NumPy formulas and scikit-learn."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.stats
from reference import Dense
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import kerndsl as kd

rng = np.random.default_rng(0)
X, NEW = rng.uniform(size=(60, 2)), rng.uniform(-0.3, 1.3, size=(7, 2))
y = np.sin(5 * X[:, 0]) + 2 * X[:, 1] + 3 + 0.1 * rng.normal(size=60)
SLOW, FAST = "2 * RBF(1.5)", "0.5 * RBF(0.3)[0]"
KERNEL = f"slow = {SLOW}; slow + {FAST}"
DESIGNS = {
    "zero": lambda x: x[:, :0],
    "constant": lambda x: np.ones((len(x), 1)),
    "linear": lambda x: np.column_stack([np.ones(len(x)), x]),
}


def given(kernel=KERNEL, noise=0.01, **options):
    return kd.GPRegressor(kernel, noise, optimize=False, **options)


def kriging(X, y, new, mean="constant", noise=0.01, part=None):
    """Universal kriging: the mean, the covariance and the log likelihood; of one term, if given."""
    dense, F = Dense(KERNEL, X, noise), DESIGNS[mean](X)
    own, F_new = (Dense(part, X), 0 * DESIGNS[mean](new)) if part else (dense, DESIGNS[mean](new))
    inverse, cross = np.linalg.inv(dense.A), own.gram(new, X)
    spread = np.linalg.inv(F.T @ inverse @ F)
    beta, left = spread @ F.T @ inverse @ y, F_new - cross @ inverse @ F
    covariance = own.gram(new, new) - cross @ inverse @ cross.T + left @ spread @ left.T
    return F_new @ beta + cross @ inverse @ (y - F @ beta), covariance, dense.log_likelihood(y - F @ beta)


def test_agrees_with_scikit_learn():
    peer = GaussianProcessRegressor(Matern([0.5, 2], nu=2.5), alpha=0.01, optimizer=None).fit(X, y)
    gp = given("Matern52([0.5, 2])", mean="zero").fit(X, y)
    for option in ("return_std", "return_cov"):
        pairs = zip(gp.predict(NEW, **{option: True}), peer.predict(NEW, **{option: True}), strict=True)
        assert all(ours == pytest.approx(theirs, abs=1e-10) for ours, theirs in pairs)
    assert gp.log_likelihood_ == pytest.approx(peer.log_marginal_likelihood_value_)


@pytest.mark.parametrize(("mean", "backend"), [*((mean, "exact") for mean in DESIGNS), ("linear", "icd")])
def test_means_components_and_covariances(mean, backend):
    gp = given(mean=mean, backend=backend, tol=1e-10).fit(X, y)
    assert gp.plan_.backends == {backend}
    assert gp.components_ == ["slow", "RBF[0]", *["mean"] * (mean != "zero")]
    for component, part in [(None, None), ("slow", SLOW), ("RBF[0]", FAST)]:
        expected, covariance, likelihood = kriging(X, y, NEW, mean, part=part)
        found, std = gp.predict(NEW, return_std=True, component=component)
        assert found == pytest.approx(expected, abs=1e-5)
        assert std**2 == pytest.approx(covariance.diagonal(), abs=1e-5)
        assert gp.predict(NEW, return_cov=True, component=component)[1] == pytest.approx(covariance, abs=1e-5)
    assert gp.log_likelihood_ == pytest.approx(likelihood, abs=1e-6)
    assert sum(gp.predict(NEW, component=c) for c in gp.components_) == pytest.approx(
        gp.predict(NEW), abs=1e-9
    )


def test_the_mean_has_its_own_uncertainty():
    inverse = np.linalg.inv(Dense(KERNEL, X, 0.01).A)
    level, std = given().fit(X, y).predict(NEW, return_std=True, component="mean")
    assert level == pytest.approx((inverse @ y).sum() / inverse.sum())
    assert std == pytest.approx(inverse.sum() ** -0.5)


@pytest.mark.parametrize(
    ("kernel", "names"),
    [
        ("RBF(1)[a] * Periodic(1, 2)[a] + RBF(1) + RBF(2) + White()", ["RBF[a]*Periodic[a]", "RBF", "RBF_2"]),
        ("p = RBF(1); q = RBF(2); both = p + q", ["p", "q"]),
        ("p = RBF(1) + RBF(2); 2 * p + Linear()[1]", ["p", "Linear[b]"]),
        ("p = RBF(1); rff(p + RBF(2), features=32) + nystrom(RBF(3), rank=8)", ["p", "RBF", "RBF_2"]),
        (kd.kernel("rff(RBF(1) + RBF(2), frequencies=W, phases=b)", W=X[:5], b=y[:5]), ["RBF+RBF"]),
    ],
)
def test_every_term_has_a_name_and_they_sum(kernel, names):
    gp = given(kernel).fit(pd.DataFrame(X, columns=["a", "b"]), y)
    assert gp.components_ == [*names, "mean"]
    assert sum(gp.predict(NEW, component=c) for c in gp.components_) == pytest.approx(
        gp.predict(NEW), abs=1e-8
    )


def test_several_targets_with_a_noise_for_each_row():
    Y, noise = np.column_stack([y, -2 * y + X[:, 0]]), np.linspace(0.01, 0.3, len(X))
    expected, covariance, likelihood = kriging(X, Y, NEW, noise=noise)
    for gp in (given(noise=noise).fit(X, Y), given(noise=None).fit(X, Y, noise=noise)):
        found, std = gp.predict(NEW, return_std=True, include_noise=True)
        assert found == pytest.approx(expected)
        assert pytest.approx(np.tile(covariance.diagonal() + noise.mean(), (2, 1))) == std.T**2
        assert gp.log_likelihood_ == pytest.approx(likelihood)
    own = gp.predict(NEW, return_cov=True, include_noise=True, noise=np.arange(7))[1]
    assert own[..., 1] == pytest.approx(covariance + np.diag(np.arange(7)))
    assert gp.sample_y(NEW, 3).shape == (7, 2, 3)
    assert gp.predict_gradient(NEW[:3]).shape == (3, 2, 2)


def test_a_linear_mean_takes_every_numeric_column_and_drops_what_adds_nothing():
    def frame(x):
        extra = {"twice": 2 * x[:, 1] + 1e6, "same": 0.1, "label": "a", "code": np.arange(len(x)) % 3}
        return pd.DataFrame({"u": x[:, 0], "v": x[:, 1], **extra})

    gp = given("RBF(0.3)[u] + fixed(1e-14) * Categorical()[code]", mean="linear").fit(frame(X), y)
    plain = given("RBF(0.3)[0]", mean="linear").fit(X, y)
    assert gp.predict(frame(NEW)) == pytest.approx(plain.predict(NEW), abs=1e-6)
    assert gp.columns_ == (0, 1, 2, 3, 5)
    assert np.diff(plain.predict([[0.5, 0], [0.5, 1]])) == pytest.approx(2, abs=0.15)


TRANSFORMS = {
    "log": (np.log, np.exp, lambda y: 1 / y),
    "log1p": (np.log1p, np.expm1, lambda y: 1 / (1 + y)),
    "sqrt": (np.sqrt, lambda z: np.maximum(z, 0) ** 2, lambda y: 0.5 / np.sqrt(y)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_come_back_in_the_units_of_y(name):
    forward, inverse, slope = TRANSFORMS[name]
    small = (y - y.min() + 0.01) / 10  # near 0, where the square root clips
    gp, (mean, covariance, likelihood) = given(transform=name).fit(X, small), kriging(X, forward(small), NEW)
    assert gp.log_likelihood_ == pytest.approx(likelihood + np.log(slope(small)).sum())
    assert gp.predict(NEW) == pytest.approx(inverse(mean))
    assert sum(gp.predict(NEW, component=c) for c in gp.components_) == pytest.approx(mean)

    noisy = scipy.stats.norm(mean, np.sqrt(covariance.diagonal() + 0.01))
    assert np.array(gp.predict_interval(NEW, 0.9)) == pytest.approx(inverse(noisy.ppf([[0.05], [0.95]])))
    separately = [
        *gp.predict(NEW, True, include_noise=True),
        *gp.predict_interval(NEW),
        gp.predict(NEW, True)[1],
    ]
    assert np.array(list(gp.forecast(NEW).values())) == pytest.approx(np.array(separately))

    # Each covariance by a dense rule on the pair's two independent normals.
    u = np.linspace(-8, 8, 801)
    weights = np.outer(*[scipy.stats.norm.pdf(u) * (u[1] - u[0])] * 2)
    std, found = gp.predict(NEW, return_std=True)[1], gp.predict(NEW, return_cov=True)[1]
    for i, j in [(0, 1), (2, 5), (3, 6), (4, 0)]:
        root = np.linalg.cholesky(covariance[np.ix_([i, j], [i, j])])
        a = inverse(mean[i] + root[0, 0] * u[:, None] + 0 * u)
        b = inverse(mean[j] + root[1, 0] * u[:, None] + root[1, 1] * u)
        a, b = a - np.sum(weights * a), b - np.sum(weights * b)
        assert found[i, j] == pytest.approx(np.sum(weights * a * b), abs=1e-5 * std[i] * std[j])
        assert [std[i] ** 2, found[i, i]] == pytest.approx([np.sum(weights * a * a)] * 2, rel=1e-5)

    observed = np.linspace(0.05, 0.6, len(NEW))

    def crps(row):
        def cdf(value):
            return noisy.cdf(forward(value))[row]

        below = scipy.integrate.quad(lambda v: cdf(v) ** 2, inverse(-20.0), observed[row])[0]
        return below + scipy.integrate.quad(lambda v: (1 - cdf(v)) ** 2, observed[row], 50)[0]

    assert gp.scores(NEW, observed)["crps"] == pytest.approx(np.mean([crps(i) for i in range(7)]), rel=1e-4)


def test_zeros_under_a_square_root_have_a_finite_likelihood():
    counts = np.floor(y - y.min())
    gp = given(transform="sqrt").fit(X, counts)
    jacobian = -np.log(2 * np.sqrt(counts[counts > 0])).sum() + np.sum(counts == 0) * np.log(2) / 2
    assert gp.log_likelihood_ == pytest.approx(kriging(X, np.sqrt(counts), NEW)[2] + jacobian)
    assert gp.predict_interval(X)[0].min() == 0


def test_scores_of_a_gaussian():
    gp, observed = given().fit(X, y), np.linspace(2, 6, len(NEW))
    mean, std = gp.predict(NEW, return_std=True, include_noise=True)
    z, normal = (observed - mean) / std, scipy.stats.norm
    crps = std * (z * (2 * normal.cdf(z) - 1) + 2 * normal.pdf(z) - np.pi**-0.5)
    expected = {
        "rmse": np.std([*(z * std), *(-z * std)]),
        "crps": crps.mean(),
        "coverage": np.mean(abs(z) < 1.96),
    }
    assert gp.scores(NEW, observed) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("backend", ["exact", "icd"])
def test_leave_one_out_is_a_refit_without_the_row(backend):
    gp = given(mean="linear", backend=backend, tol=1e-10).fit(X, y)
    refits = [kriging(np.delete(X, i, 0), np.delete(y, i), X[[i]], "linear") for i in range(len(X))]
    mean, std = np.array([(m[0], np.sqrt(c[0, 0] + 0.01)) for m, c, _ in refits]).T
    assert np.array(gp.loo_predict()) == pytest.approx(np.array([mean, std]), abs=1e-6)
    assert gp.loo_scores()["rmse"] == pytest.approx(np.sqrt(np.mean((mean - y) ** 2)), abs=1e-6)


def test_samples_have_the_posterior_moments():
    gp, (mean, covariance, _) = given().fit(X, y), kriging(X, y, NEW)
    draws = gp.sample_y(NEW, 40_000)
    assert draws.mean(axis=1) == pytest.approx(mean, abs=0.02 * covariance.max() ** 0.5)
    assert np.cov(draws) == pytest.approx(covariance, abs=0.03 * covariance.max())
    assert np.array_equal(gp.sample_y(NEW), gp.sample_y(NEW))
    assert not np.array_equal(gp.sample_y(NEW), gp.sample_y(NEW, random_state=1))
    assert np.ptp(gp.sample_y(NEW[[0, 0]])) < 1e-7


@pytest.mark.parametrize(("backend", "transform"), [("exact", "log"), ("icd", None)])
def test_gradients_and_the_derivative_process(backend, transform):
    gp, h = given(mean="linear", transform=transform, backend=backend, tol=1e-10).fit(X, y), 1e-4
    gradients = np.array(gp.predict_gradient(NEW, return_std=True))
    for column, step in enumerate(h * np.eye(2)):
        difference = np.subtract(*(gp.predict(NEW + s, return_std=True) for s in (step, -step))) / (2 * h)
        assert gradients[..., column] == pytest.approx(difference, rel=1e-4, abs=1e-5)
    h, z = 1e-3, np.log(y) if transform else y
    mean, covariance, _ = kriging(X, z, np.vstack([NEW + h * np.eye(2)[0], NEW - h * np.eye(2)[0]]), "linear")
    slope = np.hstack([np.eye(7), -np.eye(7)]) / (2 * h)
    found, std = gp.predict_derivative(NEW, 0, return_std=True)
    assert found == pytest.approx(slope @ mean, abs=1e-3)
    assert std == pytest.approx(np.sqrt(np.diag(slope @ covariance @ slope.T)), rel=1e-3)


def test_the_emitted_prediction_composes(x64):
    gp = given(mean="linear", transform="log").fit(X, y)
    f, (mean, std) = kd.emit.predict(gp), gp.predict(NEW, return_std=True)
    for found in (jax.jit(f)(NEW), jax.vmap(f)(NEW)):
        assert np.array(found) == pytest.approx(np.array([mean, std**2]))
    assert jax.grad(lambda x: f(x)[0])(X[0]) == pytest.approx(gp.predict_gradient(X[:1])[0])
    many = np.tile(NEW, (1000, 1))
    assert np.asarray(f(many)[0]) == pytest.approx(np.tile(mean, 1000))
    gp.update(NEW, mean + 1)
    assert np.asarray(f(NEW)[0]) == pytest.approx(mean)
    with pytest.raises(kd.DataError, match=r"shape \(rows, 2\)"):
        f(np.ones((4, 3)))
    with jax.enable_x64(False), pytest.raises(kd.KernelError, match="jax_enable_x64"):
        f(NEW)


def test_update_is_a_fit_of_all_the_rows_with_the_same_parameters():
    frame = pd.DataFrame({"t": pd.Timestamp("2020-01-01") + pd.to_timedelta(100 * X[:, 0], "D"), "g": "b"})
    frame.loc[20:, "g"], frame.loc[50:, "g"] = "c", "a"
    gp = kd.GPRegressor("RBF()[t] + Categorical()[g]", mean="linear").fit(frame[:40], y[:40])
    kernel, noise = gp.kernel_, gp.noise_
    assert gp.update(frame[40:][["g", "t"]], y[40:]) is gp
    assert (gp.kernel_, gp.noise_) == (kernel, noise)
    whole = given(str(kernel), noise, mean="linear").fit(frame, y)
    assert np.array(gp.predict(frame, True)) == pytest.approx(np.array(whole.predict(frame, True)))
    assert gp.log_likelihood_ == pytest.approx(whole.log_likelihood_)
    assert gp.kernel_.schema.categories[1] == ("b", "c", "a")
    assert np.array_equal(gp.training_data_[1], y)
    assert "20 rows added since" in gp.summary()


def test_update_with_a_noise_for_each_row():
    gp = given().fit(X[:40], y[:40]).update(X[40:], y[40:], noise=0.5)
    assert gp.predict(NEW) == pytest.approx(kriging(X, y, NEW, noise=np.repeat([0.01, 0.5], [40, 20]))[0])
    with pytest.raises(kd.DataError, match="noise="):
        gp.update(NEW, np.ones(7))


def test_without_optimising_only_an_unknown_noise_is_learned():
    gp = given(noise=None).fit(X, y)
    assert gp.kernel_ == kd.kernel(KERNEL)
    nearby = [kriging(X, y, NEW, noise=gp.noise_ * factor)[2] for factor in (0.9, 1, 1.1)]
    assert np.argmax(nearby) == 1
    assert gp.log_likelihood_ == pytest.approx(nearby[1])
    assert given("RBF() + Linear()", None).fit(X, y).kernel_ == kd.kernel("RBF() + Linear()")


def test_the_summary_tells_the_fit():
    steps = []
    gp = kd.GPRegressor("trend = RBF(ard); trend", mean="linear").fit(X, y, lambda *step: steps.append(step))
    text = gp.summary()
    for part in ["60 rows", f"{gp.log_likelihood_:.3f}", f"{gp.noise_:.4g}", *gp.kernel_.params, "exact"]:
        assert part in text
    assert f"converged in {len(steps)} evaluations" in text
    assert "slope in column 1" in text


def test_a_failed_fit_or_update_leaves_the_model_as_it_was():
    def interrupt(*_):
        raise KeyboardInterrupt

    gp = given("RBF(0.1)", 0).fit(X, y)
    before = gp.predict(NEW), gp.log_likelihood_, gp.summary()
    with pytest.raises(kd.PlanError, match="singular"):
        gp.update(X[:1], y[:1])
    with pytest.raises(kd.PlanError, match="singular"):
        gp.fit(np.ones((4, 3)), np.arange(4))
    with pytest.raises(KeyboardInterrupt):
        gp.set_params(optimize=True, transform="log").fit(X, y, interrupt)
    assert np.array_equal(gp.predict(NEW), before[0])
    assert (gp.log_likelihood_, gp.summary(), gp.n_features_in_) == (*before[1:], 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda gp: given(mean="lineer").fit(X, y), "Did you mean 'linear'"),
        (lambda gp: given(transform=np.log).fit(X, y), "Choose from None, 'log'"),
        (lambda gp: given(transform="log").fit(X, y - y[3]), "needs y above 0, and row"),
        (lambda gp: given(noise=-1).fit(X, y), "cannot be negative"),
        (lambda gp: given(noise=[1, 2]).fit(X, y), r"shape \(60,\) is needed"),
        (lambda gp: given().fit(X, y, progress=True), "not a function"),
        (lambda gp: given(random_state=-1).fit(X, y), "random_state"),
        (lambda gp: given("mean = RBF(1); mean").fit(X, y), "kept for the model's mean"),
        (lambda gp: gp.predict(NEW, component="slo"), "Did you mean 'slow'"),
        (lambda gp: gp.predict(NEW, True, True), "one of them"),
        (lambda gp: gp.predict(NEW, include_noise=True, component="slow"), "no component"),
        (lambda gp: gp.predict_interval(NEW, 95), "between 0 and 1"),
        (lambda gp: gp.update(NEW, np.ones((7, 2))), r"shape \(7,\) is needed"),
        (lambda gp: gp.predict_derivative(NEW, 2), "from 0 to 1"),
        (lambda gp: given("Matern12(1)").fit(X, y).predict_derivative(NEW), "Matern12 is not proved to have"),
        (lambda gp: given().fit(X[:1], y[:1]).loo_scores(), "cannot be predicted from the others"),
        (lambda gp: given("1e6 * RBF(1)", transform="log").fit(X, y).predict(NEW + 9, True), "overflows"),
        (lambda gp: gp.sample_y(np.zeros((10**6, 2))), "covariance of 1,000,000 new rows needs"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(kd.KernelError, match=message):
        call(given().fit(X, y))
