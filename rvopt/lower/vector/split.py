"""Cuts long vectors into pieces that fit register groups, and plans the operations that cross lanes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rvopt.ir.effects import Call, Effect, Load, Store
from rvopt.ir.function import (
    Block,
    Edge,
    Function,
    all_terms,
    definitions,
    map_edges,
    map_operands,
    operands,
)
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.vector.plain import plain
from rvopt.isel.vector.plans import Crossing, crosses_lanes, is_move, proved
from rvopt.lower.vector.scalarize import accesses
from rvopt.midend.context import Context
from rvopt.midend.split_edges import use_counts
from rvopt.rewrite.term import Term, postorder, substitute, transform, var

_BYTE_INDICES = 256


def cut_vectors(function: Function, context: Context, registers: int) -> Function:
    """No piece takes more than so many registers, but for arguments and results."""
    return _plainly(_Cutter(_plainly(_by_bytes(function, context)), context, registers).run())


def _plainly(function: Function) -> Function:
    done: dict[Term, Term] = {}
    return map_operands(function, lambda term: transform(term, plain, done))


def _by_bytes(function: Function, context: Context) -> Function:
    """A core may trap on a lane that is not aligned, so such vectors are loaded and stored as bytes."""
    loaded: dict[Term, Term] = {}

    def aligned(effect: Effect) -> Effect:
        if isinstance(effect, Store) and effect.value.lanes and 8 * effect.align < effect.value.width:
            return replace(effect, value=Term("bitcast", 8, (effect.value,), lanes=effect.size))
        if isinstance(effect, Load) and (old := effect.result).lanes and 8 * effect.align < old.width:
            effect = replace(effect, result=context.variable(8, old.name, effect.size))
            loaded[old] = Term("bitcast", old.width, (effect.result,), lanes=old.lanes)
        return effect

    blocks = {
        label: replace(block, effects=tuple(map(aligned, block.effects)))
        for label, block in function.blocks.items()
    }
    return map_operands(
        replace(function, blocks=blocks), lambda term: transform(term, lambda same: same, loaded)
    )


def _is_constant(term: Term) -> bool:
    return term.is_const or (term.op == "lanes" and all(arg.is_const for arg in term.args))


class _Cutter:
    def __init__(self, function: Function, context: Context, registers: int) -> None:
        self.function, self.context, self.unit = function, context, Unit.of(context.target)
        self.uses = use_counts(function)
        self.made: dict[Term, list[Term]] = {}
        effects = (effect for block in function.blocks.values() for effect in block.effects)
        self.uncut = {each.term for each in function.parameters}.union(
            *(effect.defs for effect in effects if isinstance(effect, Call))
        )
        terms = all_terms(function)
        self.sources = self._sources(terms)
        self.most: dict[int, int] = {}  # For each lane count, the most lanes in a piece.
        for term in (*definitions(function), *self.sources):
            self._limit(term, registers * self.unit.vlen // max(term.width, 8))
            if term.op in ("shuffle", "insert", "lanes", "splat") and term.width <= 8:
                for each in postorder([self.sources[term][0]]):
                    self._limit(each, _BYTE_INDICES)

    def _limit(self, term: Term, lanes: int) -> None:
        self.most[term.lanes] = min(self.most.get(term.lanes, lanes), lanes)

    def _sizes(self, term: Term) -> tuple[int, ...]:
        most = self.most[term.lanes] if term.lanes else 1
        return tuple(min(most, term.lanes - start) for start in range(0, term.lanes, most))

    def _opens(self, user: Term, term: Term, is_counted: bool) -> bool:
        """Whether an operand is planned together with its user."""
        if is_move(user):
            is_cheap = term.op in ("extract", "splat") or self.uses[term] == 1
            return _is_constant(term) or (is_move(term) and is_cheap)
        if user.op == "popcount":
            return True
        if user.op == "bitcast" and not is_counted:
            return _is_constant(term) or term.op == "bitcast"
        return user.op == "reduce" and user.name == "add" and term.op in ("zext", "sext")

    def _over_variables(self, root: Term) -> tuple[Term, dict[Term, Term]]:
        """An operation that crosses lanes, and the operand for which each of its variables stands."""
        names: dict[Term, Term] = {}
        made: dict[Term, Term] = {}
        pending = [root]
        while pending:
            term = pending[-1]
            inner = [arg for arg in term.args if self._opens(term, arg, root.op == "popcount")]
            if missing := [arg for arg in inner if arg not in made]:
                pending += missing[::-1]
                continue
            opened = set(inner)
            made[pending.pop()] = term.with_args(
                [
                    made[arg]
                    if arg in opened
                    else names.setdefault(arg, var(f"a{len(names)}", arg.width, arg.lanes))
                    for arg in term.args
                ]
            )
        return made[root], {name: term for term, name in names.items()}

    def _sources(self, terms: list[Term]) -> dict[Term, tuple[Term, dict[Term, Term]]]:
        """The terms that need pieces of their own, operands first."""
        needed = {operand for block in self.function.blocks.values() for operand in operands(block)}
        found = {}
        for term in reversed(terms):
            if term in needed:
                found[term] = self._over_variables(term) if crosses_lanes(term) else (term, {})
                needed.update(found[term][1].values() if crosses_lanes(term) else term.args)
        return dict(reversed(found.items()))

    def _planned(self, source: Term, given: dict[Term, list[Term]], sizes: tuple[int, ...]) -> list[Term]:
        layouts = tuple(
            (name, tuple(part.lanes for part in parts)) for name, parts in given.items() if name.lanes
        )
        crossing = proved(Crossing(source, layouts, sizes, self.unit))
        pairs = (zip(crossing.pieces.get(name, [name]), parts, strict=True) for name, parts in given.items())
        replacements = {name: part for each in pairs for name, part in each}
        return [substitute(term, replacements) for term in crossing.plan]

    def _regrouped(self, parts: list[Term], sizes: tuple[int, ...]) -> list[Term]:
        if len(parts) == len(sizes):
            return parts
        whole = var("a", parts[0].width, sum(sizes))
        return self._planned(whole, {whole: parts}, sizes)

    def _cut(self, term: Term) -> list[Term]:
        sizes = self._sizes(term)
        if crosses_lanes(term):
            source, names = self.sources[term]
            return self._planned(source, {name: self.made[each] for name, each in names.items()}, sizes)
        if not term.lanes:
            return [term.with_args([self.made[arg][0] for arg in term.args])]
        if term in self.uncut or (term.op == "var" and len(sizes) == 1):
            return self._regrouped([term], sizes)
        if term.op == "var":
            return [self.context.variable(term.width, term.name, size) for size in sizes]
        return [
            Term(
                term.op, term.width, tuple(self.made[arg][index] for arg in term.args), term.value, lanes=size
            )
            for index, size in enumerate(sizes)
        ]

    def _parts(self, terms: Sequence[Term]) -> tuple[Term, ...]:
        for term in terms:
            if term not in self.made:
                self.made[term] = self._cut(term)
        return tuple(part for term in terms for part in self.made[term])

    def _whole(self, term: Term) -> Term:
        return term if term in self.uncut else self._regrouped(self.made[term], (term.lanes,))[0]

    def _effect(self, effect: Effect) -> list[Effect]:
        if isinstance(effect, Load | Store):
            value = effect.result if isinstance(effect, Load) else effect.value
            if value.lanes:
                return accesses(effect, self._whole(effect.address), list(self._parts([value])))
        return [effect.map_uses(self._whole)]

    def run(self) -> Function:
        self._parts(list(self.sources))
        blocks = {
            label: Block(
                self._parts(block.parameters),
                tuple(part for each in block.effects for part in self._effect(each)),
                map_edges(
                    block.terminator.map_uses(self._whole),
                    lambda edge: Edge(edge.target, self._parts(edge.arguments)),
                ),
            )
            for label, block in self.function.blocks.items()
        }
        return replace(self.function, blocks=blocks)
