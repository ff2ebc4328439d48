"""Nyström on the orbits of the landmarks, and the parts of a split."""

import itertools

import numpy as np
import pytest
import reference
from orbits import normal, rotated
from reference import Dense

import kerndsl as kd
from kerndsl.backends.base import Miss
from kerndsl.numerics import float64
from kerndsl.planner import Objective
from kerndsl.planner.search import Attempts

X, Y, Z = normal(200, 3), normal(200, seed=1), np.vstack([normal(4, 3, seed=2), [[0, 0, 0.5]]])
MIRRORED = np.vstack([Z, Z * [1, 1, -1]])


def nystrom(dense, orbit):
    orbit = np.unique(orbit.round(14) + 0, axis=0)
    cross = dense.gram(dense.X, orbit)
    return cross @ np.linalg.solve(dense.gram(orbit, orbit), cross.T)


@pytest.mark.parametrize(
    ("maps", "orbit"),
    [
        ("negate()", np.vstack([Z, -Z])),
        ("permute([1, 2, 0])", np.vstack([np.roll(Z, s, axis=1) for s in range(3)])),
        ("rotate(6), reflect(2)", rotated(MIRRORED, 6)),
    ],
)
def test_it_equals_plain_nystrom_on_the_orbit(maps, orbit):
    plan = kd.compile(kd.kernel(f"nystrom(hkd(Matern32(1.5), {maps}), landmarks=Z)", Z=Z), X, 0.1)
    assert plan.dense() == pytest.approx(nystrom(Dense("Matern32(1.5)", X), orbit), abs=1e-10)
    assert plan.rank == len(np.unique(orbit.round(12) + 0, axis=0))
    assert plan.backends == {"nystrom", "harmonic"}


def test_gradients_pass_through_the_blocks_and_the_frame():
    k = kd.kernel(
        "s * Rescaling(exp(x[0])) * nystrom(hkd(Matern32(ell), rotate(5)), landmarks=Z)", s=2, ell=1.5, Z=Z
    )
    plan, height = kd.compile(k, X, 0.1), np.exp(X[:, 0])

    def likelihood(params):
        inner = nystrom(Dense(f"Matern32({float(params['ell'])!r})", X), rotated(Z, 5))
        matrix = params["s"] * inner * np.outer(height, height) + params["noise"] * np.eye(len(X))
        return reference.gaussian_log_likelihood(matrix, Y)

    found = Objective(plan, Y)(plan.params)
    assert found.value == pytest.approx(likelihood(plan.params), rel=1e-10)
    expected = reference.log_gradient(likelihood, plan.params)
    assert reference.in_logs(found.gradient, plan.params) == pytest.approx(expected, rel=1e-6)


def test_it_is_sized_to_tol_and_a_rank_counts_whole_orbits():
    expression, points, y = "hkd(RBF(1.5), rotate(8))", normal(900, 2), normal(900, seed=1)
    plan, dense = kd.compile(expression, points, 0.1, backend="harmonic"), Dense(expression, points, 0.1)
    reference.assert_inverse_promises(plan, dense, y)
    reference.assert_prediction_promise(plan, dense, y, 2 * points[:9])
    assert plan.backends == {"harmonic"}
    assert plan.rank < 300
    assert kd.compile("nystrom(hkd(Matern32(1), rotate(8)), rank=50)", points, 0.1).rank == 48


def test_the_parts_are_positive_semidefinite_and_sum_to_the_kernel():
    parts = [
        kd.kernel(f"hkd(Matern32(1.5), rotate(5), reflect(2), part={list(part)})")(X[:30])
        for part in itertools.product(range(3), range(2))
    ]
    assert min(np.linalg.eigvalsh(part)[0] for part in parts) > -1e-13
    assert sum(parts) == pytest.approx(Dense("Matern32(1.5)", X[:30]).K, abs=1e-13)


def test_a_second_attempt_keeps_the_landmarks_of_the_first():
    plan = kd.compile("hkd(RBF(1), rotate(5))", X[:, :2], 0.1, backend="harmonic")
    goal, attempts = plan.goal("logdet"), Attempts()
    with float64():
        (first,) = plan.runner.planner.choose(goal, attempts).layout.choices
        attempts.misses[first.backend] = Miss(first, 100, np.full(len(X), 1e-8))
        (second,) = plan.runner.planner.choose(goal, attempts).layout.choices
    old, new = first.frozen["landmarks"], second.frozen["landmarks"]
    assert len(new) > len(old)
    assert np.array_equal(new[: len(old)], old)
