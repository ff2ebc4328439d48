"""An `hkd` on any rows: Nyström on the whole orbits of the landmarks, where K_ZZ is block-diagonal."""

from __future__ import annotations

import dataclasses
import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.backends import blocks, cost, landmarks
from kerndsl.backends.base import Backend, Choice, Group, Problem, Refusal, Request
from kerndsl.backends.cycles import images
from kerndsl.backends.harmonic import symmetric_terms
from kerndsl.backends.nystrom import extrapolate
from kerndsl.backends.symmetry import Symmetry, seen_through
from kerndsl.codegen import Covariance
from kerndsl.codegen.evaluate import Values
from kerndsl.codegen.features import inner_columns
from kerndsl.codegen.frame import fill, peel, through
from kerndsl.language import nodes as n
from kerndsl.linalg.fourier import Fourier, halved
from kerndsl.linalg.lowrank import block_diagonal
from kerndsl.linalg.matrix import gram_tile
from kerndsl.linalg.tiles import Rows, bucket, pad
from kerndsl.linalg.whitening import DEPENDENT
from kerndsl.numerics import pytree

_SAMPLE = 2048  # rows on which landmarks are chosen, at the least
_FIRST_TRY = 8


@functools.lru_cache(maxsize=16)
def _slots(orders: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of a block's one or two slots: its frequency, whether it is the sine, and its norm.

    A block is the cosine and the sine of one frequency, or two frequencies that have no sine.
    """
    pairs = halved(orders)[1]
    paired, alone = np.flatnonzero(pairs == 2), np.flatnonzero(pairs == 1)
    if not len(paired):
        return alone[:, None], np.zeros((len(alone), 1), int), np.full((len(alone), 1), len(alone) ** -0.5)
    frequency = np.concatenate([np.resize(alone, len(alone) + len(alone) % 2), np.repeat(paired, 2)]).reshape(
        -1, 2
    )
    sine = (frequency[:, :1] == frequency[:, 1:]) * np.array([0, 1])
    return frequency, sine, np.sqrt(pairs[frequency] / pairs.sum()) * (sine < pairs[frequency])


@pytree
class OrbitBasis:
    """The harmonics of the kernel along each landmark's orbit. `images` is (columns, elements, landmarks)."""

    kernel: Covariance
    frame: Covariance
    images: Array
    mask: Array
    fourier: Fourier
    order: Array | None = None

    @property
    def blocks(self) -> int:
        return len(_slots(self.fourier.orders)[0])

    @property
    def size(self) -> int:
        return _slots(self.fourier.orders)[0].size * len(self.mask)

    def _spectrum(self, x: Array) -> Array:
        z, fourier = lax.stop_gradient((self.images, self.fourier))
        return fourier.forward(gram_tile(self.kernel, z.reshape(len(z), -1), x).reshape(*z.shape[1:], -1))

    def values(self, x: Array) -> Array:
        (frequency, sine, norm), count = _slots(self.fourier.orders), len(self.mask)
        height, mapped = through(self.frame.tree, self.frame.values, x)
        rows = ((sine * len(self.fourier.kept) + frequency)[..., None] * count + np.arange(count)).ravel()
        rows, norms = jnp.asarray(rows), jnp.asarray(np.repeat(norm, count))
        if self.order is not None:
            rows, norms = rows[self.order], norms[self.order]
        return self._spectrum(mapped).reshape(-1, x.shape[1])[rows] * norms[:, None] * height

    def _blocks(self) -> Array:
        frequency, sine, norm = _slots(self.fourier.orders)
        mask = lax.stop_gradient(self.mask)
        spectrum = self._spectrum(lax.stop_gradient(self.images[:, 0])) * (mask[:, None] * mask)
        own = spectrum[0][frequency] * (norm > 0)[..., None, None]
        if frequency.shape[1] == 1:
            return own[:, 0]
        between = spectrum[1][frequency[:, 1]] * (sine * (norm > 0))[:, 1, None, None]
        return jnp.block([[own[:, 0], -between], [between, own[:, 1]]])

    def metric(self) -> Array:
        metric = block_diagonal(self._blocks())
        return metric if self.order is None else metric[self.order][:, self.order]

    def magnitudes(self) -> Array:
        """Each harmonic carries the rounding error of its landmark's largest."""
        largest = jnp.diagonal(self._blocks(), axis1=1, axis2=2).reshape(-1, len(self.mask)).max(axis=0)
        return jnp.tile(largest, self.size // len(self.mask))

    def reordered(self, order: Array) -> OrbitBasis:
        return dataclasses.replace(self, order=order)


def _columns_within(frame: n.Node, problem: Problem) -> int:
    columns = problem.points.shape[1]
    while layer := peel(frame):
        if isinstance(frame, n.Columns | n.Warp | n.Sphere):
            columns = inner_columns(frame, problem.values, columns)
        frame = layer[1]
    return columns


def _symmetry(group: Group, problem: Problem) -> Symmetry | None:
    nodes = [term.node for term in group.terms]
    if not any(isinstance(part, n.Harmonic) for part in n.walk(group.core)):
        return None
    symmetry = Symmetry.of(nodes, problem, _columns_within(group.frame, problem))
    return symmetry if symmetry and all(map(symmetry.holds, nodes)) else None


class OrbitNystrom(Backend):
    """Its landmarks lie in the columns that the maps act on."""

    name = "harmonic nystrom"
    family = "harmonic"
    accuracy = "bound"
    competes = True
    claim = staticmethod(symmetric_terms)

    def __init__(self, group: Group, problem: Problem) -> None:
        super().__init__(group, problem)
        symmetry = _symmetry(group, problem)
        assert symmetry is not None
        self.symmetry, self._slots = symmetry, _slots(symmetry.orders)[0]
        self._frame = fill(group.frame, symmetry.frame)
        self._search: OrbitCholesky | None = None

    @classmethod
    def takes_pin(cls, group: Group, problem: Problem) -> bool:
        """A rank that allows a long orbit only a few landmarks is better spent on points one by one."""
        if not (group.pin and group.pin.backend == "nystrom" and (symmetry := _symmetry(group, problem))):
            return False
        size, given = group.pin.size, isinstance(group.pin.landmarks, n.Param)
        return (
            given or not size or size // _slots(symmetry.orders)[0].size >= np.clip(symmetry.size / 4, 1, 16)
        )

    @property
    def blocks(self) -> int:
        return len(self._slots)

    def propose(self, request: Request) -> Choice:
        pin, problem, most = self.group.pin, self.problem, request.max_width // self._slots.size
        method, count = (
            pin.landmarks if pin else None,
            pin.size // self._slots.size if pin and pin.size else None,
        )
        if isinstance(method, n.Param):
            count = len(given := problem.values[method.key])
        elif count:
            count = min(count, len(problem.points))
        if (count or 1) > most:
            raise Refusal(f"rank {(count or 1) * self.symmetry.size:,} is out of reach")
        if isinstance(method, n.Param):
            return self.at(seen_through(self.symmetry.frame, problem, given.reshape(len(given), -1)).T)
        if method in landmarks.METHODS:
            count = count or self._next_count(request, most)
            exact = Covariance.of(self.group.node, problem.values)
            rows = landmarks.METHODS[method](exact, problem, count, self.generator(count))
            return self.at(seen_through(self._frame, problem, rows).T)
        return self.at(self._pivots_to_count(count) if count else self._pivots_to_level(request, most))

    def at(self, points: np.ndarray) -> Choice:
        return Choice(self, _padded(len(points)) * self._slots.size, {"landmarks": points})

    def lower(self, group: Group, values: Values, choice: Choice) -> OrbitBasis:
        points = Rows.of(choice.frozen["landmarks"], choice.width // self._slots.size)
        return OrbitBasis(
            Covariance.of(self.symmetry.within(group.core), values),
            Covariance.of(self._frame, values),
            images(self.symmetry.cycles, np.asarray(points.x)),  # type: ignore[arg-type]
            points.mask,
            Fourier.of(self.symmetry.orders),
        )

    def notes(self, choice: Choice) -> list[str]:
        count, size = len(choice.frozen["landmarks"]), self.symmetry.size
        return [f"harmonic: Nyström on the orbits of {count:,} landmarks, {size:,} points each"]

    def _next_count(self, request: Request, most: int) -> int:
        last = len(request.miss.choice.frozen["landmarks"]) if request.miss else 0
        if (count := min(max(2 * last, _FIRST_TRY), len(self.problem.points), most)) <= last:
            raise Refusal(f"needs over {last:,} landmarks", request.miss.factor if request.miss else None)
        return count

    def _start(self, weights: np.ndarray, size: int, residual: np.ndarray | None = None) -> OrbitCholesky:
        """A search on rows drawn evenly, and on as many again of those with the largest residual."""
        problem, count = self.problem, len(weights)
        worst = np.zeros(0, int) if residual is None else np.argsort(-residual * weights)[:size]
        others = np.setdiff1d(np.arange(count), worst) if len(worst) else np.arange(count)
        drawn = self.generator(size).choice(others, min(size, len(others)), replace=False)
        sample = np.concatenate([drawn, worst])
        mass = weights[sample] * np.append(
            np.full(len(drawn), len(others) / max(len(drawn), 1)), np.ones(len(worst))
        )
        # The frame's heights weigh the rows, and the factorisation is of the kernel within it.
        framed = blocks.variances(Covariance.of(self.group.node, problem.values), problem)[sample]
        kernel = Covariance.of(self.symmetry.within(self.group.core), problem.values)
        x = seen_through(self._frame, problem, problem.points[sample])
        return OrbitCholesky(kernel, self.symmetry, x, mass * framed, self.generator(size, 1))

    def _pivots_to_count(self, count: int) -> np.ndarray:
        search = self._start(np.ones(len(self.problem.points)), max(_SAMPLE, 8 * count))
        while len(search.pivots) < count and search.advance():
            pass
        return search.landmarks

    def _pivots_to_level(self, request: Request, most: int) -> np.ndarray:
        level, least, miss = 0.5 * request.level, 0, request.miss
        if miss and miss.residual is not None:
            least = len(miss.choice.frozen["landmarks"]) + 1
            level = min(level, 0.3 * (request.goal.weights @ miss.residual) / miss.factor)
        search = self._start(request.goal.weights, max(_SAMPLE, 8 * least), miss.residual if miss else None)
        while (count := len(search.pivots)) < least or search.levels[-1] > level or count < _padded(count):
            late = search.seconds > request.patience
            needed = extrapolate(search.levels, level, _FIRST_TRY) if late else count + 1
            if needed > most:
                if search.levels[-1] <= level and count >= least:
                    break
                raise Refusal(f"needs rank over {most * self.symmetry.size:,}", search.levels[-1] / level)
            if not search.advance():
                if miss and count < least:
                    raise Refusal(f"its error stalls at rounding level, at {count:,} landmarks", miss.factor)
                break
        return search.landmarks


def _padded(count: int) -> int:
    return max(count, 1) if count <= 8 else bucket(count, step=2)


class OrbitCholesky:
    """Randomly pivoted Cholesky that takes a whole orbit at a time, as one step in each frequency.

    `levels[m]` is the residual after m landmarks, as a share of each point's variance, summed by `mass`.
    """

    def __init__(
        self,
        kernel: Covariance,
        symmetry: Symmetry,
        x: np.ndarray,
        mass: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.kernel, self.symmetry, self.rng, self.x = kernel, symmetry, rng, x
        self._padded = jnp.asarray(pad(x, bucket(x.shape[1]), "edge"))
        self.residual = blocks.variances(kernel, Problem(x.T, {}, 0)).copy()
        self._floor = 8 * symmetry.size * DEPENDENT * self.residual
        self._mass = mass / np.where(self.residual > 0, self.residual, 1)
        self._factor = np.empty((len(halved(symmetry.orders)[0]), _FIRST_TRY, x.shape[1]), complex)
        self.pivots: list[int] = []
        self.levels, self.seconds = [float(self._mass @ self.residual)], 0.0

    @property
    def landmarks(self) -> np.ndarray:
        # A kernel that is 0 everywhere has no pivots; any point gives it its factor of zeros.
        return self.x[:, self.pivots or [0]].T

    def advance(self) -> bool:
        """Add a landmark, unless all that is left is rounding error."""
        if not (total := (weights := self._mass * self.residual).sum()) > 0:
            return False
        orders, count = self.symmetry.orders, len(self.pivots)
        pivot, (kept, pairs) = int(self.rng.choice(len(weights), p=weights / total)), halved(orders)
        orbit = images(self.symmetry.cycles, self.x[:, [pivot]])[:, :, 0].T
        lags = blocks.finite(blocks.columns(self.kernel, orbit, self._padded)[:, : len(weights)])
        rows = np.fft.fftn(lags.reshape(*orders, -1), axes=range(len(orders))).reshape(len(lags), -1)[kept]
        floor, known = 2 * DEPENDENT * rows[:, pivot].real.max(), self._factor[:, :count]
        rows -= (known[:, None, :, pivot].conj() @ known)[:, 0]
        own = rows[:, [pivot]].real
        rows *= np.where(own > floor, 1 / np.sqrt(np.maximum(own, math.ulp(0))), 0)
        if count == self._factor.shape[1]:
            self._factor = np.concatenate([self._factor, np.empty_like(self._factor)], axis=1)
        self._factor[:, count] = rows
        self.residual -= pairs / len(lags) @ (rows.real**2 + rows.imag**2)
        self.residual[pivot] = 0
        self.residual[~(self.residual > self._floor)] = 0
        self.pivots.append(pivot)
        self.levels.append(float(self._mass @ self.residual))
        self.seconds += 4 * cost.DISPATCH + 16 * known.size / cost.BANDWIDTH + 1e-8 * lags.size
        return True
