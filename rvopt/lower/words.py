"""A function's values and accesses as words, for type legalization."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.effects import (
    Effect,
    Load,
    Store,
)
from rvopt.ir.function import Function
from rvopt.isel.selector import legalizer
from rvopt.lower.float_values import floating_values
from rvopt.lower.indirect_arguments import word_count
from rvopt.lower.load_extension import signed_variables
from rvopt.midend.addresses import (
    alignment_at,
    best_alignment,
    displaced,
    leaf_alignment,
    pieces,
    usable_alignment,
)
from rvopt.midend.context import Context
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.floats import SELECT
from rvopt.rewrite.legalize import halves_of_double, join
from rvopt.rewrite.term import Term, apply, compare, postorder, resize, transform


class Words:
    def __init__(self, function: Function, context: Context) -> None:
        self.context, self.xlen = context, context.xlen
        self.legalizer = legalizer(context.target)
        self.signed = signed_variables(function, self.xlen)
        self.floats = floating_values(function, context)
        self.joined: dict[Term, Term] = {}  # Each term, over variables that are words.
        self.effects: list[Effect] = []  # Those of the block in hand.

    def define(self, variable: Term, extension: str = "") -> list[Term]:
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

    def is_whole(self, term: Term) -> bool:
        """Whether it is a double that RV32 keeps in a floating-point register."""
        return term.width > self.xlen and term in self.floats

    def define_float(self, variable: Term) -> Term:
        """A new variable for this one in a floating-point register."""
        if variable.width <= self.xlen:
            return self.define(variable, "sext" if variable.width == 32 else "")[0]
        whole = self.context.variable(variable.width, variable.name)
        self.joined[variable] = halves_of_double(whole)
        return whole

    def _over_words(self, root: Term) -> Term:
        if self.floats:
            for term in postorder([root], self.joined):
                rebuilt = self._note_alignment(term.with_args([self.joined[arg] for arg in term.args]))
                is_chosen = term.op == "select" and term in self.floats
                if is_chosen and (condition := rebuilt.args[0]).width > self.xlen:
                    rebuilt = rebuilt.with_args([compare("ne", condition, 0), *rebuilt.args[1:]])
                self.joined[term] = Term(SELECT, term.width, rebuilt.args) if is_chosen else rebuilt
        return transform(root, self._note_alignment, self.joined)

    def split(self, term: Term, extension: str = "") -> list[Term]:
        return self.legalizer.split(self._over_words(term), extension)

    def in_float_register(self, term: Term) -> Term:
        """As a floating-point register holds it. A half is NaN-boxed."""
        return self.legalizer.whole(
            self._over_words(resize(term, 32) | -1 << 16 if term.width < 32 else term)
        )

    def _note_alignment(self, term: Term) -> Term:
        if not term.args and (align := leaf_alignment(term, self.context)) > 1:
            self.context.promised[term] = Facts.unknown(term.width)._replace(zeros=align - 1)
        return term

    def word(self, term: Term) -> Term:
        return self.split(term, "zext")[0]

    def _is_whole_access(self, access: Load | Store, value: Term) -> bool:
        return self.is_whole(value) and access.size == 8 and self._pieces(access)[0][3] >= 8

    def _pieces(self, access: Load | Store) -> list[tuple[Term, int, int, int]]:
        """The address, offset, size and alignment of each access that the machine makes for this one."""
        address = self.word(access.address)
        align = best_alignment(address, access.align, self.context)
        found = pieces(access.size, usable_alignment(align, self.context), self.context.word_bytes)
        return [(displaced(address, at), at, size, alignment_at(align, at)) for at, size in found]

    def load(self, load: Load) -> None:
        if self._is_whole_access(load, load.result):
            address = self.word(load.address)
            self.effects.append(replace(load, result=self.define_float(load.result), address=address))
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

    def store(self, store: Store) -> None:
        if (
            self._is_whole_access(store, store.value)
            and (value := self.in_float_register(store.value)).op != "f64.pair"
        ):
            self.effects.append(replace(store, address=self.word(store.address), value=value))
            return
        words = self.split(resize(store.value, max(store.value.width, 8 * store.size)))
        for address, offset, size, align in self._pieces(store):
            index, shift = divmod(8 * offset, self.xlen)
            value = apply("lshr", words[index], shift) if shift else words[index]
            self.effects.append(Store(address, value, size, align, store.volatile))
