"""mem2reg with scalar replacement: slots that do not escape become SSA values (Cytron et al.)."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import count, pairwise

from rvopt.ir.cfg import Dominators, successors
from rvopt.ir.effects import Effect, Intrinsic, Load, Memory, Store
from rvopt.ir.function import Block, Edge, Function, edges, map_edges, map_operands
from rvopt.midend.context import Context, keeps_variables
from rvopt.midend.simplify_cfg.constant_propagation import propagate
from rvopt.midend.simplify_cfg.dead_code import eliminate_dead_code
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, apply, concat, const, mask, postorder, resize, slot, transform, var

_MOST_ROUNDS = 4  # Promoting a pointer may show that what it points to can be promoted too.
_MOST_COPIED_WORDS = 16


@dataclass(frozen=True, eq=False)
class _Piece:
    """A run of a slot's bytes that no access divides."""

    name: str
    start: int
    size: int
    width: int
    lanes: int

    @property
    def unwritten(self) -> Term:
        return const(0, self.width, self.lanes)


def mem2reg(function: Function, context: Context) -> Function:
    if keeps_variables(function, context):
        return function
    function, unwritten = promote_slots(function)
    if unwritten:
        loads = "a load reads" if unwritten == 1 else f"{unwritten} loads read"
        context.warnings.append(f"{loads} stack memory that nothing wrote")
    return context.adopt(function)


def promote_slots(function: Function) -> tuple[Function, int]:
    """The new function, and how many loads read a slot that nothing wrote. Those give zero."""
    unwritten = 0
    for number in range(_MOST_ROUNDS):
        private = _private_slots(function) if function.slots else set()
        if not private:
            break
        effects = [effect for block in function.blocks.values() for effect in block.effects]
        written = {_place(each.uses[0])[0] for each in effects if Memory.WRITES in each.memory and each.uses}
        blank = private - written
        unwritten += sum(
            isinstance(effect, Load) and _place(effect.address)[0] in blank for effect in effects
        )
        function = _expand_copies(function, private, f"copy.{number}")
        function = _Renamer(function, _cut(function, private, f"slot.{number}")).run()
        function = eliminate_dead_code(propagate(_drop_slots(function, private)))
    return function, unwritten


def _place(address: Term) -> tuple[int | None, int]:
    """The slot that an address is a fixed offset into, if any, and that offset."""
    offset = 0
    while address.op == "add" and address.args[1].is_const:
        address, offset = address.args[0], offset + address.args[1].signed_value
    return address.value if address.op == "slot" else None, offset


def _accesses(effect: Effect) -> list[tuple[Term, int]]:
    """The address and size of each access that could as well be to a value. They are its first operands."""
    if isinstance(effect, Load | Store) and not effect.volatile:
        return [(effect.address, effect.size)]
    if (
        isinstance(effect, Intrinsic)
        and effect.name in ("memcpy", "memmove", "memset")
        and not effect.volatile
    ):
        size = effect.operands[2]
        if size.is_const and size.value <= _MOST_COPIED_WORDS * size.width // 8:
            return [(address, size.value) for address in effect.operands[: len(effect.aligns)]]
    return []


def _content(access: Load | Store) -> Term:
    return access.result if isinstance(access, Load) else access.value


def _private_slots(function: Function) -> set[int]:
    private = set(range(len(function.slots)))
    escaping: list[Term] = []
    for block in function.blocks.values():
        for effect in block.effects:
            accesses = _accesses(effect)
            escaping += effect.uses[len(accesses) :]
            for address, size in accesses:
                index, offset = _place(address)
                if index is None or not 0 <= offset <= function.slots[index].size - size:
                    escaping.append(address)
        escaping += block.terminator.uses
        escaping += (argument for edge in edges(block.terminator) for argument in edge.arguments)
    return private - {term.value for term in postorder(escaping) if term.op == "slot"}


def _boundaries(function: Function, private: set[int]) -> dict[int, list[int]]:
    """For each private slot, the offsets at which a load or store starts or ends."""
    found: dict[int, set[int]] = {index: set() for index in sorted(private)}
    for block in function.blocks.values():
        for effect in block.effects:
            if isinstance(effect, Load | Store):
                index, offset = _place(effect.address)
                if index in found:
                    found[index] |= {offset, offset + effect.size}
    return {index: sorted(offsets) for index, offsets in found.items()}


def _expand_copies(function: Function, private: set[int], prefix: str) -> Function:
    """Copies to and from private slots become loads and stores, in the pieces that the slots are used in."""
    boundaries = _boundaries(function, private)
    names = (f"{prefix}.{number}" for number in count())

    def expand(effect: Effect) -> list[Effect]:
        places = [_place(address) for address, _ in _accesses(effect)]
        if not isinstance(effect, Intrinsic) or not any(index in private for index, _ in places):
            return [effect]
        size = effect.operands[2]
        cuts = {cut - start for index, start in places if index in boundaries for cut in boundaries[index]}
        inner = sorted(cut for cut in cuts if 0 < cut < size.value)
        return _copy(effect, list(_runs([0, *inner, size.value], size.width // 8)), names)

    blocks = {
        label: replace(block, effects=tuple(each for effect in block.effects for each in expand(effect)))
        for label, block in function.blocks.items()
    }
    return replace(function, blocks=blocks)


def _runs(cuts: list[int], word: int) -> Iterator[tuple[int, int]]:
    """The start and size of naturally aligned runs, of a word at most, that lie between the cuts."""
    for start, end in pairwise(cuts):
        while start < end:
            size = min(word, start & -start or word, 1 << (end - start).bit_length() - 1)
            yield start, size
            start += size


def _copy(effect: Intrinsic, runs: list[tuple[int, int]], names: Iterator[str]) -> list[Effect]:
    to, source, _ = effect.operands
    loads: list[Effect] = []
    stores: list[Effect] = []
    for start, size in runs:
        aligns = [min(align, start & -start or align) for align in effect.aligns]
        if effect.name == "memset":
            value = fold(fold(resize(source, 8 * size)) * (mask(8 * size) // 255))
        else:
            value = var(next(names), 8 * size)
            loads.append(Load(value, source + start if start else source, size, aligns[1]))
        stores.append(Store(to + start if start else to, value, size, aligns[0]))
    return loads + stores


def _cut(function: Function, private: set[int], prefix: str) -> dict[int, list[_Piece]]:
    """A piece has the type in which it is accessed or, where there are several, is an integer."""
    boundaries = _boundaries(function, private)
    types: dict[tuple[int, int], set[tuple[int, int, int]]] = {}
    for block in function.blocks.values():
        for effect in block.effects:
            if isinstance(effect, Load | Store) and (place := _place(effect.address))[0] in boundaries:
                index, start = place[0] or 0, place[1]
                offsets, term = boundaries[index], _content(effect)
                for offset in offsets[
                    bisect_left(offsets, start) : bisect_left(offsets, start + effect.size)
                ]:
                    types.setdefault((index, offset), set()).add((effect.size, term.width, term.lanes))
    pieces: dict[int, list[_Piece]] = {index: [] for index in boundaries}
    for index, offsets in boundaries.items():
        for start, end in pairwise(offsets):
            (size, width, lanes), *others = types.get((index, start)) or [(0, 0, 0)]
            if others or size != end - start:
                width, lanes = 8 * (end - start), 0
            pieces[index].append(_Piece(f"{prefix}.{index}.{start}", start, end - start, width, lanes))
    return pieces


def _convert(term: Term, width: int, lanes: int) -> Term:
    """The same low bits in another type."""
    if (term.width, term.lanes) == (width, lanes):
        return term
    whole = Term("bitcast", term.width * term.lanes, (term,)) if term.lanes else term
    whole = fold(resize(whole, width * (lanes or 1)))
    return Term("bitcast", width, (whole,), lanes=lanes) if lanes else whole


class _Renamer:
    """Builds SSA form for the pieces, with parameters where their dominance frontiers say."""

    def __init__(self, function: Function, pieces: dict[int, list[_Piece]]) -> None:
        self.function, self.pieces = function, pieces
        self.dominators = Dominators(successors(function))
        self.joined: dict[int, list[_Piece]] = {label: [] for label in self.dominators.order}
        # Each piece's values, with the blocks that gave them, down the dominator tree.
        self.values: dict[_Piece, list[tuple[int, Term]]] = {}
        self.loaded: dict[Term, Term] = {}

    def _touched(self, effect: Effect) -> list[_Piece]:
        if not isinstance(effect, Load | Store):
            return []
        index, start = _place(effect.address)
        pieces = self.pieces.get(-1 if index is None else index, [])
        first, last = (
            bisect_left(pieces, at, key=lambda piece: piece.start) for at in (start, start + effect.size)
        )
        return pieces[first:last]

    def _place_parameters(self) -> None:
        writers: dict[_Piece, dict[int, None]] = {}
        read_across: dict[_Piece, None] = {}
        for label in self.dominators.order:
            for effect in self.function.blocks[label].effects:
                for piece in self._touched(effect):
                    if isinstance(effect, Store):
                        writers.setdefault(piece, {})[label] = None
                    elif label not in writers.get(piece, ()):
                        read_across[piece] = None
        frontiers = self.dominators.frontiers()
        for piece in read_across:
            pending = list(writers.get(piece, ()))
            while pending:
                for join in frontiers[pending.pop()]:
                    if self.joined[join][-1:] != [piece]:
                        self.joined[join].append(piece)
                        pending.append(join)

    def _value(self, piece: _Piece, label: int) -> Term:
        history = self.values.setdefault(piece, [])
        while history and not self.dominators.dominates(history[-1][0], label):
            history.pop()
        return history[-1][1] if history else piece.unwritten

    def _assign(self, piece: _Piece, label: int, value: Term) -> Term:
        self.values.setdefault(piece, []).append((label, value))
        return value

    def _rewrite(self, term: Term) -> Term:
        return transform(term, fold, self.loaded)

    def _extend(self, label: int, edge: Edge) -> Edge:
        joined = (self._value(piece, label) for piece in self.joined[edge.target])
        return Edge(edge.target, (*map(self._rewrite, edge.arguments), *joined))

    def _block(self, label: int) -> Block:
        block = self.function.blocks[label]
        added = [
            self._assign(p, label, var(f"{p.name}.{label}", p.width, p.lanes)) for p in self.joined[label]
        ]
        effects = []
        for effect in block.effects:
            pieces = self._touched(effect)
            if isinstance(effect, Load) and pieces:
                whole = reduce(concat, [self._value(piece, label) for piece in pieces[::-1]])
                self.loaded[effect.result] = _convert(whole, effect.result.width, effect.result.lanes)
            elif isinstance(effect, Store) and pieces:
                value = self._rewrite(effect.value)
                for piece in pieces:
                    part = value
                    if bits := 8 * (piece.start - pieces[0].start):
                        part = fold(apply("lshr", _convert(value, 8 * effect.size, 0), bits))
                    self._assign(piece, label, _convert(part, piece.width, piece.lanes))
            else:
                effects.append(effect.map_uses(self._rewrite))
        terminator = map_edges(block.terminator.map_uses(self._rewrite), partial(self._extend, label))
        return Block((*block.parameters, *added), tuple(effects), terminator)

    def run(self) -> Function:
        self._place_parameters()
        blocks = {label: self._block(label) for label in self.dominators.preorder}
        return replace(
            self.function, blocks={label: blocks[label] for label in self.function.blocks if label in blocks}
        )


def _drop_slots(function: Function, gone: set[int]) -> Function:
    kept = {old: new for new, old in enumerate(i for i in range(len(function.slots)) if i not in gone)}
    done: dict[Term, Term] = {}

    def renumber(term: Term) -> Term:
        return slot(kept[term.value], term.width) if term.op == "slot" else term

    if kept:
        function = map_operands(function, lambda term: transform(term, renumber, done))
    return replace(function, slots=tuple(function.slots[old] for old in kept))
