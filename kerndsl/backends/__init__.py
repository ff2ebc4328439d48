"""One module a backend: whether it applies, at what size, and how it lowers to linear algebra."""

from kerndsl.backends.base import Backend
from kerndsl.backends.exact import Exact, ExactApart
from kerndsl.backends.features import Features
from kerndsl.backends.harmonic import Harmonic, HarmonicIteration
from kerndsl.backends.nystrom import IncompleteCholesky, Nystrom
from kerndsl.backends.orbit_nystrom import OrbitNystrom
from kerndsl.backends.rff import Fourier

# In the order that the planner tries them: those whose cost is known come before those that must search.
BACKENDS: dict[str, type[Backend]] = {
    b.name: b
    for b in (
        Harmonic,
        HarmonicIteration,
        Exact,
        ExactApart,
        Features,
        IncompleteCholesky,
        Nystrom,
        OrbitNystrom,
        Fourier,
    )
}
PUBLIC_NAMES = tuple(dict.fromkeys(backend.public_name() for backend in BACKENDS.values()))

__all__ = ["BACKENDS", "PUBLIC_NAMES"]
