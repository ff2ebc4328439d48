"""What the compiler knows about a base kernel. A new kernel is one `Entry`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from jax import Array


@dataclass(frozen=True)
class Domain:
    """An interval of the real line, or the integers in it."""

    low: float = -math.inf
    high: float = math.inf
    low_closed: bool = False
    high_closed: bool = False
    integer: bool = False

    def contains(self, value: Any) -> np.ndarray:
        """For each entry of `value`, whether it lies in the domain."""
        value = np.asarray(value)
        above = value >= self.low if self.low_closed else value > self.low
        below = value <= self.high if self.high_closed else value < self.high
        return above & below & ((value == np.round(value)) | (not self.integer))

    def __and__(self, other: Domain) -> Domain:
        low, low_open = max((self.low, not self.low_closed), (other.low, not other.low_closed))
        high, high_closed = min((self.high, self.high_closed), (other.high, other.high_closed))
        return Domain(low, high, not low_open, high_closed, self.integer or other.integer)

    def __str__(self) -> str:
        interval = f"{'(['[self.low_closed]}{self.low:g}, {self.high:g}{')]'[self.high_closed]}"
        return ("the integers in " if self.integer else "") + interval.replace("inf", "∞")


REAL = Domain()
POSITIVE = Domain(0)
NON_NEGATIVE = Domain(0, low_closed=True)

# How an argument follows the data's units, which decides how `bind` and a fit start it:
# a distance, a period, a position, a variance of the target, or a pure number.
Role = Literal["length", "period", "location", "variance", "shape"]


@dataclass(frozen=True)
class Argument:
    """One argument of a base kernel.

    A `structure` argument is a plain number that keys compilation, such as a degree. A `held` one is
    a parameter that stays fixed, and one that is omitted evaluates as `default` (None makes it required).
    """

    name: str
    domain: Domain = POSITIVE
    default: float | None = 1.0
    role: Role = "shape"
    per_column: bool = False
    kind: Literal["trainable", "held", "structure"] = "trainable"
    aliases: tuple[str, ...] = ()
    # Makes the argument an array. `array(**structure)` is its value when omitted, in place of `default`,
    # and a written value (a bound array, or nested lists) must have the same shape.
    array: Callable[..., np.ndarray] | None = None


@dataclass(frozen=True)
class Spectrum:
    """The spectral law of a stationary kernel with k(x, x) = 1, as frozen draws and a smooth map.

    `draw(uniforms, **arguments)` runs once in NumPy, on (count, columns + 1) numbers in (0, 1).
    `frequencies(draws, **arguments)` gives (count, columns) radians per unit, and is differentiable.
    Where the draws' law depends on trainable arguments, `log_density(draws, **arguments)` reweights them.
    """

    draw: Callable[..., np.ndarray]
    frequencies: Callable[..., Array]
    log_density: Callable[..., Array] | None = None


@dataclass(frozen=True)
class FiniteFeatures:
    """k(x, x') = φ(x)·φ(x'), exactly.

    `count(columns, **structure)` is the length of φ. `map(x, **arguments)` takes (columns, n) to (count, n).
    """

    count: Callable[..., int]
    map: Callable[..., Array]


@dataclass(frozen=True, eq=False)
class Entry:
    """A base kernel: its formula, its arguments and the facts that proofs and backends rely on.

    `value(x, y, **arguments)` gets the columns on the first axis of `x` and `y`; their other axes broadcast.
    The facts hold for every value of the trainable arguments.
    """

    name: str
    formula: str
    arguments: tuple[Argument, ...]
    value: Callable[..., Array]
    aliases: tuple[str, ...] = ()
    # Whether one positional argument alone is refused, because libraries disagree on what it means.
    ambiguous_alone: bool = False
    # A function of x - x' alone; of the distance in lengthscales; of u·u' with u = x - center.
    stationary: bool = False
    radial: bool = False
    dot_product: bool = False
    # Whether every positive power is positive semidefinite.
    divisible: bool = False
    # The logarithm of `value`, for one that can underflow: a small power of it would still be far from 0.
    log_value: Callable[..., Array] | None = None
    # An upper bound on k(x, x), and whether k(x, x) always equals it.
    variance: float = math.inf
    constant_variance: bool = False
    # How many mean-square derivatives the process has, given the structure arguments.
    derivatives: Callable[..., float] = lambda **_: 0
    # Where the kernel is valid: the most columns, given the structure arguments, and each input's domain.
    max_columns: Callable[..., float] = lambda **_: math.inf
    inputs: Domain = REAL
    min_columns: int = 1
    # The domain of the last column, where that differs from `inputs` (Gibbs reads a lengthscale there).
    last_input: Domain | None = None
    # For a kernel that indexes by label: how many labels it holds, given the structure arguments. The data
    # that it is bound to must have whole codes in [0, levels); in new rows any other code is an unseen label.
    levels: Callable[..., float] | None = None
    # What it looks at: numbers, labels (which may be text), the row's identity, or nothing.
    reads: Literal["numbers", "labels", "rows", "nothing"] = "numbers"
    spectrum: Spectrum | None = None
    features: FiniteFeatures | None = None
    # The same kernel in other libraries, by library.
    peers: Mapping[str, str] = field(default_factory=dict)
    # A sentence or two for the reference page.
    about: str = ""

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"
