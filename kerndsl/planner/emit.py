"""Pure, jit-compiled JAX functions that compose with `jit`, `grad` and `vmap`.

`params` is a dict like `plan.params` or `kernel.params`; a key that is left out keeps its value there.

Functions of a plan need `jax_enable_x64`. They use a backend that holds for all parameter values where one is
affordable. Otherwise give `ranges={"ell": (0.1, 2), ...}`: the plan is sized for that box, and the function
returns NaN where the tolerance fails outside it.

Functions of a kernel are exact and follow their inputs' dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kerndsl.codegen import Covariance
from kerndsl.data import Kind, Schema
from kerndsl.errors import DataError, KernelError
from kerndsl.kernel import Kernel, kernel
from kerndsl.language import nodes as n
from kerndsl.linalg import moments
from kerndsl.linalg.matrix import Matrix
from kerndsl.linalg.tiles import Rows, pad
from kerndsl.numerics import compiled, float64
from kerndsl.planner.frozen import Frozen, filled, poisoned
from kerndsl.planner.plan import Plan
from kerndsl.planner.ranges import holding_layout
from kerndsl.planner.unconstrained import Unconstrained

__all__ = [
    "gram",
    "hsic",
    "log_likelihood",
    "logdet",
    "matvec",
    "mmd_squared",
    "predict",
    "solve",
    "unconstrained",
]

Params = Mapping[str, Any]
Ranges = Mapping[str, tuple[Any, Any]] | None


def log_likelihood(plan: Plan, ranges: Ranges = None) -> Callable[[Params, Any], Array]:
    """f(params, y) = log N(y; 0, K + noise), summed over the columns of y."""
    return _of_plan(plan, "log_likelihood", ranges, "y")


def logdet(plan: Plan, ranges: Ranges = None) -> Callable[[Params], Array]:
    """f(params) = log det(K + noise)."""
    function = _of_plan(plan, "logdet", ranges, "")
    return lambda params: function(params, np.zeros((len(plan.points), 0)))


def solve(plan: Plan, ranges: Ranges = None) -> Callable[[Params, Any], Array]:
    """f(params, b) = (K + noise)⁻¹ b."""
    return _of_plan(plan, "solve", ranges, "b")


def matvec(plan: Plan, ranges: Ranges = None) -> Callable[[Params, Any], Array]:
    """f(params, v) = (K + noise) v."""
    return _of_plan(plan, "matvec", ranges, "v")


def predict(model: Any, include_noise: bool = False) -> Callable[[Any], tuple[Array, Array]]:
    """f(Xnew) -> (prediction, variance) of a fitted `GPRegressor` as it is now, differentiable in Xnew.

    Xnew holds numbers, in the columns of the fit: days for dates, and codes for labels. A vector is one
    column if the model has one, and else one row.
    """
    if not hasattr(model, "_emitted"):
        raise DataError(
            f"kd.emit.predict takes a GPRegressor, not a {type(model).__name__}", "Fit one first."
        )
    require_x64("predict")
    predictor, columns, shape = model._emitted(bool(include_noise))

    def function(X: Any) -> tuple[Array, Array]:
        require_x64("predict")
        X = _array(X, "X")
        rows = X.shape if columns == 1 and X.ndim < 2 else X.shape[:-1]
        if X.ndim > 2 or not X.size or X.size != np.prod(rows) * columns:
            raise DataError(f"X has shape {X.shape}", f"Give it shape (rows, {columns}).")
        mean, variance = predictor(X.reshape(-1, columns))
        return mean.reshape(rows + shape), variance.reshape(rows + shape)

    return function


def gram(k: Kernel | str) -> Callable[..., Array]:
    """f(params, X, Y) = k(X, Y); without Y it is k(X), in which `White` counts."""
    k = _complete(k)

    def function(params: Params, X: Any, Y: Any = None) -> Array:
        covariance, samples = _lower(k, params, *([X] if Y is None else [X, Y]))
        return _gram(covariance, *samples)

    return function


def hsic(kx: Kernel | str, ky: Kernel | str, unbiased: bool = False) -> Callable[..., Array]:
    """f((px, py), X, Y), which is differentiable in X and Y too."""
    kx, ky = _complete(kx), _complete(ky)

    def function(params: tuple[Params, Params], X: Any, Y: Any) -> Array:
        if not isinstance(params, tuple | list) or len(params) != 2:
            raise DataError(
                "hsic takes a pair of parameter dicts", "Call it as f((kx.params, ky.params), X, Y)."
            )
        (a, (x,)), (b, (y,)) = _lower(kx, params[0], X), _lower(ky, params[1], Y)
        moments.require_pairs(len(x), len(y), unbiased)
        return _hsic(a, b, x, y, bool(unbiased))

    return function


def mmd_squared(k: Kernel | str, unbiased: bool = False) -> Callable[[Params, Any, Any], Array]:
    """f(params, X, Y), which is differentiable in X and Y too, and so can be a training loss."""
    k = _complete(k)

    def function(params: Params, X: Any, Y: Any) -> Array:
        covariance, (x, y) = _lower(k, params, X, Y)
        moments.require_samples(len(x), len(y), unbiased)
        return _mmd_squared(covariance, x, y, bool(unbiased))

    return function


def unconstrained(source: Plan | Kernel | str) -> Unconstrained:
    """The map between a plan's or a kernel's parameters and unconstrained ones, for an optimiser."""
    if isinstance(source, Plan):
        return Unconstrained.of(source.kernel.parameters, noise=True)
    return Unconstrained.of(kernel(source).parameters, noise=False)


def require_x64(name: str) -> None:
    if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise KernelError(
            f"kd.emit.{name} computes in float64, and jax_enable_x64 is off",
            'Call jax.config.update("jax_enable_x64", True) first, or use the methods of the plan.',
        )


def _of_plan(plan: Plan, query: str, ranges: Ranges, name: str) -> Callable[[Params, Any], Array]:
    if not isinstance(plan, Plan):
        raise DataError(
            f"kd.emit.{query} takes a plan, not a {type(plan).__name__}", "Make one with kd.compile."
        )
    require_x64(query)
    with float64(), jax.ensure_compile_time_eval():
        frozen = plan.frozen(holding_layout(plan, query, ranges))
    defaults, count = plan.params, len(plan.points)

    def function(params: Params, vectors: Any) -> Array:
        require_x64(query)
        vectors = _array(vectors, name)
        if vectors.ndim not in (1, 2) or len(vectors) != count or (name and not vectors.size):
            raise DataError(
                f"{name} has shape {vectors.shape}", f"Give it shape ({count},) or ({count}, columns)."
            )
        return _run(query, frozen, list(filled(defaults, params).values()), vectors)

    return function


def _run_query(query: str, frozen: Frozen, values: list[Array], vectors: Array) -> Array:
    b = pad(
        jnp.asarray(vectors, float).reshape(len(vectors), vectors.size // len(vectors)).T,
        frozen.matrix.rows.size,
    )
    if query in ("log_likelihood", "logdet"):
        return poisoned(*frozen.log_likelihood(values, b, len(b)), frozen.tol)
    result = poisoned(*(frozen.solve if query == "solve" else frozen.matvec)(values, b), frozen.tol)
    return result[:, : len(vectors)].T.reshape(vectors.shape)


_run = compiled(_run_query, "query")


def _array(data: Any, name: str) -> Any:
    array = data if isinstance(data, jax.Array) else np.asarray(data)
    if not (jnp.issubdtype(array.dtype, jnp.floating) or array.dtype.kind in "biu"):
        raise DataError(
            f"{name} holds {array.dtype} values", "Emitted functions take arrays of real numbers."
        )
    return array


def _complete(k: Kernel | str) -> Kernel:
    """The kernel, unless it would need data to choose a lengthscale."""
    k = kernel(k)
    for base in (node for node in n.walk(k.tree) if isinstance(node, n.Base)):
        for argument, formula in zip(base.entry.arguments, base.arguments, strict=True):
            if (
                argument.role == "length"
                and isinstance(formula, n.Param)
                and k.parameters[formula.key].omitted
            ):
                raise DataError(
                    f"the {argument.name} of {base.entry.name} is omitted, and 1 may not suit the data",
                    "Write a value, or take one from the data with k.bind(X).",
                    base.span,
                )
    if any(isinstance(part, n.Pca) and part.axes is None for part in n.walk(k.tree)):
        raise DataError("the axes of pca(...) are not set", "Take them from the data with k.bind(X).")
    return k


def _lower(k: Kernel, params: Params, *samples: Any) -> tuple[Covariance, list[Any]]:
    """The kernel for inputs of these shapes, and the inputs as (rows, columns)."""
    if any(isinstance(sample, jax.core.Tracer) for sample in samples):
        # Traced values cannot be checked, but a frame beside them is still matched by name.
        arrays = [
            k.points(sample, name) if k.schema and hasattr(sample, "columns") else _array(sample, name)
            for sample, name in zip(samples, "XY", strict=False)
        ]
    else:
        with jax.ensure_compile_time_eval():
            k, arrays = k.meet_all(samples)
        if all(getattr(sample, "dtype", None) in (np.float32, np.float16) for sample in samples):
            arrays = [array.astype(np.float32) for array in arrays]
    arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
    shapes = " and ".join(str(array.shape) for array in arrays)
    columns = len(k.schema.kinds) if k.schema else arrays[0].shape[-1] if arrays[0].ndim else 0
    if any(array.ndim != 2 or not array.size or array.shape[1] != columns for array in arrays):
        raise DataError(f"the inputs have shape {shapes}", f"Give rows of {columns or 'the same'} columns.")
    kinds: tuple[Kind, ...] = ("number",)
    k = k if k.schema else k.with_schema(Schema(None, kinds * columns, ((),) * columns))
    given = filled(k.params, params)
    values = {key: parameter.value for key, parameter in k.parameters.items()}
    spread = {
        key: value if np.shape(value) == values[key].shape else value + 0 * values[key]
        for key, value in given.items()
    }
    return Covariance.of(k.tree, values | spread), arrays


def _in_common_dtype(covariances: list[Covariance], samples: list[Array]) -> Any:
    dtype = jnp.result_type(*samples)
    dtype = (
        jnp.promote_types(dtype, jnp.float32)
        if jnp.issubdtype(dtype, jnp.floating)
        else jnp.result_type(float)
    )
    return jax.tree.map(lambda array: array.astype(dtype), (covariances, samples))


def _exact(covariance: Covariance, points: Array) -> Matrix:
    rows = Rows.of(points)
    return Matrix(rows, covariance.nugget(rows.x), covariance, ())


@compiled
def _gram(covariance: Covariance, *samples: Array) -> Array:
    (covariance,), samples = _in_common_dtype([covariance], list(samples))
    matrix = covariance.tile(samples[0].T, samples[-1].T)
    return matrix if len(samples) > 1 else matrix + jnp.diag(covariance.nugget(samples[0].T))


def _exact_hsic(a: Covariance, b: Covariance, x: Array, y: Array, unbiased: bool) -> Array:
    (a, b), (x, y) = _in_common_dtype([a, b], [x, y])
    return moments.hsic(_exact(a, x), _exact(b, y), unbiased)


def _exact_mmd_squared(covariance: Covariance, x: Array, y: Array, unbiased: bool) -> Array:
    (covariance,), (x, y) = _in_common_dtype([covariance], [x, y])
    pooled = _exact(covariance, jnp.concatenate([x, y]))
    return moments.mmd_squared(pooled, pad(jnp.ones(len(x), x.dtype), pooled.rows.size), unbiased)


_hsic, _mmd_squared = compiled(_exact_hsic, "unbiased"), compiled(_exact_mmd_squared, "unbiased")
