"""What every layer needs to run well on JAX: float64 scopes, compilation and fast elementary functions."""

from kerndsl.numerics.blas import quiet_blas
from kerndsl.numerics.elementary import amplitude, exp, safe_sqrt, sincos_turns
from kerndsl.numerics.runtime import compiled, float64, pytree, static

__all__ = [
    "amplitude",
    "compiled",
    "exp",
    "float64",
    "pytree",
    "quiet_blas",
    "safe_sqrt",
    "sincos_turns",
    "static",
]
