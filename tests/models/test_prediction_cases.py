"""Faults that are reported against other libraries' predictions, through the estimator."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from reference import Dense

import kerndsl as kd

UNIT = np.linspace(0, 1, 200)[:, None]
WAVE = np.sin(6 * UNIT[:, 0])


def given(kernel, noise, mean="zero", **options):
    return kd.GPRegressor(kernel, noise, mean, optimize=False, **options)


def test_white_at_equal_inputs_is_noise():
    gp = given("RBF() + 0.5 * White()", 0).fit([[0], [0]], [1, 3])
    assert np.ravel(gp.predict([[0]], return_std=True)) == pytest.approx([1.6, 0.2**0.5])
    assert gp.predict([[0]], return_std=True, include_noise=True)[1] ** 2 == pytest.approx(0.7)
    covariance = gp.predict([[0], [0]], return_cov=True, include_noise=True)[1]
    assert covariance == pytest.approx(0.2 + 0.5 * np.eye(2))


def test_y_as_a_column():
    gp = given("RBF()", 0.1).fit([[0], [1]], [[1], [2]])
    assert type(gp.log_likelihood_) is float
    assert gp.log_likelihood_ == pytest.approx(-3.577043, abs=1e-6)
    assert [part.shape for part in gp.predict([[0.5]] * 3, return_std=True)] == [(3, 1)] * 2


@pytest.mark.parametrize(
    "model", [given("RBF()", 0.1), kd.KernelRidge(), kd.KernelFeatures(), kd.KernelPCA()]
)
def test_wrong_shapes_and_values(model):
    X, y = np.arange(8.0).reshape(4, 2), np.arange(4)
    use = getattr(model.fit(X, y), "predict", None) or model.transform
    for bad, message in [
        (X[:, :1], r"(?s)\(4, 1\).*\(4, 2\)"),
        (X[:, 0], "Reshape your data"),
        (X[:0], "no rows"),
        (np.where(X == 5, np.nan, X), "NaN.*row 2, column 1"),
        (np.where(X == 2, np.inf, X), "inf.*row 1, column 0"),
    ]:
        with pytest.raises(kd.DataError, match=message):
            use(bad)
    with pytest.raises(kd.DataError, match=r"(?s)3.*2"):
        model.set_params(kernel="RBF([1, 2, 3])").fit(X, y)


def test_no_stale_state():
    X, y, noise = UNIT.copy(), WAVE.copy(), np.full(200, 0.01)
    gp = given("RBF(0.2)", noise).fit(X, y)
    before = np.array(gp.predict(UNIT, True, include_noise=True))
    for array in (X, y, noise, *gp.training_data_, gp.noise_):
        array += 1
    gp.set_params(kernel="RBF(5)", transform="log", mean="linear")
    assert np.array_equal(gp.predict(UNIT, True, include_noise=True), before)


@pytest.mark.parametrize("kernel", ["RBF(0.2)", "nystrom(RBF(0.2), rank=12)", "rff(RBF(0.2), features=64)"])
def test_a_prediction_does_not_depend_on_its_batch(kernel):
    gp = given(kernel, 0.01, "linear").fit(UNIT, WAVE)
    alone = np.ravel(gp.predict([[0.3]], return_std=True))
    for others in (np.linspace(-1, 2, 999), [1e12]):
        found = np.array(gp.predict(np.append(others, 0.3)[:, None], return_std=True))[:, -1]
        assert found == pytest.approx(alone, rel=1e-10)


def test_duplicates_without_noise_are_an_error():
    with pytest.raises(kd.PlanError, match="singular"):
        given("RBF()", 0).fit(np.ones((4, 1)), np.arange(4))


@pytest.mark.parametrize("backend", ["auto", "exact"])
def test_no_negative_variance(backend):
    variance = given("RBF(0.2)", 1e-10, backend=backend).fit(UNIT, WAVE).predict(UNIT, True)[1] ** 2
    assert 0 <= variance.min() <= variance.max() <= 1.01e-10


def test_no_overconfidence_far_from_the_data():
    gp = given("nystrom(RBF(0.05), rank=20)", 1e-4).fit(UNIT, WAVE)
    assert gp.predict([[5]], return_std=True)[1] == pytest.approx(1)


def test_a_random_feature_model_says_what_its_variance_is_worth():
    assert (
        "does not return to the prior" in given("rff(RBF(0.2), features=64)", 0.01).fit(UNIT, WAVE).summary()
    )


def test_more_landmarks_than_distinct_rows():
    X, y = np.tile([0, 1, 2], 100)[:, None], np.tile([1.0, -1, 2], 100)
    gp = given("nystrom(RBF(1), rank=50)", 0.1).fit(X, y)
    mean, covariance = Dense("RBF(1)", X, 0.1).posterior(y, [[0.5], [4]])
    assert gp.plan_.rank == 3
    assert np.array(gp.predict([[0.5], [4]], True)) == pytest.approx(
        np.array([mean, covariance.diagonal() ** 0.5])
    )


def test_an_approximation_keeps_its_promise_outside_the_data():
    X = np.random.default_rng(0).uniform(size=(1500, 2))
    y, new = np.sin(6 * X[:, 0]) * X[:, 1], np.linspace([-1, -0.5], [2, 1.5], 31)
    gp = given("RBF(0.3)", 0.01, backend="nystrom").fit(X, y)
    mean, covariance = Dense("RBF(0.3)", X, 0.01).posterior(y, new)
    std = np.sqrt(covariance.diagonal() + 0.01)
    assert np.abs((np.array(gp.predict(new, True, include_noise=True)) - [mean, std]) / std).max() < 0.01


@pytest.mark.parametrize("mean", ["constant", "linear"])
def test_large_offsets_cost_no_accuracy(mean):
    X, y, new = np.arange(200.0)[:, None], np.round(1024 * WAVE), np.array([[-20], [99.5], [230]])
    near = given("1e6 * RBF(30)", 100, mean).fit(X, y)
    far = given("1e6 * RBF(30)", 100, mean).fit(X + 1.7e9, y + 1e15)
    assert far.log_likelihood_ == pytest.approx(near.log_likelihood_, abs=1e-7)
    assert far.predict(new + 1.7e9, component="RBF") == pytest.approx(
        near.predict(new, component="RBF"), abs=1e-7
    )
    assert not jax.config.jax_enable_x64


def test_a_fit_does_not_depend_on_units():
    rng, new = np.random.default_rng(0), np.array([[0.5], [1.1]])
    X = rng.uniform(size=(200, 1))
    y = np.sin(6 * X[:, 0]) + 0.1 * rng.normal(size=200)
    plain = kd.GPRegressor("RBF()").fit(X, y)
    scaled = kd.GPRegressor("RBF()").fit(1e6 * X + 1.7e9, 1e4 * y + 1e7)
    mean, std = scaled.predict(1e6 * new + 1.7e9, return_std=True)
    assert np.array([mean - 1e7, std]) / 1e4 == pytest.approx(np.array(plain.predict(new, True)), rel=1e-4)
    assert scaled.log_likelihood_ == pytest.approx(plain.log_likelihood_ - 200 * np.log(1e4), abs=1e-4)


@pytest.mark.parametrize("rows", [1, 200])
def test_a_constant_target(rows):
    mean, std = kd.GPRegressor("RBF()").fit(UNIT[:rows], np.full(rows, 0.1)).predict([[0.4], [7]], True)
    assert mean == pytest.approx(0.1)
    assert np.isfinite(std).all()


def test_other_values_and_a_growing_model_seldom_compile(compilations):
    def use(lengthscale, rows):
        gp = given(f"Matern32({lengthscale})", 0.1, backend="exact").fit(UNIT[:rows], WAVE[:rows])
        return gp.predict(UNIT, return_std=True), gp.predict_gradient(UNIT)

    use(1, 100)
    first = len(compilations)
    for lengthscale in np.linspace(0.1, 2, 20):
        use(lengthscale, 100)
    assert len(compilations) == first
    for rows in range(100, 160, 3):
        use(1, rows)
    assert len(compilations) <= 2 * first


PEAK_MEMORY = """
import re, pathlib, numpy as np, kerndsl as kd
for kernel, training, rows in [("RBF(0.2)", 2000, 10**6), ("exact(Matern32(0.2))", 400, 350_000)]:
    X = np.linspace(0, 1, training)[:, None]
    gp = kd.GPRegressor(kernel, 0.01, optimize=False).fit(X, np.sin(6 * X[:, 0]))
    new = np.linspace(0, 1, rows)[:, None]
    mean, std = gp.predict(new, return_std=True)
    assert np.abs(mean - np.sin(6 * new[:, 0])).max() < 0.05 and 0 < std.min() < std.max() < gp.noise_**0.5
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_prediction_runs_in_bounded_memory():
    """The whole cross-covariance would take 16 GB for the first model, and 1.1 GB for the second."""
    output = subprocess.run([sys.executable, "-c", PEAK_MEMORY], check=True, capture_output=True, text=True)
    assert 1024 * int(output.stdout) < 1e9


def test_a_constant_target_is_fitted_in_its_own_units():
    X = np.arange(10.0)[:, None]
    fits = [kd.GPRegressor("RBF()").fit(X, np.full(10, size)) for size in (3e-9, 3e9)]
    small, large = (np.ravel(gp.predict([[50.0]], return_std=True, include_noise=True)) for gp in fits)
    assert small * 1e18 == pytest.approx(large, rel=1e-3) and large[0] == pytest.approx(3e9)
