"""Call lowering: assigns parameters, arguments and results to registers and to words of the stack."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from rvopt.ir.cfg import reverse_postorder, successors
from rvopt.ir.effects import (
    Call,
    Intrinsic,
    Load,
    Passed,
    Store,
)
from rvopt.ir.function import Block, Function, Return
from rvopt.isel.riscv.op import RA, REGISTER_NAMES, Register
from rvopt.lower.indirect_arguments import word_count
from rvopt.lower.words import Words
from rvopt.midend.addresses import (
    INCOMING,
    OUTGOING,
    displaced,
)
from rvopt.mir.convention import Convention
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.rewrite.term import Term, resize, slot


class CallLowering:
    def __init__(self, function: Function, words: Words) -> None:
        self.function, self.words, self.context, self.xlen = function, words, words.context, words.xlen
        self.convention = self.context.conventions[function.convention]
        self.parameters: list[Passed] = []
        self.attributes = set(function.attributes)
        self.positions = self._positions(self.convention, function.parameters)

    def require_registers(self, blocks: Iterable[Block]) -> None:
        if not self.convention.reserved:
            return
        passed = list(self.parameters)
        for block in blocks:
            passed += block.terminator.values if isinstance(block.terminator, Return) else ()
            passed += (
                each
                for call in block.effects
                if isinstance(call, Call)
                for each in (*call.arguments, *call.results)
            )
        for register in self.convention.reserved.intersection(each.register for each in passed):
            raise InputError(f"the calling convention needs {REGISTER_NAMES[register]}, which is reserved")

    def _positions(
        self, convention: Convention, values: Sequence[Passed], fixed: int | None = None
    ) -> list[int]:
        pairs = zip(values, _float_registers(convention, values, fixed), strict=True)
        return convention.positions(
            [0 if at else word_count(value.term, self.xlen) for value, at in pairs], fixed
        )

    def _stack(self, area: int, position: int, convention: Convention | None = None) -> Term:
        return displaced(slot(area, self.xlen), (convention or self.convention).stack_offset(position))

    def receive_parameters(self) -> None:
        size = self.context.word_bytes
        floats = _float_registers(self.convention, self.function.parameters)
        for parameter, first, register in zip(self.function.parameters, self.positions, floats, strict=False):
            width = parameter.term.width
            if register:
                self.parameters.append(
                    _in_float(self.words.define_float(parameter.term), register, parameter)
                )
                continue
            if first >= self.convention.registers and width in (8, 16, 32):
                self.words.load(Load(parameter.term, self._stack(INCOMING, first), width // 8, size))
                continue
            for position, word in enumerate(self.words.define(parameter.term, parameter.extension), first):
                if (register := self.convention.register(position)) is not None:
                    self.parameters.append(Passed(word, register=register))
                else:
                    self.words.effects.append(Load(word, self._stack(INCOMING, position), size, size))

    def _passed_words(self, value: Passed) -> list[Term]:
        *low, top = self.words.split(value.term, value.extension)
        return [*low, top if value.extension else resize(top, value.term.width % self.xlen or self.xlen)]

    def call(self, call: Call) -> None:
        convention = self.context.conventions[call.convention]
        positions = self._positions(convention, call.arguments, call.fixed)
        tail, area, size = call.tail, OUTGOING, self.context.word_bytes
        if tail == "must":
            if self.function.variadic or positions[-1] > max(self.positions[-1], convention.registers):
                raise UnsupportedError("a musttail call cannot pass more than the caller's named arguments")
            area = INCOMING
        elif positions[-1] > convention.registers or "returns-twice" in self.attributes:
            tail = ""
        arguments = []
        floats = _float_registers(convention, call.arguments, call.fixed)
        for argument, first, register in zip(call.arguments, positions, floats, strict=False):
            if register:
                arguments.append(_in_float(self.words.in_float_register(argument.term), register, argument))
                continue
            for position, word in enumerate(self._passed_words(argument), first):
                if (register := convention.register(position)) is not None:
                    arguments.append(Passed(word, register=register))
                else:
                    word = word if word.width == self.xlen else word.args[0]
                    self.words.effects.append(
                        Store(self._stack(area, position, convention), word, size, size)
                    )
        callee = self.words.word(call.callee)
        results = _in_results(
            call.results,
            convention,
            lambda each: self.words.define(each.term, each.extension),
            self.words.define_float,
        )
        self.words.effects.append(
            Call(results, callee, tuple(arguments), tail=tail, convention=call.convention)
        )

    def returned(self, end: Return) -> Return:
        values = _in_results(end.values, self.convention, self._passed_words, self.words.in_float_register)
        return replace(end, values=values)

    def _variadic_bytes(self) -> int:
        """The saved argument registers lie between the caller's SP and the frame record."""
        blocks = (self.function.blocks[label] for label in reverse_postorder(successors(self.function)))
        effects = (effect for block in blocks for effect in block.effects)
        if not any(isinstance(effect, Intrinsic) and effect.name == "varargs" for effect in effects):
            return 0
        words = max(0, self.convention.registers - self.positions[-1])
        return (words + words % 2) * self.context.word_bytes

    def frame_value(self, effect: Intrinsic) -> Term | None:
        """What an intrinsic gives, if it asks about the arguments or the frame."""
        if effect.name == "varargs":
            self.context.first_variadic = self.convention.register(self.positions[-1])
            value = self._stack(INCOMING, self.positions[-1])
        elif effect.name == "alignpair":
            value = self._pair_at(self.words.word(effect.operands[0]))
        elif effect.name == "frameaddress":
            self.attributes.add("frame-pointer")
            value = displaced(slot(INCOMING, self.xlen), -self._variadic_bytes())
        elif effect.name == "returnaddress":
            if all(each.register != RA for each in self.parameters):
                self.parameters.append(Passed(self.context.variable(name="ra"), register=RA))
            value = self.parameters[-1].term
        else:
            return None
        return resize(value, effect.results[0].width)

    def _pair_at(self, free: Term) -> Term:
        if self.context.target.abi == "lp64e":  # Its pairs are aligned from an SP that need not be.
            raise UnsupportedError("va_arg of two words is not supported with the ABI lp64e")
        size = 2 * self.context.word_bytes
        return free + (size - 1) & -size if self.convention.aligns_pairs else free


def _float_registers(
    convention: Convention, values: Sequence[Passed], fixed: int | None = None
) -> list[Register | None]:
    return convention.float_registers([value.floating for value in values], fixed)


def _in_float(term: Term, register: Register, value: Passed) -> Passed:
    return Passed(term, register=register, floating=max(value.floating, 32))


def _in_results(
    values: Sequence[Passed],
    convention: Convention,
    words: Callable[[Passed], list[Term]],
    whole: Callable[[Term], Term],
) -> tuple[Passed, ...]:
    found, free = list[Passed](), iter(convention.results)
    for value, register in zip(values, _float_registers(convention, values), strict=True):
        if register:
            found.append(_in_float(whole(value.term), register, value))
        else:
            found += (Passed(word, register=next(free)) for word in words(value))
    return tuple(found)
