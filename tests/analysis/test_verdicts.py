"""What is proved, refuted and unknown, as tables; every witness is checked against the oracle."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import oracle
import pytest

from kerndsl.analysis import check, is_stationary, require_psd
from kerndsl.analysis.bounds import Scope
from kerndsl.analysis.rules import Prover
from kerndsl.analysis.witness import grams
from kerndsl.errors import PSDError
from kerndsl.language import nodes as n
from kerndsl.language import parse
from kerndsl.language.parameters import values

PROVED = [
    "RBF() + Linear() * RBF() + 1",
    "s = 2; ell = 1; s^2 * RBF(2 * ell)",
    "Cosine()^3 * Rescaling(x - 1) / 2",
    "nystrom(RBF()[0, 2], rank=5) + White()",
    "warp(normalize(Linear() + 1), log(x[0]), x[1])",
    # Formulas of parameters
    "w = bounded(0.5, 0, 1); w * RBF() + (1 - w) * Matern32()",
    "t = -1; exp(t) * RBF(softplus(t))",
    "w = bounded(0.5, 0, 1); (w - w^2) * RBF()",
    "a = 1; b = 2; (a^2 - 2 * a * b + b^2) * RBF()",
    "a = bounded(1, 0, 5); RBF(a^2 - a + 1)",
    # Real powers
    "Matern32()^0.5",
    "Constant(3)^1.5",
    "(2 * RBF()[0] * Periodic(1, 2)[1] * Constant(3))^1.5",
    "(Rescaling(1 / (1 + x^2)) * exp(Cosine()))^0.3",
    "Rescaling(x^2 - 2 * x + 1)^0.5",
    "normalize(sphere(RationalQuadratic()))^0.5",
    "warp(Rescaling(x)^0.5, exp(x))",
    "(1 / (1 - 0.5 * Cosine()))^0.5",
    # Power series
    *(f"{f}(3 * Linear())" for f in ("exp", "expm1", "sinh", "cosh", "i0", "i1")),
    *(f"{f}(fixed(0.9) * Cosine())" for f in ("arcsin", "arctanh")),
    *(f"{f}(bounded(1, 0, 1.5) * RBF())" for f in ("tan", "sec")),
    "2^Linear()",
    "exp(Linear()) - 1",
    "1 - sqrt(1 - 0.5 * Cosine())",
    "1 / (1 - 0.5 * RBF())",
    "-log(1 - 0.5 * RBF())",
    "(1 - 0.5 * RBF())^-1.5",
    "1 / arccos(0.5 * RBF())",
    "exp(sinh(RBF()) + Linear())",
    "1 / (1 - 0.5 * normalize(Linear() + 1))",
    "sphere(1 / (1 - 0.5 * Linear()))",
    "1 / (1 - 0.5 * (RBF() * Rescaling(tanh(x))))",
    # Derivatives
    "diff(Matern32(), 0)",
    "diff(diff(Matern52() * RBF() + Linear(), 0), 1)",
    "diff(RBF()[0] * Matern12()[1] * Categorical()[2] * Rescaling(abs(x[1])), 0)",
    "diff(RBF()[time] * Matern12()[depth], time)",
    "diff(warp(exp(Matern32()^0.5), log(x[0]), sqrt(1 + x[1]^2)), 1)",
    "diff(normalize(Linear() + fixed(1)), 0)",
    # Harmonic splits
    "hkd(RBF(ard) * Linear() + White(), negate())",
    "hkd(RBF() * Rescaling(1 / (1 + x^2)), negate())",
    "hkd(Rescaling(x^3) * Hermite(1, 3), negate(), part=1)",
    "hkd(Rescaling(exp(x)) + Rescaling(exp(-x)), negate())",
    "hkd(Rescaling(sigmoid(x) * sigmoid(-x)), negate())",
    "hkd(diff(RBF(), 0) * Cosine(), negate())",
    "hkd(Periodic([1, 2, 3], 2) * Rescaling(exp(x[1])), reflect(0, 2))",
    "hkd(RBF()[lon, lat] * Rescaling(exp(x[lat])), reflect(lon))",
    "hkd(Matern52() + Polynomial(3), rotate(6), part=3)",
    "ell = 1; hkd(RBF([ell, ell, 2]), rotate(5, plane=[0, 1]))",
    "hkd(RBF() * Rescaling(exp(-x[0]^2 - x[1]^2)), rotate(7))",
    "hkd(Rescaling(x[0]^3 - 3 * x[0] * x[1]^2), rotate(3))",
    "hkd(warp(RBF(), sqrt(x[0]^2 + x[1]^2)), rotate(5))",
    "hkd(sphere(Matern32(0.05)), shift(360, period=360, column=0))",
    "hkd(sphere(RBF() * Rescaling(exp(x[2])))[lon, lat], shift(12, period=360, column=lon))",
    "hkd(sphere(Linear()), shift(12, period=360, column=0), reflect(1), part=[6, 1])",
    "hkd(Periodic(1, fixed(3)) + Cosine(fixed(4)), shift(12, period=12, column=0))",
    "hkd(Cosine(fixed(2))^2, shift(3, period=1, column=0))",
    "hkd(warp(RBF(), cos(2 * pi * x / 24), sin(2 * pi * x / 24)), shift(7, period=24, column=0))",
    "hkd(Periodic(1, fixed(2)), negate(), shift(2, period=2, column=0))",
    "hkd(RBF() * Rescaling(x[0] * x[1] * x[2]), permute([1, 2, 0]))",
    "ell = 1; hkd(RBF(ell)[0] + RBF(ell)[1], permute([1, 0]))",
    "hkd(RBF(), rotate(4), reflect(2), negate())",
    "hkd(warp(RBF(), x[0]^2, x[1]^2), reflect(0), permute([1, 0]))",
    "hkd(2 * RBF() + Matern32(), pca(3), part=[0, 1, 1])",
    "hkd(hkd(RBF(), reflect(0), part=1), reflect(1))",
]

REFUTED = [
    "RBF(1) - RBF(2)",
    "tanh(Linear())",
    "(RBF() + 0.1)^0.5",
    "-2 * RBF()",
    "RBF(1e6) - 0.5 * RBF(3e6)",
    "1 / (1 - 2 * RBF())",
    "0.5^RBF()",
    "assume_psd(RBF(1) - RBF(2))",
    "warp(RBF(1) - RBF(2), log(x[1]))",
    "hkd(RBF() * Rescaling(exp(x)), negate())",
    "assume_psd(hkd(RBF([1, 2]), rotate(4)))",
    "hkd(RBF(), shift(4, period=2, column=0))",
    "hkd(sphere(RBF()), shift(4, period=180, column=0))",
    "hkd(RBF(), reflect(0), permute([1, 0]))",
    "hkd(Cosine()[0, 1], reflect(0))",
]

UNKNOWN = [
    ("2 * RBF() - RBF()", "difference"),
    ("hkd(RBF(ard), rotate(4))", "invariant under rotate"),
    ("hkd(Periodic(1, 2), shift(4, period=2, column=0))", "whole cycle"),
    ("hkd(RBF([1, 2]), pca(2))", "invariant under pca"),
    # Rounding alone makes the computed Gram matrix of this one indefinite.
    ("c = 1e12; RBF() + c * Constant(fixed(1)) - c * Constant(fixed(1))", "difference"),
    ("3 * RBF() + assume_psd(-1 * RBF())", "assume_psd is given"),
    ("assume_psd(diff(Matern12(), 0))", "no mean-square derivative"),
    ("assume_psd(-log(1 - 2 * RBF()))", "no finite value"),
    ("diff(diff(Matern32(), 0), 0)", "only 1 of the 2"),
    ("diff(RBF()[0] * White()[1], 0)", "White"),
    ("diff(exp(RBF() + 2 * Categorical())^2, 0)", "Categorical"),
    ("diff(warp(Matern12(), x[0] + x[1]), 1)", "Matern12"),
    # And here, values that underflow before the root is taken.
    ("2 * Matern52()^0.01 - Matern52()^0.01", "difference"),
]

# The rules must leave these open. The search, which costs a compilation, is not run on them.
NOT_PROVED = [
    "a = 2; b = 1; (a - b) * RBF()",
    "a = 2; RBF(sin(a))",
    "a = 2; b = 1; sqrt(a - b) * RBF()",
    "a = bounded(1, 0, 2); RBF(a^2 - a + 0.25)",
    "w = bounded(0.5, 0, 1.1); (w - w^2) * RBF()",
    "RBF()^-1",
    "Cosine()^0.5",
    "Linear()^1.5",
    "(Cosine()^2)^0.5",
    "Rescaling(x)^0.5",
    "diff(RBF(), 0)^0.5",
    "sinh(RBF())^0.5",
    "hkd(RBF(), negate(), part=0)^0.5",
    "1 / (1 - RBF())",
    "1 / (1 - 0.5 * Linear())",
    "1 / (1 - 0.5 * (RBF() + Matern32()))",
    "c = 0.5; 1 / (1 - c * RBF())",
    "1 / (1 + 0.5 * RBF())",
    "log(1 - 0.5 * RBF())",
    "-log(2 - RBF())",
    "tan(fixed(1.6) * RBF())",
    "arcsin(0.5 * diff(RBF(), 0))",
    "sin(RBF())",
    "abs(Cosine())",
    "diff(RBF() * Rescaling(abs(x)), 0)",
    "diff(warp(RBF(), sqrt(x^2)), 0)",
    "diff(Rescaling(x^2)^0.25, 0)",
    "diff(normalize(Linear()), 0)",
    "hkd(RBF()[0] + RBF()[1], permute([1, 0]))",
    "hkd(RBF()[0], rotate(4))",
    "hkd(Periodic(1, 1), rotate(8))",
    "hkd(diff(RBF(), 0), rotate(4))",
    "hkd(Linear(1), negate())",
    "hkd(Linear(), pca(1))",
    "hkd(warp(Categorical(), cos(pi * x)), shift(2, period=2, column=0))",
    "hkd(Brownian(), negate())",
    "hkd(Cosine(fixed(2)), shift(3, period=1, column=0))",
    "hkd(SHO(fixed(1)), shift(3, period=1, column=0))",
    "hkd(Rescaling(x[0]^4 + x[1]^4), rotate(8))",
    "hkd(Rescaling(exp(1e-20 * x)), negate())",
    "t = 0; hkd(Rescaling((x - t)^2), negate())",
    "hkd(hkd(RBF(), reflect(0), part=1), rotate(4))",
    "hkd(Rescaling((x[0] + x[1] + x[2] + x[3] + 1)^99), rotate(7))",
]


def verdict_of(text, **bindings):
    return check(*parse(text, bindings))


@pytest.mark.parametrize("text", PROVED)
def test_proved(text):
    verdict = verdict_of(text)
    assert (verdict.status, verdict.witness, verdict.assumed) == ("proved", None, ()), verdict
    assert str(verdict).startswith("proved")


@pytest.mark.parametrize("text", REFUTED)
def test_refuted_with_a_small_witness_that_holds(text):
    tree, parameters = parse(text, {})
    verdict = check(tree, parameters)
    assert verdict.status == "refuted", verdict
    witness = verdict.witness
    if witness.images is None:
        lowest = np.linalg.eigvalsh(oracle.gram(tree, values(parameters), witness.points))[0]
        assert lowest == pytest.approx(witness.eigenvalue) and lowest < -1e-6
        assert len(witness.points) <= 8
    else:
        found = [
            oracle.gram(tree, values(parameters), pair)[0, 1] for pair in (witness.points, witness.images)
        ]
        assert found == pytest.approx(witness.values) and abs(found[0] - found[1]) > 1e-4
    assert json.loads(json.dumps(verdict.to_dict()))["witness"]["points"] == witness.points.tolist()
    np.testing.assert_array_equal(check(tree, parameters).witness.points, witness.points)


@pytest.mark.parametrize(("text", "step"), UNKNOWN)
def test_unknown_names_its_step(text, step):
    verdict = verdict_of(text)
    assert (verdict.status, verdict.witness) == ("unknown", None), verdict
    assert step in str(verdict)


@pytest.mark.parametrize("text", NOT_PROVED)
def test_not_proved(text):
    tree, parameters = parse(text, {})
    prover = Prover()
    prover.prove(tree, Scope(parameters))
    assert prover.gaps


@pytest.mark.parametrize(("part", "cause"), [((4,), "no part 4"), ((0, 0), "2 indices for 1")])
def test_a_part_must_exist(part, cause):
    tree, parameters = parse("hkd(RBF(), rotate(6))", {})
    assert cause in str(check(n.AssumePSD(dataclasses.replace(tree, part=part)), parameters))


@pytest.mark.parametrize(
    ("base", "cyclic"),
    [
        ("ArcCosine()", "rotate(5)"),
        ("NeuralNetwork()", "rotate(5)"),
        ("FractionalBrownian(0.3)", "rotate(5)"),
        ("SpectralMixture(2, 3)", "permute([1, 0])"),
    ],
)
def test_symmetries_known_by_name_hold_for_the_catalog(base, cyclic):
    tree, parameters = parse(f"hkd({base}, {cyclic})", {})
    assert check(tree, parameters).status == "proved"
    X = np.random.default_rng(0).normal(size=(5, 2))
    [(_, move)] = oracle.generators(tree.maps[0], {}, 2)
    before, after = grams(tree, parameters, np.stack([X, move(X)]))[0]
    np.testing.assert_allclose(after, before, atol=1e-12)


def test_an_assumption_is_accepted_and_reported():
    verdict = verdict_of("assume_psd(2 * RBF() - RBF())")
    assert verdict.status == "proved"
    assert "assumed: " in str(verdict) and "difference" in verdict.to_dict()["assumed"][0]["cause"]


def test_a_witness_lies_where_the_kernel_is_defined():
    witness = verdict_of("Brownian() - BrownianBridge() - 2 * Linear()").witness
    x = witness.points[:, 0]
    assert ((x >= 0) & (x <= 1)).all()
    assert np.linalg.eigvalsh(-np.outer(x, x))[0] == pytest.approx(witness.eigenvalue)


def test_a_witness_names_its_columns():
    witness = verdict_of("RBF()[lon] - 2 * RBF()[lat]").witness
    assert witness.columns == ("lon", "lat") and "columns lon, lat" in str(witness)


def test_the_proof_lists_each_rule():
    steps = verdict_of("2 * RBF()^0.5 + hkd(Linear(), negate())").to_dict()["steps"]
    assert [(step["depth"], step["rule"]) for step in steps] == [
        (0, "sum"),
        (1, "scale"),
        (2, "real power"),
        (3, "catalog"),
        (1, "hkd"),
        (2, "catalog"),
        (2, "invariant"),
        (2, "cyclic"),
    ]


def test_the_error_has_a_caret_a_witness_and_a_remedy():
    with pytest.raises(PSDError) as caught:
        require_psd(*parse("(RBF() + 0.1)^0.5", {}))
    cause, text, caret, *rest = str(caught.value).splitlines()
    assert cause == "a sum need not stay positive semidefinite under the power 0.5"
    assert "RBF() + 0.1" in text[caret.index("^") : caret.rindex("^") + 1]
    assert "negative eigenvalue" in rest[0] and "integer power" in rest[-1]


def test_a_bound_function_may_rescale_but_is_not_known_to_be_smooth():
    tree, parameters = parse("RBF() * Rescaling(h)", {"h": lambda row: row[0] ** 2})
    assert check(tree, parameters).status == "proved"
    assert "cannot be proved differentiable" in str(check(n.Diff(tree, 0), parameters))


def test_ordinary_kernels_need_no_sympy():
    script = (
        "import sys; from kerndsl.analysis import require_psd; from kerndsl.language import parse\n"
        "require_psd(*parse('s = 2; l = 1; s^2 * RBF(2 * l)[0] * Rescaling(x[1]) + exact(Linear()^2)', {}))\n"
        "require_psd(*parse(' + '.join(f'{i} * RBF({i})' for i in range(1, 501)), {}))\n"
        "require_psd(*parse('hkd(sphere(Matern32()), shift(360, period=360, column=0))', {}))\n"
        "assert 'sympy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("exp(RBF()[0]) * Cosine() + 2 * diff(Matern32(), 0)", True),
        ("RBF() * Rescaling(x)", False),
        ("warp(RBF(), x^2)", False),
        ("RBF() + Linear()", False),
        ("hkd(RBF(), negate())", True),
        ("hkd(RBF(), negate(), part=0)", False),
    ],
)
def test_is_stationary(text, expected):
    assert is_stationary(parse(text, {})[0]) is expected
