"""--verify: reads back the object that rvopt has made, and proves each function of it."""

from __future__ import annotations

import json
from collections.abc import Collection, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from rvopt.emit.sections import output_names
from rvopt.frontend.source import Source
from rvopt.ir.cfg import successors
from rvopt.ir.effects import Call
from rvopt.ir.function import Function, escaping_symbols, has_vectors
from rvopt.ir.module import Data, Module, is_internal, mentioned_outside_functions
from rvopt.ir.printer import print_function
from rvopt.isel import store
from rvopt.support.workers import run_all
from rvopt.validate.abi import given_up
from rvopt.validate.chain import Chain, Hints
from rvopt.validate.image import CODE
from rvopt.validate.loading import own_images
from rvopt.validate.objects import ObjectFile
from rvopt.validate.proof import Proof, UnprovedError
from rvopt.validate.scope import without_barriers
from rvopt.validate.simulation.lifting import Lifted
from rvopt.validate.simulation.located import Located
from rvopt.validate.simulation.order import Order
from rvopt.validate.simulation.stack_guard import PROTECTED
from rvopt.validate.statements import Marked, statements_of
from rvopt.validate.subject import Globals, Subject, symbols_of
from rvopt.validate.trials import random_trials
from rvopt.validate.variables import data_faults
from rvopt.validate.vector import prove_vectors
from rvopt.validate.whole import prove_whole
from rvopt.validate.witness import Witness, read_checkpoints

_EFFORT = 1.5  # For the proof in which all of memory is one term.
_TRIALS = 200
_UNTIMED = "constant time is not proved of code with vectors"


class _Outcome(NamedTuple):
    proof: Proof
    keeps_its_promise: bool = False  # It changes no register that its callers are told that it keeps.
    relied_on: Sequence[str] = ()
    taken: Collection[str] = ()  # The symbols that its source uses otherwise than to call them.


class Verified(NamedTuple):
    proofs: dict[str, Proof]  # By the source's functions. A routine that they share is proved within each.
    data_faults: Sequence[str] = ()


@dataclass(frozen=True)
class Build:
    """What an object is to be proved against."""

    source: Source
    variables: Sequence[Data]  # As they were read, before any were merged.
    constant_time: Container[str]  # The functions that must keep it.
    witnesses: Mapping[str, Witness]  # By function.
    processes: int

    def all_undecided(self, reason: str) -> dict[str, Proof]:
        return dict.fromkeys(self.witnesses, Proof("undecided", reason=reason))


def verify_object(build: Build, file: ObjectFile, marked: Sequence[Marked] = ()) -> Verified:
    """Every proof takes the data to be the source's, so none holds if it is not."""
    is_pic = build.source.target.code_model == "pic"
    if faults := data_faults(file, build.source.module, build.variables, is_pic):
        return Verified(build.all_undecided(f"in the object, {faults[0]}"), faults)
    return Verified(verify_functions(build, file, marked))


def verify_functions(build: Build, file: ObjectFile, marked: Sequence[Marked] = ()) -> dict[str, Proof]:
    module, witnesses = build.source.module, build.witnesses
    images, data, spelled = own_images(file, module), Globals.of(module), output_names(module)
    clobbers = {
        name: each.clobbers
        for name, each in witnesses.items()
        if each.clobbers is not None and is_internal(module.symbols[name])
    }

    def prove(name: str) -> _Outcome:
        if name not in images:
            return _Outcome(Proof("undecided", reason="the object does not define it"))
        source, image, symbol = module.functions[name](), images[name], file.symbols[spelled(name)]
        if name in build.constant_time:
            source = replace(source, attributes=source.attributes | {"constant-time"})
        shift, end = image.entry - symbol.offset, symbol.offset + symbol.size
        own = [
            each._replace(extent=range(each.extent.start + shift, each.extent.stop + shift))
            for each in marked
            if each.section == symbol.section and symbol.offset <= each.extent.start < end
            if each.extent.stop <= end
        ]
        subject = Subject(source, data, image, build.source.target_of(name), clobbers=clobbers)
        return (
            _Function(subject, module, witnesses[name], own)
            .outcome()
            ._replace(taken=escaping_symbols(source))
        )

    sizes = [len(each.checkpoints) for each in witnesses.values()]
    outcomes = run_all([partial(prove, name) for name in witnesses], build.processes, sizes, "Proving")
    proofs = _with_promises(dict(zip(witnesses, outcomes, strict=True)))
    # A call through a pointer, or from code that is not seen here, takes the standard convention.
    taken = mentioned_outside_functions(module).union(*(each.taken for each in outcomes))
    for name in (
        name for name, each in clobbers.items() if given_up(each) and proofs[name].status == "proved"
    ):
        if name in taken or witnesses.keys() < module.functions.keys():
            proofs[name] = Proof("undecided", reason="it does not save registers that a caller may rely on")
    return proofs


def _with_promises(outcomes: Mapping[str, _Outcome]) -> dict[str, Proof]:
    """A proof that takes a callee to keep more registers than the ABI says needs that proved too."""
    broken = {name for name, each in outcomes.items() if not each.keeps_its_promise}
    while more := {name for name, each in outcomes.items() if not broken.isdisjoint(each.relied_on)} - broken:
        broken |= more
    proofs = {name: each.proof for name, each in outcomes.items()}
    for name, each in outcomes.items():
        for callee in (
            sorted(broken.intersection(each.relied_on))[:1] if each.proof.status == "proved" else ()
        ):
            proofs[name] = Proof("undecided", reason=f"could not prove which registers {callee} keeps")
    return proofs


def _is_one_piece(function: Function) -> bool:
    effects = (effect for block in function.blocks.values() for effect in block.effects)
    is_plain = not any(isinstance(each, Call) or each.volatile for each in effects)
    return is_plain and not Order(successors(function)).last


class _Function:
    def __init__(self, subject: Subject, module: Module, witness: Witness, marked: Sequence[Marked]) -> None:
        self.subject, self.module, self.witness, self.marked = subject, module, witness, marked
        self.hints = Hints(witness.frame, subject.clobbers, origins=witness.origins)
        self.lifted: Lifted | None = None
        self.reason, self.has_guard = "", False

    def outcome(self) -> _Outcome:
        if not has_vectors(self.subject.source):
            try:
                self._lift()
            except UnprovedError as error:
                self.reason = str(error)
        key = self._key()
        if entry := store.get(key):
            proof = Proof(*json.loads(entry))
        elif not (proof := self._prove()).counterexample:
            # An undecided outcome is kept too: budgets are counts, so another try would end the same way.
            store.put(key, json.dumps([proof.status, proof.method, proof.reason]).encode())
        return _Outcome(proof, self.lifted is not None, sorted(self.lifted.relied_on) if self.lifted else ())

    def _lift(self) -> None:
        kept, checkpoints = read_checkpoints(self.witness.checkpoints)
        self.has_guard = not PROTECTED.isdisjoint(self.subject.source.attributes) and any(
            each.kind == "guard" for each in checkpoints[-1].function.slots
        )
        subject, registers = self.subject, self.witness.statements
        if self.marked or registers:
            spelled = output_names(self.module)
            statements = statements_of(subject.source, self.marked, registers, subject.target, spelled)
            self.hints = replace(self.hints, statements=statements)
        self.chain = Chain(subject, self.module.symbols, kept, self.has_guard)
        self.forms = [(each.last_pass, self.chain.located(each)) for each in checkpoints]
        self.lifted = self.chain.lift(self.last, self.hints)

    @property
    def last(self) -> Located:
        return self.forms[-1][1]

    def _key(self) -> bytes:
        """All that the proof depends on, and as little else as may be."""
        source, image, target = self.subject.source, self.subject.image, self.subject.target
        names = symbols_of(source)
        if self.lifted:
            code: object = print_function(self.lifted.located.function), self.lifted.realignment
            names += symbols_of(self.lifted.located.function)
        else:
            fixups = [
                (at - image.entry, each) for at, each in image.fixups.items() if image.entry <= at < image.end
            ]
            names += (each.symbol for _, each in fixups)
            is_alone = all(each.symbol != CODE for _, each in fixups)
            code = (
                image.data[image.entry : image.end] if is_alone else (image.data, image.fixups),
                fixups,
                image.tables,
            )
        places = [image.place(name) for name in names]
        about = [
            (image.aligns.get(at), at in image.defined, image.constants.get(at), image.extents.get(at))
            for at, _ in places
        ]
        constants = list(map(self.subject.data.constants.get, names))
        machine = target.march, target.abi, target.unaligned, sorted(target.reserved), target.custom
        hints = self.subject.unsaved, self.witness.frame, self.reason
        return store.key_of(
            "proof",
            print_function(source),
            self.witness.checkpoints,
            repr((hints, code, places, about, constants, machine)),
        )

    def _prove(self) -> Proof:
        subject = self.subject
        is_timed = "constant-time" in subject.source.attributes
        if has_vectors(subject.source):
            try:
                proof = prove_vectors(subject)
            except UnprovedError as error:
                return Proof("undecided", reason=str(error))
            return Proof("undecided", reason=_UNTIMED) if is_timed and proof.status == "proved" else proof
        if is_one_piece := _is_one_piece(subject.source) and not self.has_guard:
            with suppress(UnprovedError):
                if self.lifted and self.hints.frame is not None:
                    self.chain.prove_code(self.chain.source, self.lifted, self.hints.frame)
                    return Proof("proved", "whole")
        proof = self._by_checkpoints()
        if proof.status == "proved" or self.has_guard:
            return proof
        plain = subject.with_source(without_barriers(subject.source, {})[0])
        with suppress(UnprovedError):
            if is_one_piece:
                whole = prove_whole(plain, _EFFORT)  # It says nothing of time.
                return proof if is_timed and whole.status == "proved" else whole
        found = random_trials(plain, _TRIALS)
        return Proof("refuted", counterexample=found) if found else proof

    def _by_checkpoints(self) -> Proof:
        try:
            if not self.lifted or self.hints.frame is None:
                raise UnprovedError(self.reason)
            self.chain.prove_code(self.last, self.lifted, self.hints.frame)
            self.chain.prove_passes(self.forms)
        except UnprovedError as error:
            return Proof("undecided", reason=str(error))
        return Proof("proved", "passes")
