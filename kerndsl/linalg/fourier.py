"""The discrete Fourier transform of real functions on a product of cyclic groups.

Elements and frequencies are both numbered with the last factor varying fastest. Of two opposite frequencies
only the first is kept, since the other holds its conjugate.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.linalg.tiles import matmul, pad
from kerndsl.numerics import pytree, static

_LARGEST_MATRIX = 1200  # up to this many elements, a matrix product beats the FFT
_FOLDED = 128  # frequencies, from which a cosine transform gains by one step of the FFT


def difference(orders: tuple[int, ...], g: Any, h: Any) -> Any:
    """The number of the element g - h."""
    result, stride = 0, 1
    for order in reversed(orders):
        result += (g // stride - h // stride) % order * stride
        stride *= order
    return result


@functools.lru_cache(maxsize=16)
def halved(orders: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The first of each two opposite elements, and how many it stands for: 1 if it is its own opposite."""
    every = np.arange(math.prod(orders))
    opposite = difference(orders, 0, every)
    kept = np.flatnonzero(every <= opposite)
    return kept, np.where(kept == opposite[kept], 1.0, 2.0)


@functools.lru_cache(maxsize=4)
def _waves(orders: tuple[int, ...]) -> np.ndarray:
    steps = np.indices(orders).reshape(len(orders), -1)
    turns = sum(
        np.outer(s[halved(orders)[0]], s) % order / order for s, order in zip(steps, orders, strict=True)
    )
    waves = np.stack([np.cos(2 * np.pi * turns), -np.sin(2 * np.pi * turns)])
    return np.where(np.abs(waves) < 1e-14, 0, waves)[: 1 + (max(orders) > 2)]


@pytree
class Fourier:
    """A spectrum is (parts, frequencies, ...): the real part, and the imaginary if an order exceeds 2."""

    orders: tuple[int, ...] = static()
    waves: Any

    @staticmethod
    def of(orders: tuple[int, ...]) -> Fourier:
        return Fourier(orders, _waves(orders) if math.prod(orders) <= _LARGEST_MATRIX else None)

    @property
    def size(self) -> int:
        return math.prod(self.orders)

    @property
    def parts(self) -> int:
        return 1 + (max(self.orders) > 2)

    @property
    def kept(self) -> np.ndarray:
        return halved(self.orders)[0]

    @property
    def pairs(self) -> np.ndarray:
        return halved(self.orders)[1]

    def forward(self, v: Array, parts: int = 2) -> Array:
        """Σₛ exp(-2πi t·s) v[s] along the first axis; or with `parts` = 1, its real part."""
        parts, flat = min(parts, self.parts), v.reshape(self.size, -1)
        if self.waves is None:
            spectrum = self._fft(flat)[self.kept]
            flat = jnp.stack([spectrum.real, spectrum.imag][:parts])
        else:
            flat = matmul(self.waves[:parts].reshape(-1, self.size), flat)
        return flat.reshape(parts, len(self.kept), *v.shape[1:])

    def even(self) -> Callable[[Array], Array]:
        """`forward` for functions with v[-s] = v[s], which are given at the kept elements."""
        if self.waves is None:
            return lambda half: self.backward(half[None])[None, self.kept]
        cosines = self.waves[0][:, self.kept] * self.pairs
        count = len(cosines)
        if len(self.orders) > 1 or self.size % 2 or count < _FOLDED:
            return lambda half: matmul(cosines, half.reshape(count, -1)).reshape(1, *half.shape)
        # Steps s and T/2 - s weigh alike at even frequencies and opposite at odd ones. That halves the work.
        near = -(-count // 2)
        folded = pad(cosines[:, :near].T, 2 * near).T * np.where(2 * np.arange(near) == count - 1, 0.5, 1)
        evens, odds = folded[0::2], folded[1::2]

        def transform(half: Array) -> Array:
            flat = half.reshape(count, -1)
            first, second = flat[:near], flat[::-1][:near]
            both = jnp.stack([matmul(evens, first + second), matmul(odds, first - second)], axis=1)
            return both.reshape(2 * near, -1)[:count].reshape(1, *half.shape)

        return transform

    def backward(self, spectrum: Array) -> Array:
        """Σₜ exp(2πi t·s) spectrum[t] over all frequencies: `size` times the inverse of `forward`."""
        flat = spectrum.reshape(*spectrum.shape[:2], -1) * self.pairs[:, None]
        if self.waves is None:
            whole = jnp.zeros((self.size, flat.shape[2]), complex)
            v = self._fft(whole.at[self.kept].set(as_numbers(flat).conj())).real
        else:
            v = matmul(self.waves[: len(flat)].reshape(-1, self.size).T, lax.collapse(flat, 0, 2))
        return v.reshape(self.size, *spectrum.shape[2:])

    def _fft(self, flat: Array) -> Array:
        grid = flat.reshape(*self.orders, -1)
        for axis in range(len(self.orders)):  # XLA transforms at most three axes at once
            grid = jnp.fft.fft(grid, axis=axis)
        return grid.reshape(flat.shape)


def as_numbers(parts: Array) -> Array:
    """Real or complex numbers, from their parts on the first axis."""
    return parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]


def as_parts(numbers: Array) -> Array:
    return jnp.stack([numbers.real, numbers.imag]) if jnp.iscomplexobj(numbers) else numbers[None]
