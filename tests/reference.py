"""Dense NumPy answers to every query, on the oracle's Gram matrices, and the promises that `tol` makes."""

import numpy as np
import oracle
import scipy.linalg

import kerndsl as kd


class Dense:
    def __init__(self, k, X, noise=0.0):
        self.kernel, self.X = kd.kernel(k).meet(X)
        self.noise = noise
        self.values = {key: parameter.value for key, parameter in self.kernel.parameters.items()}
        self.K = self.gram(self.X)
        self.A = self.K + np.diag(np.broadcast_to(noise, len(self.X)))

    def gram(self, X, Y=None):
        return oracle.gram(self.kernel.tree, self.values, X, Y)

    def at(self, params):
        own = {key: value for key, value in params.items() if key != "noise"}
        return Dense(self.kernel.with_params(own), self.X, params.get("noise", self.noise))

    def solve(self, b):
        return scipy.linalg.solve(self.A, b, assume_a="pos")

    def logdet(self):
        return np.linalg.slogdet(self.A)[1]

    def log_likelihood(self, y):
        return gaussian_log_likelihood(self.A, y)

    def posterior(self, y, new):
        new = self.kernel.points(new)
        cross = self.gram(new, self.X)
        return cross @ self.solve(y), self.gram(new, new) - cross @ self.solve(cross.T)


def gaussian_log_likelihood(A, y):
    columns = y.size // len(y)
    return -0.5 * (np.sum(y * np.linalg.solve(A, y)) + columns * np.linalg.slogdet(2 * np.pi * A)[1])


def log_gradient(function, params, step=2e-3):
    """The slope in the log of each parameter (an array's entries together), by differences of order 4."""

    def slope(key):
        values = [function(params | {key: params[key] * np.exp(k * step)}) for k in (-2, -1, 1, 2)]
        return np.dot([1, -8, 8, -1], values) / (12 * step)

    return {key: slope(key) for key in params}


def in_logs(gradient, params):
    return {key: float(np.sum(gradient[key] * params[key])) for key in params}


def trace_norm(matrix):
    return np.abs(np.linalg.eigvalsh(matrix)).sum()


def assert_inverse_promises(plan, dense, y):
    count, tol = len(y), plan.tol
    assert abs(plan.logdet() - dense.logdet()) <= tol * count
    assert abs(plan.log_likelihood(y) - dense.log_likelihood(y)) <= tol * (count + y @ dense.solve(y))
    assert plan.error <= tol
    assert np.linalg.norm(dense.A @ plan.solve(y) - y) <= tol * np.linalg.norm(y)


def assert_kernel_promises(plan, dense, y):
    allowed = plan.tol * np.trace(dense.K)
    assert np.linalg.norm(plan.matvec(y) - dense.A @ y) <= plan.tol * np.linalg.norm(
        dense.A, 2
    ) * np.linalg.norm(y)
    assert trace_norm(plan.factor() @ plan.factor().T - dense.K) <= allowed
    assert np.abs(plan.eigh(3)[0] - np.linalg.eigvalsh(dense.K)[:-4:-1]).sum() <= allowed


def assert_prediction_promise(plan, dense, y, new):
    mean, covariance = dense.posterior(y, new)
    posterior, noise = plan.condition(y), np.min(dense.noise)
    std = np.sqrt(covariance.diagonal() + noise)
    assert np.all(np.abs(posterior.mean(new) - mean) <= 0.01 * std)
    assert np.all(np.abs(np.sqrt(posterior.variance(new) + noise) - std) <= 0.01 * std)
