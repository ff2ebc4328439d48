"""The ridge and the transformers against scikit-learn's, and every estimator within scikit-learn."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from reference import Dense, trace_norm
from sklearn import decomposition, kernel_ridge
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kerndsl as kd
from kerndsl.planner.system import System

rng = np.random.default_rng(0)
X, NEW = rng.uniform(size=(90, 2)), rng.uniform(size=(7, 2))
y = np.sin(8 * X[:, 0]) + X[:, 1] + 0.05 * rng.normal(size=90)


@pytest.mark.filterwarnings("ignore:.*is constant on this data")
@parametrize_with_checks([kd.GPRegressor(restarts=0), kd.KernelRidge(), kd.KernelFeatures(), kd.KernelPCA()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_ridge_agrees_with_scikit_learn():
    Y = np.column_stack([y, 1 - y])
    peer = kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=2).fit(X, Y)
    assert kd.KernelRidge("RBF(0.5)", 0.1).fit(X, Y).predict(NEW) == pytest.approx(peer.predict(NEW))


def test_a_ridge_fit_is_one_factorisation(monkeypatch):
    calls, factorize = [], System.factorize
    monkeypatch.setattr(System, "factorize", lambda *arguments: calls.append(1) or factorize(*arguments))
    monkeypatch.setattr(System, "solve", None)
    ridge = kd.KernelRidge("rff(RBF(0.5), features=32)", 0.01).fit(X, y)
    assert len(calls) == 1
    features = kd.KernelFeatures("rff(RBF(0.5), features=32)").fit(X)
    peer = Ridge(0.01, fit_intercept=False).fit(features.transform(X), y)
    assert ridge.predict(NEW) == pytest.approx(peer.predict(features.transform(NEW)))


@pytest.mark.parametrize("backend", ["exact", "icd"])
def test_features_have_the_kernel_as_their_inner_products(backend):
    kernel = "RBF(0.7) + Linear()"
    model, dense = (
        kd.KernelFeatures(kernel + " + White()", backend=backend, tol=1e-9).fit(X),
        Dense(kernel, X),
    )
    features = model.transform(X)
    assert trace_norm(features @ features.T - dense.K) <= 1e-9 * (np.trace(dense.K) + len(X))
    assert model.transform(NEW) @ features.T == pytest.approx(dense.gram(NEW, X), abs=1e-6)
    assert len(model.get_feature_names_out()) == features.shape[1] < len(X)


@pytest.mark.parametrize("backend", ["exact", "icd"])
def test_pca_agrees_with_scikit_learn(backend):
    peer = decomposition.KernelPCA(4, kernel="rbf", gamma=2).fit(X)
    pca = kd.KernelPCA("RBF(0.5)", 4, backend=backend, tol=1e-10).fit(X)
    assert pca.eigenvalues_ == pytest.approx(peer.eigenvalues_)
    assert pca.transform(NEW) == pytest.approx(peer.transform(NEW), abs=1e-6)


def test_components_past_the_rank_are_zero():
    found = kd.KernelPCA("Linear()", 4).fit(X).transform(NEW)
    assert np.abs(found[:, :2]) == pytest.approx(np.abs(decomposition.PCA().fit(X).transform(NEW)))
    assert not found[:, 2:].any()


@pytest.mark.parametrize("kind", [kd.KernelRidge, kd.KernelFeatures, kd.KernelPCA])
def test_frames_with_dates_and_text_and_no_column_dominates(kind):
    def result(factor):
        frame = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=90), "size": factor * X[:, 0]})
        frame["shop"] = np.where(X[:, 1] > 0.5, "north", "south")
        model = kind("RBF()[day, size] * Categorical()[shop]").fit(frame, y)
        assert list(model.feature_names_in_) == ["day", "size", "shop"]
        use = getattr(model, "predict", None) or model.transform
        assert np.array_equal(use(frame), use(frame[["shop", "size", "day"]].assign(other=None)))
        return (found := use(frame).reshape(90, -1)) @ found.T

    assert result(1e6) == pytest.approx(result(1), abs=1e-6)


@pytest.mark.parametrize(
    ("model", "key"),
    [
        (kd.GPRegressor(noise=0.01, optimize=False), "kernel"),
        (kd.KernelRidge(alpha=0.01), "kernel"),
        (make_pipeline(kd.KernelFeatures(), Ridge(0.01)), "kernelfeatures__kernel"),
        (make_pipeline(kd.KernelPCA(n_components=20), Ridge(0.01)), "kernelpca__kernel"),
    ],
)
def test_grid_search_over_kernels_as_text(model, key):
    search = GridSearchCV(model, {key: ["RBF(30)", "RBF(0.3)"]}, cv=3, error_score="raise").fit(X, y)
    assert search.best_params_ == {key: "RBF(0.3)"}
    assert search.best_score_ > 0.9
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(NEW), search.predict(NEW))


def test_a_transform_of_the_target_does_not_make_a_transformer():
    gp = kd.GPRegressor("RBF(1)", 0.01, transform="log", optimize=False)
    pipeline = make_pipeline(StandardScaler(), clone(gp)).set_output(transform="pandas")
    assert pipeline.fit(pd.DataFrame(X, columns=["a", "b"]), np.exp(y))[-1].transform == "log"
    assert "transform='log'" in repr(gp)
    assert clone(gp.set_params(transform=None)).get_params()["transform"] is None


def test_estimators_are_imported_on_first_use():
    script = "import sys, kerndsl as kd; assert 'KernelPCA' in dir(kd) and 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(hasattr(kd, name) for name in kd.__all__)
    assert not hasattr(kd, "GPRegresor")
