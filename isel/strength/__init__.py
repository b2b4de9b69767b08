"""Strength reduction: cheaper forms of operations with constants, and of long sums.

In: a term and the facts of its operands. Out: a few equal terms, for the e-graph to choose among.
Each is worked out for its own constants and proved; one that is not proved is dropped.
"""

from rvopt.isel.strength.alternatives import alternatives
from rvopt.isel.strength.polynomials import sums
from rvopt.isel.strength.wide import chain, wide_chain, wide_division

__all__ = ["alternatives", "chain", "sums", "wide_chain", "wide_division"]
