"""Vectors."""

from __future__ import annotations

from isel.lower.context import Context, definitions
from rewrite.function import Function, operands
from rewrite.term import postorder


def refuse_vectors(function: Function, context: Context) -> Function:
    terms = postorder(operand for block in function.blocks.values() for operand in operands(block))
    if any(term.lanes for term in (*definitions(function), *terms)):
        raise context.refuse("vectors are not supported")
    return function
