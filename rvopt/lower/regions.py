"""Cuts a function into the selector's regions, one a block, and puts the selector's answers back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import assert_never

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Passed, Store
from rvopt.ir.function import (
    Block,
    Branch,
    Edge,
    Function,
    Return,
    Terminator,
    definitions,
    edges,
    map_block_operands,
    map_edges,
)
from rvopt.isel.region import Region, Root, UseKind
from rvopt.isel.riscv.op import Register
from rvopt.lower.code_motion import CodeMotion, argument_parts, test_parts, whole
from rvopt.lower.legalize_types import register_of
from rvopt.midend.addresses import displaced, fits_immediate, split_offset, takes_offset, within_reach
from rvopt.midend.context import Context
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.term import Term, mask, postorder, variables


@dataclass(frozen=True)
class RegionMap:
    """Blocks whose operands are leaves. One that stands for a root of the block's region is `root`."""

    blocks: dict[int, Block] = field(default_factory=dict)
    regions: dict[int, Region] = field(default_factory=dict)
    # For each block, the variables through which later blocks read its work, and their values.
    exports: dict[int, dict[Term, Term]] = field(default_factory=dict)
    # What the new variables stand for: the work of another block, or a symbol or slot plus a constant.
    meanings: dict[Term, Term] = field(default_factory=dict)

    def answered(self, answers: Mapping[int, Sequence[Term]]) -> RegionMap:
        """With machine terms in the place of the roots."""
        blocks, exports = dict(self.blocks), dict(self.exports)
        for label, terms in answers.items():

            def answer(leaf: Term, terms: Sequence[Term] = terms) -> Term:
                return terms[leaf.value] if leaf.op == "root" else leaf

            blocks[label] = map_block_operands(blocks[label], answer)
            exports[label] = {name: answer(leaf) for name, leaf in exports[label].items()}
        return replace(self, blocks=blocks, exports=exports)


def form_regions(function: Function, analyses: CfgAnalyses, context: Context) -> RegionMap:
    return _RegionFormer(function, analyses, context).run()


class _RegionFormer:
    def __init__(self, function: Function, analyses: CfgAnalyses, context: Context) -> None:
        self.function, self.analyses, self.context = function, analyses, context
        self.placement = CodeMotion(function, analyses, context.for_size)
        self.analysis = Analysis(context.known)
        self.cut = RegionMap()
        self.defined = definitions(function)
        self.exported: dict[int, dict[Term, Term]] = {label: {} for label in function.blocks}
        self.fixed: dict[Term, Term] = {}
        self.following = self._next_values()
        # Of the block in hand: its terms' new forms, and its roots' numbers.
        self.label = function.entry
        self.local: dict[Term, Term] = {}
        self.roots: dict[Root, int] = {}

    def _next_values(self) -> dict[Term, Term]:
        """For each loop parameter that is stepped by a constant, the first such value to be computed."""
        blocks, depth = self.function.blocks, self.analyses.dominators.depth
        ivs = {each for loop in self.analyses.loops.all for each in blocks[loop.header].parameters}
        found: dict[Term, Term] = {}
        for edge in (edge for block in blocks.values() for edge in edges(block.terminator)):
            for parameter, argument in zip(blocks[edge.target].parameters, edge.arguments, strict=True):
                base = split_offset(argument)[0]
                if (
                    base in ivs
                    and argument.args[:1] == (base,)
                    and (parameter is base or parameter not in ivs)
                ):
                    rivals = found.get(base, argument), argument
                    found[base] = min(rivals, key=lambda each: depth[self.placement.homes[each][0]])
        return found

    def run(self) -> RegionMap:
        # A block's exports are known once the blocks below it are done.
        for label in reversed(self.analyses.dominators.order):
            self.label, self.local, self.roots = label, {}, {}
            block, exported = self.function.blocks[self.label], self.exported[self.label]
            effects = tuple(map(self._effect, block.effects))
            self.cut.exports[self.label] = {name: self._value(term) for term, name in exported.items()}
            self.cut.blocks[self.label] = Block(block.parameters, effects, self._terminator(block.terminator))
            if self.roots:
                frequency = self.analyses.frequency[self.label]
                self.cut.regions[self.label] = Region(tuple(self.roots), frequency, self._invariant())
        return replace(self.cut, regions=dict(reversed(self.cut.regions.items())))

    def _invariant(self) -> frozenset[Term] | None:
        loop = self.analyses.loops.innermost.get(self.label)
        if (
            not loop
            or self.context.for_size
            or self.analyses.hoisted(self.label, self.function.entry) == self.label
        ):
            return None
        read = variables(*(root.term for root in self.roots))
        return frozenset(each for each in read if self.defined.get(each) not in loop.blocks)

    def _name(self, term: Term) -> Term:
        name = self.context.variable(term.width)
        self.cut.meanings[name] = term
        self.context.known[name] = self.analysis.of(term)
        return name

    def _outside(self, term: Term) -> Term | None:
        """What stands for a term which this block does not compute."""
        if not term.args:
            loop = self.analyses.loops.innermost.get(self.defined.get(term, -1))
            return (self._stepped(term, 0) if loop and self.label not in loop.blocks else None) or term
        if term not in self.placement.earliest and term.op == "add":
            base, offset = split_offset(term)
            if takes_offset(base, self.context, offset):
                return self.fixed.get(term) or self.fixed.setdefault(term, self._name(term))
        home = self.placement.home(term, self.label)
        if home is None or home == self.label:
            return self._stepped(*split_offset(term)) if term.op == "add" else None
        if term not in self.exported[home]:
            self.exported[home][term] = name = self._name(term)
            self.defined[name] = home
        return self.exported[home][term]

    def _local(self, root: Term) -> Term:
        local, pending = self.local, [root]
        while pending:
            term = pending[-1]
            if term not in local:
                if leaf := self._outside(term):
                    local[term] = leaf
                elif missing := [arg for arg in term.args if arg not in local]:
                    pending += missing[::-1]
                    continue
                else:
                    local[term] = term.with_args([local[arg] for arg in term.args])
            pending.pop()
        return local[root]

    def _root(
        self,
        term: Term,
        use: UseKind = "value",
        demanded: int = -1,
        register: Register | None = None,
    ) -> Term:
        if use != "test" and register is None and not term.args and not term.is_const:
            return term
        number = self.roots.setdefault(Root(term, use, demanded, register), len(self.roots))
        return Term("root", term.width, value=number)

    def _value(self, term: Term) -> Term:
        return self._root(self._local(term))

    def _stepped(self, iv: Term, offset: int) -> Term | None:
        """An induction variable plus an offset, from its next value if an earlier block has computed that.

        The variable then need not live beside its next value.
        """
        following = self.following.get(iv)
        if following is None or self.placement.home(following, self.label) in (None, self.label):
            return None
        rest = offset - split_offset(following)[1]
        return displaced(self._local(following), rest) if fits_immediate(rest) else None

    def _offset(self, term: Term, parts: tuple[Term, int]) -> Term:
        """An addition of a constant is repeated here, unless it replaces its base on the way round a loop."""
        base, offset = parts
        if stepped := self._stepped(base, offset):
            return stepped
        if base not in self.placement.earliest or term is self.following.get(base):
            return self._local(term)
        return self._local(base) + offset if offset else self._local(base)

    def _address(self, address: Term) -> Term:
        return self._root(self._offset(address, within_reach(address)), "address")

    def _test(self, condition: Term) -> Term:
        parts = test_parts(condition)
        if self.placement.home(condition, self.label) is not None:
            return self._root(self._local(condition), "test")
        rebuilt = {part: self._local(part) for part in parts}
        for part in parts:
            # Hidden from the selector, which might move the step to the bound and so keep the old value live.
            if part.args and part is self.following.get(part.args[0]) and rebuilt[part].args:
                name = self._name(part)
                self.cut.exports[self.label][name], self.defined[name] = self._value(part), self.label
                rebuilt[part] = name
        for term in postorder([condition], rebuilt):
            rebuilt[term] = term.with_args([rebuilt[arg] for arg in term.args])
        return self._root(rebuilt[condition], "test")

    def _passed(self, value: Passed, is_argument: bool) -> Passed:
        word, xlen = whole(value.term), self.context.xlen
        demanded = mask(value.term.width) if value.term.width < xlen else -1
        if word.width < xlen:  # A constant.
            word = self.context.word(word.signed_value)
        local = self._offset(word, argument_parts(word)) if is_argument else self._local(word)
        return replace(value, term=self._root(local, "value", demanded, register_of(value)))

    def _effect(self, effect: Effect) -> Effect:
        match effect:
            case Load():
                return replace(effect, address=self._address(effect.address))
            case Store():
                value = self._local(effect.value)
                value = self._root(
                    value, demanded=mask(8 * effect.size) if 8 * effect.size < value.width else -1
                )
                return replace(effect, value=value, address=self._address(effect.address))
            case Call():
                callee = self._root(self._offset(effect.callee, argument_parts(effect.callee)))
                arguments = tuple(self._passed(each, is_argument=True) for each in effect.arguments)
                return replace(effect, callee=callee, arguments=arguments)
            case Intrinsic() if effect.name.endswith("_register"):
                return replace(effect, operands=(effect.operands[0], *map(self._value, effect.operands[1:])))
            case Intrinsic():
                return effect.map_uses(self._value)
        assert_never(effect)

    def _terminator(self, end: Terminator) -> Terminator:
        if isinstance(end, Return):
            return replace(end, values=tuple(self._passed(each, is_argument=False) for each in end.values))
        end = end.map_uses(self._test if isinstance(end, Branch) else self._value)
        return map_edges(end, lambda edge: Edge(edge.target, tuple(map(self._value, edge.arguments))))
