"""The symbolic run of a loop-free function's IR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rvopt.frontend.llvm.notes import NOTES
from rvopt.frontend.llvm.poison import is_unspecified
from rvopt.ir.cfg import successors
from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Passed, Store
from rvopt.ir.function import Branch, Edge, Jump, Return, Switch, Terminator
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.operators import to_primitives
from rvopt.rewrite.term import Term, compare, const, postorder, resize, transform, var
from rvopt.validate import abi
from rvopt.validate.guards import (
    FALSE,
    TRUE,
    Guard,
    all_of,
    any_of,
    beyond,
    implies,
    merge,
    negated,
    truth,
)
from rvopt.validate.image import SECTION, Runs
from rvopt.validate.machine import Machine, normalized
from rvopt.validate.memory import Access, Addresses, Memory, Place, same_or_apart
from rvopt.validate.proof import UnprovedError
from rvopt.validate.runs import SymbolicRun, acyclic_order, is_aligned, lies_inside
from rvopt.validate.subject import BULK, Subject, is_based, symbol_under
from rvopt.validate.unspecified import free_bits, is_zero

_NULL_PAGE = 4096


class SourceRun(SymbolicRun):
    def __init__(self, subject: Subject, machine: Machine, entry: abi.Entry, addresses: Addresses) -> None:
        super().__init__(subject, machine, entry, addresses)
        function = subject.source
        self.assumptions: list[Term] = []  # Where one fails, the source is undefined.
        self.plausible: list[Term] = []  # Where one fails, a difference might not be the code's fault.
        self.alignments: list[Term] = []  # More assumptions, which only the code's alignment needs.
        self._aligned: list[tuple[Access, int]] = []
        self._free: dict[Term, Term] = {}  # The unspecified bits of each of the source's terms.
        self._free_bytes: dict[Memory, Memory] = {}
        for start, align in entry.aligns.items():
            self._promise_alignment(start, start, align, ())
        self._values = {
            each.term: value for each, value in zip(function.parameters, entry.arguments, strict=True)
        }
        self._primitive: dict[Term, Term] = {}
        self._slots = [var(f"slot {index}", machine.xlen) for index in range(len(function.slots))]
        self._sizes |= {start: slot.size for start, slot in zip(self._slots, function.slots, strict=True)}
        self._arrivals: dict[int, list[tuple[Guard, Sequence[Term]]]] = {function.entry: [((), ())]}
        self._returns: list[tuple[Guard, Sequence[Term]]] = []
        self.returned: tuple[Passed, ...] | None = None
        order = acyclic_order(successors(function), "source")
        for label in order:
            for effect in function.blocks[label].effects:
                if isinstance(effect, Call):
                    raise UnprovedError("the source calls a function")
        for label in order:
            if label in self._arrivals:
                self._block(label)
        merged = merge(self._returns)[1] if self._returns else []
        self.results, self.free_results = merged[: len(merged) // 2], merged[len(merged) // 2 :]
        if self.returned is not None:
            pairs = zip(self.returned, self.results, strict=True)
            self.returned = tuple(replace(each, term=value) for each, value in pairs)

    def _term(self, term: Term) -> Term:
        return transform(to_primitives(term, self._primitive), self._leaf, self._values)

    def _leaf(self, term: Term) -> Term:
        if term.op == "symbol":
            return self.machine.address(term.name)
        if term.op == "var":
            return term.like(0) if is_unspecified(term) else var(f"undefined {term.name}", term.width)
        return self._slots[term.value] if term.op == "slot" else normalized(term)

    def _free_bits(self, term: Term) -> Term:
        for each in postorder([term], self._free):
            free = free_bits(each, [self._free[arg] for arg in each.args], self._term)
            self._free[each] = each.like(-1) if is_unspecified(each) else to_primitives(free)
        return self._free[term]

    def _with_free_bits(self, terms: Sequence[Term]) -> list[Term]:
        return [*map(self._term, terms), *map(self._free_bits, terms)]

    def free_bytes(self, access: Access, memory: Memory | None = None) -> Term:
        """The unspecified bits of what is at a place."""
        free = self._free_bytes.get(memory or self.shared)
        if free is None or all(is_zero(stored) for _, stored in free.stores):
            return const(0, 8 * access.size)
        return free.load(access)

    def _free_at(self, address: Term, size: int, guard: Guard) -> Term:
        return self.free_bytes(self._access(address, size, guard), self._memory(address, size, guard))

    def _set_free(self, address: Term, free: Term, guard: Guard) -> None:
        memory, access = (
            self._memory(address, free.width // 8, guard),
            self._access(address, free.width // 8, guard),
        )
        self._free_bytes.setdefault(memory, Memory(self.addresses, const(0, 8))).store(access, free)

    def _block(self, label: int) -> None:
        block = self.subject.source.blocks[label]
        guard, arguments = merge(self._arrivals[label])
        self._values.update(zip(block.parameters, arguments, strict=False))
        self._free.update(zip(block.parameters, arguments[len(block.parameters) :], strict=True))
        for effect in block.effects:
            if isinstance(effect, Intrinsic) and effect.name == "trap":
                self.traps = any_of([self.traps, all_of(guard)])
                return
            self._effect(effect, guard)
        self._terminator(block.terminator, guard)

    def _effect(self, effect: Effect, guard: Guard) -> None:
        if isinstance(effect, Call) or effect.volatile:
            raise UnprovedError("it has a volatile access")
        if isinstance(effect, Intrinsic):
            self._intrinsic(effect, guard)
            return
        address = self._term(effect.address)
        self._promise(address, effect.align, guard)
        self._promise_alignment(effect.address, address, effect.align, guard)
        if (name := symbol_under(effect.address)) in self.subject.data.sizes:
            inside = lies_inside(
                address, effect.size, self.machine.address(name), 0, self.subject.data.sizes[name]
            )
            self.assumptions.append(implies(guard, inside))
        if isinstance(effect, Store):
            self.store(address, fold(resize(self._term(effect.value), 8 * effect.size)), guard)
            self._set_free(address, fold(resize(self._free_bits(effect.value), 8 * effect.size)), guard)
        else:
            self._load(effect, address, guard)

    def _load(self, load: Load, address: Term, guard: Guard) -> None:
        value = self.load(address, load.size, guard)
        if load.result.width == 1:  # Only a store of one bit may have written it.
            self.assumptions.append(implies(guard, fold(compare("ult", value, 2))))
        self._values[load.result] = fold(resize(value, load.result.width, "sext" if load.signed else "zext"))
        if load.result.width == 8 * load.size:
            self._free[load.result] = self._free_at(address, load.size, guard)
        if self.subject.is_foreign and load.align > load.size:
            self.loads.append(self._access(address, load.align, guard))

    def _promise(self, address: Term, align: int, guard: Guard) -> None:
        if self.subject.is_foreign and not self._mentioned(address):
            self.plausible.append(implies(guard, compare("uge", address + _NULL_PAGE, 2 * _NULL_PAGE)))
            if align > 1:
                self.assumptions.append(implies(guard, compare("eq", address & align - 1, 0)))

    def _promise_alignment(self, written: Term, address: Term, align: int, guard: Guard) -> None:
        """Of a variable that the code places itself, the source can promise only an offset."""
        slots = [each for each in self._mentioned(address) if each.name.startswith("slot ")]
        if slots:
            if is_based(address, slots[0]):
                align = min(align, self.subject.source.slots[self._slots.index(slots[0])].align)
                self.alignments.append(implies(guard, is_aligned(address - slots[0], align)))
        elif any(name.startswith(SECTION) for name in self._symbols_under(address)):
            if name := symbol_under(written):
                align = min(align, self.subject.image.aligns.get(name, 1))
                self.alignments.append(
                    implies(guard, is_aligned(address - self.machine.address(name), align))
                )
        elif align > 1:
            self.alignments.append(implies(guard, is_aligned(address, align)))
            self._aligned.append((self._access(address, 1, guard), align))

    def promises_alignment(self, place: Place, size: int, guard: Guard) -> bool:
        """Whether that is plain to see."""
        return any(
            known.place.base is place.base
            and align >= size
            and not (place.offset - known.place.offset) % size
            and beyond(known.guard, guard) is TRUE
            for known, align in self._aligned
        )

    def _intrinsic(self, effect: Intrinsic, guard: Guard) -> None:
        operands = [self._term(operand) for operand in effect.operands]
        if effect.name in ("assume", "determined", "promised"):
            (self.assumptions if effect.name == "assume" else self.plausible).append(
                implies(guard, operands[0])
            )
        elif effect.name == "aligned":
            self._promise_alignment(effect.operands[0], operands[0], operands[1].value, guard)
            self.plausible.append(implies(guard, is_aligned(operands[0], operands[1].value)))
        elif effect.name in NOTES:
            return
        elif effect.name == "freeze":
            self._values[effect.results[0]] = operands[0]
        elif effect.name == "alignpair":
            self._values[effect.results[0]] = abi.pair_at(operands[0], self.subject.target)
        elif effect.name in BULK:
            self.bulk(effect.name, operands, guard)
            to, source, size = *operands[:2], operands[2].value
            free = [
                const(0, 8) if effect.name == "memset" else self._free_at(normalized(source + at), 1, guard)
                for at in range(size)
            ]
            for at, bits in enumerate(free):
                self._set_free(normalized(to + at), bits, guard)
            for written, address, align in zip(effect.operands, operands, effect.aligns, strict=False):
                self._promise_alignment(written, address, align if size else 1, guard)
            if effect.name == "memcpy" and size:
                self.assumptions.append(implies(guard, same_or_apart(to, source, size)))
                if not guard:
                    self.addresses.note_copy(operands[0], operands[1], size)
        else:
            raise UnprovedError(f"it uses {effect.name}")

    def _terminator(self, end: Terminator, guard: Guard) -> None:
        if isinstance(end, Return):
            self.returned = end.values
            self._returns.append((guard, self._with_free_bits([value.term for value in end.values])))
        elif isinstance(end, Jump):
            self._take(end.edge, guard)
        elif isinstance(end, Branch):
            bit = truth(self._term(end.condition))
            self._take(end.then, (*guard, bit))
            self._take(end.otherwise, (*guard, negated(bit)))
        elif isinstance(end, Switch):
            for value, edge in end.cases:
                bit = fold(compare("eq", self._term(end.value), value))
                self._take(edge, (*guard, bit))
                guard = (*guard, negated(bit))
            self._take(end.default, guard)
        else:
            self.assumptions.append(implies(guard, FALSE))

    def _take(self, edge: Edge, guard: Guard) -> None:
        if FALSE not in guard:
            self._arrivals.setdefault(edge.target, []).append((guard, self._with_free_bits(edge.arguments)))

    def _check(self, address: Term, size: int, start: Term, guard: Guard) -> None:
        if not is_based(address, start):
            raise UnprovedError("it computes with the address of a local variable")
        self.assumptions.append(implies(guard, lies_inside(address, size, start, 0, self._sizes[start])))

    def _constants(self, start: Term) -> Runs:
        return self._source_constants(start)
