"""kerndsl: write a kernel as a formula, get it proved, planned and compiled."""

from kerndsl.catalog import Argument, Domain, Entry, register
from kerndsl.catalog.radial import radial
from kerndsl.errors import DataError, KernelError, ParseError, PlanError, PSDError
from kerndsl.kernel import Kernel, check, kernel
from kerndsl.numerics import safe_sqrt
from kerndsl.planner import Plan, Posterior, compile, emit, incomplete_cholesky
from kerndsl.stats import hsic, mmd_squared

__version__ = "0.1.0"

__all__ = [
    "Argument",
    "DataError",
    "Domain",
    "Entry",
    "Kernel",
    "KernelError",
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
    "mmd_squared",
    "radial",
    "register",
    "safe_sqrt",
]
