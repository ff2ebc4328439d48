"""Choosing a backend for each term, keeping the promises of `tol`, and handing back compiled functions."""

from kerndsl.planner.incomplete import incomplete_cholesky
from kerndsl.planner.objective import Objective
from kerndsl.planner.plan import Plan, compile
from kerndsl.planner.posterior import Posterior

__all__ = ["Objective", "Plan", "Posterior", "compile", "incomplete_cholesky"]
