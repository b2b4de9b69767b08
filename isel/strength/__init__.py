"""Strength reduction: cheaper forms of operations with constants, worked out and proved for each constant."""

from isel.strength.alternatives import alternatives
from isel.strength.polynomials import sums
from isel.strength.wide import wide_chain, wide_division

__all__ = ["alternatives", "sums", "wide_chain", "wide_division"]
