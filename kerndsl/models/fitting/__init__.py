"""Choosing a kernel's hyperparameters by maximum likelihood, and a plan that the data can afford."""

from kerndsl.models.fitting.affordable import plan_for
from kerndsl.models.fitting.driver import Fit, fit

__all__ = ["Fit", "fit", "plan_for"]
