"""Passes that make loops cheaper."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rvopt.ir import cfg as flow
from rvopt.ir.analyses import Shape
from rvopt.ir.function import Function, all_terms, map_operands
from rvopt.midend.context import Context
from rvopt.midend.known_bits import simplify_words
from rvopt.midend.loops.exit_tests import retire_counters, step_before_testing
from rvopt.midend.loops.induction import LoopView, Workspace
from rvopt.midend.loops.strength_reduction import reduce_addresses, reduce_products
from rvopt.midend.loops.unrolling import unroll
from rvopt.midend.loops.versioning import version_by_alignment
from rvopt.midend.loops.widening import widen_counters
from rvopt.midend.simplify_cfg.constant_propagation import propagate
from rvopt.midend.simplify_cfg.dead_code import remove_dead
from rvopt.midend.split_edges import add_entrances
from rvopt.rewrite.simplify import tidier
from rvopt.rewrite.term import Term, transform

# These keep the work in proportion to the function's size.
_MOST_COUNTERS = 16
_DEEPEST_NEST = 4  # Of loops inside one that is rewritten.

# Says whether it changed the loop, and adds the values of the variables that it removed.
_Rewrite = Callable[[LoopView, dict[Term, Term]], bool]


def _each_loop(function: Function, context: Context, rewrite: _Rewrite, nest: int = 0) -> Function:
    """Inner loops first. Returns the same function if none changes."""
    if len(function.blocks) == 1 or not flow.Loops(flow.Dominators(flow.successors(function))).all:
        return function
    entered = add_entrances(function, context)
    shape = Shape(entered)
    space, changed = Workspace(entered, shape, context), False
    bindings: dict[Term, Term] = {}
    heights: dict[flow.Loop | None, int] = {}
    for loop in shape.loops.all:
        heights[loop.parent] = max(heights.get(loop.parent, 0), heights.get(loop, 0) + 1)
        if heights.get(loop, 0) <= nest and len((view := LoopView(loop, space)).counters) <= _MOST_COUNTERS:
            changed |= rewrite(view, bindings)
    return remove_dead(propagate(replace(function, blocks=space.blocks), bindings)) if changed else function


def _may_grow(context: Context) -> bool:
    return context.options.level >= 2 and not context.for_size and not context.options.constant_time


def align_loops(function: Function, context: Context) -> Function:
    return _each_loop(function, context, version_by_alignment) if _may_grow(context) else function


def _reduce(view: LoopView, bindings: dict[Term, Term]) -> bool:
    before = [view.blocks[label] for label in view.loop.blocks]
    if view.context.xlen == 64:
        widen_counters(view)
    if not view.context.for_size:
        reduce_products(view, by_constants=False)
    reduce_addresses(view)
    if not view.context.for_size:
        reduce_products(view, by_constants=True)
    retired = retire_counters(view)
    bindings |= retired
    for counter in retired:
        del view.counters[counter]
    step_before_testing(view)
    return bool(retired) or before != [view.blocks[label] for label in view.loop.blocks]


def improve_loops(function: Function, context: Context) -> Function:
    """For a function of words."""
    if not context.options.level:
        return function
    improved = _each_loop(function, context, _reduce, _DEEPEST_NEST)
    if _may_grow(context) and "returns-twice" not in function.attributes:
        improved = _each_loop(improved, context, unroll)
    if improved is function:
        return function
    if context.options.level >= 2:
        return simplify_words(improved, context)
    tidy, done = tidier(None), {term: term for term in all_terms(function)}  # Only what is new.
    return map_operands(improved, lambda term: transform(term, tidy, done))
