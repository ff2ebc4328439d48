"""Generated expressions, valid and invalid, against the oracle."""

import dataclasses
import itertools
import math

import numpy as np
import oracle
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from kerndsl.analysis import check, rewrite
from kerndsl.analysis.bounds import Scope
from kerndsl.analysis.rules import Prover
from kerndsl.analysis.series import Taylor
from kerndsl.catalog import NON_NEGATIVE, POSITIVE, Domain
from kerndsl.errors import ParseError
from kerndsl.language import nodes as n
from kerndsl.language import parse
from kerndsl.language.functions import FUNCTIONS
from kerndsl.language.parameters import Parameter, values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def examples(count):
    return settings(
        max_examples=count, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )


def filled(templates, *parts):
    return st.builds(str.format, st.sampled_from(templates), *parts)


# Every kernel takes two columns.
BASES = st.sampled_from(
    [
        *("RBF(0.7)", "RBF([1, 2])", "Matern12()", "Matern32(2)", "Matern52()[0]", "RationalQuadratic(1, 2)"),
        *("Periodic(1, 2)", "Periodic(1, fixed(2))", "Cosine(fixed(2))", "Cosine(3)[1]", "Constant(0.3)"),
        *("Linear()", "Linear(1)", "Polynomial(2)", "Hermite(1, 2)[0]", "Categorical()[1]"),
        *("Rescaling(x[0])", "Rescaling(exp(x[1]))", "Rescaling(1 / (1 + x[0]^2 + x[1]^2))"),
        *("Rescaling(cos(pi * x[0]))", "Rescaling(tanh(x[0] * x[1]))", "sphere(RBF(0.02))"),
        *("diff(RBF(), 0)", "diff(Matern52(), 1)"),
    ]
)
WRAPPED = [
    *(
        "2 * {}",
        "fixed(0.4) * {}",
        "bounded(0.3, 0.1, 0.9) * {}",
        "-1 * {}",
        "({})^2",
        "({})^0.5",
        "({})^1.5",
    ),
    *("exp({})", "cosh({})", "tanh({})", "2^({})", "0.5^({})", "arcsin({})", "tan({})", "normalize({})"),
    *("1 / (1 - 0.5 * ({}))", "1 / (1 + 0.5 * ({}))", "-log(1 - 0.9 * ({}))", "({})[1, 0]", "({})[0, 0]"),
    *(
        "warp({}, x[0]^2, x[1])",
        "warp({}, sin(pi * x[0]), cos(pi * x[0]))",
        "warp({}, x[0] + x[1], x[0] - x[1])",
    ),
    *("hkd({}, negate(), part=1)", "hkd({}, rotate(4), part=1)"),
]
PAIRED = ["({} + {})", "({}) * ({})", "({} + {})", "({}) * ({})", "({} - ({}))"]
MAPS = st.sampled_from(
    [
        *("negate()", "reflect(0)", "reflect(1)", "rotate(3)", "rotate(4)", "permute([1, 0])"),
        *("shift(4, period=2, column=0)", "shift(2, period=2, column=0)", "shift(3, period=360, column=0)"),
    ]
)


def kernels(bases=BASES, wrapped=WRAPPED, leaves=4):
    return st.recursive(bases, lambda k: filled(wrapped, k) | filled(PAIRED, k, k), max_leaves=leaves)


def parsed(text):
    try:
        return parse(text, {})
    except ParseError:
        assume(False)


def is_proved(tree, parameters):
    prover = Prover()
    prover.prove(tree, Scope(parameters, 2))
    return not prover.gaps


def some_value(domain, random, shape=()):
    """Values all over a domain, its closed ends included."""
    ends = [
        end for end, closed in ((domain.low, domain.low_closed), (domain.high, domain.high_closed)) if closed
    ]
    if ends and random.random() < 0.3:
        return np.full(shape, random.choice(ends))
    if math.isfinite(domain.low) and math.isfinite(domain.high):
        return random.uniform(domain.low, domain.high, shape)
    if math.isfinite(domain.low):
        return domain.low + np.exp(random.normal(size=shape))
    return random.normal(size=shape) * 2


def trials(parameters):
    """Points and values: the current ones, then others that training could reach."""
    random = np.random.default_rng(0)
    yield random.normal(size=(12, 2)), values(parameters)
    for scale in (0.2, 1, 2):
        moved = {k: some_value(p.domain, random, p.value.shape) for k, p in parameters.items() if p.trainable}
        yield np.round(random.normal(size=(12, 2)) * scale, 1), values(parameters) | moved


def size_of(tree, table, X):
    """The largest entry of any sub-kernel's Gram matrix, which sets the size of rounding."""
    inner = (node.inner for node in n.walk(tree) if isinstance(node, n.Harmonic))
    return max(1, *(np.abs(oracle.gram(node, table, X)).max() for node in (tree, *inner)))


def is_degenerate(tree):
    """Whether rounding may be all that `normalize` is given: a harmonic part can be exactly 0."""
    magnifiers = (node for node in n.walk(tree) if isinstance(node, n.Normalize))
    return any(isinstance(part, n.Harmonic) for node in magnifiers for part in n.walk(node))


def assert_psd(tree, table, X):
    K = oracle.gram(tree, table, X)
    if not np.abs(K).max() < 1e100:
        # Only the entire functions may overflow; no series may leave its radius.
        formulas = {node.name for node in n.walk(tree) if isinstance(node, n.Call)}
        assert formulas & {"exp", "cosh", "^"}
        return
    size = size_of(tree, table, X)
    np.testing.assert_allclose(K, K.T, atol=1e-9 * size)
    assert np.linalg.eigvalsh(K)[0] >= -1e-9 * size


@examples(500)
@given(kernels(BASES | st.just("White()")))
def test_a_proved_kernel_is_psd_at_every_trainable_value(text):
    tree, parameters = parsed(text)
    assume(is_proved(tree, parameters) and not is_degenerate(tree))
    simpler = rewrite(tree)[0]
    for X, table in trials(parameters):
        assert_psd(tree, table, X)
        if simpler is not tree and np.abs(K := oracle.gram(tree, table, X)).max() < 1e100:
            np.testing.assert_allclose(oracle.gram(simpler, table, X), K, atol=1e-9 * size_of(tree, table, X))


@examples(250)
@given(kernels(leaves=2), st.lists(MAPS, min_size=1, max_size=2))
def test_the_parts_of_a_proved_split_are_psd_and_sum_to_the_kernel(text, maps):
    tree, parameters = parsed(f"hkd({text}, {', '.join(maps)})")
    assume(is_proved(tree, parameters) and not is_degenerate(tree))
    for X, table in itertools.islice(trials(parameters), 1, 3):
        orders = [order for m in tree.maps for order, _ in oracle.generators(m, table, 2)]
        indices = itertools.product(*(range(order // 2 + 1) for order in orders))
        parts = [dataclasses.replace(tree, part=index) for index in indices]
        if np.abs(K := oracle.gram(tree, table, X)).max() < 1e100:
            total = sum(oracle.gram(part, table, X) for part in parts)
            np.testing.assert_allclose(total, K, atol=1e-9 * size_of(tree, table, X))
            for part in parts:
                assert_psd(part, table, X)


@examples(12)
@given(kernels(leaves=3))
def test_a_witness_holds(text):
    tree, parameters = parsed(text)
    assume(not is_proved(tree, parameters))
    witness = check(tree, parameters, 2).witness
    assume(witness is not None and witness.images is None)
    lowest = np.linalg.eigvalsh(oracle.gram(tree, values(parameters), witness.points))[0]
    assert lowest < 0 and lowest == pytest.approx(witness.eigenvalue, rel=1e-4)


DIVISIBLE = [
    *("RBF(1.5)", "RBF([1, 2])[1, 0]", "Matern12(2)", "Matern32()[0]", "Periodic(1, 2)"),
    *("RationalQuadratic(1, 2)", "Rescaling(exp(x[0]))"),
]


@examples(100)
@given(kernels(st.sampled_from(DIVISIBLE), ["2 * {}", "({})^2", "({})^0.5", "({})[1, 0]"]))
def test_rewrites_keep_values(text):
    tree, parameters = parsed(text)
    simpler = rewrite(tree)[0]
    assume(simpler is not tree and is_proved(tree, parameters))
    for X, table in trials(parameters):
        np.testing.assert_allclose(oracle.gram(simpler, table, X), oracle.gram(tree, table, X), 1e-9, 1e-18)


def formulas(leaves, functions):
    numbers = st.sampled_from([n.Number(v) for v in (-1.0, 0.25, 0.5, 1.0, 2.0, 3.0)])

    def grow(parts):
        unary = st.builds(lambda name, a: n.Call(name, (a,)), st.sampled_from(["neg", *functions]), parts)
        operand = parts | numbers
        binary = st.builds(
            lambda name, a, b: n.Call(name, (a, b)), st.sampled_from("+-*/^"), operand, operand
        )
        return unary | binary | st.builds(lambda a, p: n.Call("^", (a, p)), parts, numbers)

    return st.recursive(st.sampled_from(leaves), grow, max_leaves=6)


DOMAINS = {"a": POSITIVE, "b": Domain(0, 1, True, True), "c": Domain(), "d": Domain(-2, 0.5, True, False)}


@examples(400)
@given(formulas([n.Param(key) for key in DOMAINS], sorted(FUNCTIONS)))
def test_bounds_on_a_formula_hold(formula):
    scope = Scope({key: Parameter(np.array(0.25), domain) for key, domain in DOMAINS.items()})
    span, random = scope.range(formula), np.random.default_rng(0)
    non_negative = scope.stays(formula, NON_NEGATIVE)
    for _ in range(20):
        table = {key: some_value(domain, random) for key, domain in DOMAINS.items()}
        if all(np.isfinite(oracle.formula(part, table)) for part in n.walk(formula)):
            value = float(oracle.formula(formula, table))
            slack = 1e-9 * max(1, abs(value))
            assert span.low - slack <= value <= span.high + slack
            assert value >= -slack or not non_negative


# Those that NumPy takes at complex numbers, and that are analytic.
SERIES_FUNCTIONS = sorted(set(FUNCTIONS) - {"abs", "sigmoid", "softplus", "i0", "i1"})


@examples(300)
@given(formulas([n.Hole(), n.Call("-", (n.Number(1.0), n.Hole()))], SERIES_FUNCTIONS))
def test_a_proved_series_has_no_negative_coefficient_and_converges(formula):
    radius = 0.4
    assume(Taylor(Scope({}), Domain(0, radius, True, True)).is_non_negative(formula))
    # On the circle the Fourier coefficients are the Taylor ones, unless a singularity lies within.
    circle = radius * np.exp(2j * np.pi * np.arange(4096) / 4096)
    coefficients = np.fft.fft(oracle.formula(formula, {}, circle) + 0 * circle) / len(circle)
    assume(np.isfinite(coefficients).all())
    slack = 1e-9 * max(1, np.abs(coefficients).max())
    assert coefficients.real.min() >= -slack
    assert np.abs(coefficients[-1000:]).max() <= slack
