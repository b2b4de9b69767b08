"""Proves a loop-free function in one piece: both sides become terms over the arguments and memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from isel.machine import A0, RA
from rewrite.evaluate import evaluate
from rewrite.term import Term, postorder, resize, var
from rvopt.verification import abi
from rvopt.verification.guards import FALSE, TRUE, all_of, any_of, beyond, implies
from rvopt.verification.machine import Machine
from rvopt.verification.memory import Access, Addresses
from rvopt.verification.proof import Proof, UnprovedError
from rvopt.verification.runs import CodeRun, SourceRun
from rvopt.verification.subject import Subject, has_vectors
from rvopt.verification.trials import trial
from rvopt.verification.world import World
from verify.goal import Budget, Verdict, is_input
from verify.prove import EFFORT
from verify.session import Session


class _Claim(NamedTuple):
    what: str
    source: Term
    code: Term


def prove_whole(subject: Subject, effort: float) -> Proof:
    """Raises UnprovedError where it can neither prove nor refute."""
    if has_vectors(subject.source):
        raise UnprovedError("it uses vectors")
    machine = Machine(subject.image, subject.target, var)
    session = Session(Budget(int(effort * EFFORT)), {})
    addresses = Addresses(session, machine.names)
    entry = abi.enter(subject.source, subject.target, var)
    source = SourceRun(subject, machine, entry, addresses)
    for term in source.results:
        session.expect(term)
    code = CodeRun(subject, machine, entry, addresses)
    given = all_of(source.assumptions)
    if not any(session.values(given)) and session.prove(FALSE, given, effort=0.1).status == "proved":
        raise UnprovedError("the source is undefined on every input")
    for claim in _claims(subject, entry, source, code):
        verdict = session.prove(claim.source, claim.code, given, effort / 2)
        # Each further condition slows the solver, so it is added only when a counterexample needs it.
        for stage in range(3):
            if verdict.status != "refuted":
                break
            if found := trial(subject, _world(subject, verdict, addresses)):
                return Proof("refuted", "whole", counterexample=found)
            if stage < 2:
                narrower = all_of([given, addresses.consistency(), *(source.plausible if stage else ())])
                again = session.prove(claim.source, claim.code, narrower)
                verdict = verdict if stage and again.status == "proved" else again
        if verdict.status != "proved":
            cause = "the solver gave up" if verdict.status == "undecided" else "no run shows a difference"
            raise UnprovedError(f"could not prove {claim.what}: {cause}")
    return Proof("proved", "whole")


def _claims(subject: Subject, entry: abi.Entry, source: SourceRun, code: CodeRun) -> Iterator[_Claim]:
    target = subject.target
    yield _Claim("that it traps where the source does", source.traps, code.traps)
    if source.returned is not None and code.registers is not None:

        def claim(what: str, wanted: Term, found: Term) -> _Claim:
            found = resize(found, wanted.width)
            if source.traps is FALSE:
                return _Claim(what, wanted, found)
            kept = resize(source.traps ^ 1, wanted.width, "sext")
            return _Claim(what, wanted & kept, found & kept)

        registers = code.registers
        if entry.answer is None:
            words = [
                word
                for value in source.returned
                for word in abi.words_of(value.term, value.extension, target)
            ]
            for register, word in enumerate(words, A0):
                yield claim("the result", word, registers[register])
        else:
            offsets = abi.result_layout(subject.source, target).offsets
            for value, offset in zip(source.returned, offsets, strict=True):
                yield claim(
                    "the result", value.term, code.load(entry.answer + offset, -(-value.term.width // 8), ())
                )
        yield claim(
            "the return address",
            entry.registers[RA],
            code.destination if code.destination is entry.registers[RA] else code.destination & -2,
        )
        for register in abi.preserved(target):
            yield claim(
                f"that {abi.REGISTER_NAMES[register]} is kept", entry.registers[register], registers[register]
            )
    for place, size in dict.fromkeys(store[:2] for store, _ in (*source.shared.stores, *code.shared.stores)):
        access = Access(place, size, ())
        yield _Claim("what it stores", source.shared.load(access), code.shared.load(access))
    for what, bit in code.duties:
        yield _Claim(what, TRUE, bit)
    written = [store for store, _ in source.shared.stores]
    for store, _ in code.shared.stores:
        yield _Claim("that it writes only where the source does", TRUE, _covered(store, written))
    for load in code.loads:
        yield _Claim("that it reads only where the source does", TRUE, _covered(load, written + source.loads))


def _covered(access: Access, allowed: Sequence[Access]) -> Term:
    def holds(other: Access, at: int) -> bool:
        return (
            other.place.base is access.place.base
            and 0 <= access.place.offset + at - other.place.offset < other.size
        )

    bytes_ = (
        any_of(beyond(other.guard, access.guard) for other in allowed if holds(other, at))
        for at in range(access.size)
    )
    return implies(access.guard, all_of(bytes_))


def _world(subject: Subject, verdict: Verdict, addresses: Addresses) -> World:
    world = World(subject.target, 0, {term.name: value for term, value in verdict.values.items()})
    for place, byte in addresses.first.items():
        leaves = [term for term in postorder([place.address]) if is_input(term)]
        values = {leaf: world.unknown(leaf.name, leaf.width).value for leaf in leaves}
        if byte in verdict.values:
            world.memory[evaluate(place.address, values)] = verdict.values[byte]
    return world
