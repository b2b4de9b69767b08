"""The superoptimizer: searches small windows of extracted code for cheaper sequences. See docs/search.md."""

from rvopt.isel.search.driver import improve, is_cold
from rvopt.isel.search.report import Replacement, Report

__all__ = ["Replacement", "Report", "improve", "is_cold"]
