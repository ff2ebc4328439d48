"""What is checked when a kernel meets its data."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from kerndsl.analysis import check_data, require_psd
from kerndsl.errors import DataError, PSDError
from kerndsl.language import nodes as n
from kerndsl.language import parse
from kerndsl.language.parameters import Parameter

POINTS = np.array([[1.0, 2.0], [3.0, 95.0], [-1.0, 0.0]])


def meet(text, points=POINTS, **bindings):
    tree, parameters = parse(text, bindings)
    require_psd(tree, parameters)
    return check_data(tree, parameters, points)


@pytest.mark.parametrize(
    "text",
    [
        "RBF([1, 2]) + Hermite()[1] + Brownian()[1]",
        "warp(BrownianBridge(), sigmoid(x[0]))",
        "sphere(RBF())[1, 0]",
        "warp(Gibbs(), x[0], 1 + x[1]^2)",
        "hkd(RBF([1, 2]), reflect(0))",
        "assume_psd(2 * RBF() - RBF())",
    ],
)
def test_accepted(text):
    assert meet(text) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Hermite()", "at most 1 column, but is given 2"),
        ("sphere(Wendland(1, 1, 2))[1, 0]", "at most 2 columns, but is given 3"),
        ("Gibbs()[0]", "at least 2 columns"),
        ("RBF([1, 2, 3])", "3 values of lengthscale, but is given 2"),
        ("RBF()[5]", "no column 5"),
        ("Rescaling(x)", "bare x"),
        ("sphere(RBF())[0]", "longitude and latitude"),
        ("sphere(RBF())", "row 1 has 95"),
        ("RBF() + Brownian()[0]", "row 2 gives it -1"),
        ("warp(Brownian(), 2 - x[0])", "row 1 gives it -1"),
        ("Gibbs()", "row 2 gives it 0"),
        ("RBF() * Rescaling(log(x[0]))", r"log\(x\[0\]\) is nan at row 2"),
        ("warp(RBF(), x[0], 1 / x[1])", "is inf at row 2"),
        ("exp(Linear())", "variance is inf at row 1"),
    ],
)
def test_refused(text, message):
    with pytest.raises(DataError, match=message):
        meet(text)


def test_bound_functions_are_tried_on_the_rows():
    with pytest.raises(DataError, match="h is nan at row 2"):
        meet("Rescaling(h)", h=lambda row: jnp.sqrt(row[0]))
    with pytest.raises(DataError, match="at most 1 column, but is given 2"):
        meet("warp(Hermite(), h)", h=lambda row: 2 * row)
    with pytest.raises(DataError, match="fails on a row of 2 columns"):
        meet("Rescaling(h)", h=lambda row: row @ jnp.ones(3))


def test_an_invariance_is_proved_again_for_the_number_of_columns():
    assert meet("hkd(Cosine(), reflect(0))", POINTS[:, :1]) is None
    with pytest.raises(PSDError, match="invariant under reflect"):
        meet("hkd(Cosine(), reflect(0))")


def test_an_invariance_is_proved_for_the_columns_that_a_function_returns():
    with pytest.raises(PSDError, match="invariant under reflect"):
        meet("warp(hkd(Cosine(), reflect(0)), h)", h=lambda row: 2 * row)


def test_an_assumption_is_searched_again_at_new_values():
    tree, parameters = parse("a = 1; b = 1; assume_psd(hkd(RBF([a, b]), rotate(4)))", {})
    check_data(tree, parameters, POINTS)
    with pytest.raises(PSDError, match="invariant under rotate"):
        check_data(
            tree, {**parameters, "b": dataclasses.replace(parameters["b"], value=np.array(2.0))}, POINTS
        )


def test_an_invariance_is_proved_again_for_bound_values():
    tree, parameters = parse("hkd(Linear(), negate())", {})
    check_data(tree, parameters, POINTS)
    centered = {key: dataclasses.replace(p, value=POINTS.mean(axis=0)) for key, p in parameters.items()}
    with pytest.raises(PSDError, match="invariant under negate"):
        check_data(tree, centered, POINTS)


def test_principal_axes_need_isotropy_unless_they_are_the_columns():
    def split(text, axes):
        inner, parameters = parse(text, {})
        bound = {
            "axes": Parameter(np.array(axes), trainable=False),
            "mean": Parameter(np.ones(2), trainable=False),
        }
        tree = n.Harmonic(inner, (n.Pca(2, n.Param("axes"), n.Param("mean")),))
        return check_data(tree, {**parameters, **bound}, POINTS)

    oblique = [[0.6, 0.8], [-0.8, 0.6]]
    assert split("RBF(2)", oblique) is None
    assert split("RBF([1, 2])", np.eye(2)) is None
    with pytest.raises(PSDError, match=r"but k\("):
        split("RBF([1, 2])", oblique)
    with pytest.raises(PSDError, match="orthonormal"):
        split("RBF(2)", [[1.0, 1.0], [0.0, 1.0]])


def test_an_assumption_is_tried_on_the_rows():
    text = "assume_psd(RBF() - Rescaling(2 * exp(-(x - 4321)^2 * 1e6)))"
    assert meet(text, np.array([[0.0], [1.0]])) is None
    with pytest.raises(PSDError, match="on these data"):
        meet(text, np.array([[0.0], [4321.0]]))
