"""Proves a loop-free function with vectors in one piece, lane by lane, for every VLEN that the target allows.

`source` and `convention` make the source a function on scalars. `registers` and `instructions` are the vector
unit, and `runs` adds them to the runs of `whole`. `counterparts` and `shapes` prove the claims.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from rvopt.ir.cfg import successors
from rvopt.rewrite.term import var
from rvopt.validate import abi
from rvopt.validate.guards import FALSE, TRUE, all_of, choose
from rvopt.validate.machine import Machine
from rvopt.validate.memory import Access
from rvopt.validate.proof import Proof, UnprovedError
from rvopt.validate.runs import acyclic_order
from rvopt.validate.scope import obstacle
from rvopt.validate.subject import Subject
from rvopt.validate.vector.bits import as_lanes, length
from rvopt.validate.vector.convention import Convention
from rvopt.validate.vector.counterparts import Prover
from rvopt.validate.vector.memory import LaneAddresses
from rvopt.validate.vector.runs import VectorCodeRun, VectorSourceRun
from rvopt.validate.vector.shapes import Shapes
from rvopt.validate.vector.source import Choice, Reduction, Scalarizer
from rvopt.validate.whole import Obligation, duties, exit_claims
from rvopt.verify.goal import Budget, Status
from rvopt.verify.prove import EFFORT
from rvopt.verify.session import Session

_EFFORT = 6


def prove_vectors(subject: Subject) -> Proof:
    """Raises UnprovedError where it has no proof. It refutes nothing, since it makes no run on numbers."""
    acyclic_order(successors(subject.source), "source")
    scalarizer = Scalarizer()
    convention = Convention(subject.source, subject.target, scalarizer)
    subject = replace(subject, source=convention.function)
    if reason := obstacle(subject.source):
        raise UnprovedError(reason)
    machine, budget = Machine(subject.image, subject.target, var), Budget(_EFFORT * EFFORT)
    addresses = LaneAddresses(Session(budget, {}), machine.names)
    entry = abi.enter(subject.source, subject.target, var)
    shapes = Shapes(budget, addresses.meanings)
    source = VectorSourceRun(subject, machine, entry, addresses, shapes)
    if addresses.meanings:  # Again, now that the alignments are known, as they will be for the code.
        source = VectorSourceRun(subject, machine, entry, addresses, shapes)
    prover = _prover(scalarizer, source, shapes)
    given = all_of(source.assumptions)
    if prover.prove(FALSE, given, expands=False) == "proved":
        raise UnprovedError("the source is undefined on every input")
    arguments = {start: list(map(source.value, lanes)) for start, lanes in convention.arguments.items()}
    code = VectorCodeRun(source, arguments, prover)
    for what, bit, condition in dict.fromkeys(duties(given, source, code)):
        _require(what, prover.prove(TRUE, bit, [condition]))
    claims = exit_claims(subject, entry, source, code)
    for claim in chain(claims, _register_claims(source, code), _memory_claims(source, code)):
        _require(claim.what, prover.prove(claim.source, claim.code, [given]))
    return Proof("proved", "whole")


def _require(what: str, status: Status) -> None:
    if status != "proved":
        raise UnprovedError(f"could not prove {what}" + ": the solver gave up" * (status == "undecided"))


def _prover(scalarizer: Scalarizer, source: VectorSourceRun, shapes: Shapes) -> Prover:
    value = source.value
    reductions = [
        Reduction(op, value(total), list(map(value, lanes))) for op, total, lanes in scalarizer.reductions
    ]
    return Prover(shapes, reductions, [Choice(*map(value, each)) for each in scalarizer.choices])


def _register_claims(source: VectorSourceRun, code: VectorCodeRun) -> Iterator[Obligation]:
    for start, lanes in source.groups.items():
        held = code.groups.get(start, ())
        if length(held) < length(lanes):
            raise UnprovedError(f"could not prove that v{start} holds the whole result")
        for wanted, found in zip(lanes, as_lanes(held, lanes[0].width, len(lanes)), strict=True):
            yield Obligation("the result", wanted, choose(source.traps, wanted, found))


def _memory_claims(source: VectorSourceRun, code: VectorCodeRun) -> Iterator[Obligation]:
    """The code writes only where the source does, so no other byte can differ."""
    for place, size in dict.fromkeys(store[:2] for store, _ in source.shared.stores):
        access = Access(place, size, ())
        yield Obligation("what it stores", source.shared.load(access), code.shared.load(access))
