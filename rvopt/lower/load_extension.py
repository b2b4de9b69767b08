"""Chooses between sign and zero extension for narrow loads and block parameters, by their users."""

from __future__ import annotations

from collections import defaultdict

from rvopt.ir.effects import Call, Load
from rvopt.ir.function import Function, Return, all_terms, edges
from rvopt.rewrite.term import Term

_SIGNED = frozenset({"sext", "slt", "ashr", "sdiv", "srem", "smin", "smax", "abs"})
_UNSIGNED = frozenset({"zext", "ult", "lshr", "udiv", "urem", "umin", "umax", "clz", "popcount"})
# On RV64, comparisons of 32-bit values want them sign-extended, and W instructions do not care.
_SIGNED_32 = frozenset({"sext", "slt", "ult", "eq", "smin", "smax", "umin", "umax"})
_UNSIGNED_32 = frozenset({"zext"})
# Extending a sign takes two shifts, where a byte's zeros take one mask.
_SIGN_WEIGHT = {8: 2, 16: 1.1}


def usual_extension(width: int, xlen: int) -> str:
    """How a value that leaves part of its top word empty fills it, where no user has a preference."""
    return "sext" if width % xlen == 32 else "zext"


def signed_variables(function: Function, xlen: int) -> set[Term]:
    """Those that are best sign-extended, of the loads and of the function's and the blocks' parameters."""
    blocks = function.blocks.values()
    votes: dict[Term, float] = defaultdict(float)
    vote_of = {"sext": 1, "zext": -1, "": 0}
    for term in all_terms(function):
        for arg in term.args:
            if arg.op == "var":
                signed, unsigned = (_SIGNED_32, _UNSIGNED_32) if arg.width == 32 else (_SIGNED, _UNSIGNED)
                votes[arg] += _SIGN_WEIGHT.get(arg.width, 1) * (term.op in signed) - (term.op in unsigned)
    for block in blocks:
        passed = [value for effect in block.effects if isinstance(effect, Call) for value in effect.arguments]
        for value in (*passed, *(block.terminator.values if isinstance(block.terminator, Return) else ())):
            votes[value.term] += vote_of[value.extension]
    signed_parameters = {
        each
        for block in blocks
        for each in block.parameters
        if usual_extension(each.width, xlen) == "sext" or (each.width in _SIGN_WEIGHT and votes[each] > 0)
    }
    for edge in (edge for block in blocks for edge in edges(block.terminator)):
        for parameter, argument in zip(function.blocks[edge.target].parameters, edge.arguments, strict=True):
            votes[argument] += 1 if parameter in signed_parameters else -1
    loaded = [parameter.term for parameter in function.parameters]  # Those on the stack are loaded too.
    loaded += [load.result for block in blocks for load in block.effects if isinstance(load, Load)]
    return signed_parameters | {
        term
        for term in loaded
        if term.width % 8 == 0 and votes[term] + (usual_extension(term.width, xlen) == "sext") > 0
    }
