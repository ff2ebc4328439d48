"""Registering a base kernel, and what is refused."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics.pairwise import laplacian_kernel

from kerndsl.catalog import CATALOG, POSITIVE, Argument, Domain, register
from kerndsl.catalog.entry import FiniteFeatures
from kerndsl.catalog.radial import radial
from kerndsl.errors import KernelError
from kerndsl.numerics import float64, safe_sqrt


@pytest.fixture(autouse=True)
def _restored_catalog():
    before = dict(CATALOG)
    yield
    CATALOG.clear()
    CATALOG.update(before)


def Cityblock(x, y, lengthscale=2.0):
    """exp(-Σᵢ |τᵢ| / lengthscale)"""
    return jnp.exp(-jnp.sum(jnp.abs(x - y)) / lengthscale)


def dot(x, y):
    return x @ y


def renamed(name, **changes):
    return dataclasses.replace(CATALOG[name], aliases=(), **changes)


def test_a_function_of_two_rows():
    entry = register(Cityblock, stationary=True, divisible=True, variance=1.0, aliases=("Taxicab",))
    assert CATALOG["Cityblock"] is CATALOG["Taxicab"] is entry
    assert entry.formula == Cityblock.__doc__
    assert entry.arguments == (Argument("lengthscale", POSITIVE, 2.0, role="length"),)
    x = np.random.default_rng(0).normal(size=(3, 5))
    with float64():
        tile, diagonal = (
            entry.value(x[:, :2, None], x[:, None], lengthscale=4.0),
            entry.value(x, x, lengthscale=4.0),
        )
    np.testing.assert_allclose(tile, laplacian_kernel(x.T[:2], x.T, gamma=0.25))
    np.testing.assert_array_equal(diagonal, np.ones(5))


def test_structure_arguments_and_plain_numbers_as_facts():
    degree = Argument("degree", Domain(1, 5, True, True, integer=True), 2, kind="structure")
    entry = register(
        lambda x, y, n=degree: (x @ y) ** int(n), name="Homogeneous", derivatives=1, max_columns=2
    )
    assert [(a.name, a.kind) for a in entry.arguments] == [("n", "structure")]
    assert (entry.derivatives(n=3), entry.max_columns(n=3)) == (1, 2)


def test_a_profile_is_accepted_only_in_its_valid_dimensions():
    triangle = radial("Triangle", "1 - r up to 1", lambda squared: jnp.maximum(1 - safe_sqrt(squared), 0))
    wave = radial("Wave", "cos r", lambda squared: jnp.cos(safe_sqrt(squared)))
    with pytest.raises(KernelError, match=r"not positive semidefinite.*dimension 2"):
        register(wave)
    assert register(triangle, max_columns=1) is CATALOG["Triangle"]


@pytest.mark.parametrize(
    ("kernel", "facts", "message"),
    [
        (dot, {"name": "RBF"}, "already a kernel"),
        (dot, {"name": "Rescaling"}, "already a kernel"),
        (dot, {"aliases": ("ExpQuad",)}, "already a kernel"),
        (dot, {"name": "My kernel"}, "cannot name a kernel"),
        (dot, {"name": "exp"}, "cannot name a kernel"),
        (dot, {"smooth": True}, "not a fact"),
        ("RBF()", {}, "cannot register"),
        (lambda x: x, {}, "two rows"),
        (lambda x, y, width: x @ y, {}, "needs a default"),
        (lambda x, y, lengthscale=-1: x @ y, {}, "outside"),
        (lambda x, y: np.exp(x @ y), {}, "jax.numpy"),
        (lambda x, y: x * y, {}, "one number"),
        (lambda x, y: jnp.sqrt(x @ y), {}, "not finite"),
        (lambda x, y: x[0] * y[1], {}, "not symmetric"),
        (lambda x, y: jnp.tanh(x @ y), {}, "not positive semidefinite"),
        (lambda x, y, offset=0.0: x @ y + offset, {}, "not positive semidefinite.*offset = -"),
        (lambda x, y, p=1.0: jnp.exp(-jnp.sum(jnp.abs(x - y) ** p)), {}, "not positive semidefinite"),
        (lambda x, y: jnp.exp(-jnp.linalg.norm(x - y)), {}, "safe_sqrt"),
        (dot, {"stationary": True}, "`stationary`"),
        (dot, {"divisible": True}, "`divisible`"),
        (dot, {"variance": 1.0}, "`variance`"),
        (dot, {"constant_variance": True}, "`constant_variance`"),
        (dot, {"features": FiniteFeatures(lambda columns: columns, lambda x: 2 * x)}, "`features`"),
        (Cityblock, {"radial": True}, "`radial`"),
        (Cityblock, {"dot_product": True}, "`dot_product`"),
        (Cityblock, {"derivatives": 1}, "`derivatives`"),
        (renamed("Brownian"), {"derivatives": 1}, "`derivatives`"),
        (renamed("Matern32"), {"derivatives": 2}, "`derivatives`"),
        (renamed("Matern12"), {"spectrum": CATALOG["RBF"].spectrum}, "`spectrum`"),
        (renamed("Sinc"), {"max_columns": 10}, "not positive semidefinite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(kernel, facts, message):
    before = dict(CATALOG)
    with pytest.raises(KernelError, match=message):
        register(kernel, **{"name": "Mine"} | facts)
    assert before == CATALOG
