"""Proves rvopt's own code for one function."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from rvopt.emit import Code
from rvopt.ir.function import Function
from rvopt.ir.module import Module
from rvopt.isel.riscv.target import Target
from rvopt.lower.selection import Lowered
from rvopt.mir.function import MachineFunction
from rvopt.rewrite.term import var
from rvopt.validate.blocks import prove_blocks
from rvopt.validate.image import image_of
from rvopt.validate.invariants import Invariants
from rvopt.validate.machine import Machine
from rvopt.validate.proof import Proof, UnprovedError
from rvopt.validate.scope import without_barriers
from rvopt.validate.subject import Globals, Subject
from rvopt.validate.trials import random_trials
from rvopt.validate.whole import prove_whole
from rvopt.validate.words import Words

_EFFORT = 1.5  # For the proof in one piece, after which that by blocks is tried.
_TRIALS_AFTER_PROOF = 4  # They cover the passes that come before the proof by blocks starts.
_TRIALS_AFTER_FAILURE = 200


def verify_function(
    source: Function, lowered: Lowered, machine: MachineFunction, code: Code, module: Module, target: Target
) -> Proof:
    """`source` is the function as it was read. `machine` must have been made for verification."""
    source, data = without_barriers(source, {})[0], Globals.of(module)
    in_words, meanings = without_barriers(lowered.words, lowered.meanings)
    lowered = replace(lowered, words=in_words, meanings=meanings)
    is_guarded = any(slot.kind == "guard" for slot in machine.slots)  # The source as read has no such check.
    subject = Subject(source, data, image_of(code, module, data.constants, data.sizes, target), target)
    if not is_guarded:
        with suppress(UnprovedError):
            return prove_whole(subject, _EFFORT)
    assert machine.ssa
    try:
        words = Words(lowered, Machine(subject.image, target, var), machine.slot_offsets)
        invariants = Invariants(lowered, machine.ssa, words)
        prove_blocks(words, {offset: invariants.at(each) for offset, each in code.cut_points.items()})
        proof, trials = Proof("proved", "blocks"), _TRIALS_AFTER_PROOF
    except UnprovedError as error:
        proof, trials = Proof("undecided", reason=str(error)), _TRIALS_AFTER_FAILURE
    found = random_trials(subject, 0 if is_guarded else trials)
    return Proof("refuted", counterexample=found) if found else proof
