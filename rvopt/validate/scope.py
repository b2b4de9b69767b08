"""What the proofs do not cover, and how they see an empty assembly statement."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rvopt.ir.cfg import reverse_postorder, successors
from rvopt.ir.effects import Assembly, Atomic, Call, Effect, MachineEffect
from rvopt.ir.function import Function, Return, all_terms, has_vectors, map_operands
from rvopt.rewrite.floats import OPERATORS
from rvopt.rewrite.term import Term, resize, transform

_ATTRIBUTES = {
    "machine-interrupt": "it is an interrupt handler",
    "supervisor-interrupt": "it is an interrupt handler",
    "naked": "it is naked",
}


def obstacle(function: Function) -> str:
    """Why the function can be neither run nor proved. Empty if it can."""
    return next(_obstacles(function), "")


def _obstacles(function: Function) -> Iterator[str]:
    yield from (reason for name, reason in _ATTRIBUTES.items() if name in function.attributes)
    if has_vectors(function):
        yield "it uses vectors"
    passed = list(function.parameters)
    for block in function.blocks.values():
        passed += block.terminator.values if isinstance(block.terminator, Return) else ()
        for effect in block.effects:
            if isinstance(effect, Call):
                passed += *effect.arguments, *effect.results
            elif isinstance(effect, Assembly | Atomic):
                yield f"it uses {'atomics' if isinstance(effect, Atomic) else 'inline assembly'}"
            elif isinstance(effect, MachineEffect):
                yield f"it uses {effect.name}"
    if any(each.floating for each in passed) or any(term.op in OPERATORS for term in all_terms(function)):
        yield "it uses floating point"


def is_barrier(effect: Effect) -> bool:
    """Whether it is an empty statement each of whose results is an operand."""
    if not isinstance(effect, Assembly) or not effect.statement.text.is_blank:
        return False
    ties = {each.tie for each in effect.statement.operands}
    return ties.issuperset(range(len(effect.results)))


def without_barriers(function: Function, meanings: Mapping[Term, Term]) -> tuple[Function, dict[Term, Term]]:
    """They do nothing. The meanings of variables, such as `Lowered` has, gain those of their results."""
    if not any(is_barrier(effect) for block in function.blocks.values() for effect in block.effects):
        return function, dict(meanings)
    values: dict[Term, Term] = {}
    named = dict(meanings)

    def written_out(term: Term) -> Term:
        return transform(term, lambda same: same, values)

    for label in reverse_postorder(successors(function)):
        for effect in filter(is_barrier, function.blocks[label].effects):
            assert isinstance(effect, Assembly)
            for term, constraint in zip(effect.operands, effect.statement.operands, strict=True):
                if constraint.tie is not None:
                    result = effect.results[constraint.tie]
                    values[result], named[result] = resize(written_out(term), result.width), result
    blocks = {
        label: replace(block, effects=tuple(each for each in block.effects if not is_barrier(each)))
        for label, block in function.blocks.items()
    }
    function = map_operands(replace(function, blocks=blocks), written_out)
    return function, {name: written_out(term) for name, term in named.items()}
