"""What a motion of the columns does to formulas of them, by SymPy.

A formula is multiplied out into a sum of monomials, in which each function is an opaque atom of its own
multiplied-out argument. Beyond polynomial algebra, only parity and the sum of angles are used.
"""

from __future__ import annotations

import math

import numpy as np
import sympy

from kerndsl.analysis.motions import ROUNDING, Motion, difference
from kerndsl.analysis.symbolic import RATIONAL, is_small, rational, whole_exponent
from kerndsl.language import nodes as n
from kerndsl.language.parameters import Parameters

_PARITY = dict.fromkeys(("abs", "cos", "cosh", "i0"), 1) | dict.fromkeys(
    ("sin", "sinh", "tanh", "arcsin", "arctan", "arcsinh", "arctanh", "erf", "i1", "reciprocal"), -1
)
_MAX_ANGLE = 1e4  # beyond this, rounding has taken too much of the phase


class _Algebra:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        # Sines and cosines met so far. An unfamiliar one is a symbol, so a proof holds at any angle.
        self.cosines = {0.0: sympy.S.Zero, 1.0: sympy.S.One, 0.5: sympy.S.Half}
        self.cosines |= {math.sqrt(k) / 2: sympy.sqrt(k) / 2 for k in (2, 3)}
        self.angles: dict[sympy.Symbol, float] = {}
        self.atoms: dict[tuple[object, ...], sympy.Symbol] = {}

    def exact(self, value: float) -> sympy.Expr:
        size, sign = abs(value), -1 if value < 0 else 1
        for known, expression in self.cosines.items():
            if abs(known - size) <= ROUNDING:
                return sign * expression
        if size > 1:
            return rational(value)
        symbol = sympy.Symbol(f"c{len(self.angles)}")
        self.angles[symbol] = size
        self.cosines |= {size: symbol, math.sqrt(1 - size**2): sympy.sqrt(1 - symbol**2)}
        return sign * symbol

    def atom(self, name: str, *operands: sympy.Expr) -> sympy.Expr:
        """One symbol for each distinct call, which keeps every polynomial flat however deep the formula."""
        first, *rest = map(sympy.expand, operands)
        if name == "reciprocal" and first.is_Rational and first != 0:
            return 1 / first
        sign = 1
        if name in _PARITY and first.could_extract_minus_sign():
            sign, first = _PARITY[name], -first
        return sign * self.atoms.setdefault((name, first, *rest), sympy.Symbol(f"a{len(self.atoms)}"))

    def translate(self, formula: n.Expr, motion: Motion | None) -> sympy.Expr:
        match formula:
            case n.Number(value):
                return rational(value)
            case n.Param(key):
                parameter = self.parameters[key]
                is_number = not parameter.trainable and parameter.value.ndim == 0
                return rational(float(parameter.value)) if is_number else sympy.Symbol(f"p {key}")
            case n.Input(column) if motion is None:
                return sympy.Symbol(f"x{column or 0}")
            case n.Input(column) if motion is not None:
                row = motion.matrix[int(column or 0)]
                terms = [self.exact(row[j]) * sympy.Symbol(f"x{j}") for j in np.flatnonzero(row)]
                return sympy.Add(*terms, rational(motion.offset[int(column or 0)]))
        assert isinstance(formula, n.Call)
        first, *rest = (self.translate(operand, motion) for operand in formula.operands)
        if (p := whole_exponent(formula)) is not None:
            return first**p if p >= 0 else self.atom("reciprocal", first) ** -p
        match formula.name:
            case "/":
                return first * self.atom("reciprocal", rest[0])
            case name if name in RATIONAL:
                return RATIONAL[name](first, *rest)
            case "sigmoid":
                return (1 + self.atom("tanh", first / 2)) / 2
            case "sin" | "cos" | "tan" | "sec":
                sin, cos = self.sine_and_cosine(first)
                secant = self.atom("reciprocal", cos)
                return {"sin": sin, "cos": cos, "tan": sin * secant, "sec": secant}[formula.name]
        return self.atom(formula.name, first, *rest)

    def sine_and_cosine(self, angle: sympy.Expr) -> tuple[sympy.Expr, sympy.Expr]:
        phase, rest = sympy.expand(angle).as_coeff_Add()
        if abs(phase) > _MAX_ANGLE:
            phase, rest = 0, angle
        c, s = self.exact(math.cos(phase)), self.exact(math.sin(phase))
        sin, cos = self.atom("sin", rest), self.atom("cos", rest)
        return c * sin + s * cos, c * cos - s * sin

    def monomials(self, formula: n.Expr, motion: Motion | None) -> dict[sympy.Expr, float]:
        found: dict[sympy.Expr, float] = {}
        for term in sympy.Add.make_args(sympy.expand(self.translate(formula, motion))):
            coefficient: list[sympy.Expr] = []
            monomial: list[sympy.Expr] = []
            for factor in sympy.Mul.make_args(term):
                is_number = factor.free_symbols <= set(self.angles)
                (coefficient if is_number else monomial).append(factor)
            key = sympy.Mul(*monomial)
            value = float(sympy.Mul(*coefficient).subs(self.angles))
            found[key] = float(difference(np.array(found.get(key, 0.0)), np.array(-value)))
        return found


def _combination(target: np.ndarray, basis: np.ndarray, own: int) -> np.ndarray | None:
    """The plainest weights of the basis rows, which need not be independent, that give the target."""
    eye = np.eye(len(basis))
    plain = [sign * eye[j] for j in sorted(range(len(basis)), key=lambda j: j != own) for sign in (1, -1)]
    fitted = Motion.of(np.linalg.lstsq(basis.T, target)[0][None]).matrix[0]
    for weights in (*plain, fitted):
        if np.all(np.abs(weights @ basis - target) <= ROUNDING * (np.abs(weights) @ np.abs(basis))):
            return weights
    return None


def induced_motion(
    fs: tuple[n.Expr, ...], gs: tuple[n.Expr, ...], motion: Motion, parameters: Parameters
) -> Motion | None:
    """The affine map M for which f(motion x) = M g(x) at every x and trainable value, if one is found."""

    def terms(leaf: n.Expr) -> int:
        if not isinstance(leaf, n.Input):
            return 1
        row = int(leaf.column or 0)
        return max(1, int(np.count_nonzero(motion.matrix[row])) + bool(motion.offset[row]))

    if not (is_small(fs, terms) and is_small(gs)):
        return None
    algebra = _Algebra(parameters)
    sums = [algebra.monomials(f, motion) for f in fs] + [algebra.monomials(g, None) for g in gs]
    keys = list(dict.fromkeys([sympy.S.One, *(key for found in sums for key in found)]))
    table = np.array([[found.get(key, 0.0) for key in keys] for found in sums])
    if not np.isfinite(table).all():
        return None
    images, basis = table[: len(fs)], table[len(fs) :]
    rows = [_combination(image[1:], basis[:, 1:], own) for own, image in enumerate(images)]
    if any(row is None for row in rows):
        return None
    matrix = np.array(rows)
    return Motion(matrix, difference(images[:, 0], matrix @ basis[:, 0]))
