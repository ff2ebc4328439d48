"""Rows that lie on the sites of a `Circulant`: in any order, some repeated, some missing, with any noise.

Rows that share a site merge into one of their joint precision. That leaves M = B + Δ on the sites, where B
has each orbit's least noise and so splits into blocks, and Δ is the rest: infinite where no row is. The sites
with Δ > 0 are *exceptions*. A Schur complement on them gives a direct solve; without one, B preconditions.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from kerndsl.linalg.cholesky import Cholesky
from kerndsl.linalg.circulant import BlockCholesky, Circulant, invert, rewrite_blocks, without_gradient
from kerndsl.linalg.matrix import Gram
from kerndsl.linalg.tiles import PAIR_TILE, matmul, over_rows, put_tile, take_tile
from kerndsl.numerics import pytree, static

EVEN = 1e-12  # noise that differs by less than this share is the same noise


def _take(v: Array, index: Array) -> Array:
    """Along the last axis, with 0 past its end."""
    return v.at[..., index].get(mode="fill", fill_value=0)


def _scatter(v: Array, index: Array, size: int) -> Array:
    return jnp.zeros((*v.shape[:-1], size)).at[..., index].add(v, mode="drop")


@pytree
class OrbitGram:
    """`sites` has each row's site and `rows` one row of each site; an index past the end means none.

    `exceptions` is padded likewise, and None to iterate.
    """

    kernel: Gram
    circulant: Circulant
    sites: Array
    rows: Array
    exceptions: Array | None
    repeats: bool = static()

    def tile(self, x: Array, y: Array) -> Array:
        return self.kernel.tile(x, y)

    def diagonal(self, x: Array) -> Array:
        return self.kernel.diagonal(x)

    def collect(self, v: Array) -> Array:
        """The sum over each site's rows."""
        return _scatter(v, self.sites, len(self.rows)) if self.repeats else _take(v, self.rows)

    def at_rows(self, v: Array) -> Array:
        return _take(v, self.sites)

    def by_orbit(self, v: Array) -> Array:
        return v.reshape(-1, self.circulant.orbits)

    def times(self, v: Array) -> Array:
        return self.at_rows(self.circulant.times(self.collect(v)))

    def factorize(self, diagonal: Array, b: Array) -> tuple[OrbitCore, Array]:
        merged, present = Merged.of(self, diagonal), self.rows < len(self.sites)
        least = self.by_orbit(jnp.where(present, merged.noise, jnp.inf)).min(axis=0)
        excess = jnp.where(present, (self.by_orbit(merged.noise) - least).ravel(), 0)
        cholesky, z = self.circulant.factorize(least, self.collect(b * merged.share))
        logdet, schur = cholesky.logdet + merged.logdet, None
        if self.exceptions is not None:
            # The exceptions were listed for one noise, and at another there may be more.
            unlisted = excess.at[self.exceptions].set(0, mode="drop") > EVEN * merged.noise
            logdet += jnp.where(unlisted.any(), jnp.nan, 0)
            if len(self.exceptions):
                schur = Schur.of(self, cholesky, excess, present)
                logdet += 2 * jnp.sum(jnp.log(schur.cholesky.diagonal()))
        core = OrbitCore(self, merged, excess, cholesky, schur, logdet)
        return core, core.finish(b, z)


@pytree
class Merged:
    """Each site's noise; each row's share of its site's precision, and its own where it has company."""

    diagonal: Array
    noise: Array
    share: Array
    precision: Array
    logdet: Array

    @staticmethod
    def of(gram: OrbitGram, diagonal: Array) -> Merged:
        ones = jnp.ones_like(diagonal)
        if not gram.repeats:
            return Merged(diagonal, gram.collect(diagonal), ones, 0 * ones, jnp.zeros(()))
        crowded = gram.collect(ones) > 1
        shared = gram.at_rows(crowded)
        precision = jnp.where(shared, 1 / diagonal, 0)
        noise = jnp.where(crowded, 1 / gram.collect(precision), gram.collect(diagonal))
        logdet = jnp.sum(jnp.log(jnp.where(shared, diagonal, 1))) - jnp.sum(
            jnp.log(jnp.where(crowded, noise, 1))
        )
        return Merged(
            diagonal, noise, jnp.where(shared, gram.at_rows(noise) * precision, 1), precision, logdet
        )


@pytree
class Schur:
    """M⁻¹ = B⁻¹ - B⁻¹ s S⁻¹ s B⁻¹, with S = I + s B⁻¹ s and s = √Δ on the exceptions.

    Where a row is missing, s is 1 and S has no I, which is the limit.
    """

    sites: Array
    scale: Array
    cholesky: Cholesky

    @staticmethod
    def of(gram: OrbitGram, blocks: BlockCholesky, excess: Array, present: Array) -> Schur:
        assert gram.exceptions is not None
        listed = gram.exceptions < len(excess)
        sites = jnp.where(listed, gram.exceptions, 0)
        missing = listed & ~present[sites]
        scale = jnp.where(missing, 1, jnp.sqrt(jnp.maximum(excess[sites], 1e-150))) * listed
        lags = gram.circulant.lags(blocks.inverse())

        def block(i: Any, j: Any, width: int) -> Array:
            (p, left, gone), (q, right, _) = (take_tile((sites, scale, missing), k, width) for k in (i, j))
            tile = lags[gram.circulant.lag_of(p, q)] * left[:, None] * right
            return tile + jnp.eye(width) * (~gone & (i == j))

        return Schur(sites, scale, Cholesky.of(block, len(sites)))

    def project(self, circulant: Circulant, lags: Array) -> tuple[Array, Array]:
        """The diagonal blocks of s S⁻¹ s; the diagonal of S⁻¹ s B⁻¹ / s, which is M⁻¹'s where a row is."""
        width = self.cholesky.width

        def step(i: Any, j: Any, inverse: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            sums, diagonal = state
            (p, left), (q, right) = (take_tile((self.sites, self.scale), k, width) for k in (i, j))
            index, half = circulant.lag_of(p, q), inverse * jnp.where(i == j, 0.5, 1.0)
            products = half * lags[index]
            for k, share in ((i, matmul(products, right)), (j, matmul(left, products))):
                diagonal = put_tile(diagonal, take_tile(diagonal, k, width) + share, k)
            return sums.at[index].add(half * left[:, None] * right), diagonal

        sums, diagonal = self.cholesky.fold_inverse(step, (jnp.zeros_like(lags), jnp.zeros_like(self.scale)))
        half = circulant.project(sums)
        return half + half.mT.conj(), diagonal / jnp.where(self.scale > 0, self.scale, 1)


@pytree
class OrbitCore:
    gram: OrbitGram
    merged: Merged
    excess: Array
    cholesky: BlockCholesky
    schur: Schur | None
    logdet: Array

    @property
    def direct(self) -> bool:
        return self.gram.exceptions is not None

    @property
    def stable(self) -> bool:
        return self.direct and self.schur is None

    @property
    def norm(self) -> Array:
        """The largest squared length of a column of a block's factor."""
        squares = jnp.sum(jnp.abs(self.cholesky.stack) ** 2, axis=2)
        return jnp.max(squares * (self.gram.circulant.gain > 0))

    def _solve_blocks(self, v: Array) -> Array:
        circulant = self.gram.circulant
        return circulant.synthesise(self.cholesky.solve(circulant.analyse(v)))

    def solve(self, b: Array) -> Array:
        return self.finish(b, self._solve_blocks(self.gram.collect(b * self.merged.share)))

    def finish(self, b: Array, z: Array) -> Array:
        """The solution on the rows, from B⁻¹ applied to the merged b."""
        gram, merged = self.gram, self.merged
        if (schur := self.schur) and len(b):
            weights = schur.cholesky.solve(z[:, schur.sites] * schur.scale) * schur.scale
            z -= self._solve_blocks(_scatter(weights, schur.sites, z.shape[1]))
        if not gram.repeats:
            return gram.at_rows(z)
        return merged.share * gram.at_rows(z) + merged.precision * (
            b - gram.at_rows(gram.collect(b * merged.share))
        )

    def _within(self, v: Array, z: Array) -> Array:
        """What merging the rows into z loses of v."""
        return v - self.merged.share * self.gram.at_rows(z)

    def times(self, v: Array) -> Array:
        circulant, z = self.gram.circulant, self.gram.collect(v)
        product = circulant.synthesise(self.cholesky.times(circulant.analyse(z))) + self.excess * z
        return self.gram.at_rows(product) + self.merged.diagonal * self._within(v, z)

    def colour(self, v: Array) -> Array:
        circulant, z = self.gram.circulant, self.gram.collect(v)
        parts = [circulant.coordinates(self.cholesky.colour(circulant.analyse(z))), jnp.sqrt(self.excess) * z]
        return jnp.hstack(parts + [jnp.sqrt(self.merged.diagonal) * self._within(v, z)] * self.gram.repeats)

    def whiten(self, cross: Array) -> tuple[Array, Array]:
        circulant, merged = self.gram.circulant, _take(cross, self.gram.rows)
        minus = circulant.coordinates(self.cholesky.whiten(circulant.analyse(merged)))
        if (schur := self.schur) is None:
            return cross[:, :0], minus
        return schur.cholesky.whiten(self._solve_blocks(merged)[:, schur.sites] * schur.scale), minus

    def _on_rows(self, diagonal: Array) -> Array:
        """The diagonal of the inverse on the rows, from that of M⁻¹."""
        return self.merged.precision * (1 - self.merged.share) + self.merged.share**2 * self.gram.at_rows(
            diagonal
        )

    def _orbit_traces(self, diagonals: Array) -> Array:
        """The sum of a matrix's diagonal over each orbit, from the diagonals of its blocks."""
        circulant = self.gram.circulant
        return matmul(jnp.asarray(circulant.fourier.pairs), diagonals.real * (circulant.gain > 0))

    def inverse_diagonal(self) -> Array:
        circulant, inverse = self.gram.circulant, self.cholesky.inverse()
        mean = self._orbit_traces(jnp.diagonal(inverse, axis1=1, axis2=2)) * circulant.gain[0] ** 2
        diagonal = jnp.tile(mean / circulant.fourier.size, circulant.fourier.size)
        if (schur := self.schur) is None:
            return self._on_rows(diagonal)
        lags = circulant.lags(inverse)

        def step(sites: Array) -> tuple[None, Array]:
            cross = lags[circulant.lag_of(sites, schur.sites)] * schur.scale
            return None, jnp.sum(schur.cholesky.whiten(cross) ** 2, axis=1)

        lost = over_rows(step, jnp.minimum(self.gram.sites, len(diagonal) - 1), tile=PAIR_TILE)[1]
        return self._on_rows(diagonal) - self.merged.share**2 * lost

    def gradient(self, x: Array, weights: Array, count: int) -> tuple[OrbitGram, Array]:
        """Only the diagonal blocks of M⁻¹ meet ∂K. An orbit's sites that are no exceptions have one noise
        between them, so they share the gradient of logdet in it equally."""
        gram, circulant, schur = self.gram, self.gram.circulant, self.schur
        z = circulant.analyse(gram.collect(x))
        signs = jnp.tile(weights, circulant.fourier.parts if circulant.real else 1)[:, None]

        def weigh(inverse: Array, z: Array) -> tuple[Array, Array]:
            return matmul((signs * z).T, z.conj()) - count * inverse, jnp.diagonal(inverse)

        regular, known = gram.rows < len(gram.sites), jnp.zeros_like(self.excess)
        if schur is None:
            stack, diagonals = rewrite_blocks(lambda f, z: weigh(invert(f), z), self.cholesky.stack, z)
        else:
            inverse = self.cholesky.inverse()
            lost, own = schur.project(circulant, circulant.lags(inverse))
            stack, diagonals = rewrite_blocks(
                lambda inverse, lost, z: weigh(inverse - matmul(matmul(inverse, lost), inverse), z),
                *(inverse, lost, z),
            )
            known = known.at[gram.exceptions].set(own, mode="drop") * regular
            regular = regular.at[gram.exceptions].set(False, mode="drop")
        rest = self._orbit_traces(diagonals) - gram.by_orbit(known).sum(axis=0)
        shared = gram.by_orbit(regular) * rest / jnp.maximum(gram.by_orbit(regular).sum(axis=0), 1)
        diagonal = 0.5 * (matmul(weights, x * x) - count * self._on_rows(known + shared.ravel()))
        return dataclasses.replace(without_gradient(gram), circulant=circulant.contract(stack)), diagonal
