"""Loop passes: IR in, IR out. Each rewrites one `LoopView` at a time, inner loops first.

A loop has a preheader while it is rewritten. All but `version_loops` need legal types.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rvopt.ir import cfg as flow
from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.function import Function, all_terms, map_operands
from rvopt.midend.context import Context
from rvopt.midend.known_bits import simplify_known_bits
from rvopt.midend.loops.carried_loads import carry
from rvopt.midend.loops.congruence import merge_congruent
from rvopt.midend.loops.exit_tests import eliminate_ivs, step_before_testing
from rvopt.midend.loops.induction import LoopEditor, LoopView
from rvopt.midend.loops.nests import regroup_nests
from rvopt.midend.loops.peeling import peel
from rvopt.midend.loops.strength_reduction import reduce_addresses, reduce_products
from rvopt.midend.loops.unrolling import unroll
from rvopt.midend.loops.versioning import version_by_alignment
from rvopt.midend.loops.widening import widen_ivs
from rvopt.midend.simplify_cfg import simplify_cfg
from rvopt.midend.simplify_cfg.constant_propagation import propagate
from rvopt.midend.simplify_cfg.dead_code import eliminate_dead_code
from rvopt.midend.split_edges import insert_preheaders
from rvopt.rewrite.simplify import simplifier
from rvopt.rewrite.term import Term, transform

# These keep the work in proportion to the function's size.
_MOST_IVS = 16
_DEEPEST_NEST = 4  # Of loops inside one that is rewritten.

# Says whether it changed the loop, and adds the values of the variables that it removed.
_Rewrite = Callable[[LoopView, dict[Term, Term]], bool]


def _editor(function: Function, context: Context) -> LoopEditor | None:
    """None if it has no loop."""
    if len(function.blocks) == 1 or not flow.Loops(flow.Dominators(flow.successors(function))).all:
        return None
    entered = insert_preheaders(function, context)
    return LoopEditor(entered, CfgAnalyses(entered), context)


def _each_loop(function: Function, context: Context, rewrite: _Rewrite, nest: int = 0) -> Function:
    """Inner loops first. Returns the same function if none changes."""
    if not (space := _editor(function, context)):
        return function
    changed = False
    bindings: dict[Term, Term] = {}
    heights: dict[flow.Loop | None, int] = {}
    for loop in space.analyses.loops.all:
        heights[loop.parent] = max(heights.get(loop.parent, 0), heights.get(loop, 0) + 1)
        if heights.get(loop, 0) <= nest and len((view := LoopView(loop, space)).ivs) <= _MOST_IVS:
            changed |= rewrite(view, bindings)
    return (
        eliminate_dead_code(propagate(replace(function, blocks=space.blocks), bindings))
        if changed
        else function
    )


def _may_grow(context: Context) -> bool:
    return context.options.level >= 2 and not context.for_size and not context.options.constant_time


def version_loops(function: Function, context: Context) -> Function:
    return (
        _each_loop(function, context, version_by_alignment)
        if _may_grow(context) and not context.target.unaligned
        else function
    )


def peel_loops(function: Function, context: Context) -> Function:
    if not _may_grow(context) or "returns-twice" in function.attributes:
        return function
    peeled = _each_loop(function, context, peel)
    return function if peeled is function else simplify_cfg(peeled, context)


def merge_variables(function: Function, context: Context) -> Function:
    return (
        _each_loop(function, context, merge_congruent, _DEEPEST_NEST) if context.options.level else function
    )


def carry_loads(function: Function, context: Context) -> Function:
    return _each_loop(function, context, carry) if _may_grow(context) else function


def _reduce(view: LoopView, bindings: dict[Term, Term]) -> bool:
    before = [view.blocks[label] for label in view.loop.blocks]
    if view.context.xlen == 64:
        widen_ivs(view)
    if not view.context.for_size:
        reduce_products(view, by_constants=False)
    reduce_addresses(view)
    if not view.context.for_size:
        reduce_products(view, by_constants=True)
    eliminated = eliminate_ivs(view)
    bindings |= eliminated
    for iv in eliminated:
        del view.ivs[iv]
    step_before_testing(view)
    return bool(eliminated) or before != [view.blocks[label] for label in view.loop.blocks]


def _noting_change(function: Function, changed: Function, context: Context) -> Function:
    if changed is not function:
        context.before_loop_passes = context.before_loop_passes or function
    return changed


def reduce_loop_strength(function: Function, context: Context) -> Function:
    if not context.options.level:
        return function
    return _noting_change(function, _each_loop(function, context, _reduce, _DEEPEST_NEST), context)


def saturate_nests(function: Function, context: Context) -> Function:
    space = _editor(function, context) if _may_grow(context) else None
    if not space or not regroup_nests(space):
        return function
    return _noting_change(function, eliminate_dead_code(replace(function, blocks=space.blocks)), context)


def unroll_loops(function: Function, context: Context) -> Function:
    if not _may_grow(context) or "returns-twice" in function.attributes:
        return function
    return _noting_change(function, _each_loop(function, context, unroll), context)


def simplify_loops(function: Function, context: Context) -> Function:
    """Simplifies the terms that the loop passes have made."""
    if not context.before_loop_passes:
        return function
    if context.options.level >= 2:
        return simplify_known_bits(function, context)
    simplify, done = simplifier(None), {term: term for term in all_terms(context.before_loop_passes)}
    return map_operands(function, lambda term: transform(term, simplify, done))
