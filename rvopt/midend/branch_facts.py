"""Uses what the branches above a block have found: to decide later branches, and to simplify terms."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.cfg import Dominators, successors
from rvopt.ir.function import Branch, Function, map_operands, operands
from rvopt.midend.context import Context
from rvopt.midend.simplify_cfg.constant_propagation import propagate
from rvopt.midend.simplify_cfg.dead_code import eliminate_dead_code
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.implications import Assumptions
from rvopt.rewrite.simplify import apply_identities
from rvopt.rewrite.term import Term, postorder


def _assumptions(function: Function, dominators: Dominators, analysis: Analysis) -> dict[int, Assumptions]:
    """For each block."""
    found = {function.entry: Assumptions(analysis)}
    for label in dominators.order[1:]:
        parent = dominators.parent[label]
        end, found[label] = function.blocks[parent].terminator, found[parent]
        ways_in = [each for each in dominators.predecessors[label] if not dominators.dominates(label, each)]
        if isinstance(end, Branch) and ways_in == [parent]:
            found[label] = found[parent].assuming(end.condition, end.then.target == label)
    return found


def use_branch_facts(function: Function, context: Context) -> Function:
    if len(function.blocks) == 1 or context.options.level < 2 or context.options.constant_time:
        return function
    dominators = Dominators(successors(function))
    facts = _assumptions(function, dominators, Analysis(context.known))
    blocks = {label: block for label, block in function.blocks.items() if label in facts}
    for label, block in blocks.items():
        end = block.terminator
        if isinstance(end, Branch) and (truth := facts[label].truth(end.condition)) is not None:
            blocks[label] = replace(block, terminator=end.map_uses(lambda term: term.like(truth)))
    decided = replace(function, blocks=blocks)
    new: dict[Term, Term] = {}
    for term, label in _nearest_dominators(decided, dominators).items():
        new[term] = _simplified(term, facts[label], new)
    if blocks == function.blocks and all(term is made for term, made in new.items()):
        return function
    return eliminate_dead_code(propagate(map_operands(decided, new.__getitem__)))


def _nearest_dominators(function: Function, dominators: Dominators) -> dict[Term, int]:
    """For each term, operands first, the last block above all its uses. It then needs only one form."""
    above: dict[Term, int] = {}
    for label, block in function.blocks.items():
        for term in operands(block):
            above[term] = dominators.common(above.get(term, label), label)
    terms = postorder(above)
    for term in reversed(terms):
        for arg in term.args:
            above[arg] = dominators.common(above.get(arg, above[term]), above[term])
    return {term: above[term] for term in terms}


def _simplified(term: Term, facts: Assumptions, new: dict[Term, Term]) -> Term:
    """`new` has the forms of its operands."""
    same = term.with_args([new[arg] for arg in term.args]) if term.args else term
    if not term.args or not facts.given or term.lanes or any(arg.width != term.width for arg in term.args):
        return same
    simpler = facts.choice(term)
    if not simpler and facts.bears_on(term):
        if (known := facts.of(term)).least == known.most:
            return term.like(known.least)
        simpler = apply_identities(term, fold, facts.of)
    return new[simpler] if simpler and simpler in term.args else same
