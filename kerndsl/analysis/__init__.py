"""Proofs that a kernel is positive semidefinite, witnesses that it is not, and rewriting."""

from kerndsl.analysis.checker import check, require_psd
from kerndsl.analysis.facts import is_stationary
from kerndsl.analysis.meeting import check_data
from kerndsl.analysis.rewriting import rewrite
from kerndsl.analysis.verdict import Verdict, Witness

__all__ = ["Verdict", "Witness", "check", "check_data", "is_stationary", "require_psd", "rewrite"]
