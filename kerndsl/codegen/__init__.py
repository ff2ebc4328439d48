"""Trees to fused JAX functions."""

from kerndsl.codegen.covariance import Covariance

__all__ = ["Covariance"]
