"""`Kernel`: a proved tree with its parameter values, and how it meets data."""

from kerndsl.kernel.build import check, kernel
from kerndsl.kernel.core import Kernel
from kerndsl.kernel.views import View, lengthscales, views

__all__ = ["Kernel", "View", "check", "kernel", "lengthscales", "views"]
