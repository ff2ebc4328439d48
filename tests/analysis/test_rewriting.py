"""Rewrites give the simpler tree, with the same values and gradients."""

import jax
import numpy as np
import oracle
import pytest

from kerndsl.analysis import check, rewrite
from kerndsl.codegen import Covariance
from kerndsl.language import nodes as n
from kerndsl.language import parse
from kerndsl.language.parameters import values
from kerndsl.numerics import compiled, float64

X = np.random.default_rng(0).normal(size=(7, 2))


def outline(tree):
    kernels = (node for node in n.walk(tree) if isinstance(node, n.Node))
    return " ".join(node.entry.name if isinstance(node, n.Base) else type(node).__name__ for node in kernels)


def keys(tree):
    return {node.key for node in n.walk(tree) if isinstance(node, n.Param)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("RBF([0.5, 2])^2.5", "RBF"),
        ("RationalQuadratic(0.7, 3)^0.3", "RationalQuadratic"),
        ("Periodic(0.7, 3)^3", "Periodic"),
        ("Matern12(0.7)^0.5", "Matern12"),
        ("Matern(0.7, 0.5)^2", "Matern12"),
        ("(Constant(3) * RBF())^1.5", "Product Constant RBF"),
        ("Linear()^1", "Linear"),
        ("(3 * warp(RBF(2), x[0]^2)[1] * Matern32())^0.5", "Scale Product Columns Warp RBF Power Matern32"),
        ("(RBF(2) * Rescaling(x[0]))^3", "Product RBF Rescaling"),
        ("Rescaling(exp(x[0]))^0.5", "Rescaling"),
        ("RBF(2) * RBF([1, 3]) * RBF(0.5)^2", "RBF"),
        ("RBF(2)[0] * RBF(3)[1] * (2 * RBF(4))[0]", "Product Scale Columns RBF Columns RBF"),
        ("a = RBF(2)^2; a + exact(RBF(1) * RBF(3))", "Sum Named RBF Pin RBF"),
    ],
)
def test_rewritten(text, expected):
    tree, parameters = parse(text, {})
    simpler, notes = rewrite(tree)
    assert outline(simpler) == expected and notes
    assert keys(simpler) == keys(tree)
    assert check(simpler, parameters).status == "proved"
    table = values(parameters)
    np.testing.assert_allclose(oracle.gram(simpler, table, X), oracle.gram(tree, table, X), rtol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "2 * RBF() * Periodic(1, 2) + Matern32()^0.5",
        "(RBF() + Linear())^2",
        "RBF()[0] * RBF()[1]",
        "a = RBF(); a^2 * a",
    ],
)
def test_the_same_object_comes_back_when_nothing_applies(text):
    for _ in range(2):
        tree = parse(text, {})[0]
        simpler, notes = rewrite(tree)
        assert simpler is tree and not notes


def test_gradients_are_unchanged():
    tree, parameters = parse(
        "(2 * RBF(0.7) * RationalQuadratic(1.2, 3))^0.5 * RBF([1, 2]) * Matern12(2)^3", {}
    )

    def gradient(node):
        return compiled(jax.grad(lambda table: Covariance.of(node, table).tile(X.T, X.T).sum()))(
            values(parameters)
        )

    with float64():
        before, after = gradient(tree), gradient(rewrite(tree)[0])
    for key in parameters:
        np.testing.assert_allclose(after[key], before[key], rtol=1e-11)
