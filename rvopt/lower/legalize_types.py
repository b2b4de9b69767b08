"""Type legalization: splits values and accesses into words, and assigns arguments to registers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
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
from rvopt.isel.riscv.op import RA, REGISTER_NAMES, Register
from rvopt.isel.selector import legalizer
from rvopt.lower.float_values import floating_values
from rvopt.lower.indirect_arguments import word_count
from rvopt.lower.load_extension import signed_loads, usual_extension
from rvopt.midend.addresses import (
    INCOMING,
    OUTGOING,
    alignment_at,
    best_alignment,
    displaced,
    leaf_alignment,
    pieces,
    usable_alignment,
)
from rvopt.midend.context import Context
from rvopt.mir.convention import Convention
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.floats import SELECT
from rvopt.rewrite.legalize import halves_of_double, join
from rvopt.rewrite.term import Term, apply, compare, postorder, resize, slot, transform


def register_of(value: Passed) -> Register:
    assert value.register is not None
    return value.register


def legalize_types(function: Function, context: Context) -> Function:
    """Stack arguments become loads from the slot INCOMING and stores to the slot OUTGOING."""
    return _TypeLegalizer(function, context).run()


class _TypeLegalizer:
    def __init__(self, function: Function, context: Context) -> None:
        self.function, self.context, self.xlen = function, context, context.xlen
        self.convention = context.conventions[function.convention]
        self.legalizer = legalizer(context.target)
        self.signed = signed_loads(function, self.xlen)
        self.floats = floating_values(function, context)
        self.joined: dict[Term, Term] = {}  # Each term, over variables that are words.
        self.effects: list[Effect] = []
        self.parameters: list[Passed] = []
        self.attributes = set(function.attributes)
        self.positions = self._positions(self.convention, function.parameters)

    def run(self) -> Function:
        self._receive_parameters()
        blocks = {}
        for label in reverse_postorder(successors(self.function)):
            block = self.function.blocks[label]
            parameters = tuple(part for each in block.parameters for part in self._define_parameter(each))
            for effect in block.effects:
                first = len(self.effects)
                self._effect(effect)
                if effect.location is not None:
                    self.effects[first:] = [located(each, effect.location) for each in self.effects[first:]]
            blocks[label] = Block(parameters, tuple(self.effects), self._terminator(block.terminator))
            self.effects = []
        self._require_registers(blocks.values())
        return replace(
            self.function,
            parameters=tuple(self.parameters),
            blocks={label: blocks[label] for label in self.function.blocks if label in blocks},
            slots=tuple(self.context.slots),
            attributes=frozenset(self.attributes),
        )

    def _require_registers(self, blocks: Iterable[Block]) -> None:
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
        for register in self.convention.reserved.intersection(map(register_of, passed)):
            raise InputError(f"the calling convention needs {REGISTER_NAMES[register]}, which is reserved")

    def _define(self, variable: Term, extension: str = "") -> list[Term]:
        """New variables for the words of this one, the last being known to be so extended."""
        if variable.width == self.xlen:
            return [variable]
        words = [self.context.variable(name=variable.name) for _ in range(word_count(variable, self.xlen))]
        self.joined[variable] = join(words, variable.width)
        if extension and variable.width % self.xlen:
            self.context.promised[words[-1]] = Facts.extended(
                self.xlen, variable.width % self.xlen, extension
            )
        return words

    def _is_whole(self, term: Term) -> bool:
        """Whether it is a double that RV32 keeps in a floating-point register."""
        return term.width > self.xlen and term in self.floats

    def _define_float(self, variable: Term) -> Term:
        """A new variable for this one in a floating-point register."""
        if variable.width <= self.xlen:
            return self._define(variable, "sext" if variable.width == 32 else "")[0]
        whole = self.context.variable(variable.width, variable.name)
        self.joined[variable] = halves_of_double(whole)
        return whole

    def _define_parameter(self, variable: Term) -> list[Term]:
        return [self._define_float(variable)] if self._is_whole(variable) else self._define(variable)

    def _over_words(self, root: Term) -> Term:
        if self.floats:
            for term in postorder([root], self.joined):
                rebuilt = self._note_alignment(term.with_args([self.joined[arg] for arg in term.args]))
                is_chosen = term.op == "select" and term in self.floats
                if is_chosen and (condition := rebuilt.args[0]).width > self.xlen:
                    rebuilt = rebuilt.with_args([compare("ne", condition, 0), *rebuilt.args[1:]])
                self.joined[term] = Term(SELECT, term.width, rebuilt.args) if is_chosen else rebuilt
        return transform(root, self._note_alignment, self.joined)

    def _split(self, term: Term, extension: str = "") -> list[Term]:
        return self.legalizer.split(self._over_words(term), extension)

    def _float(self, term: Term) -> Term:
        """As a floating-point register holds it. A half is NaN-boxed."""
        return self.legalizer.whole(
            self._over_words(resize(term, 32) | -1 << 16 if term.width < 32 else term)
        )

    def _note_alignment(self, term: Term) -> Term:
        if not term.args and (align := leaf_alignment(term, self.context)) > 1:
            self.context.promised[term] = Facts.unknown(term.width)._replace(zeros=align - 1)
        return term

    def _word(self, term: Term) -> Term:
        return self._split(term, "zext")[0]

    def _positions(
        self, convention: Convention, values: Sequence[Passed], fixed: int | None = None
    ) -> list[int]:
        pairs = zip(values, _float_registers(convention, values, fixed), strict=True)
        return convention.positions(
            [0 if at else word_count(value.term, self.xlen) for value, at in pairs], fixed
        )

    def _stack(self, area: int, position: int, convention: Convention | None = None) -> Term:
        return displaced(slot(area, self.xlen), (convention or self.convention).stack_offset(position))

    def _receive_parameters(self) -> None:
        size = self.context.word_bytes
        floats = _float_registers(self.convention, self.function.parameters)
        for parameter, first, register in zip(self.function.parameters, self.positions, floats, strict=False):
            width = parameter.term.width
            if register:
                self.parameters.append(_in_float(self._define_float(parameter.term), register, parameter))
                continue
            if first >= self.convention.registers and width in (8, 16, 32):
                self._load(Load(parameter.term, self._stack(INCOMING, first), width // 8, size))
                continue
            for position, word in enumerate(self._define(parameter.term, parameter.extension), first):
                if (register := self.convention.register(position)) is not None:
                    self.parameters.append(Passed(word, register=register))
                else:
                    self.effects.append(Load(word, self._stack(INCOMING, position), size, size))

    def _passed_words(self, value: Passed) -> list[Term]:
        *low, top = self._split(value.term, value.extension)
        return [*low, top if value.extension else resize(top, value.term.width % self.xlen or self.xlen)]

    def _effect(self, effect: Effect) -> None:
        match effect:
            case Load():
                self._load(effect)
            case Store():
                self._store(effect)
            case Call():
                self._call(effect)
            case Assembly():
                self._assembly(effect)
            case MachineEffect():
                operands = tuple(self._split(operand, "sext")[0] for operand in effect.operands)
                results = tuple(self._define(result, "sext")[0] for result in effect.results)
                self.effects.append(replace(effect, results=results, operands=operands))
            case VectorEffect():
                operands = tuple(self._split(operand)[0] for operand in effect.operands)
                results = tuple(self._define(result, "sext")[0] for result in effect.results)
                self.effects.append(replace(effect, results=results, operands=operands))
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
            self._float(term)
            if each.floating
            else self._split(term, usual_extension(term.width, self.xlen))[0]
            for term, each in zip(effect.operands, statement.operands, strict=True)
        )
        results = tuple(
            self._define_float(term) if each.floating else self._define(term)[0]
            for term, each in zip(effect.results, statement.results, strict=True)
        )
        self.effects.append(replace(effect, results=results, operands=operands))

    def _barriers(self, blank: Assembly) -> None:
        """A blank statement, one word at a time."""
        given = {each.tie: term for term, each in zip(blank.operands, blank.statement.operands, strict=True)}
        for place, result in enumerate(blank.results):
            self.effects += map(barrier, self._define(result), self._split(given.get(place, result.like(0))))
        self.effects += [barrier()] * (not blank.results)

    def _is_whole_access(self, access: Load | Store, value: Term) -> bool:
        return self._is_whole(value) and access.size == 8 and self._pieces(access)[0][3] >= 8

    def _pieces(self, access: Load | Store) -> list[tuple[Term, int, int, int]]:
        """The address, offset, size and alignment of each access that the machine makes for this one."""
        address = self._word(access.address)
        align = best_alignment(address, access.align, self.context)
        found = pieces(access.size, usable_alignment(align, self.context), self.context.word_bytes)
        return [(displaced(address, at), at, size, alignment_at(align, at)) for at, size in found]

    def _load(self, load: Load) -> None:
        if self._is_whole_access(load, load.result):
            address = self._word(load.address)
            self.effects.append(replace(load, result=self._define_float(load.result), address=address))
            return
        signed = load.signed if load.result.width > 8 * load.size else load.result in self.signed
        parts = self._pieces(load)
        words: list[Term] = []
        for address, offset, size, align in parts:
            whole = len(parts) == 1 and load.result.width == self.xlen
            piece = load.result if whole else self.context.variable(name=load.result.name)
            is_top = offset + size == load.size and size < self.context.word_bytes
            self.effects.append(Load(piece, address, size, align, load.volatile, signed and is_top))
            if shift := 8 * offset % self.xlen:
                words[-1] |= piece << shift
            else:
                words.append(piece)
        if load.result.width == 1:  # Only a store of one bit may have written it.
            self.context.promised[words[0]] = Facts.extended(self.xlen, 1, "zext")
        loaded = join(words, min(load.result.width, len(words) * self.xlen))
        self.joined[load.result] = resize(loaded, load.result.width, "sext" if load.signed else "zext")

    def _store(self, store: Store) -> None:
        if self._is_whole_access(store, store.value) and (value := self._float(store.value)).op != "f64.pair":
            self.effects.append(replace(store, address=self._word(store.address), value=value))
            return
        words = self._split(resize(store.value, max(store.value.width, 8 * store.size)))
        for address, offset, size, align in self._pieces(store):
            index, shift = divmod(8 * offset, self.xlen)
            value = apply("lshr", words[index], shift) if shift else words[index]
            self.effects.append(Store(address, value, size, align, store.volatile))

    def _call(self, call: Call) -> None:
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
                arguments.append(_in_float(self._float(argument.term), register, argument))
                continue
            for position, word in enumerate(self._passed_words(argument), first):
                if (register := convention.register(position)) is not None:
                    arguments.append(Passed(word, register=register))
                else:
                    word = word if word.width == self.xlen else word.args[0]
                    self.effects.append(Store(self._stack(area, position, convention), word, size, size))
        callee = self._word(call.callee)
        results = _in_results(
            call.results, convention, lambda each: self._define(each.term, each.extension), self._define_float
        )
        self.effects.append(Call(results, callee, tuple(arguments), tail=tail, convention=call.convention))

    def _variadic_bytes(self) -> int:
        """The saved argument registers lie between the caller's SP and the frame record."""
        blocks = (self.function.blocks[label] for label in reverse_postorder(successors(self.function)))
        effects = (effect for block in blocks for effect in block.effects)
        if not any(isinstance(effect, Intrinsic) and effect.name == "varargs" for effect in effects):
            return 0
        words = max(0, self.convention.registers - self.positions[-1])
        return (words + words % 2) * self.context.word_bytes

    def _intrinsic(self, effect: Intrinsic) -> None:
        if effect.name == "varargs":
            self.context.first_variadic = self.convention.register(self.positions[-1])
            value = self._stack(INCOMING, self.positions[-1])
        elif effect.name == "alignpair":
            value = self._pair_at(self._word(effect.operands[0]))
        elif effect.name == "frameaddress":
            self.attributes.add("frame-pointer")
            value = displaced(slot(INCOMING, self.xlen), -self._variadic_bytes())
        elif effect.name == "returnaddress":
            if RA not in map(register_of, self.parameters):
                self.parameters.append(Passed(self.context.variable(name="ra"), register=RA))
            value = self.parameters[-1].term
        else:
            operands = tuple(map(self._word, effect.operands))
            if effect.name == "alloca":
                operands = (operands[0] + 15 & -16,)
            results = tuple(word for result in effect.results for word in self._define(result))
            self.effects.append(replace(effect, results=results, operands=operands))
            return
        self.joined[effect.results[0]] = resize(value, effect.results[0].width)

    def _pair_at(self, free: Term) -> Term:
        if self.context.target.abi == "lp64e":  # Its pairs are aligned from an SP that need not be.
            raise UnsupportedError("va_arg of two words is not supported with the ABI lp64e")
        size = 2 * self.context.word_bytes
        return free + (size - 1) & -size if self.convention.aligns_pairs else free

    def _edge(self, edge: Edge) -> Edge:
        split = (
            [self._float(each)]
            if self._is_whole(parameter)
            else self._split(each, usual_extension(each.width, self.xlen))
            for each, parameter in zip(
                edge.arguments, self.function.blocks[edge.target].parameters, strict=True
            )
        )
        return Edge(edge.target, tuple(word for words in split for word in words))

    def _terminator(self, end: Terminator) -> Terminator:
        if isinstance(end, Return):
            return replace(
                end, values=_in_results(end.values, self.convention, self._passed_words, self._float)
            )
        return map_edges(end.map_uses(lambda term: reduce(or_, self._split(term, "zext"))), self._edge)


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
