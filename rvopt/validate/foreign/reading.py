"""Makes the subjects of proofs from one form of the source: each function with its callees inlined."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from rvopt.frontend.llvm.module import read
from rvopt.frontend.llvm.notes import is_note
from rvopt.frontend.source import Source
from rvopt.ir.effects import Call
from rvopt.ir.function import Function
from rvopt.ir.module import is_final
from rvopt.validate.foreign.constants import Constants
from rvopt.validate.inline import inline
from rvopt.validate.loading import foreign_images
from rvopt.validate.objects import ObjectFile
from rvopt.validate.proof import UnprovedError
from rvopt.validate.scope import obstacle, without_barriers
from rvopt.validate.subject import Globals, Subject, symbols_of


def _callees(function: Function) -> set[str]:
    effects = (effect for block in function.blocks.values() for effect in block.effects)
    return {each.callee.name for each in effects if isinstance(each, Call) and each.callee.op == "symbol"}


def _as_a_part(callee: Function) -> Function:
    """Its slots' lifetimes and its marks for tail calls say nothing of its caller's frame."""
    blocks = {
        label: replace(
            block, effects=tuple(replace(x, tail="") if isinstance(x, Call) else x for x in block.effects)
        )
        for label, block in callee.blocks.items()
    }
    return replace(
        callee, blocks=blocks, slots=tuple(replace(each, lifetime=-1, call=0) for each in callee.slots)
    )


class PlainReading:
    """It gives every operation a result, which refines the source's poison."""

    def __init__(self, source: Source, file: ObjectFile) -> None:
        assert source.unit
        self.module, self._target = read(source.unit, source.target.xlen, refused={}), source.target
        self._images, self._data = foreign_images(file, self.module, may_guess=True), Globals.of(self.module)
        self._constants = Constants(self.module, file)
        self._body = cache(lambda name: self.module.functions[name]())
        self._final = {name for name in self.module.functions if is_final(self.module.symbols[name])}
        self._weak = {each.name for each in file.all_symbols if each.is_weak}
        self._static = {name for name in self._final if self.module.symbols[name].binding != "global"}

    def subjects(self, name: str) -> Iterator[Subject]:
        """With the static functions inlined; and then, if that differs, with all that can be."""
        if name in self._images:
            reached = self._reached(name)
            inlined = {each for each in reached if each not in self._reached(each)}
            yield self._subject(name, inlined & self._static)
            if not inlined <= self._static:
                yield self._subject(name, inlined)

    def _reached(self, name: str) -> list[str]:
        found = sorted(_callees(self._body(name)) & self._final)
        for each in found:
            found += sorted((_callees(self._body(each)) & self._final).difference(found))
        return found

    def _subject(self, name: str, inlined: set[str]) -> Subject:
        function = inline(
            self._body(name), lambda callee: _as_a_part(self._body(callee)) if callee in inlined else None
        )
        blocks = {
            label: replace(block, effects=tuple(each for each in block.effects if not is_note(each)))
            for label, block in function.blocks.items()
        }
        function = replace(function, blocks=blocks)
        if reason := obstacle(without_barriers(function, {})[0]):
            raise UnprovedError(reason)
        # Nothing else proves a static function, and it may have a convention of its own.
        if left := sorted(_callees(function) & self._static):
            raise UnprovedError(f"it calls the static function {left[0]}, which cannot be inlined")
        image = self._constants.placed_in(self._images[name], symbols_of(function))
        called = {image.place(each)[0] for each in _callees(function)}
        followed = frozenset(each for each in self._final - called - self._weak if each not in image.lost)
        return Subject(function, self._data, image, self._target, is_foreign=True, followed=followed)
