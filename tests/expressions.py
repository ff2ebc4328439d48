"""Hypothesis strategies for valid kernels of two columns, and data for them."""

import numpy as np
from hypothesis import strategies as st

lengths = st.sampled_from(["0.7", "1.1", "2.5", "[0.8, 1.6]"])
scales = st.sampled_from(["0.3", "1.7"])


def _each(*templates):
    return st.builds(str.format, st.sampled_from(templates), lengths)


smooth = _each("RBF({})", "RationalQuadratic({}, 1.5)", "Periodic(1.4, 3)", "Cosine(2.3)", "RBF(0.9)[1]")
rough = _each("Matern12({})", "Matern32({})", "Matern52({})")
finite = st.sampled_from(
    ["Linear()", "Polynomial(2, 0.5)", "Hermite(1.2, 3)[0]", "Constant(0.4)", "Cosine(1.9)"]
)


def _algebra(parts):
    return st.one_of(
        st.builds("({} + {})".format, parts, parts),
        st.builds("({} * {})".format, parts, parts),
        st.builds("({} * {})".format, scales, parts),
        st.builds("({})^2".format, parts),
    )


def composed(leaves, stationary=False):
    """Sums, products, scales and powers of the leaves, perhaps rescaled and with white noise."""
    core = _algebra(st.recursive(leaves, _algebra, max_leaves=2))
    frames = ["{}", "{} + 0.05 * White()"] + ["Rescaling(1 / (1 + x[0]^2)) * {}", "({})[1, 0]"] * (
        not stationary
    )
    return st.builds(str.format, st.sampled_from(frames), core)


def problems(rows):
    return st.builds(
        problem, st.integers(0, 1000), st.sampled_from(rows), st.sampled_from([0.3, 0.02]), st.booleans()
    )


def problem(seed, count, noise, by_row):
    """Points (some repeated), targets, noise (one number or one a row), and new points reaching outside."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, size=(count, 2))
    X[-3:] = X[:3]
    noise *= rng.uniform(0.5, 2, count) if by_row else 1
    return X, np.sin(3 * X[:, 0]) + 0.2 * rng.normal(size=count), noise, rng.uniform(-2, 2, size=(20, 2))
