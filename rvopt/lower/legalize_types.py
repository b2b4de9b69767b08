"""Type legalization: splits values and accesses into words, and assigns arguments to registers."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from operator import or_
from typing import assert_never

from rvopt.ir.cfg import reverse_postorder, successors
from rvopt.ir.effects import (
    Assembly,
    Call,
    Effect,
    Intrinsic,
    Load,
    MachineEffect,
    Passed,
    Store,
    VectorEffect,
    barrier,
    located,
)
from rvopt.ir.function import Block, Edge, Function, Return, Terminator, map_edges
from rvopt.isel.riscv.op import Register
from rvopt.lower.call_lowering import CallLowering
from rvopt.lower.load_extension import usual_extension
from rvopt.lower.words import Words
from rvopt.midend.context import Context
from rvopt.rewrite.errors import InputError
from rvopt.rewrite.term import Term


def register_of(value: Passed) -> Register:
    assert value.register is not None
    return value.register


def legalize_types(function: Function, context: Context) -> Function:
    """Stack arguments become loads from the slot INCOMING and stores to the slot OUTGOING."""
    return _TypeLegalizer(function, context).run()


class _TypeLegalizer:
    def __init__(self, function: Function, context: Context) -> None:
        self.function, self.context, self.xlen = function, context, context.xlen
        self.words = Words(function, context)
        self.calls = CallLowering(function, self.words)

    def run(self) -> Function:
        self.calls.receive_parameters()
        blocks = {}
        for label in reverse_postorder(successors(self.function)):
            block = self.function.blocks[label]
            parameters = tuple(part for each in block.parameters for part in self._define_parameter(each))
            for effect in block.effects:
                first = len(self.words.effects)
                self._effect(effect)
                if effect.location is not None:
                    self.words.effects[first:] = [
                        located(each, effect.location) for each in self.words.effects[first:]
                    ]
            blocks[label] = Block(parameters, tuple(self.words.effects), self._terminator(block.terminator))
            self.words.effects = []
        self.calls.require_registers(blocks.values())
        return replace(
            self.function,
            parameters=tuple(self.calls.parameters),
            blocks={label: blocks[label] for label in self.function.blocks if label in blocks},
            slots=tuple(self.context.slots),
            attributes=frozenset(self.calls.attributes),
        )

    def _define_parameter(self, variable: Term) -> list[Term]:
        return (
            [self.words.define_float(variable)]
            if self.words.is_whole(variable)
            else self.words.define(variable)
        )

    def _effect(self, effect: Effect) -> None:
        match effect:
            case Load():
                self.words.load(effect)
            case Store():
                self.words.store(effect)
            case Call():
                self.calls.call(effect)
            case Assembly():
                self._assembly(effect)
            case MachineEffect():
                operands = tuple(self.words.split(operand, "sext")[0] for operand in effect.operands)
                results = tuple(self.words.define(result, "sext")[0] for result in effect.results)
                self.words.effects.append(replace(effect, results=results, operands=operands))
            case VectorEffect():
                operands = tuple(self.words.split(operand)[0] for operand in effect.operands)
                results = tuple(self.words.define(result, "sext")[0] for result in effect.results)
                self.words.effects.append(replace(effect, results=results, operands=operands))
            case Intrinsic():
                self._intrinsic(effect)
            case _:
                assert_never(effect)

    def _assembly(self, effect: Assembly) -> None:
        flen, statement = self.context.target.flen, effect.statement
        pairs = zip(
            (*effect.results, *effect.operands), (*statement.results, *statement.operands), strict=True
        )
        if any(term.width > (flen if each.floating else self.xlen) for term, each in pairs):
            if not statement.text.is_blank:
                raise InputError("inline assembly asks for a floating-point register that the target lacks")
            self._barriers(effect)
            return
        operands = tuple(
            self.words.in_float_register(term)
            if each.floating
            else self.words.split(term, usual_extension(term.width, self.xlen))[0]
            for term, each in zip(effect.operands, statement.operands, strict=True)
        )
        results = tuple(
            self.words.define_float(term) if each.floating else self.words.define(term)[0]
            for term, each in zip(effect.results, statement.results, strict=True)
        )
        self.words.effects.append(replace(effect, results=results, operands=operands))

    def _barriers(self, blank: Assembly) -> None:
        """A blank statement, one word at a time."""
        given = {each.tie: term for term, each in zip(blank.operands, blank.statement.operands, strict=True)}
        for place, result in enumerate(blank.results):
            self.words.effects += map(
                barrier, self.words.define(result), self.words.split(given.get(place, result.like(0)))
            )
        self.words.effects += [barrier()] * (not blank.results)

    def _intrinsic(self, effect: Intrinsic) -> None:
        if (value := self.calls.frame_value(effect)) is not None:
            self.words.joined[effect.results[0]] = value
            return
        operands = tuple(map(self.words.word, effect.operands))
        if effect.name == "alloca":
            operands = (operands[0] + 15 & -16,)
        results = tuple(word for result in effect.results for word in self.words.define(result))
        self.words.effects.append(replace(effect, results=results, operands=operands))

    def _edge(self, edge: Edge) -> Edge:
        split = (
            [self.words.in_float_register(each)]
            if self.words.is_whole(parameter)
            else self.words.split(each, "sext" if parameter in self.words.signed else "zext")
            for each, parameter in zip(
                edge.arguments, self.function.blocks[edge.target].parameters, strict=True
            )
        )
        return Edge(edge.target, tuple(word for words in split for word in words))

    def _terminator(self, end: Terminator) -> Terminator:
        if isinstance(end, Return):
            return self.calls.returned(end)
        return map_edges(end.map_uses(lambda term: reduce(or_, self.words.split(term, "zext"))), self._edge)
