"""An `hkd` on any rows: Nyström on the whole orbits of the landmarks, where K_ZZ is block-diagonal."""

from __future__ import annotations

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.backends import blocks, landmarks
from kerndsl.backends.base import Backend, Choice, Group, Miss, Problem, Refusal, Request
from kerndsl.backends.cycles import images
from kerndsl.backends.harmonic import symmetric_terms
from kerndsl.backends.nystrom import extrapolate
from kerndsl.backends.orbit_pivots import OrbitCholesky
from kerndsl.backends.pivots import centre_distances, draw_rows
from kerndsl.backends.symmetry import Symmetry, seen_through
from kerndsl.codegen import Covariance
from kerndsl.codegen.evaluate import Values
from kerndsl.codegen.features import inner_columns
from kerndsl.codegen.frame import fill, peel, through
from kerndsl.language import nodes as n
from kerndsl.linalg.fourier import Fourier, halved
from kerndsl.linalg.lowrank import block_diagonal
from kerndsl.linalg.matrix import gram_tile
from kerndsl.linalg.tiles import Rows, bucket
from kerndsl.numerics import pytree

_SAMPLE = 4096  # rows on which landmarks are chosen, at the least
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
        if self.blocks <= 2 and not request.asked:
            raise Refusal("so few blocks save nothing over nystrom")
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

    def _start(self, weights: np.ndarray, size: int, miss: Miss | None = None) -> OrbitCholesky:
        """A search that keeps a miss's landmarks. Its sample favours rows that were missed, or far off."""
        problem, count, residual = self.problem, len(weights), miss.residual if miss else None
        sample, mass = np.arange(count), weights
        if count > 2 * size:
            score = centre_distances(problem.points.T) if residual is None else residual * weights
            sample, share = draw_rows(score, residual is None, size, self.generator(size))
            mass = weights[sample] / share
        # The frame's heights weigh the rows, and the factorisation is of the kernel within it.
        mass = mass * blocks.variances(Covariance.of(self.group.node, problem.values), problem)[sample]
        kernel = Covariance.of(self.symmetry.within(self.group.core), problem.values)
        x = seen_through(self._frame, problem, problem.points[sample])
        kept = miss.choice.frozen["landmarks"].T if miss else x[:, :0]
        mass = np.append(np.zeros(kept.shape[1]), mass)
        search = OrbitCholesky(kernel, self.symmetry, np.hstack([kept, x]), mass, self.generator(size, 1))
        search.take_first(kept.shape[1])
        return search

    def _pivots_to_count(self, count: int) -> np.ndarray:
        search = self._start(np.ones(len(self.problem.points)), max(_SAMPLE, 8 * count))
        while len(search.pivots) < count and search.advance():
            pass
        return search.landmarks

    def _pivots_to_level(self, request: Request, most: int) -> np.ndarray:
        level, least, miss = request.level, 0, request.miss
        if len(self.problem.points) > 2 * _SAMPLE:
            level *= 0.5  # the factor fits its own sample better than the other rows
        if miss and miss.residual is not None:
            least = len(miss.choice.frozen["landmarks"]) + 1
            level = min(level, 0.3 * (request.goal.weights @ miss.residual) / miss.factor)
        search = self._start(request.goal.weights, max(_SAMPLE, 8 * least), miss)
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
