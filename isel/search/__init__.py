"""The superoptimizer: searches small windows of extracted code for cheaper sequences. See docs/search.md."""

from isel.search.driver import improve
from isel.search.report import Replacement, Report

__all__ = ["Replacement", "Report", "improve"]
