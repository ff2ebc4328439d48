"""The exact log likelihood and its gradient. Answers are the value, then the gradient in log lengthscales."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import OURS, Case, agree

LENGTHSCALES, SCALE, NOISE = np.linspace(1.5, 3, 8), 1.3, 0.1
Work = Callable[[], Any]


def _data(rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 8))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.3 * rng.normal(size=rows)


def _with_jax(function: Callable[..., Any], *data: Any) -> Work:
    """`function(log lengthscales, scale, noise, *data)`, differentiated in all three."""
    import jax

    both = jax.jit(jax.value_and_grad(function, (0, 1, 2)))

    def work() -> np.ndarray:
        value, gradients = both(np.log(LENGTHSCALES), SCALE, NOISE, *data)
        return np.append(value, gradients[0])

    return work


def _jax() -> Any:
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax.numpy


def ours(rows: int, _: Path | None) -> Work:
    import kerndsl as kd

    jnp, (X, y) = _jax(), _data(rows)
    f = kd.emit.log_likelihood(
        kd.compile(kd.kernel("s * Matern52(ell)", s=SCALE, ell=LENGTHSCALES), X, noise=NOISE)
    )
    return _with_jax(lambda logs, s, noise, y: f({"ell": jnp.exp(logs), "s": s, "noise": noise}, y), y)


def sklearn(rows: int, _: Path | None) -> Work:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import Matern, WhiteKernel

    kernel = SCALE * Matern(LENGTHSCALES, nu=2.5) + WhiteKernel(NOISE)
    model = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(*_data(rows))

    def work() -> np.ndarray:
        value, gradient = model.log_marginal_likelihood(kernel.theta, eval_gradient=True)
        return np.append(value, gradient[1:-1])

    return work


def gpytorch(rows: int, _: Path | None) -> Work:
    import gpytorch as gp
    import torch

    torch.set_default_dtype(torch.float64)
    X, y = map(torch.as_tensor, _data(rows))
    kernel = gp.kernels.ScaleKernel(gp.kernels.MaternKernel(2.5, ard_num_dims=8))
    likelihood = gp.likelihoods.GaussianLikelihood()
    kernel.base_kernel.lengthscale, kernel.outputscale, likelihood.noise = (
        torch.as_tensor(LENGTHSCALES),
        SCALE,
        NOISE,
    )
    raw = kernel.base_kernel.raw_lengthscale

    def work() -> np.ndarray:
        kernel.zero_grad()
        with gp.settings.fast_computations(False, False, False):
            value = likelihood(gp.distributions.MultivariateNormal(torch.zeros(rows), kernel(X))).log_prob(y)
            value.backward()
        return np.append(value.item(), (raw.grad / torch.sigmoid(raw.detach())).numpy() * LENGTHSCALES)

    return work


def gpjax(rows: int, _: Path | None) -> Work:
    jnp = _jax()
    import gpjax as gpx

    def likelihood(logs: Any, scale: Any, noise: Any, X: Any, y: Any) -> Any:
        kernel = gpx.kernels.Matern52(lengthscale=jnp.exp(logs), variance=scale, n_dims=8)
        prior = gpx.gps.Prior(mean_function=gpx.mean_functions.Zero(), kernel=kernel, jitter=0.0)
        model = prior * gpx.likelihoods.Gaussian(obs_stddev=jnp.sqrt(noise))
        return gpx.objectives.conjugate_mll(model, gpx.Dataset(X, y[:, None]))

    return _with_jax(likelihood, *_data(rows))


def tinygp(rows: int, _: Path | None) -> Work:
    jnp = _jax()
    import tinygp

    def likelihood(logs: Any, scale: Any, noise: Any, X: Any, y: Any) -> Any:
        matern = tinygp.kernels.Matern52(distance=tinygp.kernels.L2Distance())
        kernel = scale * tinygp.transforms.Linear(jnp.exp(-logs), matern)
        return tinygp.GaussianProcess(kernel, X, diag=noise).log_probability(y)

    return _with_jax(likelihood, *_data(rows))


def _case(rows: int, target: float, memory_target: float | None) -> Case:
    setups = {OURS: ours, "scikit-learn": sklearn, "GPyTorch": gpytorch, "GPJax": gpjax, "tinygp": tinygp}
    work = f"Exact log likelihood and gradient, Matérn 5/2 with 8 lengthscales, {rows:,} rows."
    contenders = {name: partial(setup, rows) for name, setup in setups.items()}
    return Case(f"exact-{rows}", work, contenders, agree(1e-8), target, memory_target)


CASES = [_case(4096, 4, 2), _case(512, 2, None)]
