"""Printing reads as a person would write, and parses back to the same kernel."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from kerndsl.errors import ParseError
from kerndsl.language import bindings_of, parse, unparse
from kerndsl.language.latex import to_latex
from kerndsl.language.parameters import read_only


def assert_round_trip(tree, table):
    text = unparse(tree, table)
    again = parse(text, bindings_of(tree, table))
    assert again.tree == tree, text
    assert again.parameters.keys() == table.keys(), text
    assert all(parameter.same(again.parameters[key]) for key, parameter in table.items()), text


@pytest.mark.parametrize(
    "text",
    [
        "2 * RBF(0.5) * Periodic(1.3, period=fixed(year)) + Linear() + 1",
        "Periodic(period=2) + Polynomial(2) + RBF(ard)[1:, ::2]",
        "RBF([30 * day, 2]) + RBF(bounded(0.1 * year, 0.01 * year, year))",
        '(RBF() + White())^2 * Categorical()["sepal length", kind]',
        "1 / (1 - 0.5 * RBF()) + 2 * -log(1 - 0.5 * RBF()) - 1e-7 * RBF()",
        "ell = 0.5\ntrend = ell^2 * RBF(2 * ell)\ntrend * Rescaling(sigmoid((x[time] - ell) / year))",
        'hkd(sphere(Matern32(0.05)), shift(360, period=360, column="lon"), part=3)',
        "a = RBF()\n(-log(1 - 0.5 * a))",
    ],
)
def test_text_in_the_usual_style_prints_as_it_was_written(text):
    assert unparse(*parse(text)) == text


def test_digits_round_for_display():
    assert unparse(*parse("pi * RBF(year / 3)"), digits=3) == "3.14 * RBF(0.333 * year)"


def test_large_arrays_print_by_name():
    expression = parse("RBF(fixed(v)) + RBF(" + str([1.5] * 2000) + ")", {"v": np.ones(100)})
    assert unparse(*expression) == "RBF(fixed(v)) + RBF(RBF.lengthscale)"
    assert_round_trip(*expression)


def test_every_number_of_days_survives_in_every_unit():
    days = read_only(np.random.default_rng(0).lognormal(0, 8, 60))
    for unit in ("second", "minute", "hour", "week", "year", "1 / year", "hour^2"):
        tree, table = parse(f"RBF({unit})")
        assert_round_trip(tree, {key: replace(p, value=days) for key, p in table.items()})


def test_latex_shows_a_formula_and_escapes_the_users_text():
    latex = to_latex(*parse(r'ell = 2; my_part = RBF(ell)["$\\x{<b>"]; 1 / (1 - 0.5 * my_part)'))
    assert r"\frac{1}{1 - 0.5 \cdot \mathrm{my\_part}}" in latex
    assert r"\mathtt{\$\unicode{92}x\{\unicode{60}b\unicode{62}}" in latex


def forms(templates, *parts):
    return st.builds(str.format, st.sampled_from(templates.split(" | ")), *parts)


POSITIVE = st.one_of(st.sampled_from(["1", "2", "0.5", "p", "q", "f"]), st.floats(1e-20, 1e20).map(repr))
NUMBERS = st.one_of(
    POSITIVE,
    forms(
        "fixed({}) | bounded(2, 1, 3) | {} * year | {} / hour | ({} + {}) | {}^2 | sqrt({}) | {} * {}",
        POSITIVE,
        POSITIVE,
    ),
)
LENGTHS = st.one_of(
    NUMBERS, st.sampled_from(["", "ard", "v", "[1, 2] * p"]), forms("[{}, {}]", NUMBERS, NUMBERS)
)
FORMULAS = st.recursive(
    st.one_of(NUMBERS, st.sampled_from(["x", "x[0]", "x[time]", "h"])),
    lambda f: forms(
        "{} + {} | {} - ({}) | ({}) * ({}) | {} / ({}) | -({}) | ({})^-2 | 2^({}) | tanh({})", f, f
    ),
    max_leaves=4,
)
BASES = st.one_of(
    st.sampled_from(["a", "b", "White()", "Constant()", "Constant(2)", "Polynomial()", "Coregional(2)"]),
    forms("RBF({}) | Linear({}) | Matern({}, nu=0.7)", LENGTHS),
    forms("Periodic({}, {}) | Periodic(period={}) | Coregional(1, 1, [[{}]], [{}])", NUMBERS, NUMBERS),
    forms("Rescaling({})", FORMULAS),
)
JOINS = "{0} + {1} | {0} - {1} | {0} * {1} | ({0}) * ({1}) | {0} / ({1}) | {0} - ({1}) | ({0}) + ({1})"
WRAPS = (
    "{1} * {0} | ({0}) / {1} | -{1} * ({0}) | {0} + {1} | {1} + {0} | {0} - {1} | {1} - ({0}) | -({0}) | "
    "({0})^2 | ({0})^0.5 | ({0})^-1 | {1}^({0}) | {1} / (1 - {0}) | exp({0}) | -log(1 - {0}) | tan({0}) | "
    "sqrt({0}) | 1 / arccos({0}) | ({0})[0, -1, 1:] | ({0})['a \\' \"b\"', p] | warp({0}, x[0] * {1}, h) | "
    "sphere({0}) | normalize({0}) | diff({0}, 'p') | assume_psd({0}) | icd({0}, 3) | "
    "rff({0}, frequencies=[1, 2], phases=[0, 1]) | hkd({0}, shift(4, {1}), reflect(0, t), part=[2, 0]) | "
    "hkd({0}, rotate(3, [1, 2]), pca(1, [[1]], [0]), permute([1, 0]))"
)
KERNELS = st.recursive(BASES, lambda k: forms(JOINS, k, k) | forms(WRAPS, k, NUMBERS), max_leaves=6)
DEFINITIONS = {
    "b": "b = p * RBF(3) + a",
    "a": "a = 2 * RBF()",
    "f": "f = 2 * bounded(2, 1, 4)",
    "p": "p = 0.3",
}
BINDINGS = {"q": 2.5, "v": np.arange(1.0, 100), "h": np.sum}


def with_names(text):
    """The text with the definitions and bindings that it needs."""
    bindings = {}
    while True:
        try:
            return parse(text, bindings)
        except ParseError as error:
            name = error.cause.removeprefix("unknown name ").strip("'")
            assume(name in DEFINITIONS or name in BINDINGS)
        if name in BINDINGS:
            bindings[name] = BINDINGS[name]
        else:
            text = f"{DEFINITIONS[name]};{text.replace(DEFINITIONS[name] + ';', '')}"


@settings(max_examples=400, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(KERNELS)
def test_round_trip(text):
    expression = with_names(text)
    assert_round_trip(*expression)
    latex = to_latex(*expression).replace(r"\{", "").replace(r"\}", "")
    assert latex.count("{") == latex.count("}")


TOKENS = "RBF( hkd( warp( icd( fixed( bounded( Rescaling( log( pca( ( ) ) [ ] , : = + - * / ^ ; x ard year"


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*TOKENS.split(), "RBF()", "0", "2", "a", "'a'", "\n"]), max_size=9))
def test_any_text_parses_or_raises_a_parse_error(tokens):
    text = " ".join(tokens)
    try:
        expression = parse(text + ")" * (text.count("(") - text.count(")")))
    except ParseError as error:
        assert error.span or "empty" in error.cause
    else:
        assert_round_trip(*expression)
