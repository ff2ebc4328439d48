"""`Kernel`: values, parameters, algebra and meeting data."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

from kerndsl.errors import DataError, ParseError, PSDError
from kerndsl.kernel import check, kernel

X = np.random.default_rng(0).normal(size=(20, 2))
FRAME = pd.DataFrame(
    {
        "when": pd.date_range("2020-01-01", periods=4),
        "site": ["b", "a", "b", "c"],
        "size": [0.0, 1, 2, 4],
        "junk": [None, 1j, "?", np.inf],
    }
)


def rbf(a, b):
    return np.exp(-cdist(a, b, "sqeuclidean") / 2)


@pytest.mark.parametrize(
    ("text", "points", "entry", "value"),
    [
        ("RBF()", [0, 1, 1e9, 1e9 + 1], (0, 1), 0.606531),
        ("RBF()", [0, 1, 1e9, 1e9 + 1], (2, 3), 0.606531),
        ("RBF(100)", np.array([0, 200], np.uint8), (0, 1), 0.135335),
        ("Matern52()", [[1, 1], [2, 2]], (0, 1), 0.317283),
        ("Periodic(1, 1)", [[0, 0], [1, 0], [0, 1]], ..., 1),
        ("RBF()\n+ Matern32()", [0], (0, 0), 2),
        ("RBF() + Linear() * RBF()", [[1, 2]], (0, 0), 6),
        ("RBF()[0] + RBF()[1]", [[0, 0], [1, 2]], (0, 1), 0.741866),
        ("(RBF()[-1])[2:0:-1]", [[0, 0, 0], [5, 1, 7]], (0, 1), 0.606531),
        ("-2 * log(1 - 0.5 * RBF())", [0], (0, 0), np.log(4)),
    ],
)
def test_values(text, points, entry, value):
    assert kernel(text)(points)[entry] == pytest.approx(value, abs=1e-6)


def test_float64_whatever_jax_says():
    with jax.enable_x64(False):
        K = kernel("RBF(10)")(1.7e9 + np.arange(60))
        assert not jax.config.jax_enable_x64
    assert type(K) is np.ndarray and K.dtype == np.float64
    assert K[0, 10] == pytest.approx(np.exp(-0.5), rel=1e-14)


def test_tiles_make_the_whole_matrix_and_white_counts_by_row():
    k, big = kernel("RBF() + 0.5 * White()"), np.random.default_rng(1).integers(5, size=(300, 2))
    np.testing.assert_allclose(k(big), rbf(big, big) + 0.5 * np.eye(300), atol=1e-14)
    np.testing.assert_allclose(k(big, big), rbf(big, big), atol=1e-14)
    np.testing.assert_allclose(k(X, big), rbf(X, big), atol=1e-14)
    assert k.diag(big).tolist() == [1.5] * 300


def test_overflow_is_an_error():
    with pytest.raises(DataError, match="inf at rows 1 and 1"):
        kernel("Linear()")([1, 1e200])


def test_only_proved_kernels_are_made():
    assert check("RBF(1) - RBF(2)").status == "refuted"
    with pytest.raises(PSDError):
        kernel("RBF(1)") - kernel("RBF(2)")
    with pytest.raises(ParseError, match="text or a Kernel"):
        kernel(3)


def test_with_params():
    k = kernel("s * RBF() * Periodic(1, fixed(2))", s=2)
    assert k.params == {"s": 2, "RBF.lengthscale": 1, "Periodic.lengthscale": 1}
    changed = k.with_params({"RBF.lengthscale": [3, 4], "Periodic.period": 5}, s=0.5)
    assert str(changed) == "s = 0.5\ns * RBF([3, 4]) * Periodic(1, period=fixed(5))"
    changed.params["RBF.lengthscale"][0] = 0
    assert changed.params["RBF.lengthscale"][0] == 3 and k.params["s"] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"el": 1}, "Did you mean 'ell'"),
        ({"ell": 0}, r"ell must lie in \(0, ∞\)"),
        ({"ell": np.nan}, "must lie in"),
        ({"ell": "1"}, "real number"),
        ({"v": [1, 2, 3]}, r"\(2,\).*\(3,\)"),
        ({"s": [1, 2]}, "must be a number"),
        ({"d": 5}, "lengthscale of RBF must lie in"),
    ],
)
def test_bad_params(change, message):
    with pytest.raises(DataError, match=message):
        kernel(
            "s * RBF(ell) * RBF(v) * assume_psd(RBF(abs(ell - d)))", s=1, ell=5, d=2, v=[1, 2]
        ).with_params(change)


def test_a_new_fixed_value_is_proved_again():
    with pytest.raises(PSDError):
        kernel("1 / (1 - fixed(c) * RBF())", c=0.5).with_params(c=2)


def test_algebra_equals_the_text():
    a, b = kernel("RBF(1)"), kernel("Matern32(ell)", ell=2)
    assert np.float64(2) * a * b + 1 == kernel("2 * RBF(1) * Matern32(ell) + 1", ell=2)
    assert "White()" + a[0, 1:] ** 2 / 4 == kernel("White() + RBF(1)[0, 1:]^2 / 4")
    assert sum([b, a, 2 * a, 2**a]) == kernel("Matern32(ell) + RBF(1) + 2 * RBF(1) + 2^RBF(1)", ell=2)
    assert a != kernel("RBF(2)") and a != kernel("RBF()") and a != kernel("RBF(fixed(1))")


def test_equal_names_are_tied():
    named = kernel("trend = RBF(ell)", ell=2)
    total = named + named * kernel("Matern32(ell)", ell=2)
    assert total.params == {"ell": 2} and list(total.components) == ["trend"]
    for other in ("ell = 3; RBF(ell)", "trend = Matern32()"):
        with pytest.raises(ParseError, match="two different values"):
            named + other


def test_a_sum_of_500_terms():
    scales = np.linspace(1, 2, 500)
    total = kernel("RBF(1)")
    for scale in scales[1:]:
        total = total + kernel("RBF(1)").with_params({"RBF.lengthscale": scale})
    assert kernel(str(total)) == total
    assert total([0, 1])[0, 1] == pytest.approx(np.exp(-0.5 / scales**2).sum(), rel=1e-13)


def test_copies_and_pickles():
    k = kernel("RBF(ard)[when, size] * Categorical()[site]").meet(FRAME)[0]
    restored = pickle.loads(pickle.dumps(k))
    assert restored == k == copy.deepcopy(k) and hash(restored) == hash(k)
    assert (restored.schema, restored.tree) == (k.schema, k.tree)
    assert not restored.parameters["RBF.lengthscale"].value.flags.writeable


def test_bound_functions():
    k = kernel(
        "warp(RBF(), f) * Rescaling(h)",
        f=lambda row: jnp.append(row, row[0]),
        h=lambda row: row.at[0].set(0).sum(),
    )
    np.testing.assert_allclose(k(X), rbf(X[:, [0, 1, 0]], X[:, [0, 1, 0]]) * np.outer(X[:, 1], X[:, 1]))
    assert kernel(str(k), **k.bindings) == k


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda row: row, "returns 2 numbers"),
        (lambda row: float(row[0]), r"jax\.numpy"),
        (lambda row: jnp.exp(row[5]), "past the end of a row of 2"),
        (lambda row: 1j * row[0], "complex"),
    ],
)
def test_bad_functions(function, message):
    with pytest.raises(DataError, match=message):
        kernel("Rescaling(h)", h=function).meet(X)


def test_meeting_resolves_columns_and_keeps_keys_and_names():
    k = kernel("RBF(ard)[size, when] * Categorical()[site]")
    met, points = k.meet(FRAME)
    assert [factor.selection for factor in met.tree.factors] == [(2, 0), (1,)]
    assert met.params["RBF.lengthscale"].tolist() == [1, 1] and met.parameters["RBF.lengthscale"].omitted
    assert str(met) == str(k) and k.schema is None
    assert points[1].tolist() == [18263, 0, 1, 0]
    new = pd.DataFrame({"site": ["z", "c"], "size": 9, "when": pd.Timestamp("1970-01-02")})
    assert met.points(new).tolist() == [[1, 3, 9, 0], [1, 2, 9, 0]]
    with pytest.raises(DataError, match=r"'when' of X holds numbers.*dates"):
        met.points(new.assign(when=2020.5))
    with pytest.raises(DataError, match="no column 'size'"):
        met.points(new.drop(columns="size"))


def test_points_are_a_private_copy():
    for data in (X, pd.DataFrame(X)):
        assert not np.shares_memory(kernel("RBF()").meet(data)[1], np.asarray(data))


def test_two_samples_share_their_labels():
    assert kernel("Categorical()")(["a", "b"], ["b", "c", "a"]).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_a_bound_kernel_matches_frames_by_name_even_in_a_sum():
    frame = pd.DataFrame(X * [1, 100], columns=["a", "b"])
    k = kernel("RBF()").bind(frame)
    for total in (k, k + k, kernel("2 * part", part=k)):
        assert total.points(frame[["b", "a"]]).tolist() == frame.to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "data", "message"),
    [
        ("RBF()[5]", X, "no column 5 among 2"),
        ("(RBF()[1])[0]", X, "no column 1 among 1"),
        ("RBF()[0:3]", X, "runs past"),
        ("RBF([1, 2, 3])", X, "3 .* 2 columns"),
        ("RBF()[a]", X, "Only a data frame"),
        ("RBF()[sise]", FRAME, "Did you mean 'size'"),
        ("RBF()[site]", FRAME, "'site' holds text"),
        ("RBF()[junk]", FRAME, "'junk'"),
        ("RBF(year)[size]", FRAME, "'year' is applied to column 'size'"),
        ("RBF([2, day])[when, size]", FRAME, "'day' is applied to column 'size'"),
        ("p = 2; Periodic(1, p * year)", X, "not a date"),
        ("Rescaling(x[size] / week)", FRAME, "not a date"),
        ("Rescaling(x)", X, "bare x"),
        ("Coregional(2)[site]", FRAME, "2 levels"),
        ("Categorical()", np.array([2**60, 2**60 + 1]), "too large"),
        ("nystrom(RBF(), landmarks=[1, 2, 3])", X, r"\(3, 1\).*\(3, 2\)"),
    ],
)
def test_data_that_does_not_fit(text, data, message):
    with pytest.raises(DataError, match=message):
        kernel(text).meet(data)


def test_a_list_may_mix_times_and_numbers():
    met, _ = kernel("RBF([week, 2])[when, size]").meet(FRAME)
    assert met.params["RBF.lengthscale"].tolist() == [7, 2]


def test_a_wrong_width_names_both_shapes():
    with pytest.raises(DataError, match=r"\(20, 1\).*\(20, 2\)"):
        kernel("RBF()").bind(X)(X[:, 0])
    with pytest.raises(DataError, match=r"Y has shape \(20, 1\).*\(20, 2\)"):
        kernel("RBF()")(X, X[:, 0])
    with pytest.raises(DataError, match=r"Y has shape \(1, 2\).*\(1, 1\)"):
        kernel("RBF()")({"a": [1]}, {"a": [1], "b": [2]})


def lengthscale(data, text="RBF()"):
    return kernel(text).bind(data).params["RBF.lengthscale"]


def test_bind_takes_lengthscales_from_what_each_kernel_sees():
    spread = X.std(axis=0)
    np.testing.assert_allclose(lengthscale(X), spread * np.median(pdist(X / spread)))
    assert lengthscale(X, "warp(RBF(), exp(x))[1]") == pytest.approx(np.median(pdist(np.exp(X[:, 1:]))))
    assert lengthscale(X, "hkd(RBF(), rotate(4))") == pytest.approx(np.median(pdist(X)))
    assert lengthscale(X, "RBF(3) * Periodic()") == 3
    pooled = kernel("RBF()").bind(X[:5], X[5:])
    np.testing.assert_allclose(pooled.params["RBF.lengthscale"], lengthscale(X))


def test_bind_with_a_median_distance_of_zero():
    assert lengthscale([0] * 90 + [1] * 10) == 1
    assert lengthscale([0.1] * 7) == lengthscale([5]) == 1
    assert lengthscale(np.arange(200_000) == 77) == 1
    assert lengthscale(np.column_stack([[0.1] * 3, [0, 2, 4]])).tolist() == pytest.approx([1, 2])


def test_bind_at_large_n_ignores_units_and_row_order():
    big = np.random.default_rng(2).normal(size=(3000, 2))
    found = lengthscale(big)
    np.testing.assert_allclose(lengthscale(big[::-1] * [1e6, 1e-200]), found * [1e6, 1e-200])
    np.testing.assert_allclose(found, big.std(0) * np.median(pdist(big / big.std(0))), rtol=0.03)


def test_pca_axes_are_set_once_from_the_points_that_hkd_sees():
    data = np.column_stack([X[:, 0], X @ [[3, 3], [-0.1, 0.1]] + 5])
    k = kernel("hkd(RBF(1), pca(2), part=[0, 1])[1:]").bind(data)
    axes = np.linalg.svd(data[:, 1:] - data[:, 1:].mean(0))[2]
    np.testing.assert_allclose(np.abs(k.parameters["pca.axes"].value @ axes.T), np.eye(2), atol=1e-12)
    assert k.meet(data[:3] * 2)[0] == k == kernel(str(k))
    assert list(k.params) == ["RBF.lengthscale"]


def test_a_bound_pca_split_prints_and_parses():
    k = kernel("hkd(RBF(1), pca(1))").bind(np.random.default_rng(0).normal(size=(30, 4)))
    assert kernel(str(k), **k.bindings)(np.eye(4)) == pytest.approx(k(np.eye(4)))
