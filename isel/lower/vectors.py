"""Vectors."""

from __future__ import annotations

from isel.lower.context import Context, all_terms, definitions
from rewrite.errors import UnsupportedError
from rewrite.function import Function


def refuse_vectors(function: Function, context: Context) -> Function:
    if any(term.lanes for term in (*definitions(function), *all_terms(function))):
        raise UnsupportedError("vectors are not supported")
    return function
