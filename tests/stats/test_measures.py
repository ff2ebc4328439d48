"""HSIC and MMD against their definitions."""

import numpy as np
import pytest
from expressions import composed, finite, problems, rough, smooth
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import Dense

import kerndsl as kd

rng = np.random.default_rng(0)


def dense_hsic(K, L, unbiased):
    n = len(K)
    if not unbiased:
        H = np.eye(n) - 1 / n
        return np.trace(K @ H @ L @ H) / n**2
    K, L = K - np.diag(K.diagonal()), L - np.diag(L.diagonal())
    return (np.sum(K * L) + K.sum() * L.sum() / ((n - 1) * (n - 2)) - 2 * (K @ L).sum() / (n - 2)) / (
        n * (n - 3)
    )


def dense_mmd(K, split, unbiased):
    def within(block):
        return block[~np.eye(len(block), dtype=bool)].mean() if unbiased else block.mean()

    return within(K[:split, :split]) + within(K[split:, split:]) - 2 * K[:split, split:].mean()


@pytest.mark.parametrize(("backend", "tol"), [("exact", 1e-12), ("nystrom", 1e-5), ("rff", 0.05)])
@settings(max_examples=4)
@given(data=st.data(), unbiased=st.booleans())
def test_both_statistics_keep_their_promise(backend, tol, data, unbiased):
    expression = data.draw(composed(smooth | rough if backend == "rff" else smooth | rough | finite))
    X, y, *_ = data.draw(problems([600 if backend == "exact" else 150]))
    K, L = Dense(expression, X).K, Dense("RBF(0.5)", y).K
    found = kd.hsic(X, y, expression, "RBF(0.5)", unbiased, tol, backend=backend)
    assert abs(found - dense_hsic(K, L, unbiased)) <= tol * K.diagonal().mean()
    found = kd.mmd_squared(X[:20], X[20:], expression, unbiased, tol, backend=backend)
    assert abs(found - dense_mmd(K, 20, unbiased)) <= tol * K.diagonal().mean()


def test_one_side_exact_and_one_of_low_rank():
    X, labels = rng.normal(size=(600, 2)), rng.choice(["a", "b", "c"], 600)
    expected = dense_hsic(Dense("Matern12(1)", X).K, 1.0 * (labels[:, None] == labels), False)
    assert kd.hsic(X, labels, "Matern12(1)", "icd(Categorical())") == pytest.approx(expected)


def test_unequal_sizes():
    found = [kd.mmd_squared([0, 1], [0, 1, 2], "RBF(1)", unbiased) for unbiased in (False, True)]
    assert found == pytest.approx([0.117933, -0.262313], abs=1e-6)


def test_no_column_dominates_because_of_its_units():
    X, Y = rng.normal(size=(2, 100, 2))
    assert kd.hsic(X * [1e6, 1], Y) == pytest.approx(kd.hsic(X, Y))
    assert kd.mmd_squared(X * [1e6, 1], Y * [1e6, 1]) == pytest.approx(kd.mmd_squared(X, Y))


def test_many_rows_against_the_closed_form():
    # For N(0, 1) against N(1, 1) under RBF(1), MMD² = 2 (1 - exp(-1/6)) / √3.
    X, Y = rng.normal(size=(2, 150_000))
    assert kd.mmd_squared(X, Y + 1, "RBF(1)") == pytest.approx(
        2 * (1 - np.exp(-1 / 6)) / np.sqrt(3), rel=0.02
    )


def test_too_few_or_unpaired_rows():
    for call, message in [
        (lambda: kd.hsic([1, 2, 3], [1, 2]), "3 rows and Y has 2"),
        (lambda: kd.hsic([1, 2, 3], [1, 2, 3], unbiased=True), "4 rows"),
        (lambda: kd.mmd_squared([1], [1, 2], unbiased=True), "2 rows"),
    ]:
        with pytest.raises(kd.DataError, match=message):
            call()
