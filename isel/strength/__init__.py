"""Strength reduction: cheaper forms of operations with constants, worked out and proved for each constant."""

from isel.strength.alternatives import alternatives
from isel.strength.polynomials import sums
from isel.strength.wide import chain, wide_chain, wide_division

__all__ = ["alternatives", "chain", "sums", "wide_chain", "wide_division"]
