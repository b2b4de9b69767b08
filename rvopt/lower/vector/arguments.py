"""Vector arguments and results, placed as LLVM places them. Clang passes C's as integers or pointers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rvopt.ir.builder import BlockBuilder, expand_effects
from rvopt.ir.effects import Call, Effect, Load, Passed, ResultLayout, Store
from rvopt.ir.function import Block, Function, Return, map_operands
from rvopt.isel.riscv.vector.unit import LARGEST_GROUP, Unit, power_of_two
from rvopt.lower.indirect_arguments import word_count
from rvopt.midend.addresses import alignment_at, displaced
from rvopt.midend.context import Context
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.lanes import bit_count, lane, vector_of
from rvopt.rewrite.term import Term, const, resize, transform

_FIRST, _END = 8, 24  # The registers that hold arguments, but for the first mask's v0.
_LEAST_VLEN = 64


@dataclass(frozen=True)
class InVector(Passed):
    register: int = 0


def pass_vectors(function: Function, context: Context) -> Function:
    """Afterwards, each vector in a signature is an `InVector`."""
    return _Passing(context).run(function)


def _cast(term: Term, width: int, lanes: int = 0) -> Term:
    return (
        term if (term.width, term.lanes) == (width, lanes) else Term("bitcast", width, (term,), lanes=lanes)
    )


class _Side:
    """One side of a call: turns values into the ABI's parts, for sending them or for receiving them."""

    def __init__(self, context: Context, received: dict[Term, Term] | None = None) -> None:
        self.context, self.unit, self.received = context, Unit.of(context.target), received
        self.effects: list[Effect] = []  # They go before a sending, and after a receiving.
        self.uses_memory = False
        self.taken: set[int] = set()

    def _in_registers(self, term: Term) -> bool:
        unit = self.unit
        if not term.lanes or unit.vlen < _LEAST_VLEN or term.width > unit.elen:
            return False
        is_regular = unit.fits(term.width, term.lanes) or term.lanes == power_of_two(term.lanes)
        if not unit.has_lanes_of(term.width) or not is_regular:
            raise UnsupportedError(
                f"no convention passes <{term.lanes} x i{term.width}> by value: use a pointer"
            )
        return True

    def _groups(self, term: Term) -> list[Term]:
        most = LARGEST_GROUP * self.unit.vlen // max(term.width, 8)
        if term.lanes <= most:
            return [term]
        if self.received is None:
            starts = range(0, term.lanes, most)
            return [vector_of([lane(term, start + at) for at in range(most)]) for start in starts]
        parts = [self.context.variable(term.width, term.name, most) for _ in range(term.lanes // most)]
        self.received[term] = vector_of([lane(part, at) for part in parts for at in range(most)])
        return parts

    def _place(self, part: Term) -> InVector | None:
        size = self.unit.registers(part)
        for start in [0] * (part.width == 1) + list(range(_FIRST, _END, size)):
            if self.taken.isdisjoint(range(start, start + size)):
                self.taken.update(range(start, start + size))
                return InVector(part, register=start)
        return None

    def _as_integer(self, term: Term, lane_width: int) -> Term:
        if self.received is None:
            return _cast(resize(term, lane_width), lane_width * term.lanes)
        whole = self.context.variable(lane_width * term.lanes, term.name)
        self.received[term] = resize(_cast(whole, lane_width, term.lanes), term.width)
        return whole

    def _in_words(self, value: Passed) -> Passed:
        term, xlen = value.term, self.context.xlen
        return Passed(self._as_integer(term, term.width + -term.width % xlen)) if term.lanes else value

    def _in_a_row(self, terms: Sequence[Term]) -> ResultLayout:
        offsets, end = [], 0
        for term in terms:
            size = power_of_two(-(-bit_count(term) // 8))
            offsets.append(end + -end % size)
            end = offsets[-1] + size
        return ResultLayout(
            tuple(offsets), end, max(power_of_two(-(-bit_count(term) // 8)) for term in terms)
        )

    def _in_memory(self, terms: Sequence[Term], layout: ResultLayout | None, is_callers: bool) -> Passed:
        """Without a layout, the terms are vectors that follow one another."""
        layout, word = layout or self._in_a_row(terms), self.context.word_bytes
        most = min(layout.align, 2 * word)
        base = (
            self.context.slot(layout.size, max(most, word))
            if is_callers
            else self.context.variable(name="place")
        )
        for term, offset in zip(terms, layout.offsets, strict=True):
            size, align = -(-bit_count(term) // 8), alignment_at(most, offset)
            value = self._as_integer(term, term.width) if term.lanes and term.width % 8 else term
            address = displaced(base, offset)
            is_sent = self.received is None
            self.effects.append(
                Store(address, value, size, align) if is_sent else Load(value, address, size, align)
            )
        self.uses_memory = True
        return Passed(base)

    def arguments(self, values: Sequence[Passed], before: Sequence[Passed]) -> tuple[Passed, ...]:
        placed = list(before)
        for value in values:
            if not self._in_registers(value.term):
                placed.append(self._in_words(value))
                continue
            places = [(part, self._place(part)) for part in self._groups(value.term)]
            placed += [place for _, place in places if place]
            if rest := [part for part, place in places if not place]:
                # One pointer reaches them all, but each takes a register.
                placed.append(self._in_memory(rest, None, is_callers=self.received is None))
                placed += [Passed(self._unused()) for _ in rest[1:]]
                words = sum(self._words(each.term) for each in placed)
                if words > self.context.conventions["c"].registers:
                    raise UnsupportedError("a vector argument would go on the stack: use a pointer")
        return tuple(placed)

    def _words(self, term: Term) -> int:
        count = word_count(term, self.context.xlen)
        return count if count <= 2 else 1

    def _unused(self) -> Term:
        return const(0, self.context.xlen) if self.received is None else self.context.variable(name="unused")

    def fit_registers(self, terms: Sequence[Term]) -> bool:
        """Whether these results need no memory."""
        trial, xlen = _Side(self.context), self.context.xlen
        parts = [part for term in terms if self._in_registers(term) for part in trial._groups(term)]
        words = (-(-term.width // xlen) * (term.lanes or 1) for term in terms if not self._in_registers(term))
        return all(map(trial._place, parts)) and sum(words) <= 2

    def results(
        self, values: Sequence[Passed], layout: ResultLayout | None
    ) -> tuple[tuple[Passed, ...], tuple[Passed, ...]]:
        """The results, and the hidden first argument through which they go instead."""
        terms = [value.term for value in values]
        if not any(term.lanes for term in terms) or self.fit_registers(terms):
            return self.arguments(values, ()), ()
        return (), (self._in_memory(terms, layout, is_callers=self.received is not None),)


class _Passing:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.received: dict[Term, Term] = {}

    def run(self, function: Function) -> Function:
        function = expand_effects(function, self._call)
        blocks = dict(function.blocks)
        hidden: tuple[Passed, ...] = ()
        if any(function.result_lanes):
            pairs = zip(function.result_widths, function.result_lanes, strict=True)
            if not _Side(self.context).fit_registers([const(0, bits // (n or 1), n) for bits, n in pairs]):
                hidden = (Passed(self.context.variable(name="result")),)
            function = replace(function, result_widths=(), result_lanes=())
        for label, block in blocks.items():
            if isinstance(block.terminator, Return):
                side = _Side(self.context)
                values, pointers = side.results(block.terminator.values, function.result_layout)
                self.received.update(
                    (own.term, each.term) for own, each in zip(pointers, hidden, strict=True)
                )
                blocks[label] = Block(block.parameters, (*block.effects, *side.effects), Return(values))
        side = _Side(self.context, self.received)
        parameters = side.arguments(function.parameters, hidden)
        entry = blocks[function.entry]
        blocks[function.entry] = replace(entry, effects=(*side.effects, *entry.effects))
        function = replace(function, parameters=parameters, blocks=blocks)
        done: dict[Term, Term] = {}

        def defined(term: Term) -> Term:
            return transform(self.received[term], defined, done) if term in self.received else term

        return map_operands(function, lambda term: transform(term, defined, done))

    def _call(self, call: Effect, builder: BlockBuilder) -> None:
        if not isinstance(call, Call) or not any(
            each.term.lanes for each in (*call.arguments, *call.results)
        ):
            builder.add(call)
            return
        if call.fixed is not None and any(each.term.lanes for each in call.arguments[call.fixed :]):
            raise UnsupportedError("a vector cannot be a variadic argument: use a pointer")
        sending, receiving = _Side(self.context), _Side(self.context, self.received)
        results, hidden = receiving.results(call.results, call.result_layout)
        arguments = sending.arguments(call.arguments, hidden)
        fixed = None if call.fixed is None else call.fixed + len(arguments) - len(call.arguments)
        uses_memory = sending.uses_memory or receiving.uses_memory
        if uses_memory and call.tail == "must":
            raise UnsupportedError("a musttail call cannot pass or return values through memory")
        made = replace(
            call, results=results, arguments=arguments, fixed=fixed, tail="" if uses_memory else call.tail
        )
        builder.add(*sending.effects, made, *receiving.effects)
