"""The cheapest ways to put a constant in a register: from nothing, or from other constants.

Nothing here is trusted to know what an instruction does. The search guesses operands, and a guess
stands only if the meaning in the instruction's table row gives the wanted value.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import product, repeat
from typing import NamedTuple

from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.table import all_instructions
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.operators import PRIMITIVES, to_primitives
from rvopt.rewrite.term import Term, const, mask, postorder, signed, var

WAYS = 3  # Offered for each constant.
DENSE = 5  # A value that plainly takes more instructions is searched less: it is mostly loaded from a pool.
SOURCES = 48  # Constants and intermediates that one call of `derive` combines.


def build(value: int, costs: Costs) -> list[Term]:
    """Machine terms for an unsigned value, the cheapest first."""
    return [way.term for way in _builder(costs).ways(value)]


def price(value: int, costs: Costs) -> int:
    """The cost of the cheapest way to build a value."""
    return _builder(costs).ways(value & mask(costs.target.xlen))[0].cost


def derive(values: Iterable[int], costs: Costs) -> dict[int, list[Term]]:
    """Ways to make some of the values from the others that cost less than building them.

    A constant other than zero in the place of a register stands for that other value.
    """
    return _builder(costs).derive(tuple(sorted(set(values) - {0})))


def provides(name: str, costs: Costs) -> bool:
    """Whether the target has a standard instruction, or a user's that does the same."""
    return _builder(costs).has(name)


def setting(costs: Costs) -> Hashable:
    """Everything that costs depend on, as the key of a cache."""
    return costs.target, costs.options.objective, costs.options.latencies


class _Way(NamedTuple):
    cost: int
    value: int
    term: Term
    steps: frozenset[tuple[Term, int]]  # Each instruction with its cost, so that a shared one counts once.


class _Row:
    """An instruction, evaluated on many operands at once."""

    def __init__(self, instruction: Instruction) -> None:
        self.name, self.field, self.xlen = instruction.name, instruction.immediate, instruction.xlen
        self.instruction = instruction
        self.registers = len(instruction.operands) - (self.field is not None)
        self._inputs = [var(name, self.xlen) for name in instruction.operands]

    @cached_property
    def _terms(self) -> list[Term]:
        return postorder([to_primitives(self.instruction.meaning(*self._inputs))])

    @cached_property
    def _program(self) -> Program:
        return Program(self._terms[-1:], self._inputs)

    def once(self, *operands: int) -> int:
        return self._program(*operands)[0]

    def __call__(self, *columns: Sequence[int]) -> Sequence[int]:
        known = dict(zip(self._inputs, columns, strict=True))
        for term in self._terms:
            if term.is_const:
                known[term] = [term.value] * len(columns[0])
            elif term.args:
                results = map(
                    PRIMITIVES[term.op], repeat(term.args[-1].width), *[known[a] for a in term.args]
                )
                known[term] = list(map(mask(term.width).__and__, results))
        return known[self._terms[-1]]


_builders: dict[Hashable, _ConstantBuilder] = {}


def _builder(costs: Costs) -> _ConstantBuilder:
    key = setting(costs)
    builder = _builders.get(key)
    if builder is None:
        builder = _builders[key] = _ConstantBuilder(costs)
    return builder


def _low_zeros(value: int) -> int:
    return (value & -value).bit_length() - 1


def _fits_32_bits(value: int, ones: int) -> bool:
    """Whether the bits under the register's mask are a sign-extended 32-bit number."""
    return value + (1 << 31) & ones < 1 << 32


@cache
def _inverse(factor: int, xlen: int) -> int:
    return pow(factor, -1, 1 << xlen)


@lru_cache(maxsize=1 << 12)
def _folded_from(value: int, xlen: int) -> list[tuple[int, str, int, int]]:
    """32-bit numbers that give the value with a shift of themselves: each with operator, shift and order."""
    ones, found = mask(xlen), []
    for shift in range(1, xlen):
        unfolded, reach = value, shift
        while reach < xlen:
            unfolded, reach = (unfolded ^ unfolded << reach) & ones, 2 * reach
        added = value * _inverse(1 + (1 << shift), xlen)
        taken = value * _inverse(1 - (1 << shift), xlen)
        for source, name, order in (
            (added, "add", 1),
            (taken, "sub", 1),
            (unfolded, "xor", 1),
            (-taken, "sub", -1),
        ):
            if _fits_32_bits(source, ones):
                found.append((source, name, shift, order))
    return found


class _ConstantBuilder:
    def __init__(self, costs: Costs) -> None:
        self.costs, self.xlen, self.ones = costs, costs.target.xlen, mask(costs.target.xlen)
        self.rows = {name: _Row(row) for name, row in costs.available.items()}
        self.stand_ins = self._stand_ins()
        self.least = costs.of("addi", 1, from_zero=True)
        self.zero = self.given(0)
        self.ways, self.best, self.derive = cache(self._ways), cache(self._best), cache(self._derive)
        self.one_step, self.two_steps = cache(self._one_step), cache(self._two_steps)
        self.op = lru_cache(maxsize=1 << 12)(self._op)

    def _stand_ins(self) -> dict[str, tuple[_Row, int]]:
        """Users' rows that behave like standard ones which the target lacks, with their operand order."""
        found = {}
        samples = [[pow(base, 99 + n, 1 << self.xlen) for n in range(8)] for base in (3, 7)]
        custom = [row for row in self.rows.values() if row.instruction.custom and row.registers]
        for name, instruction in all_instructions(self.xlen).items() if custom else ():
            if name in self.rows or instruction.kind != "compute":
                continue
            standard = _Row(instruction)
            columns = [samples[0], range(1, 32, 4) if standard.field else samples[1]][
                : len(instruction.operands)
            ]
            for row, order in product(custom, (1,) if standard.field else (1, -1)):
                alike = row.instruction.operands == instruction.operands
                if alike and row(*columns[::order]) == standard(*columns):
                    found[name] = row, order
        return found

    def has(self, name: str) -> bool:
        return name in self.rows or name in self.stand_ins

    def given(self, value: int) -> _Way:
        return _Way(0, value, const(value, self.xlen), frozenset())

    def _op(self, name: str, *operands: _Way | int | None) -> _Way | None:
        """The instruction applied to registers and an immediate, if the target can do that."""
        if not self.has(name):
            return None
        row, order = self.stand_ins.get(name) or (self.rows[name], 1)
        ways = []
        for operand in operands[::order]:
            if isinstance(operand, int) and row.field and row.field.holds(operand):
                ways.append(self.given(operand & self.ones))
            elif isinstance(operand, _Way):
                ways.append(operand)
            else:
                return None
        term = Term(f"rv.{row.name}", self.xlen, tuple(way.term for way in ways))
        steps = frozenset([(term, self.costs.of_term(term))]).union(*[way.steps for way in ways])
        return _Way(sum(cost for _, cost in steps), row.once(*[way.value for way in ways]), term, steps)

    def _ways(self, value: int) -> list[_Way]:
        if not value:
            return [self.zero]
        found = self._search(value, 2 if len(self.best(value, 0).steps) <= DENSE else 1)
        return [way for way in found[:WAYS] if way.cost < found[0].cost + self.least // 2]

    def _best(self, value: int, depth: int) -> _Way:
        return self._search(value, depth)[0] if value else self.zero

    def _search(self, value: int, depth: int) -> list[_Way]:
        """The plain way, and others whose last `depth` steps are chosen freely."""
        found = {way.term: way for way in self._plain(value, max(0, depth - 1)) if way and way.value == value}
        bound = min(way.cost for way in found.values())
        if depth and bound >= 2 * self.least + self.least // 2:
            for source, finish in self._last_steps(value):
                start = self.best(source & self.ones, depth - 1)
                way = finish(start) if start.cost + self.least <= bound + self.least // 4 else None
                if way and way.value == value:
                    found[way.term], bound = way, min(bound, way.cost)
        return sorted(found.values(), key=lambda way: (way.cost, len(way.steps)))

    def _plain(self, value: int, depth: int) -> Iterator[_Way | None]:
        """Twelve bits at a time. This alone reaches every value."""
        number, low, op = signed(value, self.xlen), signed(value, 12), self.op
        if number == low:
            yield op("addi", self.zero, low)
            return
        if value.bit_count() == 1:
            yield op("bseti", self.zero, _low_zeros(value))
        if number == signed(value, 32):
            upper = op("lui", value - low >> 12 & mask(20))
            yield (
                op("addi" if upper and upper.value + low & self.ones == value else "addiw", upper, low)
                if low
                else upper
            )
        elif low:
            yield op("addi", self.best(value - low & self.ones, depth), low)
        else:
            for shift in (_low_zeros(value), _low_zeros(value) - 12):
                if shift == _low_zeros(value) or number >> shift == signed(number >> shift, 32):
                    yield op("slli", self.best(number >> shift & self.ones, depth), shift)

    def _last_steps(self, value: int) -> Iterator[tuple[int, Callable[[_Way], _Way | None]]]:
        """Guesses at a simpler value and at how to finish from it."""
        xlen, ones, op, zero = self.xlen, self.ones, self.op, self.zero
        number, low = signed(value, xlen), signed(value, 12)

        def immediate(name: str, source: int, operand: int) -> tuple[int, Callable[[_Way], _Way | None]]:
            return source, lambda x: op(name, x, operand)

        trailing, leading = _low_zeros(value), xlen - value.bit_length()
        for shift in (trailing, trailing - 12):
            if shift > 0:
                yield immediate("slli", number >> shift, shift)
                yield immediate("slli", value >> shift | ~(ones >> shift) * (number > 0), shift)
                if value >> shift >> 31 == 1 and self.has("slli.uw"):
                    yield immediate("slli.uw", signed(value >> shift, 32), shift)
        if leading:
            yield immediate("srli", value << leading | mask(leading), leading)
            yield immediate("srli", value << leading, leading)
        if value >> 31 == 1 and self.has("add.uw"):
            yield signed(value, 32), lambda x: op("add.uw", x, zero)
        if low:
            yield immediate("addi", value - low, low)
            yield immediate("xori", value ^ low, low)
            # To a run of ones, or to the half-way point that one more addition rounds from.
            for source in (value | 0xFFF, (value & ~0xFFF) - 1, value & ~0xFFF | 0x800):
                if 0 < abs(value - source) < 2048:
                    yield immediate("addi", source, value - source)
        if xlen == 32:
            return
        if self.has("rori"):
            for shift in range(1, xlen):
                source = value << shift | value >> xlen - shift
                if _fits_32_bits(source, ones) and (
                    source & 1 or _low_zeros(source) == 12 or source + 2048 & ones < 4096
                ):
                    yield immediate("rori", source, shift)
        if self.has("bseti"):
            for name, rest in (("bseti", value & mask(31)), ("bclri", value | ones ^ mask(31))):
                if 0 < (value ^ rest).bit_count() <= 4 or (name == "bseti" and value.bit_count() <= 4):
                    bit = (value ^ rest or value).bit_length() - 1
                    yield rest, self._flipping(name, value ^ rest)
                    yield immediate(name, value ^ 1 << bit, bit)
        for shift in (1, 2, 3):
            source = value * _inverse((1 << shift) + 1, xlen) & ones
            if self.has(f"sh{shift}add") and (
                number % ((1 << shift) + 1) == 0 or _fits_32_bits(source, ones)
            ):
                yield source, self._with_itself(f"sh{shift}add", 0)
        for source, name, shift, order in _folded_from(value, xlen):
            yield source, self._with_itself(name, shift, order)
        half = signed(value, 32)
        if not _fits_32_bits(value, ones) and half:
            packed = self.best(signed(value >> 32, 32) & ones, 0)
            yield half, lambda x: op("pack", x, packed)
            yield half, lambda x: op("add", x, self.best(value - half & ones, 1))
            if half < 0 and self.has("add.uw"):
                yield half, lambda x: op("add.uw", x, op("slli", packed, 32))

    def _with_itself(self, name: str, shift: int, order: int = 1) -> Callable[[_Way], _Way | None]:
        return lambda x: self.op(name, *(x, self.op("slli", x, shift) if shift else x)[::order])

    def _flipping(self, name: str, bits: int) -> Callable[[_Way], _Way | None]:
        def finish(start: _Way) -> _Way | None:
            way: _Way | None = start
            for bit in range(self.xlen):
                way = self.op(name, way, bit) if bits >> bit & 1 else way
            return way

        return finish

    def _quick(self, registers: int) -> list[_Row]:
        return [
            row
            for row in self.rows.values()
            if row.registers == registers and self.costs.latency(row.name) <= self.costs.latency("add")
        ]

    def _one_step(self, source: int) -> dict[int, tuple[str, int | None]]:
        """What one instruction makes of a value and a shift count, or of the value alone."""
        reached: dict[int, tuple[str, int | None]] = {}
        for row in sorted(self._quick(1), key=lambda row: -self.costs.of(row.name, 1)):
            if not row.field:
                reached[row.once(source)] = row.name, None
            elif row.field.bits <= 6:
                counts = range(1 << row.field.bits - row.field.signed)
                reached.update(
                    zip(row([source] * len(counts), counts), zip(repeat(row.name), counts), strict=True)
                )
        return reached

    def _two_steps(self, source: int) -> dict[int, tuple[str, int, int]]:
        """What bitwise logic makes of a value and one step from it. Sums are found by subtracting."""
        steps = list(self.one_step(source))
        reached: dict[int, tuple[str, int, int]] = {}
        for name in ("andn", "orn", "xnor", "and", "or"):
            for order in (1, -1) if name in ("andn", "orn") else (1,):
                if name in self.rows:
                    results = self.rows[name](*([source] * len(steps), steps)[::order])
                    reached.update(zip(results, zip(repeat(name), steps, repeat(order)), strict=True))
        return reached

    def _step(self, source: _Way, value: int) -> _Way | None:
        """The value from the source in one instruction."""
        name, count = self.one_step(source.value).get(value, ("", None))
        tries = [self.op(name, source) if count is None else self.op(name, source, count)]
        difference, changed = signed(value - source.value, self.xlen), signed(value ^ source.value, self.xlen)
        for name, operand in (("addi", difference), ("xori", changed), ("addiw", signed(difference, 32))):
            if -2048 <= operand < 2048:
                tries.append(self.op(name, source, operand))
        for name, operand in (("andi", signed(value | ~0x7FF, 12)), ("ori", signed(value | 0x800, 12))):
            if (source.value & operand if name == "andi" else source.value | operand) & self.ones == value:
                tries.append(self.op(name, source, operand))
        return min(
            (way for way in tries if way and way.value == value), key=lambda way: way.cost, default=None
        )

    def _derive(self, values: tuple[int, ...]) -> dict[int, list[Term]]:
        wanted = {value: cost for value in values if (cost := self.ways(value)[0].cost) > self.least + 1}
        if not wanted or len(values) < 2:
            return {}
        # Each source, with the value that it is or is part of. Those that are dear to build come first.
        sources = {value: (self.given(value), value) for value in [*wanted, *values]}
        for value in wanted:
            for part in self._parts(self.ways(value)[0].term):
                sources.setdefault(part.value, (part, value))
        chosen = list(sources.values())[:SOURCES]
        found: dict[int, dict[Term, int]] = {value: {} for value in wanted}

        def offer(way: _Way | None, *owners: int) -> None:
            if way and way.value not in owners and way.cost < wanted.get(way.value, 0):
                # A way that needs one other constant pays off more often than one that needs two.
                found[way.value][way.term] = 2 * way.cost + (len(set(owners)) > 1)

        pairs = list(product([*chosen, (self.zero, 0)], repeat=2))
        columns = [[pair[side][0].value for pair in pairs] for side in (0, 1)]
        for row in self._quick(2):
            for result, ((x, first), (y, second)) in zip(row(*columns), pairs, strict=True):
                if result in wanted and result not in (x.value, y.value):
                    offer(self.op(row.name, x, y), first or second, second or first)
        for (value, cost), (source, owner) in product(wanted.items(), chosen):
            if owner != value:
                offer(self._step(source, value), owner)
                if cost > 2 * self.least + 2 and self.xlen > 32:
                    for way, other in self._in_two(source, value, chosen[:12]):
                        offer(way if way and way.value == value else None, owner, other or owner)
        return {
            value: sorted(ways, key=ways.__getitem__)[: 2 * WAYS] for value, ways in found.items() if ways
        }

    def _in_two(
        self, source: _Way, value: int, others: list[tuple[_Way, int]]
    ) -> Iterator[tuple[_Way | None, int]]:
        """One step from the source, then an operation with itself, another constant or an immediate."""
        reached, op, ones = self.one_step(source.value), self.op, self.ones
        if value in self.two_steps(source.value):
            name, middle, order = self.two_steps(source.value)[value]
            yield op(name, *(source, self._step(source, middle))[::order]), 0
        for other, owner in [(source, 0), *others]:
            y = other.value
            for name, middle, order in (
                ("add", value - y, 1), ("xor", value ^ y, 1), ("sub", value + y, 1), ("sub", y - value, -1),
            ):  # fmt: skip
                if middle & ones in reached and middle & ones != value:
                    yield op(name, *(self._step(source, middle & ones), other)[::order]), owner
        for middle in reached:
            if (value - middle + 2048 & ones < 4096 or middle ^ value == ones) and middle != value:
                first = self._step(source, middle)
                yield first and self._step(first, value), 0
                break

    def _parts(self, term: Term) -> list[_Way]:
        """The values on the way to a constant, as ways that cost nothing more."""
        parts: dict[Term, _Way] = {}
        for each in postorder([term]):
            operands = [parts[arg].value for arg in each.args]
            value = self.rows[each.op[3:]].once(*operands) if operands else each.value
            parts[each] = _Way(0, value, each, frozenset())
        return [way for each, way in parts.items() if each.args and each is not term]
