"""The superoptimizer: searches small windows of extracted code for cheaper sequences.

In: a region's machine terms and the facts of their leaves. Out: cheaper terms, if it finds any.
Samples only suggest a replacement; each one is proved before it is used. docs/search.md has the method.
"""

from rvopt.isel.search.driver import heat, improve
from rvopt.isel.search.report import Replacement, SearchReport

__all__ = ["Replacement", "SearchReport", "heat", "improve"]
