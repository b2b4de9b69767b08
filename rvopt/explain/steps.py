"""The steps from a region's terms to its instructions, as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rvopt.isel.selector import Trace
from rvopt.isel.vector.selector import LaneTrace
from rvopt.rewrite.derivation import Derivation, DerivationStep, Vertex
from rvopt.rewrite.snapshot import ENode
from rvopt.rewrite.term import Term, postorder, show, substitute, var

_BY_CONSTANT = ("mul", "udiv", "sdiv", "urem", "srem")
_DEPTH = 6


@dataclass(frozen=True)
class Explanation:
    block: int
    trace: Trace | LaneTrace
    roots: list[str]
    steps: list[tuple[str, str]]  # Each rule's name, and what it did.
    chosen: list[ENode]
    on_the_way: list[Vertex]


def explanations(traces: Mapping[int, Sequence[Trace | LaneTrace]]) -> list[Explanation]:
    derivations: dict[int, Derivation] = {}
    told = []
    for block, pieces in traces.items():
        for trace in pieces:
            snapshot = trace.snapshot
            assert snapshot.history
            if id(snapshot) not in derivations:
                equalities = [(_equality_name(left), left, right) for left, right in trace.equalities]
                derivations[id(snapshot)] = Derivation(snapshot.history, snapshot.leaves, equalities)
            derivation = derivations[id(snapshot)]
            told.append(
                _explanation(block, trace, derivation)
                if isinstance(trace, Trace)
                else _by_rules(block, trace, derivation, trace.chosen)
            )
    return told


def _equality_name(left: Term) -> str:
    """For those that are worked out and proved while compiling, and so are in no rule file."""
    by_constant = left.op in _BY_CONSTANT and any(arg.is_const for arg in left.args)
    return f"{left.op}-by-constant" if by_constant else "proved-equality"


def class_name(owner: int, leaves: Mapping[int, Term]) -> Term:
    return leaves.get(owner) or var(f"e{owner}", 1)


def _chosen_node(trace: Trace, owner: int, term: Term) -> ENode | None:
    """An immediate's class may hold it with other bits above its field."""
    leaves = trace.snapshot.leaves

    def fit(node: ENode) -> int:
        pairs = list(zip(term.args, node.children, strict=True))
        same = [trace.chosen.get(child) is arg or leaves.get(child) is arg for arg, child in pairs]
        alike = all(
            is_same or (arg.is_const and child in leaves)
            for is_same, (arg, child) in zip(same, pairs, strict=True)
        )
        return sum(same) if alike else -1

    best = max((node for node in trace.snapshot.nodes[owner] if node.op == term.op), key=fit, default=None)
    return best if best and fit(best) >= 0 else None


def _explanation(block: int, trace: Trace, derivation: Derivation) -> Explanation:
    leaves = derivation.leaves
    built = {owner: term for owner, term in trace.chosen.items() if term.args}
    constants = [owner for owner in built if owner in leaves and leaves[owner].is_const]
    found = (_chosen_node(trace, owner, term) for owner, term in built.items() if owner not in constants)
    explanation = _by_rules(block, trace, derivation, [node for node in found if node])
    texts = [("build-constant", f"{leaves[owner]} => {show(built[owner], _DEPTH)}") for owner in constants]
    texts += [
        ("search", _describe_search(each.before, each.after, built, leaves)) for each in trace.search.rewrites
    ]
    return replace(explanation, steps=explanation.steps + texts)


def _by_rules(
    block: int, trace: Trace | LaneTrace, derivation: Derivation, chosen: list[ENode]
) -> Explanation:
    leaves, class_of = derivation.leaves, derivation.history.class_of
    steps = sorted(derivation.steps(trace.roots, chosen), key=lambda step: step.right.op.startswith("rv."))
    roots = [
        f"{class_name(class_of[root], leaves)} = {show(root, _DEPTH)}"
        for root in dict.fromkeys(trace.roots)
        if root.args
    ]
    on_the_way = [vertex for step in steps for vertex in (*step.reads, *step.makes)]
    texts = [(step.name, _describe(step, leaves)) for step in steps]
    return Explanation(block, trace, roots, texts, chosen, on_the_way)


def _describe(step: DerivationStep, leaves: Mapping[int, Term]) -> str:
    """The rule's two sides, with classes for its variables, and for what its right side repeats."""
    operands = step.left.args if len(step.reads) == 1 else ()
    parts = [*operands, *(term for term in postorder([step.left, step.right], operands) if not term.args)]
    names = {term: class_name(step.classes[term], leaves) for term in parts if term in step.classes}
    made = postorder([step.right], names)
    uses = Counter(arg for term in made for arg in term.args)
    definitions = ""
    for term in made:
        if uses[term] > 1 and term.args and term in step.classes:
            name = class_name(step.classes[term], leaves)
            definitions += f", where {name} = {show(substitute(term, names), _DEPTH)}"
            names[term] = name
    left, right = (show(substitute(side, names), _DEPTH) for side in (step.left, step.right))
    owner = "" if step.owner in leaves else f"e{step.owner}: "
    return f"{owner}{left} => {right}{definitions}"


def _describe_search(before: Term, after: Term, built: Mapping[int, Term], leaves: Mapping[int, Term]) -> str:
    """Only what changed is written out."""
    kept = set(postorder([after]))
    names = {term: class_name(owner, leaves) for owner, term in built.items() if term in kept}
    return " => ".join(show(substitute(side, names), _DEPTH) for side in (before, after))
