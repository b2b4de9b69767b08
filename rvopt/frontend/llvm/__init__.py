"""Reads LLVM IR: `load` parses and verifies it, and `read` turns that into a module for one XLEN."""

from rvopt.frontend.llvm.limits import MOST_BYTES
from rvopt.frontend.llvm.module import LazyBody, heads, read
from rvopt.frontend.llvm.unit import Unit, load

__all__ = ["MOST_BYTES", "LazyBody", "Unit", "heads", "load", "read"]
