"""Gaussian process regression."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from kerndsl.errors import DataError
from kerndsl.kernel import Kernel, kernel
from kerndsl.language import Expression
from kerndsl.language.scope import suggestion
from kerndsl.models import fitting, scores
from kerndsl.models.base import Estimator
from kerndsl.models.conditioned import Conditioned, Observations, encode
from kerndsl.models.inputs import one_of, probability, seed_of, table_of, targets_of, variances_of
from kerndsl.models.predictor import Predictor
from kerndsl.models.summary import summary
from kerndsl.models.transforms import TRANSFORMS, Transform
from kerndsl.models.trend import MEANS, trend_columns
from kerndsl.planner.plan import whole_number
from kerndsl.planner.posterior import Marginal
from kerndsl.planner.spectral import draw_normal


class GPRegressor(MultiOutputMixin, RegressorMixin, Estimator[Conditioned]):
    """A Gaussian process whose parameters, scales and noise are fitted by maximum likelihood.

    `noise` is a variance, or one a row; None learns it. `mean` is "zero", "constant" or "linear". With a
    `transform` of y ("log", "log1p" or "sqrt") the kernel, the mean, the noise and the components are on the
    transformed scale, and the prediction is the median of y. Several targets share the kernel and the noise.

    With `optimize=False` the kernel is used as written, and only a noise of None is learned. `tol`, `memory`
    and `backend` are as in `kerndsl.compile`; a `tol` of None is 1e-6 where that is affordable.
    """

    _State = Conditioned

    def __init__(
        self,
        kernel: Kernel | str = "Matern52(ard)",
        noise: Any = None,
        mean: str = "constant",
        transform: str | None = None,
        optimize: bool = True,
        tol: float | None = None,
        random_state: Any = 0,
        *,
        memory: str | float | None = None,
        backend: str = "auto",
        restarts: int | None = None,
    ) -> None:
        self.kernel, self.noise, self.mean, self.transform = kernel, noise, mean, transform
        self.optimize, self.restarts, self.random_state = optimize, restarts, random_state
        self.tol, self.memory, self.backend = tol, memory, backend

    # scikit-learn takes whatever has an attribute `transform` for a transformer. So there is none while this
    # parameter is None; and otherwise a pipeline's `set_output` expects the method of that name.

    @property
    def transform(self) -> str | None:
        if (name := vars(self)["transform"]) is None:
            raise AttributeError('this GPRegressor has no transform: get_params()["transform"] is None')
        return name

    @transform.setter
    def transform(self, name: str | None) -> None:
        self.__dict__["transform"] = name

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._get_param_names()}

    def set_output(self, *, transform: str | None = None) -> Self:
        """Changes nothing: predictions are arrays."""
        return self

    def fit(self, X: Any, y: Any, progress: Callable[..., Any] | None = None, noise: Any = None) -> Self:
        """`noise` replaces the estimator's own; given here, cross-validation splits it with the rows."""
        mean, options = one_of(self.mean, "mean", MEANS), self._options()
        transform = TRANSFORMS[one_of(vars(self)["transform"], "transform", TRANSFORMS)]
        optimize = one_of(self.optimize, "optimize", (True, False))
        restarts = None if self.restarts is None else whole_number(self.restarts, "restarts", 0)
        if not (progress is None or callable(progress)):
            remedy = "Give a function of (stage, evaluations, log_likelihood), such as print."
            raise DataError(f"progress={progress!r} is not a function", remedy)
        table = table_of(X, type(self).__name__)
        k, points = kernel(self.kernel).meet(X)
        if mean != "zero" and "mean" in k.components:
            raise DataError("the name 'mean' is kept for the model's mean", "Give this component another.")
        if columns := trend_columns(mean, k):
            k, points = encode(k, table, X, columns)
        data = Observations.of(
            points, targets_of(y, len(points), type(self).__name__), mean, columns, transform
        )
        noise = self.noise if noise is None else noise
        noise = None if noise is None else variances_of(noise, len(points))

        history: dict[str, Any] = {"rows": len(points), "learned_noise": noise is None}
        history |= {"evaluations": 0, "converged": True, "at_bounds": [], "notes": []}
        plan = None
        if optimize or noise is None:
            start = k if optimize else _held(k)
            found = fitting.fit(
                start, points, *data.regression, noise, **options, restarts=restarts, progress=progress
            )
            k, plan, noise = (found.kernel, found.plan, found.noise) if optimize else (k, None, found.noise)
            history |= {"evaluations": int(found.evaluations), "converged": bool(found.converged)}
            history |= {"at_bounds": list(found.at_bounds), "notes": list(found.notes)}
        return self._keep(Conditioned.of(k, noise, data, options, history, plan))

    def update(self, X: Any, y: Any, noise: Any = None) -> Self:
        """Add observations, keeping the kernel and the noise. The mean is estimated from all the rows.

        `noise` is the new rows' variance. It is needed if the old rows each have their own.
        """
        state, owner = self._fitted, type(self).__name__
        old, old_noise = state.data, state.plan.noise
        k, added = encode(state.kernel, table_of(X, owner, state.schema), X, old.trend.columns)
        y = targets_of(y, len(added), owner, old.y.shape[1:])
        old.transform.check(y.reshape(len(y), -1))
        if noise is None and old_noise.ndim:
            raise DataError("each row of this model has its own noise", "Pass noise= for the new rows too.")
        if noise is not None:
            new_noise = np.broadcast_to(variances_of(noise, len(added)), len(added))
            noise = np.concatenate([np.broadcast_to(old_noise, len(old.y)), new_noise])
        points, y = np.concatenate([old.points, added]), np.concatenate([old.y, y])
        data = Observations.of(points, y, old.mean, old.trend.columns, old.transform)
        noise = self.noise_ if noise is None else noise
        return self._keep(Conditioned.of(k, noise, data, state.options, state.history), self.metadata_)

    # What the fit found

    @property
    def noise_(self) -> float | np.ndarray:
        """The noise variance, on the transformed scale."""
        return self._fitted.plan.params["noise"]

    @property
    def log_likelihood_(self) -> float:
        """The total over rows and targets, in y's units."""
        return self._fitted.log_likelihood

    @property
    def components_(self) -> list[str]:
        """The names of the top-level terms, then "mean" unless it is zero. These sum to the prediction."""
        return [*self._fitted.posterior.components.top, *["mean"] * (self._fitted.data.mean != "zero")]

    @property
    def columns_(self) -> tuple[int, ...]:
        """The positions of the columns that the kernel or the mean reads."""
        return tuple(sorted({*self._fitted.kernel.columns, *self._fitted.data.trend.columns}))

    @property
    def training_data_(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows as the kernel sees them (dates as days, labels as codes, unread columns as 0), and y."""
        return self._fitted.data.points.copy(), self._fitted.data.y.copy()

    def summary(self) -> str:
        """The kernel, mean, noise, likelihood, parameters and plan, as text."""
        return summary(self._fitted)

    # Prediction

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = False,
        component: str | None = None,
        noise: Any = None,
    ) -> Any:
        """The prediction, alone or with its standard deviation or covariance, in y's units.

        Under a transform it is the median of y; a `component` stays on the transformed scale. The spread is
        the function's, or with `include_noise` a new observation's, whose variance `noise` may give.
        """
        if return_std and return_cov:
            raise DataError("both return_std and return_cov are set", "Ask for one of them.")
        marginal, mean, added, transform = self._at(X, component, include_noise, noise)
        with np.errstate(over="ignore", invalid="ignore"):
            prediction = self._shaped(transform.inverse(mean))
            if return_std:
                variance = transform.variance(mean, (marginal.variance() + added)[:, None])
                return prediction, self._shaped(np.sqrt(variance))
            if return_cov:
                marginal.posterior.afford_covariance(len(mean), (2 + mean.shape[1]) * len(mean))
                covariance = _covariance(marginal, added)
                each = [transform.covariance(own, covariance) for own in mean.T]
                return prediction, self._shaped(np.stack(each, axis=-1))
        return prediction

    def predict_interval(
        self, X: Any, level: float = 0.95, include_noise: bool = True, noise: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds a new observation, or the function, with this probability."""
        level = probability(level, "level")
        with np.errstate(over="ignore"):
            lower, upper = scores.interval(*self._gaussians(X, include_noise, noise), level)
        return self._shaped(lower), self._shaped(upper)

    def forecast(self, X: Any, level: float = 0.95, noise: Any = None) -> dict[str, np.ndarray]:
        """The "mean", "std", "lower" and "upper" of a new observation and the "latent_std", in one pass."""
        level, (marginal, mean, added, transform) = (
            probability(level, "level"),
            self._at(X, None, True, noise),
        )
        latent = marginal.variance()
        variances = (latent + added)[:, None], latent[:, None]
        with np.errstate(over="ignore", invalid="ignore"):
            std, latent_std = (np.sqrt(transform.variance(mean, variance)) for variance in variances)
            lower, upper = scores.interval(transform, mean, np.sqrt(variances[0]), level)
            found = {"mean": transform.inverse(mean), "std": std, "lower": lower, "upper": upper}
        return {name: self._shaped(values) for name, values in (found | {"latent_std": latent_std}).items()}

    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        random_state: Any = 0,
        include_noise: bool = False,
        component: str | None = None,
        noise: Any = None,
    ) -> np.ndarray:
        """Joint draws from the posterior, of shape (rows, n_samples) or (rows, targets, n_samples)."""
        count, rng = whole_number(n_samples, "n_samples", 1), np.random.default_rng(seed_of(random_state))
        marginal, mean, added, transform = self._at(X, component, include_noise, noise)
        marginal.posterior.afford_covariance(len(mean), 3 * count * mean.shape[1])
        draws = draw_normal(_covariance(marginal, added), count * mean.shape[1], rng)
        with np.errstate(over="ignore"):
            return self._shaped(
                transform.inverse(mean[..., None] + draws.reshape(*mean.shape, count)), axis=1
            )

    def predict_gradient(self, X: Any, return_std: bool = False, include_noise: bool = False) -> Any:
        """The gradient in X of what `predict` returns: (rows, columns) or (rows, targets, columns).

        That is the gradient of the prediction, and with `return_std` that of its standard deviation too.
        """
        found = Predictor.of(self._fitted, include_noise).gradients(self._points(X), bool(return_std))
        shaped = tuple(self._shaped(gradient, axis=1) for gradient in found)
        return shaped if return_std else shaped[0]

    def predict_derivative(
        self, X: Any, column: int | str = 0, return_std: bool = False, component: str | None = None
    ) -> Any:
        """The posterior mean, and std, of the function's rate of change along a column (a day, for dates).

        Like a component, it is on the transformed scale.
        """
        state, points, position = self._fitted, self._points(X), self._position(column)
        terms, with_mean = state.select(component)
        state.posterior.components.require_smooth(position, points.shape[1], terms)
        marginal = state.at(points, component)[0]
        mean, variance = marginal.slope(position, with_mean * state.data.trend.slope(position))
        std = np.sqrt(variance)[:, None] + np.zeros_like(mean)
        return (self._shaped(mean), self._shaped(std)) if return_std else self._shaped(mean)

    # Scores

    def scores(self, X: Any, y: Any, level: float = 0.95, noise: Any = None) -> dict[str, float]:
        """The "rmse", "crps" and "coverage" at `level` for new observations, in y's units."""
        level, (transform, mean, std) = probability(level, "level"), self._gaussians(X, True, noise)
        y = targets_of(y, len(mean), type(self).__name__, mean.shape[1:])
        return scores.scores(transform, mean, std, y, level)

    def loo_predict(self) -> tuple[np.ndarray, np.ndarray]:
        """Each training row's prediction from the others, at the fitted parameters; its std has the noise."""
        transform, mean, std = self._left_out()
        return self._shaped(transform.inverse(mean)), self._shaped(np.sqrt(transform.variance(mean, std**2)))

    def loo_scores(self, level: float = 0.95) -> dict[str, float]:
        """`scores` of those leave-one-out predictions."""
        return scores.scores(*self._left_out(), self._fitted.data.columns_of_y, probability(level, "level"))

    def _left_out(self) -> tuple[Transform, np.ndarray, np.ndarray]:
        data, (residual, variance) = self._fitted.data, self._fitted.posterior.leave_one_out()
        return (
            data.transform,
            data.transform.forward(data.columns_of_y) - residual,
            np.sqrt(variance)[:, None],
        )

    def _gaussians(self, X: Any, include_noise: bool, noise: Any) -> tuple[Transform, np.ndarray, np.ndarray]:
        marginal, mean, added, transform = self._at(X, None, include_noise, noise)
        return transform, mean, np.sqrt(marginal.variance() + added)[:, None]

    def _at(
        self, X: Any, component: str | None, include_noise: bool, noise: Any
    ) -> tuple[Marginal, np.ndarray, Any, Transform]:
        """The posterior at X, its mean, the variance to add, and the map back to the result's units."""
        if include_noise and component is not None:
            raise DataError("the noise belongs to no component", "Leave out include_noise or component.")
        if noise is not None and not include_noise:
            raise DataError("noise is given, and include_noise is not set", "Set it, or leave noise out.")
        state, points = self._fitted, self._points(X)
        marginal, offset = state.at(points, component)
        noise = state.typical_noise if noise is None else variances_of(noise, len(points))
        added = noise + marginal.white() if include_noise else 0.0
        transform = state.data.transform if component is None else Transform()
        return marginal, marginal.mean() + offset, added, transform

    def _points(self, X: Any) -> np.ndarray:
        state = self._fitted
        return encode(
            state.kernel, table_of(X, type(self).__name__, state.schema), X, state.data.trend.columns
        )[1]

    def _position(self, column: int | str) -> int:
        names, kinds = self._fitted.schema.names or (), self._fitted.schema.kinds
        if isinstance(column, str) and column not in names:
            raise DataError(
                f"there is no column {column!r}", suggestion(column, names) + "Give a name or a position."
            )
        position = (
            names.index(column)
            if isinstance(column, str)
            else whole_number(column, "column", 0, len(kinds) - 1)
        )
        if kinds[position] not in ("number", "date"):
            raise DataError(
                f"column {column!r} holds labels, which have no derivative", "Choose a numeric column."
            )
        return position

    def _shaped(self, values: np.ndarray, axis: int = -1) -> np.ndarray:
        """Without the axis of the targets, if y had none."""
        if not np.isfinite(values).all():
            raise DataError(
                f"the result at row {np.argwhere(~np.isfinite(values))[0, 0]} overflows float64",
                "That row may be far outside the data, or the kernel's variance too large for the transform.",
            )
        return values if self._fitted.data.y.ndim == 2 else values.squeeze(axis)

    def _emitted(self, include_noise: bool) -> tuple[Predictor, int, tuple[int, ...]]:
        """For `kerndsl.emit.predict`: the function, its number of columns, and the shape of one row of y."""
        return Predictor.of(self._fitted, include_noise), self.n_features_in_, self._fitted.data.y.shape[1:]


def _held(k: Kernel) -> Kernel:
    """The kernel with nothing for a fit to change or to add."""
    tree, parameters = k.source
    fixed = {key: replace(p, trainable=False, omitted=False, ard=False) for key, p in parameters.items()}
    return kernel("fixed(1) * held", held=Kernel(Expression(tree, fixed), k.schema))


def _covariance(marginal: Marginal, added: Any) -> np.ndarray:
    covariance = marginal.covariance()
    covariance[np.diag_indices(len(covariance))] += added
    return covariance
