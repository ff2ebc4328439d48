"""An `hkd` on rows that are closed under its maps, or nearly: exact, one block a frequency."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from kerndsl.backends import closure
from kerndsl.backends.base import Backend, Choice, Goal, Group, Problem, Refusal, Request, Term
from kerndsl.backends.cost import BANDWIDTH, FLOPS, Cost, entry_seconds
from kerndsl.backends.cycles import images
from kerndsl.backends.symmetry import Symmetry, seen_through
from kerndsl.codegen import Covariance
from kerndsl.codegen.evaluate import Values
from kerndsl.kernel import dense
from kerndsl.linalg.circulant import Circulant
from kerndsl.linalg.fourier import Fourier
from kerndsl.linalg.orbits import EVEN, OrbitGram
from kerndsl.linalg.structured import StructuredSolver
from kerndsl.linalg.tiles import Rows, bucket, pad

_UNSEEN = 2e-5  # the most that snapping may move the process, in squared standard deviations
_CHECKED = 64  # rows on which that is checked: those that move most, and as many spread evenly
_USUAL_STEPS = 150
_SOLVES_A_PREDICTION = 8  # variances take a solve for each tile of new rows


def symmetric_terms(terms: Sequence[Term], problem: Problem) -> tuple[Term, ...]:
    """The terms that share the symmetry of an `hkd` among them."""
    symmetry = Symmetry.of([term.node for term in terms], problem, problem.points.shape[1])
    return tuple(term for term in terms if symmetry and symmetry.holds(term.node))


def padded_orbits(count: int) -> int:
    return count if count <= 8 else bucket(count, step=4, bits=6)


class Harmonic(Backend):
    name = "harmonic"
    full_rank = True
    solver = StructuredSolver
    iterates: ClassVar[bool] = False
    claim = staticmethod(symmetric_terms)

    @functools.cached_property
    def symmetry(self) -> Symmetry:
        found = Symmetry.of(
            [term.node for term in self.group.terms], self.problem, self.problem.points.shape[1]
        )
        assert found is not None
        return found

    def propose(self, request: Request) -> Choice:
        goal = request.goal
        if goal.work != "inverse" and goal.query != "matvec" and not request.asked:
            raise Refusal("its blocks are of no help here")
        # The direct and the iterative backend share one search.
        key = ("orbits", *(term.index for term in self.group.terms))
        if key not in self.problem.findings:
            try:
                self.problem.findings[key] = self._find_orbits()
            except Refusal as refusal:
                self.problem.findings[key] = refusal.reason
        if isinstance(found := self.problem.findings[key], str):
            raise Refusal(found)
        frozen, distinct = found
        if goal.work != "inverse":
            return Choice(self, 0, frozen | {"exceptions": np.zeros(0, int)})
        exceptions = _exceptions(frozen["sites"], distinct, 1 / goal.weights)
        varies = goal.noise_varies or not all(map(self.symmetry.holds, self.problem.white))
        if varies and not self.iterates:
            raise Refusal("the noise may vary along the orbits")
        if self.iterates and not (varies or len(exceptions)):
            raise Refusal("nothing is left to iterate on")
        return Choice(self, 0, frozen | {"exceptions": exceptions})

    def _find_orbits(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """What fixes a choice, and which sites are distinct points."""
        symmetry, problem = self.symmetry, self.problem
        if symmetry.is_trained:
            raise Refusal("a trainable warp moves the rows off their orbits")
        x, columns = seen_through(symmetry.frame, problem, problem.points), symmetry.columns
        tight, loose = closure.radii(symmetry.cycles, x)
        mirror = functools.partial(symmetry.mirror, self.group.node)
        moves = np.zeros((0, problem.points.shape[1]))
        try:
            # Columns that a warp computes cannot be snapped, since there is no way back to the rows.
            found = closure.close(symmetry.cycles, x, tight, tight if columns is None else loose, mirror)
            if columns is not None and (np.abs(found.moves) > 2 * tight).any():
                moves = np.zeros_like(problem.points)
                moves[:, columns] = found.moves.T
                self._require_unseen(moves)
        except Refusal:
            if not len(moves):
                raise
            found, moves = closure.close(symmetry.cycles, x, tight, tight, mirror), moves[:0]
        count = found.points.shape[1]
        sites = found.steps * (width := padded_orbits(count)) + found.orbit
        filled = np.count_nonzero(np.bincount(sites))
        if filled < min(1.25 * count, found.distinct.sum()):
            raise Refusal("the rows are not closed under the maps")
        frozen = {"points": found.points, "sites": sites, "moves": moves, "real": np.array(found.mirrored)}
        return frozen | {"gain": pad(found.gain(symmetry.orders), width)}, pad(found.distinct, width)

    def _require_unseen(self, moves: np.ndarray) -> None:
        """A move that is small beside the data's range may still be large beside a lengthscale."""
        sizes = np.einsum("ij,ij->i", moves, moves)
        most = np.argpartition(-sizes, min(_CHECKED, len(sizes) - 1))[:_CHECKED]
        rows = np.append(most, np.linspace(0, len(sizes) - 1, _CHECKED).astype(int))
        both = np.vstack([self.problem.points[rows], self.problem.points[rows] + moves[rows]])
        gram = dense.gram(Covariance.of(self.group.node, self.problem.values), both, both)
        variances = gram.diagonal().reshape(2, -1).sum(axis=0)
        if (variances - 2 * gram.diagonal(len(rows)) > _UNSEEN * variances.max() / 2).any():
            raise Refusal("the rows lie too far off their orbits")

    def rows(self, choice: Choice) -> Rows:
        moves = choice.frozen["moves"]
        return Rows.of(self.problem.points + moves) if len(moves) else self.problem.rows

    def lower(self, group: Group, values: Values, choice: Choice) -> OrbitGram:
        symmetry, frozen, size = self.symmetry, choice.frozen, self.problem.rows.size
        sites, gain = frozen["sites"], frozen["gain"]
        circulant = Circulant(
            Covariance.of(symmetry.within(group.node), values),
            images(symmetry.cycles, pad(frozen["points"], gain.shape[1], "edge")),  # type: ignore[arg-type]
            Fourier.of(symmetry.orders),
            gain,
            bool(frozen["real"]),
        )
        rows = np.full(symmetry.size * gain.shape[1], size, np.int32)
        rows[sites] = np.arange(len(sites))

        def padded(indices: np.ndarray, length: int) -> Any:
            return np.append(indices, np.full(length - len(indices), len(rows))).astype(np.int32)

        count = len(frozen["exceptions"])
        return OrbitGram(
            Covariance.of(group.node, values),
            circulant,
            padded(sites, size),
            rows,  # type: ignore[arg-type]
            None if self.iterates else padded(frozen["exceptions"], count and bucket(count)),
            bool(np.count_nonzero(rows < size) < len(sites)),
        )

    def cost(self, choice: Choice, goal: Goal, rank: int) -> Cost | None:
        if goal.work != "inverse" and goal.query != "matvec":
            return None
        (blocks, size), real = choice.frozen["gain"].shape, bool(choice.frozen["real"])
        elements, exceptions = self.symmetry.size, len(choice.frozen["exceptions"])
        entries = blocks * size**2 * (1 if real else 2)  # real numbers in a stack of blocks
        transform = min(blocks, 100 * math.log2(elements)) * 2 / FLOPS  # seconds a number
        seconds = 0.6 * entries * (entry_seconds(self.group.node, self.symmetry.width) + transform)
        numbers = 16 * elements * size
        if goal.work != "inverse":
            return Cost(seconds / 0.6, 8 * numbers)
        # LAPACK runs at half the speed of a matrix product.
        cube = entries * size * (1 if real else 2) / FLOPS
        sweep = 16 * entries / BANDWIDTH + 4 * entries * rank / FLOPS + 4 * elements * size * transform
        seconds, numbers = seconds + 2 / 3 * cube + sweep, numbers + entries + 4 * rank * elements * size
        numbers += 2 * entries / blocks  # the block at work
        if self.iterates:
            seconds += 2 * sweep * _USUAL_STEPS * (_SOLVES_A_PREDICTION if goal.query == "predict" else 1)
        elif exceptions:
            seconds += 3 * cube + 2 * entries * transform + exceptions**2 * (exceptions / 3 / FLOPS + 1e-9)
            numbers += 2 * entries + elements * size**2 + exceptions**2 / 2
        return Cost(seconds, 8 * numbers)

    def suffices(self, seconds: float, rival: type[Backend]) -> bool:
        """The user declared the symmetry, so it is used unless a rival could save a noticeable time."""
        if rival.accuracy != "exact":
            return seconds < 0.5 + 2e-5 * len(self.problem.points)
        return rival.full_rank and not self.iterates and seconds < 0.02

    def describe(self, choice: Choice) -> str:
        blocks, size = len(choice.frozen["gain"]), choice.frozen["points"].shape[1]
        return f"{blocks:,} {'real' if choice.frozen['real'] else 'complex'} blocks of {size:,}"

    def notes(self, choice: Choice) -> list[str]:
        notes, moves = [], choice.frozen["moves"]
        if len(moves):
            largest = np.linalg.norm(moves, axis=1).max()
            notes.append(f"harmonic: rows are snapped to their orbits; the largest move is {largest:.2g}")
        if count := len(choice.frozen["exceptions"]):
            route = "preconditioned iteration" if self.iterates else "a Schur complement"
            notes.append(
                f"harmonic: {count:,} points of the orbits are missing or noisier, handled by {route}"
            )
        return notes


class HarmonicIteration(Harmonic):
    """Conjugate gradients with the blocks of the full orbits as the preconditioner. It gives no logdet."""

    name = "harmonic iteration"
    family = "harmonic"
    queries = ("solve", "predict")
    iterates = True


def _exceptions(sites: np.ndarray, distinct: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """The sites that have no row, or other rows or more noise than the least noisy site of their orbit."""
    counts = np.bincount(sites, minlength=distinct.size).reshape(distinct.shape)
    with np.errstate(divide="ignore"):
        noise = 1 / np.bincount(sites, 1 / diagonal, distinct.size).reshape(distinct.shape)
    least = noise.argmin(axis=0), np.arange(distinct.shape[1])
    return np.flatnonzero(distinct & ((noise > noise[least] * (1 + EVEN / 4)) | (counts != counts[least])))
