"""Runs an exact source on numbers, and follows what it leaves undefined or unspecified.

Each value has a shadow, as in a memory sanitizer. When in doubt, a run is undefined and a bit unspecified:
that can only cost a counterexample.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from rvopt.frontend.llvm.notes import NOTES
from rvopt.frontend.llvm.poison import is_unspecified
from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Store
from rvopt.ir.function import Branch, Edge, Return, Switch, Terminator, Unreachable
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, const, mask, postorder, signed
from rvopt.validate.interpreter import LIKELY_SIZE, Interpreter, Programs
from rvopt.validate.subject import BULK, Subject, symbols_of
from rvopt.validate.world import END, MOST_BULK_BYTES, SLOTS, StoppedError, UndefinedError, World

_NULL_PAGE = 4096


class _Shadow(NamedTuple):
    free: int = 0  # The bits that are unspecified.
    root: Hashable = None  # Of a pointer: the one from which it was computed.
    variable: range | None = None  # The one into which it points.
    is_hidden: bool = False  # The code may keep that variable at any address.


_PLAIN = _Shadow()


def _any_value(term: Term) -> _Shadow:
    return _Shadow(mask(term.width))


class ExactInterpreter(Interpreter):
    _most_steps = 2000  # Its variables are still in memory.

    def __init__(self, subject: Subject, world: World, programs: Programs, shift: int) -> None:
        super().__init__(subject, world, programs, shift)
        self._shadows = {each.term: _Shadow(root=each.term) for each in subject.source.parameters}
        self._orders: dict[Term, list[Term]] = {}
        self._free: dict[int, int] = {}  # By address.
        self._held: dict[
            int, tuple[_Shadow, int]
        ] = {}  # The pointer of which a byte is part, and which part.
        self._roots: dict[int, Hashable] = {}  # Of the first pointer to touch each byte.
        self._tags: dict[int, int] = {}
        self._dead: set[range | None] = set()
        # A compiler sees every value that a static variable can take. Only the first is certain to occur.
        for name in filter(subject.data.statics.__contains__, symbols_of(subject.source)):
            if (contents := subject.data.statics[name]) is None:
                raise StoppedError
            world.memory |= enumerate(contents, self._address(name))

    def _leaf(self, leaf: Term) -> int:
        return 0 if is_unspecified(leaf) else super()._leaf(leaf)

    def _shadow(self, term: Term) -> _Shadow:
        if term not in self._orders:
            self._orders[term] = postorder([term])
        found: dict[Term, _Shadow] = {}
        for each in self._orders[term]:
            shadows = [found[arg] for arg in each.args]
            found[each] = self._combine(each, shadows) if shadows else self._of_leaf(each)
        return found[term]

    def _of_leaf(self, leaf: Term) -> _Shadow:
        if leaf.op == "slot":
            return _Shadow(0, leaf, self._slots[leaf.value], True)
        if leaf.op == "symbol":
            start, size = self._address(leaf.name), self.subject.data.sizes.get(leaf.name, LIKELY_SIZE)
            return _Shadow(0, leaf, range(start, start + size), leaf.name in self.subject.image.lost)
        shadow = self._shadows.get(leaf, _PLAIN)
        return _any_value(leaf) if is_unspecified(leaf) or shadow.variable in self._dead else shadow

    def _combine(self, term: Term, shadows: Sequence[_Shadow]) -> _Shadow:
        first, last = shadows[0], shadows[-1]
        if term.op == "select" and not first.free:
            return shadows[1 if self._value(term.args[0]) else 2]
        if all(each.variable is None for each in shadows):
            if any(each.free for each in shadows):
                return _Shadow(self._free_bits(term, [each.free for each in shadows]))
            return first if term.op in ("add", "sub") else _PLAIN
        if any(each.free for each in shadows):
            return _any_value(term)
        if term.op in ("eq", "ult", "slt", "sub") and first.variable == last.variable:
            return _PLAIN
        if term.op == "eq":  # The end of one variable may or may not be the start of another.
            sides = zip(term.args, shadows, strict=True)
            inside = all(each.variable is None or self._value(arg) in each.variable for arg, each in sides)
            return _PLAIN if inside else _any_value(term)
        pointer = (
            first
            if last.variable is None
            else last
            if first.variable is None and term.op == "add"
            else _PLAIN
        )
        if term.op in ("add", "sub") and pointer.variable is not None:
            inside = pointer.variable.start <= self._value(term) <= pointer.variable.stop
            return pointer if inside else _any_value(term)
        is_open = term.op in ("ult", "slt", "sub") or any(each.is_hidden for each in shadows)
        return _any_value(term) if is_open else _PLAIN

    def _free_bits(self, term: Term, free: Sequence[int]) -> int:
        masks = [const(bits, arg.width) for bits, arg in zip(free, term.args, strict=True)]
        if term.op in ("shl", "lshr", "ashr") and term.args[1].is_const:
            return fold(term.with_args([masks[0], term.args[1]])).value
        if term.op in ("trunc", "sext") or (term.op == "zext" and masks[0].signed_value != -1):
            return fold(term.with_args(masks)).value
        if term.op in ("and", "or"):
            x, y = (self._value(arg) if term.op == "and" else ~self._value(arg) for arg in term.args)
            return free[0] & y | free[1] & x | free[0] & free[1]
        return mask(term.width)

    def _seen(self, term: Term) -> int:
        """The bits that are unspecified to an observer."""
        shadow = self._shadow(term)
        return mask(term.width) if shadow.is_hidden else shadow.free

    def _defined(self, term: Term) -> int:
        if self._shadow(term).free:
            raise UndefinedError
        return self._value(term)

    def _arrive(self, parameters: Sequence[Term], arguments: Sequence[Term]) -> None:
        shadows = dict(zip(parameters, map(self._shadow, arguments), strict=True))
        super()._arrive(parameters, arguments)
        self._shadows |= shadows

    def _edge(self, end: Terminator) -> Edge:
        if isinstance(end, Unreachable):
            raise UndefinedError
        if isinstance(end, Branch | Switch):
            self._defined(end.condition if isinstance(end, Branch) else end.value)
        return super()._edge(end)

    def _event(self, step: Call | Return | Intrinsic, terms: Iterable[Term]) -> None:
        terms, padding = list(terms), self.subject.padding
        super()._event(step, terms)
        free, rest = [], padding.result if padding else 0
        for term in terms:
            free.append(self._seen(term) | rest & mask(term.width))
            rest >>= term.width
        if padding and padding.result and not terms:  # The result is where the first argument points.
            self._pad(self.entry.arguments[0].value, padding.result_bytes, padding.result)
        self.events[-1] = self.events[-1]._replace(free=free, free_bytes=dict(self._free))

    def _pad(self, address: int, size: int, bits: int) -> None:
        for index, at in enumerate(self._span(address, min(size, MOST_BULK_BYTES))):
            if free := bits >> 8 * index & 255:
                self._free[at] = self._free_at(at) | free
                self._held.pop(at, None)

    def _is_blank(self, address: int) -> bool:
        return SLOTS <= address < END and address not in self.written

    def _free_at(self, address: int) -> int:
        return 255 if self._is_blank(address) else self._free.get(address, 0)

    def read(self, address: int) -> int:
        if self._is_blank(address):
            self._touch(address)
            return 0
        return super().read(address)

    def _pointer(self, term: Term, size: int, align: int) -> int:
        address, shadow = super()._pointer(term, size, align), self._shadow(term)
        is_outside = shadow.variable is not None and address + size > shadow.variable.stop
        is_null = abs(signed(address, term.width)) < _NULL_PAGE or (address + size) >> term.width
        if shadow.free or address % align or is_null or is_outside or shadow.variable in self._dead:
            raise UndefinedError
        if self.subject.restricts_aliasing:
            span = self._span(address, min(size, MOST_BULK_BYTES))
            if any(self._roots.setdefault(at, shadow.root) != shadow.root for at in span):
                raise UndefinedError
        return address

    def _effect(self, effect: Effect) -> None:
        super()._effect(effect)
        if not isinstance(effect, Load | Store):
            return
        span = self._span(self._value(effect.address), effect.size)
        if isinstance(effect, Store):
            shadow, free = self._shadow(effect.value), self._seen(effect.value)
            if effect.value.width % 8:  # The rest of its last byte is unspecified, but for a flag's.
                free |= -1 << effect.value.width if effect.value.width > 1 else 255 * free
            for index, at in enumerate(span):
                self._free[at], self._held[at] = free >> 8 * index & 255, (shadow, index)
            return
        shadow = self._held.get(span[0], (_PLAIN, 0))[0]
        is_whole = all(self._held.get(at) == (shadow, index) for index, at in enumerate(span))
        if not is_whole or shadow.root is None or effect.result.width != self.subject.target.xlen:
            free = int.from_bytes(bytes(map(self._free_at, span)), "little")
            shadow = _Shadow(free & mask(effect.result.width), span[0])
        self._shadows[effect.result] = shadow

    def _intrinsic(self, effect: Intrinsic) -> None:
        if effect.name in BULK:
            self._bulk(effect)
        elif effect.name in ("assume", "determined"):
            self._require(self._defined(effect.operands[0]))
        elif effect.name == "freeze":
            self._arrive(effect.results, effect.operands)
        elif effect.name in NOTES:
            self._note(effect.name, effect.operands)
        else:
            super()._intrinsic(effect)

    def _bulk(self, effect: Intrinsic) -> None:
        to, source, size = (
            self._value(effect.operands[0]),
            self._value(effect.operands[1]),
            self._defined(effect.operands[2]),
        )
        if size > MOST_BULK_BYTES:
            raise StoppedError
        copied = [
            (self._seen(effect.operands[1]), None)
            if effect.name == "memset"
            else (self._free_at(at), self._held.get(at))
            for at in self._span(source, size)
        ]
        super()._intrinsic(effect)
        for at, (free, held) in zip(self._span(to, size), copied, strict=True):
            self._free[at], self._held[at] = free, held or (_PLAIN, -1)
        if self.subject.padding:  # It may be a struct's assignment.
            self._pad(to, size, self.subject.padding.by_size.get(size, 0))

    def _require(self, holds: object) -> None:
        if not holds:
            raise UndefinedError

    def _note(self, name: str, operands: Sequence[Term]) -> None:
        first, *rest = map(self._value, operands)
        is_c = self.subject.padding is not None
        if name == "promised" or (name == "promised_in_c" and is_c):
            self._require(first)
        elif name == "defined":
            self._defined(operands[0])
        elif name == "aligned":
            self._require(not first % rest[0])
        elif name == "typed":
            self._require(
                all(self._tags.setdefault(at, rest[1]) == rest[1] for at in self._span(first, rest[0]))
            )
        elif name == "restrict":
            self._shadows[operands[0]] = self._shadow(operands[0])._replace(root=operands[0])
        elif name == "blank" or (name == "padding" and is_c):
            self._require(rest[0] <= MOST_BULK_BYTES)
            self._pad(first, rest[0], -1)
        elif name == "dead" and (variable := self._shadow(operands[0]).variable):
            self._dead.add(variable)
        elif name == "born" and (variable := self._shadow(operands[0]).variable):
            self._dead.discard(variable)
            for facts in self.written, self._held, self._roots, self._tags:
                for at in [at for at in facts if at in variable]:
                    del facts[at]
