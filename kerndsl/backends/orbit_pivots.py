"""Choosing landmarks whose whole orbits join a Nyström factor."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from kerndsl.backends import blocks, cost
from kerndsl.backends.base import Problem
from kerndsl.backends.cycles import images
from kerndsl.backends.symmetry import Symmetry
from kerndsl.codegen import Covariance
from kerndsl.linalg.fourier import halved
from kerndsl.linalg.tiles import bucket, pad
from kerndsl.linalg.whitening import DEPENDENT

_BATCH = 8


class _Proposal(NamedTuple):
    """The harmonics of a point's kernel row, less what the first `known` landmarks explain."""

    pivot: int
    rows: np.ndarray
    known: int
    floor: float  # below this a harmonic's variance is rounding error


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
        self._factor = np.empty((len(halved(symmetry.orders)[0]), _BATCH, x.shape[1]), complex)
        self.pivots: list[int] = []
        self._pending: list[tuple[float, _Proposal]] = []
        self.levels, self.seconds = [float(self._mass @ self.residual)], 0.0

    @property
    def landmarks(self) -> np.ndarray:
        # A kernel that is 0 everywhere has no pivots; any point gives it its factor of zeros.
        return self.x[:, self.pivots or [0]].T

    def advance(self) -> bool:
        """Add a landmark, unless all that is left is rounding error.

        Proposals come in batches, to share a pass over the factor. Accepting each with probability (its
        residual now) / (its residual when drawn) gives the law of one at a time.
        """
        while (total := (weights := self._mass * self.residual).sum()) > 0:
            if not self._pending:
                pivots = self.rng.choice(len(weights), _BATCH, p=weights / total)
                bars = self.residual[pivots] * self.rng.uniform(size=_BATCH)
                self._pending = list(zip(bars, self._proposals(pivots), strict=True))
            bar, proposal = self._pending.pop()
            if self.residual[proposal.pivot] > bar:
                self._eliminate(proposal)
                return True
        return False

    def take_first(self, count: int) -> None:
        """Make landmarks of the first points."""
        for start in range(0, count, _BATCH):
            pivots = np.minimum(np.arange(start, start + _BATCH), count - 1)
            for proposal in self._proposals(pivots)[: count - start]:
                self._eliminate(proposal)

    def _proposals(self, pivots: np.ndarray) -> list[_Proposal]:
        orders, count, size = self.symmetry.orders, len(self.pivots), len(self.residual)
        known, found = self._factor[:, :count], []
        explained = known[:, :, pivots].conj().swapaxes(1, 2) @ known
        for i, pivot in enumerate(pivots):
            orbit = images(self.symmetry.cycles, self.x[:, [pivot]])[:, :, 0].T
            lags = blocks.finite(blocks.columns(self.kernel, orbit, self._padded)[:, :size])
            rows = np.fft.fftn(lags.reshape(*orders, -1), axes=range(len(orders))).reshape(len(lags), -1)
            floor = 2 * DEPENDENT * rows[:, pivot].real.max()
            found.append(_Proposal(int(pivot), rows[halved(orders)[0]] - explained[:, i], count, floor))
            self.seconds += 4 * cost.DISPATCH + 1e-8 * lags.size
        self.seconds += 16 * known.size / cost.BANDWIDTH + 8 * _BATCH * known.size / cost.FLOPS
        return found

    def _eliminate(self, proposal: _Proposal) -> None:
        pivot, count = proposal.pivot, len(self.pivots)
        since = self._factor[:, proposal.known : count]
        rows = proposal.rows - (since[:, None, :, pivot].conj() @ since)[:, 0]
        own = rows[:, [pivot]].real
        rows *= np.where(own > proposal.floor, 1 / np.sqrt(np.maximum(own, math.ulp(0))), 0)
        if count == self._factor.shape[1]:
            self._factor, old = np.empty((len(rows), 2 * count, rows.shape[1]), complex), self._factor
            self._factor[:, :count] = old
        self._factor[:, count] = rows
        self.residual -= halved(self.symmetry.orders)[1] / self.symmetry.size @ (rows.real**2 + rows.imag**2)
        self.residual[pivot] = 0
        self.residual[~(self.residual > self._floor)] = 0
        self.pivots.append(pivot)
        self.levels.append(float(self._mass @ self.residual))
