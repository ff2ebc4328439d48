"""Text to trees: what each form means, and what each mistake says."""

import datetime

import jax.numpy as jnp
import numpy as np
import pytest

from kerndsl.catalog import CATALOG, NON_NEGATIVE, POSITIVE, REAL, Domain
from kerndsl.errors import ParseError
from kerndsl.language import describe, limits, parse, unparse
from kerndsl.language import nodes as n

RBF = n.Base(CATALOG["RBF"], (n.Param("RBF.lengthscale"),))
WHITE = n.Base(CATALOG["White"], ())
HOLE, SCALE = n.Hole(), n.Param("RBF.scale")


def call(name, *operands):
    return n.Call(name, tuple(n.Number(o) if isinstance(o, int | float) else o for o in operands))


GEOMETRIC = call("-", 1, call("*", 0.5, HOLE))


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("ExpQuad(scale=2)", RBF),
        ("RBF() + White() + (White() + White())", n.Sum((RBF, WHITE, WHITE, WHITE))),
        ("RBF() + White() * White()", n.Sum((RBF, n.Product((WHITE, WHITE))))),
        ("2 * RBF() * White() / 3", n.Scale(n.Product((RBF, WHITE)), SCALE)),
        ("RBF() - White()", n.Sum((RBF, n.Scale(WHITE, n.Number(-1))))),
        ("RBF() + 1", n.Sum((RBF, n.Base(CATALOG["Constant"], (n.Param("Constant.value"),))))),
        ("2 * RBF()**3", n.Scale(n.Power(RBF, 3), SCALE)),
        ("RBF()^2^-1", n.Power(RBF, 0.5)),
        ("exp(2 * RBF())", n.Series(n.Scale(RBF, SCALE), call("exp", HOLE))),
        ("2^RBF()", n.Series(RBF, call("^", 2, HOLE))),
        ("1 / (1 - 0.5 * RBF())", n.Series(RBF, call("/", 1, GEOMETRIC))),
        ("(1 - RBF() / 2)^-1.5", n.Series(RBF, call("^", GEOMETRIC, -1.5))),
        ("-log(1 - 0.5 * RBF())", n.Series(RBF, call("neg", call("log", GEOMETRIC)))),
        ("-2 * log(1 - 0.5 * RBF())", n.Scale(n.Series(RBF, call("neg", call("log", GEOMETRIC))), SCALE)),
        ("exp(RBF()) - 1", n.Series(RBF, call("-", call("exp", HOLE), 1))),
        ("Rescaling(1 / (1 + x^2))", n.Rescaling(call("/", 1, call("+", 1, call("^", n.Input(), 2))))),
        ('RBF()[0, -1, 1:4, hour, "a b"]', n.Columns(RBF, (0, -1, n.ColumnRange(1, 4), "hour", "a b"))),
        ("warp(RBF(), log(x[0]), x[t])", n.Warp(RBF, (call("log", n.Input(0)), n.Input("t")))),
        ("normalize(diff(sphere(RBF()), lon))", n.Normalize(n.Diff(n.Sphere(RBF), "lon"))),
        ("hkd(RBF(), negate(), rotate(6), part=[1, 3])", n.Harmonic(RBF, (n.Reflect(), n.Rotate(6)), (1, 3))),
        ("hkd(RBF(), shift(12, 360, 1), part=0)", n.Harmonic(RBF, (n.Shift(12, n.Number(360), 1),), (0,))),
        ("G = permute([1, 2, 0]); hkd(RBF(), G, pca(2))", n.Harmonic(RBF, (n.Permute((1, 2, 0)), n.Pca(2)))),
        ("r = 5; nystrom(RBF(), rank=r, landmarks='rls')", n.Pin(RBF, "nystrom", 5, "rls")),
        ("vecchia(RBF(), 20)[0]", n.Columns(n.Pin(RBF, "vecchia", 20), (0,))),
        ("a = White()", n.Named(WHITE, "a")),
        ("RBF()\n# a comment\n\n+ White()", n.Sum((RBF, WHITE))),
        ("\n;RBF(\r\n) *  # more\r\n White();\n", n.Product((RBF, WHITE))),
    ],
)
def test_meaning(text, tree):
    assert parse(text).tree == tree


def test_keys_values_and_marks():
    table = parse("""
        ell      = 1.3
        trend    = 50^2 * RBF(50 * year)
        seasonal = RBF(bounded(2, 1, 3)) * Periodic(ell, period=fixed(year))
        trend + seasonal + RBF(ell) + RBF() + 3 * RBF([1, 2]) + Linear()
    """).parameters
    assert {key: (p.value.tolist(), p.trainable, p.omitted) for key, p in table.items()} == {
        "ell": (1.3, True, False),
        "trend.RBF.scale": (2500, True, False),
        "trend.RBF.lengthscale": (18262.5, True, False),
        "seasonal.RBF.lengthscale": (2, True, False),
        "seasonal.Periodic.period": (365.25, False, False),
        "RBF.lengthscale": (1, True, True),
        "RBF_2.lengthscale": ([1, 2], True, False),
        "RBF_2.scale": (3, True, False),
        "Linear.center": (0, False, True),
    }
    assert table["seasonal.Periodic.period"].unit == "year"


@pytest.mark.parametrize(
    ("text", "value", "domain"),
    [
        ("p * RBF()", 1, NON_NEGATIVE),
        ("p * RBF(p)", 1, POSITIVE),
        ("p^2 * RBF(2 * p)", 1, POSITIVE),
        ("exp(p) * RBF()", 1, REAL),
        ("RBF(log(p))", 2, Domain(1)),
        ("p * RBF() + (1 - p) * White()", 0.5, Domain(0, 1, True, True)),
        ("RBF(bounded(p, -1, 4))", 1, Domain(0, 4, False, True)),
        ("Rescaling(sigmoid(x - p))", 1, REAL),
        ("p * RBF()", -1, REAL),
    ],
)
def test_a_domain_is_the_intersection_of_its_uses(text, value, domain):
    assert parse(text, {"p": value}).parameters["p"].domain == domain


def test_a_name_used_as_structure_or_fixed_anywhere_is_not_trained():
    table = parse("RBF(p)^p + RBF(q) + RBF(fixed(q)) + Polynomial(d)", {"p": 2, "q": 1, "d": 3}).parameters
    assert not table["p"].trainable and not table["q"].trainable and "d" not in table


def test_bindings_of_every_sort():
    bindings = {"a": "RBF(2)", "h": jnp.sum, "Z": np.zeros((40, 2)), "t0": datetime.date(1970, 1, 11)}
    expression = parse("nystrom(a, landmarks=Z) * Rescaling(h(x) + x[0] - t0)", bindings)
    assert unparse(*expression) == (
        "t0 = 10 * day\na = RBF(2)\nnystrom(a, landmarks=Z) * Rescaling(h + x[0] - t0)"
    )
    bindings["Z"][0] = 1
    assert not expression.parameters["Z"].value.any()


def test_describe_is_short():
    tree, table = parse("trend = RBF(); trend + pi * RBF(v)", {"v": np.ones(9)})
    assert describe(tree, table) == "trend + 3.142 * RBF(v)"


@pytest.mark.parametrize(
    ("text", "message", "underlined"),
    [
        ("RBF(1", "never closed", "("),
        ("RBF(1))", "closes nothing", ")"),
        ("RBF() +", "ends too early", "+"),
        ("2 RBF()", "operator such as", "RBF"),
        ("RBF() @ RBF()", "unexpected character", "@"),
        ("RBF()\nWhite()", "only the last statement", "RBF()"),
        ("Matern33()", "Did you mean 'Matern32'", "Matern33"),
        ("rbf()", "Did you mean 'RBF'", "rbf"),
        ("RBF", "needs brackets", "RBF"),
        ("ell = 1; RBF(el)", "Did you mean 'ell'", "el"),
        ("RBF(lenghtscale=1)", "Did you mean 'lengthscale'", "lenghtscale=1"),
        ("RBF(1, 2)", "too many arguments", "2"),
        ("RBF(1, scale=2)", "twice", "scale=2"),
        ("Periodic(2)", "ambiguous", "Periodic(2)"),
        ("RBF(-1)", r"must lie in \(0, ∞\)", "-1"),
        ("RBF(1 / 0)", "not a finite number", "1 / 0"),
        ("RBF([[1], [2]])", "a number or a list", "[[1], [2]]"),
        ("RBF(x)", "cannot depend on x", "x"),
        ("x * RBF()", "Rescaling", "x"),
        ("1 / (1 - x * RBF())", "cannot depend on x", "x"),
        ("warp(RBF(), [x, x])", "list cannot depend on x", "[x, x]"),
        ("RBF(RBF())", "expected a number", "RBF()"),
        ("3", "expected a kernel", "3"),
        ("RBF()^RBF()", "raised to a kernel", "RBF()"),
        ("RBF(2 * ard)", "part of a formula", "ard"),
        ("RationalQuadratic(1, ard)", "cannot be 'ard'", "ard"),
        ("Polynomial(2.5)", "integers", "2.5"),
        ("Coregional(3, 1, [[1], [2]])", r"shape \(3, 1\).*shape \(2, 1\)", "[[1], [2]]"),
        ("RBF(bounded(5, 1, 2))", "outside its bounds", "5"),
        ("noise = 1; noise * White()", "noise variance", "noise"),
        ("year = 1; RBF(year)", "predefined", "year"),
        ("a = 1; a = 2; RBF(a)", "defined twice", "a"),
        ("a = RBF(); b = White(); a", "never used", "b"),
        ("a = RBF()\n-log(1 - a)", "continues the one before", "a"),
        ("RBF()[0.5]", "must be an integer", "0.5"),
        ("RBF()[a + 1]", "not a column", "a + 1"),
        ("icd(RBF()) * RBF()", "inside a product", "icd(RBF())"),
        ("exp(rff(RBF()))", "inside a power series", "rff(RBF())"),
        ("exact(icd(RBF()))", "inside another pin", "icd(RBF())"),
        ("icd(RBF(), rank=0)", "from 1", "0"),
        ("nystrom(RBF(), landmarks='kmean')", "Did you mean 'kmeans'", "'kmean'"),
        ("hkd(RBF(), rotate(4), part=3)", "from 0 to 2", "3"),
        ("hkd(RBF(), pca(2), part=0)", "needs 2", "0"),
        ("hkd(RBF(), permute([0, 0]))", "not a permutation", "[0, 0]"),
        ("__import__('os')", "unknown kernel or function", "__import__"),
    ],
)
def test_errors_say_what_and_where(text, message, underlined):
    with pytest.raises(ParseError, match=message) as caught:
        parse(text)
    line, carets = caught.value.span.underline().split("\n")
    assert line[carets.index("^") : len(carets)] == underlined


@pytest.mark.parametrize(
    ("text", "bindings", "message"),
    [
        (" # nothing\n", {}, "empty"),
        ("RBF()", {"ell": 1}, "never used"),
        ("noise * RBF()", {"noise": 1}, "noise variance"),
        ("RBF(ell)", {"ell": np.nan}, "not a finite"),
        ("RBF(ell)", {"ell": 1j}, "cannot use"),
        ("RBF(ell)", {"ell": [[1], [1, 2]]}, "cannot use"),
        ("ell = 2; RBF(ell)", {"ell": 1}, "another value"),
        ("a + RBF(ell)", {"a": "ell = 2; RBF(ell)", "ell": 1}, "two different values"),
        ("rff(RBF(), 3, frequencies=W)", {"W": np.ones((2, 1))}, "sizes in rff disagree"),
    ],
)
def test_bad_bindings(text, bindings, message):
    with pytest.raises(ParseError, match=message):
        parse(text, bindings)


def test_pins_may_stand_under_scales_rescalings_and_maps():
    tree = parse("a = warp(icd(RBF())[0], 2 * x); 2 * (Rescaling(x) * a + sphere(exact(RBF())))").tree
    assert sum(isinstance(node, n.Pin) for node in n.walk(tree)) == 2


def doubling(first, use):
    return ";".join([f"a0 = {first}", *(f"a{i + 1} = a{i} + a{i}" for i in range(25)), use])


TOO_MUCH = {
    "characters": ("RBF()" + " " * limits.MAX_CHARACTERS, "too long"),
    "tokens": ("RBF()" + "+1" * limits.MAX_TOKENS, "too long"),
    "terms": ("+".join(["RBF()"] * 6000), "too large"),
    "brackets": ("(" * 5000 + "RBF()" + ")" * 5000, "nested"),
    "signs": ("-" * 5000 + "RBF()", "nested"),
    "selections": ("RBF()" + "[0]" * 2000, "nested"),
    "powers": ("RBF()" + "^1" * 2000, "nested"),
    "formula": ("Rescaling(x" + "+x" * 2000 + ")", "nested"),
    "names": (";".join(["a0 = RBF()", *(f"a{i + 1} = a{i}" for i in range(2000))]), "nested"),
    "doubled kernels": (doubling("RBF()", "a25"), "too large"),
    "doubled formulas": (doubling("x", "Rescaling(a25)"), "too large"),
    "tower": ("RBF()^9^9^9", "not a finite"),
    "number": ("RBF(1e99999999999999999999 * year)", "not a finite"),
    "exponent": ("RBF()^1e9", "too large"),
    "group": ("hkd(RBF(), rotate(1000), rotate(1000, [2, 3]))", "too large a group"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_limits(case):
    text, message = TOO_MUCH[case]
    with pytest.raises(ParseError, match=message):
        parse(text)


def test_the_deepest_expression_prints_and_parses_again():
    depth = limits.MAX_DEPTH - 2
    expression = parse("normalize(" * depth + "RBF(fixed([-2 * -year]))" + ")" * depth)
    assert parse(unparse(*expression)).tree == expression.tree
