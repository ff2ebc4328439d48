"""Kernel statistics, as clients of `Plan`."""

from kerndsl.stats.measures import hsic, mmd_squared

__all__ = ["hsic", "mmd_squared"]
