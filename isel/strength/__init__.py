"""Strength reduction: cheaper forms of operations with constants, worked out and proved for each constant."""

from rvopt.isel.strength.alternatives import alternatives
from rvopt.isel.strength.polynomials import sums
from rvopt.isel.strength.wide import chain, wide_chain, wide_division

__all__ = ["alternatives", "chain", "sums", "wide_chain", "wide_division"]
