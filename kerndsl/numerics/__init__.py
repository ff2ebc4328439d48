"""What every layer needs to run well on JAX: float64 scopes, compilation and fast elementary functions."""

from kerndsl.numerics.elementary import amplitude, exp, safe_sqrt, sincos_turns
from kerndsl.numerics.runtime import compiled, float64, pytree, static

__all__ = ["amplitude", "compiled", "exp", "float64", "pytree", "safe_sqrt", "sincos_turns", "static"]
