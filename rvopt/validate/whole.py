"""Proves a loop-free function in one piece: both sides become terms over the arguments and memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from random import Random
from typing import NamedTuple

from rvopt.isel.riscv.op import A0, RA
from rvopt.rewrite.evaluate import evaluate, fold
from rvopt.rewrite.term import Term, postorder, resize, var
from rvopt.validate import abi
from rvopt.validate.code_run import CodeRun
from rvopt.validate.guards import FALSE, TRUE, Guard, all_of, any_of, beyond, implies
from rvopt.validate.machine import Machine
from rvopt.validate.memory import Access, Addresses, Place
from rvopt.validate.proof import Counterexample, Proof, UnprovedError
from rvopt.validate.scope import obstacle
from rvopt.validate.source_run import SourceRun
from rvopt.validate.subject import Subject
from rvopt.validate.trials import trial
from rvopt.validate.unspecified import is_zero
from rvopt.validate.world import World
from rvopt.verify.goal import Budget, Verdict, is_input
from rvopt.verify.prove import EFFORT
from rvopt.verify.session import Session

_VARIATIONS = 12


class Obligation(NamedTuple):
    what: str
    source: Term
    code: Term
    free: Term = FALSE  # The bits that the source leaves unspecified.


def prove_whole(subject: Subject, effort: float) -> Proof:
    """Raises UnprovedError where it can neither prove nor refute."""
    if reason := obstacle(subject.source):
        raise UnprovedError(reason)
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
    for claim in chain(exit_claims(subject, entry, source, code), _memory_claims(source, code)):
        verdict = session.prove(claim.source, claim.code, given, effort / 2)
        if verdict.status != "proved" and not is_zero(claim.free):
            kept = fold(claim.free ^ -1)
            claim = Obligation(claim.what, claim.source & kept, claim.code & kept)
            verdict = session.prove(claim.source, claim.code, given, effort / 2)
        # Each further condition slows the solver, so it is added only when a counterexample needs it.
        for stage in range(3):
            if verdict.status != "refuted":
                break
            if found := _confirm(subject, verdict, addresses):
                return Proof("refuted", "whole", counterexample=found)
            if stage < 2:
                narrower = all_of([given, addresses.consistency(), *(source.plausible if stage else ())])
                again = session.prove(claim.source, claim.code, narrower)
                verdict = verdict if stage and again.status == "proved" else again
        if verdict.status != "proved":
            cause = "the solver gave up" if verdict.status == "undecided" else "no run shows a difference"
            raise UnprovedError(f"could not prove {claim.what}: {cause}")
    for what, bit, condition in dict.fromkeys(duties(given, source, code)):
        verdict = session.prove(TRUE, bit, condition, effort / 2)
        if verdict.status == "refuted":
            verdict = session.prove(TRUE, bit, all_of([condition, addresses.consistency()]))
        if verdict.status == "refuted" and (found := _confirm(subject, verdict, addresses)):
            return Proof("refuted", "whole", counterexample=found)
        if verdict.status != "proved":
            raise UnprovedError(
                f"could not prove {what}" + ": the solver gave up" * (verdict.status == "undecided")
            )
    return Proof("proved", "whole")


def duties(given: Term, source: SourceRun, code: CodeRun) -> Iterator[tuple[str, Term, Term]]:
    """What makes the code safe: each is a bit that must be 1 under a condition."""
    for what, bit in code.duties:
        yield what, bit, given
    aligned = all_of([given, *source.alignments])
    for access, bit in code.unaligned:
        if not source.promises_alignment(*access) and not code.machine.target.unaligned:
            yield "that its accesses are aligned", bit, aligned
    stores = [store for store, _ in source.shared.stores]
    written, touched = _by_byte(stores), _by_byte(stores + source.loads)
    for store, _ in code.shared.stores:
        yield "that it writes only where the source does", _covered(store, written), given
    for load in code.loads:
        yield "that it reads only where the source does", _covered(load, touched), given


def exit_claims(subject: Subject, entry: abi.Entry, source: SourceRun, code: CodeRun) -> Iterator[Obligation]:
    target = subject.target
    yield Obligation("that it traps where the source does", source.traps, code.traps)
    if source.returned is not None and code.registers is not None:

        def claim(what: str, wanted: Term, found: Term, free: Term = FALSE) -> Obligation:
            found = resize(found, wanted.width)
            if source.traps is FALSE:
                return Obligation(what, wanted, found, free)
            kept = resize(source.traps ^ 1, wanted.width, "sext")
            return Obligation(what, wanted & kept, found & kept, free)

        registers, results = code.registers, zip(source.returned, source.free_results, strict=True)
        if entry.answer is None:
            words = [
                pair
                for value, free in results
                for pair in zip(
                    abi.words_of(value.term, value.extension, target),
                    abi.words_of(free, value.extension, target),
                    strict=True,
                )
            ]
            for register, (word, free) in enumerate(words, A0):
                yield claim("the result", word, registers[register], free)
        else:
            offsets = abi.result_layout(subject.source, target).offsets
            for (value, free), offset in zip(results, offsets, strict=True):
                stored = code.load(entry.answer + offset, -(-value.term.width // 8), ())
                yield claim("the result", value.term, stored, free)
        yield claim(
            "the return address",
            entry.registers[RA],
            code.destination if code.destination is entry.registers[RA] else code.destination & -2,
        )
        for register in (each for each in abi.preserved(target) if each not in subject.unsaved):
            yield claim(
                f"that {abi.REGISTER_NAMES[register]} is kept", entry.registers[register], registers[register]
            )


def _memory_claims(source: SourceRun, code: CodeRun) -> Iterator[Obligation]:
    for place, size in dict.fromkeys(store[:2] for store, _ in (*source.shared.stores, *code.shared.stores)):
        access = Access(place, size, ())
        wanted, found = source.shared.load(access), code.shared.load(access)
        yield Obligation("what it stores", wanted, found, source.free_bytes(access))


def _by_byte(accesses: Iterable[Access]) -> dict[Place, list[Guard]]:
    guards: dict[Place, list[Guard]] = {}
    for place, size, guard in accesses:
        for at in range(size):
            guards.setdefault(place.plus(at), []).append(guard)
    return guards


def _covered(access: Access, allowed: Mapping[Place, Sequence[Guard]]) -> Term:
    bytes_ = (
        any_of(beyond(guard, access.guard) for guard in allowed.get(access.place.plus(at), ()))
        for at in range(access.size)
    )
    return implies(access.guard, all_of(bytes_))


def _confirm(subject: Subject, verdict: Verdict, addresses: Addresses) -> Counterexample | None:
    """The solver does not know all that the source promises, so variants of its inputs are tried too."""
    seeds = range(_VARIATIONS if subject.is_foreign else 1)
    return next(
        filter(None, (trial(subject, _world(subject, verdict, addresses, seed)) for seed in seeds)), None
    )


def _world(subject: Subject, verdict: Verdict, addresses: Addresses, seed: int) -> World:
    chosen = {
        term.name: value
        for term, value in verdict.values.items()
        if not seed or Random(f"{seed} {term.name}").getrandbits(1)
    }
    world = World(subject.target, seed, chosen)
    for place, byte in addresses.first.items():
        leaves = [term for term in postorder([place.address]) if is_input(term)]
        values = {leaf: world.unknown(leaf.name, leaf.width).value for leaf in leaves}
        if byte in verdict.values:
            world.memory[evaluate(place.address, values)] = verdict.values[byte]
    return world
