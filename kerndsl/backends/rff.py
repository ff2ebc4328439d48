"""Random Fourier features (Rahimi and Recht), in cosine and sine pairs at quasi-random frequencies."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.backends.base import Backend, Choice, Group, Refusal, Request
from kerndsl.backends.blocks import variances
from kerndsl.catalog.geometry import inner_product
from kerndsl.codegen import Covariance, spectrum
from kerndsl.codegen.evaluate import Values
from kerndsl.codegen.frame import through, unframe
from kerndsl.language import nodes as n
from kerndsl.numerics import amplitude, compiled, pytree, sincos_turns, static

_FIRST_TRY = 256
_MOST_FEATURES = 2**18


def _waves(
    frame: Covariance, x: Array, origin: Array | None, turns: Array, phases: Array, heights: Array
) -> Array:
    """heights · h(x) · cos 2π(turns · (g(x) - g(origin)) + phases), for the frame's h and g."""
    height, mapped = through(frame.tree, frame.values, x)
    if origin is not None:
        mapped -= through(frame.tree, frame.values, origin)[1]
    angle = inner_product(turns.T[:, :, None], mapped[:, None, :]) + phases[:, None]
    return sincos_turns(angle)[1] * heights[:, None] * height


@pytree
class FourierBasis:
    """Angles are measured from `origin`, a point of the data, so that a large offset costs no accuracy."""

    core: Covariance
    frame: Covariance
    draws: Any
    origin: Array
    size: int = static()

    def values(self, x: Array) -> Array:
        origin, draws = lax.stop_gradient((self.origin, self.draws))
        columns = len(through(self.frame.tree, self.frame.values, origin)[1])
        omega, weights = spectrum.frequencies(self.core.tree, self.core.values, columns, draws)
        count, index = (self.size + 1) // 2, np.arange(self.size)
        # A cosine and a sine share each frequency; an odd one out takes the phase between theirs.
        alone = (index == self.size - 1) & (self.size % 2 == 1)
        phases = np.where(alone, 0.125, 0.25 * (index % 2))
        turns = jnp.broadcast_to(omega / (2 * math.pi), (count, columns))[index // 2]
        heights = amplitude(jnp.broadcast_to(weights, count)[index // 2] * np.where(alone, 2, 1) / count)
        return _waves(self.frame, x, origin, turns, jnp.asarray(phases), heights)

    def metric(self) -> None:
        return None


@pytree
class GivenFourierBasis:
    """√(2/D) cos(W x + b) for the user's W and b, times the kernel's standard deviation."""

    core: Covariance
    frame: Covariance
    frequencies: Array
    phases: Array

    @property
    def size(self) -> int:
        return len(self.frequencies)

    def values(self, x: Array) -> Array:
        turns, phases = lax.stop_gradient((self.frequencies / (2 * math.pi), self.phases / (2 * math.pi)))
        heights = amplitude(self.core.diagonal(jnp.zeros((turns.shape[1], 1))) * (2 / self.size))
        return _waves(self.frame, x, None, turns, phases, heights)

    def metric(self) -> None:
        return None


@compiled
def _mapped(frame: Covariance, x: Array) -> Array:
    return through(frame.tree, frame.values, x)[1]


def _split(group: Group, values: Values) -> tuple[Covariance, Covariance]:
    """The stationary core and its frame."""
    covariance = Covariance.of(group.node, values)
    frame, core = unframe(covariance.tree)
    return Covariance.of(core, covariance.values), Covariance.of(frame, covariance.values)


class Fourier(Backend):
    name = "rff"
    accuracy = "estimate"
    term_by_term = True

    def propose(self, request: Request) -> Choice:
        values, pin = self.problem.values, self.group.pin
        core, frame = _split(self.group, values)
        assumed = any(isinstance(part, n.AssumePSD) for part in n.walk(self.group.node))
        if assumed or spectrum.without_spectrum(core.tree):
            raise Refusal("takes only stationary kernels and their sums, products and whole powers")
        if pin and pin.frequencies and pin.phases:
            given = values[pin.frequencies.key], values[pin.phases.key]
            return Choice(
                self, len(given[0]), {"frequencies": given[0].reshape(len(given[0]), -1), "phases": given[1]}
            )
        size = pin.size if pin and pin.size else self._size(request)
        if size > request.max_width:
            raise Refusal(f"needs {size:,} features")
        origin = self.problem.points[:1].T
        rng, count = self.generator(size), (size + 1) // 2
        columns = len(origin if frame.tree == n.Node() else _mapped(frame, origin))
        draws = spectrum.draw(core.tree, core.values, columns, lambda width: _sobol(count, width, rng))
        return Choice(self, size, {"draws": draws, "origin": origin})

    def _size(self, request: Request) -> int:
        """By trial, when it is asked for; otherwise by assuming that the error falls like 1/√D."""
        if miss := request.miss:
            needed, size = miss.choice.width * miss.factor, miss.choice.width * np.clip(miss.factor**2, 2, 8)
        elif request.asked:
            needed = size = _FIRST_TRY
        elif request.goal.query == "predict":
            raise Refusal("its variance does not return to the prior away from the data")
        else:
            total = request.goal.weights @ variances(
                Covariance.of(self.group.node, self.problem.values), self.problem
            )
            needed = size = max(_FIRST_TRY, 4 * (total / request.level) ** 2)
        if needed > min(request.max_width, _MOST_FEATURES):
            raise Refusal(f"needs {needed:.0e} features or more", miss.factor if miss else None)
        size = min(2 ** math.ceil(math.log2(size)), request.max_width, _MOST_FEATURES)
        if miss and size <= miss.choice.width:
            raise Refusal(f"needs over {size:,} features", miss.factor)
        return size

    def notes(self, choice: Choice) -> list[str]:
        return ["rff: the posterior variance does not return to the prior away from the data"]

    def lower(self, group: Group, values: Values, choice: Choice) -> FourierBasis | GivenFourierBasis:
        if "draws" in choice.frozen:
            return FourierBasis(*_split(group, values), size=choice.width, **choice.frozen)
        # Given frequencies act on the columns that the pin sees, so only the pin's own frame is passed
        # through.
        core, frame = Covariance.of(group.core, values), Covariance.of(group.frame, values)
        return GivenFourierBasis(core, frame, **choice.frozen)


def _sobol(count: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly spread points of (0, 1)^width, shuffled so that separate calls are independent."""
    from scipy.stats import qmc

    if width > qmc.Sobol.MAXDIM:
        return rng.uniform(2.0**-31, 1, (count, width))
    points = qmc.Sobol(width, rng=rng).random_base2(math.ceil(math.log2(count)))[:count]
    return rng.permutation(points) + 2.0**-31
