"""Puts each block's vector instructions in order: a value is loaded or computed just before its first use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Literal

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.effects import Call, Effect, Load, Passed, Store
from rvopt.ir.function import (
    Block,
    Edge,
    Function,
    Return,
    Terminator,
    definitions,
    edges,
    map_edges,
    operands,
)
from rvopt.isel.riscv.vector.forms import forms
from rvopt.isel.riscv.vector.table import row_of
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.vector.choices import rounding_of
from rvopt.lower.vector.arguments import InVector
from rvopt.lower.vector.grouping import group_by_setting
from rvopt.lower.vector.masked_stores import MASKED
from rvopt.lower.vector.operations import VectorOperation, access, operation, passing, vector_copy
from rvopt.lower.vector.placement import VectorPlacement, is_planned
from rvopt.midend.addresses import split_offset
from rvopt.midend.context import Context
from rvopt.midend.memory.overlap import may_overlap
from rvopt.mir.immediates import VectorNeed
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, postorder, variables

_FILLED = {"rv.vmset": "vmxnor.mm", "rv.vmclr": "vmxor.mm"}


def sequence(
    function: Function,
    analyses: CfgAnalyses,
    placement: VectorPlacement,
    context: Context,
    trusts_alignment: bool,
) -> Function:
    return _Sequencer(function, analyses, placement, context, trusts_alignment).run()


def _operation(
    term: Term, result: Term, given: list[Term], unit: Unit, mask: Term | None = None, old: Term | None = None
) -> VectorOperation:
    """The instruction for a term whose operands are `given`. Under a mask, the other lanes are `old`'s."""
    if term.op == "view":
        return vector_copy(result, given[0])
    if term.op in _FILLED:
        return operation(_FILLED[term.op], result, (0, 0), unit, VectorNeed(term.lanes))
    row = row_of(term)
    if row is None:  # A load from the constant pool.
        return operation(
            f"{term.op[3:]}{term.width}.v", result, given, unit, VectorNeed(term.lanes, term.width)
        )
    named = dict(zip(row.operands, given, strict=False))
    second = named.get("b")
    number = row.immediate(second) if second and not second.lanes else None
    kind = "v" if not second or second.lanes else "x" if number is None else "i"
    name = f"{row.name}.{row.suffix(kind)}"
    sources = [
        named["a"] if field == "vs2" else named["b"] if number is None else number
        for field in forms()[name].fields[1:]
    ]
    sew = row.sew(term)
    need = VectorNeed(
        given[0].lanes if row.reduces or not term.lanes else term.lanes, sew or 8, "none" if sew else "any"
    )
    if row.key in ("vmv_s", "vmv_x"):
        is_fresh = row.key == "vmv_s" and "c" not in named
        need = VectorNeed(0, sew, "wider" if is_fresh else "none", keeps_tail="c" in named)
    return operation(
        name,
        result,
        sources,
        unit,
        need._replace(keeps_masked=bool(mask)),
        mask=mask or (named["c"] if row.reads_v0 else None),
        tied=old or (given[-1] if row.reads_result and "c" in named else None),
        rounding=rounding_of(row, second),
        overlap="none" if row.apart else "any" if row.reduces else "by width",
    )


def _split(
    values: Sequence[Passed], name: Literal["send", "receive"]
) -> tuple[tuple[Passed, ...], list[VectorOperation]]:
    """The scalars, and the effect that passes the vectors."""
    vectors = ((each.register, each.term) for each in values if isinstance(each, InVector))
    return tuple(each for each in values if not isinstance(each, InVector)), passing(name, vectors)


class _Sequencer:
    def __init__(
        self,
        function: Function,
        analyses: CfgAnalyses,
        placement: VectorPlacement,
        context: Context,
        trusts_alignment: bool,
    ) -> None:
        self.function, self.analyses, self.placement, self.context = function, analyses, placement, context
        self.trusts_alignment, self.unit = trusts_alignment, Unit.of(context.target)
        self.effects: dict[int, list[Effect]] = {label: [] for label in analyses.dominators.order}
        self.defined = definitions(function)
        self.exported: dict[Term, Term] = {}
        self.hoisted: dict[tuple[int, Term], Term] = {}
        # Edges write a parameter's twin, so that its old value can outlast them.
        self.twins = {
            each: self._like(each)
            for block in function.blocks.values()
            for each in block.parameters
            if each.lanes
        }
        # Of the block in hand.
        self.label = function.entry
        self.selected: dict[Term, Term] = {}
        self.values: dict[Term, Term] = {}
        self.counts: Counter[Term] = Counter()
        self.heights: dict[Term, int] = {}
        self.waiting: dict[Term, Load] = {}
        self.alignments: dict[Term, tuple[int, int]] = {}  # Each base's modulus and remainder.

    def run(self) -> Function:
        parameters, receiving = _split(self.function.parameters, "receive")
        self.effects[self.function.entry] += receiving
        blocks = {label: self._block(label) for label in self.effects}
        for label, block in blocks.items():
            end = self._leave(label, block.terminator)
            blocks[label] = Block(
                block.parameters, tuple(group_by_setting(self.effects[label], self.unit)), end
            )
        return replace(self.function, parameters=parameters, blocks=blocks)

    def _like(self, term: Term) -> Term:
        return self.context.variable(term.width, "v", term.lanes)

    def _leave(self, label: int, end: Terminator) -> Terminator:
        if isinstance(end, Return):
            values, sending = _split(end.values, "send")
            self.effects[label] += sending
            return Return(values)
        for edge in dict.fromkeys(edges(end)):
            pairs = zip(self.function.blocks[edge.target].parameters, edge.arguments, strict=True)
            self.effects[label] += [
                vector_copy(self.twins[each], argument) for each, argument in pairs if each.lanes
            ]
        return map_edges(
            end, lambda edge: Edge(edge.target, tuple(each for each in edge.arguments if not each.lanes))
        )

    def _block(self, label: int) -> Block:
        block, exports = self.function.blocks[label], self.placement.exports[label][::-1]
        self.label, self.values, self.alignments = label, {}, {}
        self.selected = self.placement.select(label, self.exported)
        roots = [self.selected[each] for each in (*operands(block), *exports) if each in self.selected]
        self.counts = Counter(roots)
        for term in postorder(roots):
            self.counts.update(term.args)
            self.heights[term] = 1 + max((self.heights[arg] for arg in term.args), default=0)
        self.effects[label] += [
            vector_copy(each, self.twins[each]) for each in block.parameters if each.lanes
        ]
        for index, effect in enumerate(block.effects):
            effect = effect.map_uses(self._operand)
            if isinstance(effect, Load | Store):
                self._access(effect, block.effects, index)
            else:
                self._other_effect(effect)
        self.exported.update({term: self._operand(term) for term in exports})
        end = map_edges(
            block.terminator.map_uses(self._operand),
            lambda edge: Edge(edge.target, tuple(map(self._operand, edge.arguments))),
        )
        self._load(list(self.waiting))
        return Block(tuple(each for each in block.parameters if not each.lanes), (), end)

    def _other_effect(self, effect: Effect) -> None:
        self._load(list(self.waiting))
        if not isinstance(effect, Call):
            self.effects[self.label].append(effect)
            return
        (arguments, sending), (results, receiving) = (
            _split(effect.arguments, "send"),
            _split(effect.results, "receive"),
        )
        self.effects[self.label] += (
            *sending,
            replace(effect, arguments=arguments, results=results),
            *receiving,
        )

    # Memory.

    def _access(self, effect: Load | Store, effects: Sequence[Effect], index: int) -> None:
        base, offset = split_offset(effect.address)
        if self.trusts_alignment and effect.align > self.alignments.get(base, (1, 0))[0]:
            self.alignments[base] = effect.align, -offset
        value = effect.result if isinstance(effect, Load) else effect.value
        if isinstance(effect, Store) and (
            clashing := [x for x, load in self.waiting.items() if self._clash(load, effect)]
        ):
            # The next stores' values take fewer registers than what they are made of.
            for later in takewhile(lambda each: isinstance(each, Store), effects[index + 1 :]):
                later.map_uses(self._operand)
            self._load(clashing)
        if not value.lanes:
            self.effects[self.label].append(effect)
        elif isinstance(effect, Load) and not effect.volatile:
            self.waiting[value] = effect
        else:
            lanes, mask = value.args if value.op == MASKED else (value, None)
            is_store = isinstance(effect, Store)
            self.effects[self.label].append(
                access(lanes, effect.address, self.unit, is_store, effect.volatile, mask)
            )

    def _clash(self, load: Load, store: Store) -> bool:
        """Alignment can settle it: two 256-byte vectors that are so aligned are the same or apart."""
        first, second = split_offset(load.address), split_offset(store.address)
        (modulus, start), (other_modulus, other_start) = (
            self.alignments.get(base, (1, 0)) for base, _ in (first, second)
        )
        modulus = min(modulus, other_modulus)
        distance = (other_start + second[1] - start - first[1]) % modulus
        return (
            may_overlap(first, load.size, second, store.size)
            and not load.size <= distance <= modulus - store.size
        )

    def _load(self, results: Sequence[Term]) -> None:
        for result in results:
            if load := self.waiting.pop(result, None):
                self.effects[self.label].append(access(result, load.address, self.unit))

    # Values.

    def _operand(self, source: Term) -> Term:
        """Writes the instructions that an operand still lacks, and gives its variable or scalar term."""
        if source not in self.selected:
            return source
        pending = [self.selected[source]]
        while pending:
            term = pending[-1]
            if term not in self.values:
                masked = self._under_mask(term)
                inputs = [term.args[0], *masked.args, term.args[2]] if masked else list(term.args)
                if missing := [each for each in inputs if each not in self.values]:
                    # The deepest first, and a mask last, so that few values wait and v0 is free.
                    missing.sort(key=lambda each: (each.width == 1, -self.heights[each]))
                    pending += missing[::-1]
                    continue
                self.values[term] = self._masked(term, masked) if masked else self._value(term)
            pending.pop()
        return self.values[self.selected[source]]

    def _under_mask(self, term: Term) -> Term | None:
        """The instruction that can do this merge's work too."""
        inner = term.args[1] if term.op == "rv.vmerge" else None
        if inner is None or self.counts[inner] > 1 or inner in self.values:
            return None
        if inner in self.waiting:
            return inner if list(self.placement.users[inner]) == [self.label] else None
        return inner if (row := row_of(inner)) and row.can_be_masked and inner.args else None

    def _masked(self, merge: Term, inner: Term) -> Term:
        result, old, mask = self._like(merge), self.values[merge.args[0]], self.values[merge.args[2]]
        if load := self.waiting.pop(inner, None):
            made = access(result, load.address, self.unit, mask=mask, tied=old)
        else:
            made = _operation(inner, result, [self.values[arg] for arg in inner.args], self.unit, mask, old)
        self.effects[self.label].append(made)
        return result

    def _value(self, term: Term) -> Term:
        given = [self.values[arg] for arg in term.args]
        if not is_planned(term) or term.op == MASKED:
            self._load([term])
            return term.with_args(given)
        if (
            term.lanes
            and not any(each.lanes for each in given)
            and self.label in self.analyses.loops.innermost
        ):
            return self._invariant(term.with_args(given))
        result = self._like(term)
        self.defined[result] = self.label
        if term.op == "rv.vcpop":
            self.context.promised[result] = Facts(0, 0, 0, given[0].lanes)
        self.effects[self.label].append(_operation(term, result, given, self.unit))
        return result

    def _invariant(self, term: Term) -> Term:
        """A constant or a splat is made outside the loops that do not change it."""
        blocks = [self.function.entry, *(self.defined[each] for each in variables(term))]
        home = self.analyses.hoisted(self.label, max(blocks, key=self.analyses.dominators.depth.__getitem__))
        if (home, term) not in self.hoisted:
            self.hoisted[home, term] = result = self._like(term)
            self.effects[home].append(_operation(term, result, list(term.args), self.unit))
        return self.hoisted[home, term]
