"""A fitted model's prediction as a pure JAX function, for its gradients and for `kerndsl.emit.predict`."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kerndsl.codegen import Covariance
from kerndsl.linalg.tiles import pad
from kerndsl.models.conditioned import Conditioned
from kerndsl.models.transforms import Transform
from kerndsl.models.trend import Trend
from kerndsl.numerics import compiled, float64, pytree, safe_sqrt, static
from kerndsl.planner.posterior import Process, over_tiles, tile_rows


@pytree
class Predictor:
    """`noise` and the nugget of `white` are added to the variance. Each row takes `width` numbers."""

    process: Process
    trend: Trend
    noise: Array | np.ndarray
    white: Covariance | None
    transform: Transform = static()
    width: int = static()

    @staticmethod
    @float64()
    def of(state: Conditioned, include_noise: bool) -> Predictor:
        noise, white = (state.typical_noise, state.plan.runner.kernel) if include_noise else (0.0, None)
        process, trend, transform = state.posterior.process(), state.data.trend, state.data.transform
        width = 1 << state.posterior.width.bit_length()  # rounded, or each added row would compile again
        with jax.ensure_compile_time_eval():
            return jax.device_put(Predictor(process, trend, np.array(noise), white, transform, width))

    def moments(self, x: Array) -> tuple[Array, Array]:
        """The prediction and its variance in y's units, each (points, targets), at (columns, points)."""
        design = self.trend.design(x.T).T
        mean = self.process.mean(x, design) + self.trend.offset[None]
        variance = self.process.variance(x, design) + self.noise
        variance += 0 if self.white is None else self.white.nugget(x)
        return self.transform.inverse(mean), self.transform.variance(mean, variance[:, None])

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """`moments` at any number of (points, columns), which may be traced."""
        return _streamed(self, points)

    @float64()
    def gradients(self, points: np.ndarray, with_std: bool) -> list[np.ndarray]:
        """Of the prediction, and of its standard deviation: (points, targets, columns)."""
        return over_tiles(lambda x: _gradients(self, x, with_std), 2 * self.width, points)


def _stream(predictor: Predictor, points: Array) -> tuple[Array, Array]:
    # Under the caller's own jit the model is a constant, which XLA would otherwise compute on as it compiles.
    predictor, count = lax.optimization_barrier(predictor), len(points)
    tile = min(count, tile_rows(count, predictor.width))
    x = pad(jnp.asarray(points, float).T, -(-count // tile) * tile, "edge")
    step = jax.checkpoint(predictor.moments)
    found = lax.map(step, x.reshape(len(x), -1, tile).swapaxes(0, 1))
    mean, variance = (part.reshape(-1, part.shape[-1])[:count] for part in found)
    return mean, variance


def _differentiate(predictor: Predictor, x: Array, with_std: bool) -> list[Array]:
    def totals(x: Array) -> list[Array]:
        # Each row's prediction depends on that row alone, so one pass gives the gradients of all.
        mean, variance = predictor.moments(x)
        return [mean.sum(axis=0), safe_sqrt(variance).sum(axis=0)][: 1 + with_std]

    return [jnp.moveaxis(gradient, 2, 0) for gradient in jax.jacrev(totals)(x)]


_streamed, _gradients = compiled(_stream), compiled(_differentiate, "with_std")
