"""kerndsl: write a kernel as a formula, get it proved, planned and compiled."""

import importlib
import typing

from kerndsl.catalog import Argument, Domain, Entry, register
from kerndsl.catalog.radial import radial
from kerndsl.errors import DataError, KernelError, ParseError, PlanError, PSDError
from kerndsl.kernel import Kernel, check, kernel
from kerndsl.numerics import safe_sqrt
from kerndsl.planner import Plan, Posterior, compile, emit, incomplete_cholesky
from kerndsl.stats import hsic, mmd_squared

if typing.TYPE_CHECKING:
    from kerndsl.models.gp import GPRegressor
    from kerndsl.models.ridge import KernelRidge
    from kerndsl.models.storage import load
    from kerndsl.models.transformers import KernelFeatures, KernelPCA

__version__ = "0.1.0"

# These need scikit-learn, which is slow to import.
_ON_FIRST_USE = {
    "GPRegressor": "kerndsl.models.gp",
    "KernelFeatures": "kerndsl.models.transformers",
    "KernelPCA": "kerndsl.models.transformers",
    "KernelRidge": "kerndsl.models.ridge",
    "load": "kerndsl.models.storage",
}

__all__ = [
    "Argument",
    "DataError",
    "Domain",
    "Entry",
    "GPRegressor",
    "Kernel",
    "KernelError",
    "KernelFeatures",
    "KernelPCA",
    "KernelRidge",
    "PSDError",
    "ParseError",
    "Plan",
    "PlanError",
    "Posterior",
    "check",
    "compile",
    "emit",
    "hsic",
    "incomplete_cholesky",
    "kernel",
    "load",
    "mmd_squared",
    "radial",
    "register",
    "safe_sqrt",
]

if not typing.TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'kerndsl' has no attribute {name!r}")
        return getattr(importlib.import_module(_ON_FIRST_USE[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_FIRST_USE})
