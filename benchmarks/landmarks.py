"""Error against rank and time for each way to approximate an RBF kernel matrix, on two public tables.

The error is ‖K - U Uᵀ‖_F / ‖K‖_F on 3,000 random rows, which suits random features as well as Nyström. Times
are warm, and cover choosing the landmarks and computing the whole factor U. Each figure is the median over
the seeds.
"""

from __future__ import annotations

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import read_table, timed, use_native_blas

RANKS, SEEDS, LENGTHSCALE = (64, 128, 256, 512, 1024), (0, 1, 2), 2.0
DEFAULT, PEER = "rpcholesky (default)", "scikit-learn Nystroem"


def _ours(pin: str, X: np.ndarray, rank: int, seed: int) -> np.ndarray:
    import kerndsl as kd

    return kd.compile(pin.format(f"RBF({LENGTHSCALE})", rank), X, seed=seed).factor()


def _sklearn(name: str, X: np.ndarray, rank: int, seed: int) -> np.ndarray:
    from sklearn import kernel_approximation

    features = getattr(kernel_approximation, name)(
        gamma=0.5 / LENGTHSCALE**2, n_components=rank, random_state=seed
    )
    return features.fit_transform(X)


METHODS: dict[str, Callable[[np.ndarray, int, int], np.ndarray]] = {
    DEFAULT: partial(_ours, "nystrom({}, rank={})"),
    **{
        name: partial(_ours, f'nystrom({{}}, rank={{}}, landmarks="{name}")')
        for name in ("rls", "rls-accelerated", "kmeans", "uniform")
    },
    "icd": partial(_ours, "icd({}, rank={})"),
    "rff": partial(_ours, "rff({}, features={})"),
    PEER: partial(_sklearn, "Nystroem"),
    "scikit-learn RBFSampler": partial(_sklearn, "RBFSampler"),
}


def _curve(method: str, X: np.ndarray) -> np.ndarray:
    """The error and the seconds at each rank."""
    from scipy.spatial.distance import cdist

    rows = np.random.default_rng(0).choice(len(X), 3000, replace=False)
    K = np.exp(-0.5 * cdist(X[rows], X[rows], "sqeuclidean") / LENGTHSCALE**2)

    def trial(rank: int, seed: int) -> tuple[float, float]:
        seconds, U = timed(lambda: METHODS[method](X, rank, seed))
        return np.linalg.norm(K - U[rows] @ U[rows].T) / np.linalg.norm(K), seconds

    # The first trial at a rank compiles, and the median leaves it out.
    return np.array([np.median([trial(rank, seed) for seed in SEEDS], axis=0) for rank in RANKS])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.landmarks", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public tables")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    use_native_blas()
    for name in ("protein", "cod_rna"):
        X = read_table(arguments.data, name).to_numpy(float)[:, :-1]
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        print(
            f"\n| {name}, {len(X):,} × {X.shape[1]} | " + " | ".join(f"rank {rank}" for rank in RANKS) + " |"
        )
        print("|---" * (len(RANKS) + 1) + "|")
        curves = {}
        for method in arguments.methods:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                curves[method] = pool.submit(_curve, method, X).result()
            print(
                f"| {method} | " + " | ".join(f"{e:.1e}, {s:.2f} s" for e, s in curves[method]) + " |",
                flush=True,
            )
        if DEFAULT in curves and PEER in curves:
            errors, seconds = np.log(curves[DEFAULT][::-1].T)
            # Where the default's lowest rank already does better, its time there stands.
            ratios = curves[PEER][:, 1] / np.exp(np.interp(np.log(curves[PEER][:, 0]), errors, seconds))
            print(
                f"\nThe default reaches each error of {PEER} sooner by "
                + ", ".join(f"{r:.1f}×" for r in ratios)
            )


if __name__ == "__main__":
    main()
