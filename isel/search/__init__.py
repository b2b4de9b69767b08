"""The superoptimizer: searches small windows of extracted code for cheaper sequences. See docs/search.md."""

from rvopt.isel.search.driver import improve, is_cold
from rvopt.isel.search.report import Replacement, SearchReport

__all__ = ["Replacement", "SearchReport", "improve", "is_cold"]
