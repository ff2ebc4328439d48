"""Kernels as formulas, for notebooks."""

from __future__ import annotations

import re
from collections.abc import Iterable

from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters
from kerndsl.language.printer import Binds, Printer, Text

_DIGITS, _LONGEST_ARRAY = 4, 8
_GREEK = "alpha beta gamma delta epsilon eta theta kappa lambda mu nu xi rho sigma tau phi psi omega ell"


def to_latex(tree: n.Node, parameters: Parameters) -> str:
    printer = _Latex(parameters, _DIGITS, _LONGEST_ARRAY)
    kernel = printer.show(tree).text
    lines = [f"{printer.name(name).text} &= {text}" for name, text in printer.definitions()]
    if not lines:
        return f"${kernel}$"
    return r"$\begin{aligned}" + r" \\ ".join([*lines, f"k &= {kernel}"]) + r"\end{aligned}$"


def _escaped(text: str) -> str:
    """The user's text for math mode, where only letters and digits are left to stand for themselves."""

    def character(match: re.Match[str]) -> str:
        sign = match[0]
        if sign in "_#%&{}$ ":
            return "\\" + sign
        return sign if sign in ".,:;-+/()" else rf"\unicode{{{ord(sign)}}}"

    return re.sub(r"[^A-Za-z0-9]", character, text)


class _Latex(Printer):
    def name(self, name: str) -> Text:
        if name in _GREEK.split():
            return Text(f"{{\\{name}}}")
        return Text(_escaped(name) if len(name) == 1 else rf"\mathrm{{{_escaped(name)}}}")

    def string(self, text: str) -> str:
        return rf"\mathtt{{{_escaped(text)}}}"

    def numeral(self, digits: str) -> Text:
        mantissa, _, exponent = digits.partition("e")
        if not exponent:
            return super().numeral(digits)
        return Text(rf"{mantissa} \times 10^{{{exponent}}}", Binds.PRODUCT)

    def call(self, name: str, /, *arguments: str, **keywords: str | None) -> Text:
        if name == "sqrt":
            return Text(rf"\sqrt{{{arguments[0]}}}")
        return super().call(rf"\operatorname{{{_escaped(name)}}}", *arguments, **keywords)

    def keyword(self, name: str, value: str) -> str:
        return f"{self.name(name).text}{{=}}{value}"

    def selected(self, inner: Text, columns: Iterable[str]) -> Text:
        return Text(f"{{{inner.within(Binds.ATOM)}}}_{{{', '.join(columns)}}}")

    def operation(self, operator: str, left: Text, right: Text) -> Text:
        if operator == "/":
            return Text(rf"\frac{{{left.text}}}{{{right.text}}}", Binds.POWER)
        if operator == "^":
            return Text(f"{{{left.within(Binds.ATOM)}}}^{{{right.text}}}", Binds.POWER)
        return super().operation(r"\cdot" if operator == "*" else operator, left, right)
