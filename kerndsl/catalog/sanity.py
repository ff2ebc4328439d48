"""A quick numerical test of the facts that an entry claims. It can refute them, never prove them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.catalog.entry import Argument, Domain, Entry
from kerndsl.errors import KernelError, PSDError
from kerndsl.numerics import float64

_ROWS = 48
_SPREADS = (0.1, 1.0, 4.0, 20.0)
_SETTINGS = 8  # of the trainable arguments: their defaults, then values from across their domains
_ROUNDING = 1e-9
_DRAWS = 20_000  # frequencies, whose average is then within 0.05 at seven standard errors

Values = dict[str, Any]


@float64()
def verify(entry: Entry, **structure: float) -> None:
    """Raise a `KernelError` unless the entry behaves as it claims, at its default or the given structure."""
    structure = {a.name: _typical(a) for a in entry.arguments if a.kind == "structure"} | structure
    try:
        most = entry.max_columns(**structure)
        # Many would-be kernels fail only from some dimension on, so the widest input is the sharpest test.
        widths = {int(min(max(entry.min_columns, wanted), most)) for wanted in (2, 10)}
        for columns in sorted(widths):
            trial = _Trial(entry, structure, columns)
            trial.check_values()
            if columns == min(widths):
                trial.check_slopes()
                trial.check_expansions()
    except KernelError:
        raise
    except Exception as error:  # the user's own code ran, and may raise anything
        first_line = str(error).partition("\n")[0]
        raise KernelError(
            f"{entry.name} could not be evaluated: {type(error).__name__}: {first_line}",
            "Use jax.numpy, with jnp.where in place of `if`, and return one number a pair.\n"
            "Facts that are functions, such as `derivatives`, take the structure arguments by name.",
        ) from error


def _typical(argument: Argument) -> float:
    domain = argument.domain
    guesses = (
        argument.default,
        3.0,
        (domain.low + domain.high) / 2,
        domain.low + 1,
        domain.high - 1,
        domain.low,
    )
    return next(guess for guess in guesses if guess is not None and domain.contains(guess))


def _within(domain: Domain, free: np.ndarray) -> np.ndarray:
    """Real numbers taken into a domain."""
    if math.isfinite(domain.low) and math.isfinite(domain.high):
        free = domain.low + (domain.high - domain.low) * (0.5 + np.arctan(free) / np.pi)
    elif math.isfinite(domain.low) or math.isfinite(domain.high):
        free = domain.low + np.abs(free) if math.isfinite(domain.low) else domain.high - np.abs(free)
    return np.round(free) if domain.integer else free


def _close(a: Any, b: Any) -> bool:
    return bool(np.max(np.abs(np.asarray(a) - b)) <= _ROUNDING * np.max(np.abs(b)))


def _lowest_eigenvalue(gram: np.ndarray) -> float:
    """The lowest eigenvalue, or 0 where rounding explains it."""
    eigenvalues = np.linalg.eigvalsh(gram)
    return 0.0 if eigenvalues[0] >= -_ROUNDING * np.abs(eigenvalues).max() else eigenvalues[0]


class _Trial:
    """One entry on random points with a given number of columns."""

    def __init__(self, entry: Entry, structure: dict[str, float], columns: int) -> None:
        self.entry, self.structure, self.columns = entry, structure, columns
        self.random = np.random.default_rng(0)
        self.tile = jax.jit(lambda x, values: self.pairs(values, x[:, :, None], x[:, None, :]))

    def pairs(self, values: Values, x: Array, y: Array) -> Array:
        return self.entry.value(x, y, **self.structure, **values)

    def values(self, moved: bool = False) -> Values:
        def value(argument: Argument) -> np.ndarray:
            start = np.asarray(
                argument.array(**self.structure) if argument.array else _typical(argument), float
            )
            if not moved or argument.kind == "held":
                return start
            domain, reach = argument.domain, 4 * np.abs(start) + 1
            ends = np.maximum(domain.low, start - reach), np.minimum(domain.high, start + reach)
            end = np.where(self.random.random(start.shape) < 0.5, *ends)
            return start + (end - start) * self.random.uniform(0.5, 0.99, start.shape)

        return {a.name: value(a) for a in self.entry.arguments if a.kind != "structure"}

    def points(self, spread: float) -> np.ndarray:
        """Random rows, of which the last repeats the first."""
        free = spread / math.sqrt(self.columns) * self.random.normal(size=(self.columns, _ROWS))
        x = _within(self.entry.inputs, np.round(np.abs(free)) if self.entry.reads == "labels" else free)
        if self.entry.last_input:
            x[-1] = _within(self.entry.last_input, free[-1])
        x[:, -1] = x[:, 0]
        return x

    def require(self, holds: Any, fact: str, finding: str) -> None:
        if not holds:
            raise PSDError(f"{self.entry.name} claims `{fact}`, but {finding}", "Correct or drop that fact.")

    def check_values(self) -> None:
        for setting in range(_SETTINGS):
            for spread in _SPREADS:
                x, values = self.points(spread), self.values(moved=setting > 0)
                gram = np.asarray(self.tile(x, values))
                self.check_gram(gram, values)
                self.check_facts(gram, x, values)

    def check_gram(self, gram: np.ndarray, values: Values) -> None:
        name = self.entry.name
        settings = "".join(f", {key} = {value:g}" for key, value in values.items() if value.ndim == 0)
        where = f"on {_ROWS} random points of dimension {self.columns}{settings}"
        if gram.shape != (_ROWS, _ROWS) or np.iscomplexobj(gram):
            raise KernelError(
                f"{name} gives {gram.dtype} of shape {gram.shape} {where}",
                "Return one real number a pair of rows.",
            )
        if not np.isfinite(gram).all():
            raise KernelError(
                f"{name} is not finite {where}",
                "Guard the case of equal rows, or confine the inputs, as in inputs=kd.Domain(0).",
            )
        if not _close(gram.T, gram):
            raise PSDError(f"{name} is not symmetric {where}", "k(x, y) must equal k(y, x).")
        if lowest := _lowest_eigenvalue(gram):
            raise PSDError(
                f"{name} is not positive semidefinite: {where}, its Gram matrix has eigenvalue {lowest:.3g}",
                "Correct the formula, or narrow `max_columns`, `inputs` or an argument's domain.",
            )

    def check_facts(self, gram: np.ndarray, x: np.ndarray, values: Values) -> None:
        entry, diagonal = self.entry, np.diag(gram)
        rotation = np.linalg.qr(self.random.normal(size=(self.columns, self.columns)))[0]
        top = diagonal.max()
        self.require(top <= entry.variance * (1 + _ROUNDING), "variance", f"k(x, x) reaches {top:.6g}")
        if entry.constant_variance and entry.reads != "rows":
            level = entry.variance if math.isfinite(entry.variance) else top
            self.require(_close(diagonal, level), "constant_variance", f"k(x, x) is not always {level:.6g}")
        if entry.stationary or entry.radial:
            shifted = self.tile(x + self.random.normal(size=(self.columns, 1)), values)
            self.require(_close(shifted, gram), "stationary", "it changes when both points are shifted")
        for fact in ("radial", "dot_product"):
            if getattr(entry, fact):
                rotated = self.tile(np.sum(rotation[:, :, None] * x, axis=1), values)
                self.require(_close(rotated, gram), fact, "it changes when both points are rotated")
        if entry.divisible:
            holds = gram.min() >= 0 and not any(_lowest_eigenvalue(gram**power) for power in (0.5, 0.1))
            self.require(holds, "divisible", "a fractional power of it is not positive semidefinite")

    def check_slopes(self) -> None:
        x, values = self.points(1.0), self.values()
        gradients = jax.jit(jax.grad(lambda x, values: self.tile(x, values).sum(), (0, 1)))(x, values)
        if not all(np.isfinite(gradient).all() for gradient in jax.tree.leaves(gradients)):
            raise KernelError(
                f"{self.entry.name} has no finite gradient where two rows are equal",
                "Take the root of a squared distance with kd.safe_sqrt, whose slope at 0 is 0.",
            )
        if order := int(min(self.entry.derivatives(**self.structure), 2)):
            # A process and its true derivative have a joint covariance; slopes taken across a kink do not.
            joint = np.asarray(jax.jit(functools.partial(self.joint_gram, order))(x, values))
            holds = np.isfinite(joint).all() and _close(joint.T, joint) and not _lowest_eigenvalue(joint)
            self.require(
                holds, "derivatives", f"derivative {order} has no valid covariance where rows are equal"
            )

    def joint_gram(self, order: int, x: Array, values: Values) -> Array:
        """The covariance of derivatives `order - 1` and `order` of the process along its first column."""
        step = (np.arange(self.columns) == 0)[:, None, None]

        def shifted(s: Array, t: Array) -> Array:
            return self.pairs(values, x[:, :, None] + s * step, x[:, None, :] + t * step)

        def mixed(function: Callable[..., Array]) -> Callable[..., Any]:
            return lambda s, t: jax.jvp(
                lambda s: jax.jvp(lambda t: function(s, t), (t,), (1.0,)), (s,), (1.0,)
            )

        lower = shifted if order == 1 else lambda s, t: mixed(shifted)(s, t)[1][1]
        return jnp.block([list(row) for row in mixed(lower)(0.0, 0.0)])

    def check_expansions(self) -> None:
        x, values = self.points(1.0), self.values()
        gram, arguments = self.tile(x, values), self.structure | values
        if features := self.entry.features:
            phi = np.asarray(jax.jit(functools.partial(features.map, **self.structure))(x, **values))
            holds = len(phi) == features.count(self.columns, **self.structure) and _close(phi.T @ phi, gram)
            self.require(holds, "features", "their number or their inner product is wrong")
        if spectrum := self.entry.spectrum:
            draws = spectrum.draw(self.random.random((_DRAWS, self.columns + 1)), **arguments)
            frequencies = jax.jit(functools.partial(spectrum.frequencies, **self.structure))(draws, **values)
            average = np.exp(1j * np.asarray(frequencies) @ (x - x[:, :1])[:, :12]).mean(axis=0)
            self.require(
                np.abs(average - gram[0, :12]).max() < 0.05, "spectrum", "its waves average to another kernel"
            )
