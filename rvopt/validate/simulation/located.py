"""Gives a function's arguments and results their locations, as the psABI says, and makes terms of the calls
of routines that only compute.

Afterwards each parameter and each result of a call is a whole location, and an argument or a result is as
many of its location's low bits as must be right.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from rvopt.ir.cfg import reverse_postorder, successors
from rvopt.ir.effects import Assembly, Call, Effect, Intrinsic, Load, MachineEffect, Passed, Store
from rvopt.ir.function import Block, Function, Return, Slot, all_terms, map_block_operands
from rvopt.isel.riscv.op import A0, F0, RA, TP
from rvopt.isel.riscv.target import Target
from rvopt.midend.addresses import INCOMING, OUTGOING
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.floats import operate
from rvopt.rewrite.operators import ARITY
from rvopt.rewrite.term import Term, concat, resize, slot, transform, var
from rvopt.validate import abi
from rvopt.validate.machine import normalized, split_sum
from rvopt.validate.proof import UnprovedError
from rvopt.validate.routines import routine_results
from rvopt.validate.scope import is_barrier
from rvopt.validate.simulation.promotion import promoted
from rvopt.validate.statements import anonymous
from rvopt.validate.subject import BULK

BARRIER = "barrier"  # An intrinsic with no code, which no access may pass.
TIMED = "timed"  # One that marks the operands of an instruction whose time may depend on them.
VARIABLE_TIME = ("mul", "mulhu", "mulhs", "mulhsu", "udiv", "sdiv", "urem", "srem")
TLS_ROUTINE = "__tls_get_addr"


@dataclass(frozen=True)
class Located:
    function: Function
    known: Mapping[Term, Facts] = field(default_factory=dict)
    has_frame: bool = False  # Some of its frame can be reached through pointers.
    scratch: frozenset[int] = frozenset()  # The slots that only passed values to and from routines.


@dataclass(frozen=True)
class Signature:
    """What all the forms of one function share."""

    target: Target
    named_words: int  # That its named parameters take, in registers and on the stack.
    not_routines: Container[str]  # These are ordinary functions, whatever their names say.
    symbols: Container[str]  # The source's.

    @property
    def stack_words(self) -> int:
        return max(self.named_words - abi.argument_registers(self.target), 0)


def signature_of(
    source: Function, target: Target, defined: Container[str], symbols: Container[str]
) -> Signature:
    effects = (effect for block in source.blocks.values() for effect in block.effects)
    called = {effect.callee.name for effect in effects if isinstance(effect, Call)}
    passed = [*[Passed(var("", target.xlen))] * _returns_in_memory(source, target), *source.parameters]
    passed = [Passed(var("", target.xlen)) if abi.is_indirect(each, target) else each for each in passed]
    return Signature(target, abi.locations(passed, target)[1], _Either(called, defined), symbols)


@dataclass(frozen=True)
class _Either:
    one: Container[str]
    other: Container[str]

    def __contains__(self, name: object) -> bool:
        return name in self.one or name in self.other


def _returns_in_memory(function: Function, target: Target) -> bool:
    widths = abi.result_widths(function)
    floating = function.result_floating or (0,) * len(widths)
    return abi.returns_in_memory(
        [Passed(var("", w), floating=f) for w, f in zip(widths, floating, strict=True)], target
    )


def at(values: Sequence[Passed]) -> dict[int, Term]:
    return {each.register: each.term for each in values if each.register is not None}


class _Locator:
    def __init__(self, function: Function, signature: Signature, known: Mapping[Term, Facts]) -> None:
        self.function, self.signature, self.target = function, signature, signature.target
        self.xlen, self.known = signature.target.xlen, dict(known)
        self.parameters: dict[int, Term] = {}
        self.meanings: dict[Term, Term] = {}
        self.slots = list(function.slots)
        self._count = 0

    def run(self) -> Located:
        blocks = {}
        for label in reverse_postorder(successors(self.function)):
            block = self._block(self.function.blocks[label])
            blocks[label] = map_block_operands(block, self.current)
        parameters = tuple(Passed(term, register=place) for place, term in self.parameters.items())
        function = replace(self.function, parameters=parameters, blocks=blocks, slots=tuple(self.slots))
        return Located(function, self.known, any(term.op == "slot" for term in all_terms(function)))

    def current(self, term: Term) -> Term:
        return transform(term, self._step, self.meanings)

    def _step(self, term: Term) -> Term:
        return term

    def _block(self, block: Block) -> Block:
        raise NotImplementedError

    def location(self, place: int, facts: Facts | None = None) -> Term:
        self._count += 1
        made = var(f"location {place} {self._count}", abi.location_bits(place, self.target))
        if facts:
            self.known[made] = facts
        return made

    def parameter(self, place: int) -> Term:
        if place not in self.parameters:
            self.parameters[place] = self.location(place)
        return self.parameters[place]

    def intrinsic(self, effect: Intrinsic) -> Iterator[Effect]:
        if is_barrier(effect):
            assert isinstance(effect, Assembly)
            for term, constraint in zip(effect.operands, effect.statement.operands, strict=True):
                if constraint.tie is not None:
                    result = effect.results[constraint.tie]
                    self.meanings[result] = resize(self.current(term), result.width)
            yield Intrinsic(BARRIER)
        elif effect.name == "read_register" and effect.operands[0].value == TP:
            self.meanings[effect.results[0]] = self.parameter(TP)
        elif isinstance(effect, Assembly):
            yield self._statement(effect)
        elif isinstance(effect, MachineEffect) or effect.name in (*BULK, "trap", "debugtrap"):
            yield effect
        else:
            raise UnprovedError(f"it uses {effect.name}")

    def _statement(self, effect: Assembly) -> Assembly:
        """A floating-point value takes its whole register."""
        statement, results, operands = effect.statement, list(effect.results), list(effect.operands)
        for index, each in enumerate(statement.operands if self.target.flen else ()):
            if each.floating:
                operands[index] = abi.boxed(resize(operands[index], each.floating), self.target)
        for index, each in enumerate(statement.results if self.target.flen else ()):
            if each.floating:
                results[index] = self.in_float_register(results[index], each.floating, F0)
        return Assembly("asm", tuple(results), tuple(operands), statement=anonymous(statement))

    def in_float_register(self, term: Term, bits: int, register: int) -> Term:
        whole = self.location(register, abi.promised_of(Passed(var("", bits)), register, self.target))
        self.meanings[term] = resize(resize(whole, bits), term.width, "sext")
        return whole


class _SourceLocator(_Locator):
    """For a function as it was read."""

    def __init__(
        self, function: Function, signature: Signature, fuses: Container[str], known: Mapping[Term, Facts]
    ) -> None:
        super().__init__(function, signature, known)
        self._fuses = fuses
        self._entering: list[Effect] = []
        self._answer = var("address of the result", self.xlen)
        self._in_memory = _returns_in_memory(function, self.target)
        passed = [Passed(self._answer)] * self._in_memory
        for each in function.parameters:
            if abi.is_indirect(each, self.target) and not each.byval_size:
                passed.append(Passed(address := var(f"address of {each.term.name}", self.xlen)))
                self._entering.append(
                    Load(each.term, address, -(-each.term.width // 8), 2 * self.target.word_bytes)
                )
            else:
                passed.append(each)
        self.parameters = at(self._received(passed, abi.locations(passed, self.target)[0]))
        # Temporaries are numbered in the order of the source's text, as the compiler's are.
        effects = (effect for block in function.blocks.values() for effect in block.effects)
        self._calls = {id(each): list(self._call(each)) for each in effects if isinstance(each, Call)}

    def _step(self, term: Term) -> Term:
        kind, _, action = term.op.partition(".")
        if action != "fmuladd":
            return term
        # The source allows both.
        x, y, z = term.args
        fused = operate(f"{kind}.fma", x, y, z)
        return fused if fused.op in self._fuses else operate(f"{kind}.add", operate(f"{kind}.mul", x, y), z)

    def _received(self, values: Sequence[Passed], places: Sequence[Sequence[int]]) -> tuple[Passed, ...]:
        found: list[Passed] = []
        for value, its in zip(values, places, strict=True):
            facts = abi.promised_of(value, its[-1], self.target)
            words = [self.location(place, facts if place == its[-1] else None) for place in its]
            self.meanings[value.term] = resize(
                reduce(lambda low, high: concat(high, low), words), value.term.width
            )
            found += (Passed(word, register=place) for word, place in zip(words, its, strict=True))
        return tuple(found)

    def _sent(self, values: Sequence[Passed], fixed: int | None = None) -> tuple[Passed, ...]:
        return tuple(
            Passed(word, register=place)
            for value, places in zip(values, abi.locations(values, self.target, fixed)[0], strict=True)
            for word, place in zip(abi.contents_of(value, places[0], self.target), places, strict=True)
        )

    def _block(self, block: Block) -> Block:
        effects, self._entering, end = self._entering, [], block.terminator
        for effect in block.effects:
            if isinstance(effect, Call):
                effects += self._calls[id(effect)]
            else:
                effects += self._intrinsic(effect) if isinstance(effect, Intrinsic) else [effect]
        if isinstance(end, Return):
            if self._in_memory:
                layout = abi.result_layout(self.function, self.target)
                effects += (
                    Store(*each)
                    for each in self._members(self._answer, end.values, layout.offsets, layout.align)
                )
            end = Return(() if self._in_memory else self._sent(end.values))
        return Block(block.parameters, tuple(effects), end)

    def _members(
        self, start: Term, values: Sequence[Passed], offsets: Sequence[int], align: int
    ) -> Iterator[tuple[Term, Term, int, int]]:
        align = min(align, 2 * self.target.word_bytes)
        for value, offset in zip(values, offsets, strict=True):
            yield start + offset, value.term, -(-value.term.width // 8), min(align, offset & -offset or align)

    def _temporary(self, size: int, align: int, call: int) -> Term:
        self.slots.append(Slot(size, max(align, self.target.word_bytes), call=call))
        return slot(len(self.slots) - 1, self.xlen)

    def _call(self, call: Call) -> Iterator[Effect]:
        arguments, number, pair = list(call.arguments), len(self.slots) + 1, 2 * self.target.word_bytes
        for index, each in enumerate(arguments):
            if each.byval_size:
                arguments[index] = Passed(copy := self._temporary(each.byval_size, each.byval_align, number))
                operands = copy, each.term, copy.like(each.byval_size)
                yield Intrinsic("memcpy", (), operands, (each.byval_align,) * 2)
            elif abi.is_indirect(each, self.target):
                words = abi.word_count(each.term.width, self.target)
                value = resize(each.term, words * self.xlen, each.extension) if each.extension else each.term
                size = -(-value.width // 8)
                arguments[index] = Passed(copy := self._temporary(size + -size % pair, pair, number))
                yield Store(copy, value, size, pair)
        results, fixed, loads = call.results, call.fixed, []
        if abi.returns_in_memory(results, self.target):
            layout = call.result_layout or abi.integer_layout(results[0].term.width, self.target)
            arguments.insert(
                0, Passed(answer := self._temporary(layout.size, min(layout.align, pair), number))
            )
            members = self._members(answer, results, layout.offsets, layout.align)
            loads = [Load(term, address, size, align) for address, term, size, align in members]
            results, fixed = (), None if fixed is None else fixed + 1
        received = self._received(results, abi.locations(results, self.target)[0])
        tail = call.tail if number > len(self.slots) else ""
        yield Call(received, call.callee, self._sent(arguments, fixed), tail=tail)
        yield from loads

    def _intrinsic(self, effect: Intrinsic) -> Iterator[Effect]:
        word = self.target.word_bytes
        if effect.name == "varargs":
            offset = (self.signature.named_words - abi.argument_registers(self.target)) * word
            self.meanings[effect.results[0]] = slot(INCOMING, self.xlen) + offset
        elif effect.name == "alignpair":
            self.meanings[effect.results[0]] = abi.pair_at(self.current(effect.operands[0]), self.target)
        elif effect.name == "returnaddress":
            self.meanings[effect.results[0]] = self.parameter(RA)
        else:
            yield from self.intrinsic(effect)


class _CheckpointLocator(_Locator):
    """For a function whose types the compiler has made legal."""

    def __init__(self, function: Function, signature: Signature, known: Mapping[Term, Facts]) -> None:
        super().__init__(function, signature, known)
        self.parameters = at(self._received(function.parameters))
        self._accesses: list[Effect] = []  # Of the latest routine.
        self.scratch: set[int] = set()

    def take(self, address: Term, width: int) -> Term:
        self._count += 1
        self._accesses.append(Load(value := var(f"operand {self._count}", width), address, width // 8, 1))
        self.scratch.update([address.value] * (address.op == "slot"))
        return value

    def give(self, address: Term, value: Term) -> None:
        self._accesses.append(Store(address, value, value.width // 8, 1))
        self.scratch.update([address.value] * (address.op == "slot"))

    def _received(self, values: Sequence[Passed]) -> tuple[Passed, ...]:
        found = []
        for each in values:
            assert each.register is not None
            if each.register >= F0:
                whole = self.in_float_register(each.term, each.floating, each.register)
                each = Passed(whole, register=each.register)
            found.append(each)
        return tuple(found)

    def _sent(self, values: Sequence[Passed]) -> tuple[Passed, ...]:
        return tuple(
            replace(each, term=abi.boxed(resize(each.term, each.floating), self.target))
            if each.floating
            else each
            for each in values
        )

    def _block(self, block: Block) -> Block:
        effects, on_stack, word = list[Effect](), list[Passed](), self.target.word_bytes
        for effect in block.effects:
            base, offset = (
                split_sum(normalized(effect.address)) if isinstance(effect, Load | Store) else (None, 0)
            )
            area = base.value if base and base.op == "slot" else 0
            if isinstance(effect, Store) and area == OUTGOING and not offset % word:
                on_stack.append(
                    Passed(resize(effect.value, 8 * effect.size), register=abi.STACK + offset // word)
                )
            elif (
                isinstance(effect, Load)
                and area == INCOMING
                and 0 <= offset < self.signature.stack_words * word
            ):
                whole = self.parameter(abi.STACK + offset // word)
                part = resize(
                    Term("lshr", self.xlen, (whole, whole.like(offset % word * 8))), 8 * effect.size
                )
                self.meanings[effect.result] = resize(
                    part, effect.result.width, "sext" if effect.signed else "zext"
                )
            elif isinstance(effect, Call):
                arguments, on_stack = (*self._sent(effect.arguments), *on_stack), []
                effects += self._call(replace(effect, arguments=arguments))
            elif isinstance(effect, Intrinsic) and effect.name in ARITY:  # Pinned, in constant-time code.
                operands = tuple(map(self.current, effect.operands))
                self.meanings[effect.results[0]] = Term(effect.name, self.xlen, operands)
                effects.append(Intrinsic(TIMED, (), operands))
            else:
                effects += self.intrinsic(effect) if isinstance(effect, Intrinsic) else [effect]
        end = block.terminator
        return Block(
            block.parameters,
            tuple(effects),
            Return(self._sent(end.values)) if isinstance(end, Return) else end,
        )

    def _call(self, call: Call) -> Iterator[Effect]:
        name = call.callee.name if call.callee.op == "symbol" else ""
        arguments = {place: self.current(term) for place, term in at(call.arguments).items()}
        if name == TLS_ROUTINE and name not in self.signature.not_routines and call.results:
            self.meanings[call.results[0].term] = arguments[A0]  # The symbol, which stands for both.
            return
        results = (
            None
            if name in self.signature.not_routines
            else routine_results(name, arguments.get, self.target, self)
        )
        accesses, self._accesses = self._accesses, []
        if results is None or not results.keys() >= at(call.results).keys():
            yield replace(call, results=self._received(call.results))
            return
        yield from accesses
        for each in call.results:
            whole = results[each.register or 0]
            self.meanings[each.term] = resize(
                resize(whole, each.floating or whole.width), each.term.width, "sext"
            )


def locate_source(
    function: Function, signature: Signature, fuses: Container[str], known: Mapping[Term, Facts] | None = None
) -> Located:
    """`fuses` has the operators, such as f32.fma, that the target has an instruction for."""
    return _SourceLocator(function, signature, fuses, known or {}).run()


def locate_checkpoint(function: Function, signature: Signature, known: Mapping[Term, Facts]) -> Located:
    located = (locator := _CheckpointLocator(function, signature, known)).run()
    if not locator.scratch:
        return located
    function = promoted(located.function, locator.scratch)
    used = {term.value for term in all_terms(function) if term.op == "slot"}
    return Located(function, located.known, bool(used), frozenset(locator.scratch - used))


def with_variadic_saves(located: Located, signature: Signature) -> Located:
    """The unnamed argument registers are stored just below the stack arguments, where `va_arg` finds them."""
    function, target = located.function, signature.target
    parameters, count, word = at(function.parameters), abi.argument_registers(target), target.word_bytes
    saves = []
    for index in range(signature.named_words, count):
        value = parameters.setdefault(A0 + index, var(f"unnamed {index}", target.xlen))
        saves.append(Store(slot(INCOMING, target.xlen) + (index - count) * word, value, word, word))
    entry = function.blocks[function.entry]
    blocks = function.blocks | {function.entry: replace(entry, effects=(*saves, *entry.effects))}
    passed = tuple(Passed(term, register=place) for place, term in parameters.items())
    return replace(located, function=replace(function, parameters=passed, blocks=blocks))
