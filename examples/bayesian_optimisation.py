"""Minimise the Branin function by expected improvement, climbing it with the gradients of the prediction.

python examples/bayesian_optimisation.py [picture.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.stats import norm, qmc

import kerndsl as kd

LOW, HIGH, MINIMUM = np.array([-5.0, 0.0]), np.array([10.0, 15.0]), 0.397887
FIRST, STEPS = 10, 22


def branin(x: np.ndarray) -> np.ndarray:
    a, b = x[..., 0], x[..., 1]
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def propose(gp: kd.GPRegressor, best: float, candidates: np.ndarray) -> np.ndarray:
    """The candidate with the highest expected improvement, moved uphill."""

    def improvement(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, std = gp.predict(X, return_std=True)
        z = (best - mean) / std
        return std * (z * norm.cdf(z) + norm.pdf(z)), z

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        (value,), (z,) = improvement(x[None])
        (mean_gradient,), (std_gradient,) = gp.predict_gradient(x[None], return_std=True)
        return -value, norm.cdf(z) * mean_gradient - norm.pdf(z) * std_gradient

    start = candidates[np.argmax(improvement(candidates)[0])]
    return minimize(loss, start, jac=True, bounds=list(zip(LOW, HIGH, strict=True))).x


rng = np.random.default_rng(0)
X = qmc.scale(qmc.LatinHypercube(2, rng=rng).random(FIRST), LOW, HIGH)
y = branin(X)
gp = kd.GPRegressor("Matern52(ard)", noise=1e-4)
for step in range(STEPS):
    # Fit the parameters now and then; in between, only add the newest point.
    gp = gp.fit(X, y) if step % 4 == 0 else gp.update(X[-1:], y[-1:])
    x = propose(gp, y.min(), rng.uniform(LOW, HIGH, (1000, 2)))
    X, y = np.vstack([X, x]), np.append(y, branin(x))
print(f"best of {len(y)} evaluations: {y.min():.4f} at {X[y.argmin()].round(3)}; the minimum is {MINIMUM}")

if len(sys.argv) > 1:
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    grid = np.stack(np.meshgrid(*np.linspace(LOW, HIGH, 80).T), axis=-1)
    surface = gp.predict(grid.reshape(-1, 2)).reshape(80, 80)
    filled = left.contourf(grid[..., 0], grid[..., 1], surface, 20)
    figure.colorbar(filled, label="predicted value")
    left.plot(*X[:FIRST].T, "o", color="white", label="first points")
    left.plot(*X[FIRST:].T, "x", color="tab:red", label="proposed")
    left.legend(loc="lower left", facecolor="silver")
    right.semilogy(np.arange(1, len(y) + 1), np.minimum.accumulate(y) - MINIMUM, drawstyle="steps-post")
    right.set(xlabel="evaluations", ylabel="best value less the minimum")
    figure.savefig(sys.argv[1])
