"""Proves another compiler's object, or a hand-written one, against its source."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial

from rvopt.frontend.llvm.notes import is_note
from rvopt.frontend.llvm.tokens import Cursor
from rvopt.frontend.llvm.types import RISCV_LAYOUTS, Types
from rvopt.frontend.source import Source
from rvopt.ir.cfg import successors
from rvopt.ir.effects import Call, Effect
from rvopt.ir.function import Function, Slot
from rvopt.ir.module import is_final
from rvopt.isel.riscv.extensions import VERSIONS
from rvopt.midend.mem2reg import promote_slots
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.rewrite.term import Term
from rvopt.settings import Settings
from rvopt.support.workers import run_all
from rvopt.validate.foreign.attempt import Attempt
from rvopt.validate.foreign.reading import PlainReading
from rvopt.validate.image import Image
from rvopt.validate.inline import inline
from rvopt.validate.loading import foreign_images
from rvopt.validate.objects import ObjectFile
from rvopt.validate.proof import Proof, UnprovedError
from rvopt.validate.scope import obstacle, without_barriers
from rvopt.validate.simulation.order import Order
from rvopt.validate.subject import Globals, Subject, symbols_of
from rvopt.validate.trials import random_trials
from rvopt.validate.unspecified import with_blank_slots
from rvopt.validate.whole import prove_whole
from rvopt.validate.written import WrittenC

_TRIALS = 200
_EFFORT = 4
_ALIASING = re.compile(r"\bnoalias\b|!tbaa|!alias\.scope")
_DEAD_MEMORY = re.compile(r"\bdead_on_return\b")


def settings_for(file: ObjectFile, settings: Settings) -> Settings:
    """What the user left open about the target comes from the object."""
    march = settings.march
    if march is None and file.march:
        base, *others = (re.sub(r"\d+p\d+$", "", part) for part in file.march.split("_"))
        march = "_".join([base, *(name for name in others if name in VERSIONS)])
    march = march or f"rv{file.xlen}{'e' if file.is_embedded else 'i'}mc"
    embedded = ("ilp32e" if file.xlen == 32 else "lp64e") if file.is_embedded else None
    return replace(settings, march=march, mabi=settings.mabi or embedded)


def check_functions(
    forms: Sequence[Source],
    file: ObjectFile,
    jobs: int,
    title: str = "",
    written: WrittenC | None = None,
    report: Callable[[str, Proof], None] | None = None,
) -> dict[str, Proof]:
    """Each form of the source must have been read exactly: with where it is poison or undefined.

    Any of them can prove the object right. For C, only `written` can refute it. `report` is given each
    result as it comes.
    """
    source, module = forms[-1], forms[-1].module
    if file.xlen != source.target.xlen:
        raise InputError(f"{file.name}: an object for RV{file.xlen}, but the target is {source.target.march}")
    # A static function may have been inlined, or given a calling convention of its own.
    names = [name for name in module.functions if module.symbols[name].binding not in ("local", "private")]
    if not names:
        raise InputError(f"{source.name}: defines no global function")
    if missing := [name for name in names if not file.defines(name)]:
        hint = "; choose among them with --function" if len(missing) < len(names) else ""
        listed = ", ".join(f"'{name}'" for name in missing[:5]) + ", ..." * (len(missing) > 5)
        raise InputError(f"{file.name}: does not define {listed} of {source.name}{hint}")
    readings = [_Reading(form, file) for form in forms]
    judge = _Judge(readings[-1], file, written)
    tasks = [_Function(name, readings, judge).check for name in names]
    proofs = run_all(tasks, jobs, title=title, report=report and (lambda at, proof: report(names[at], proof)))
    return dict(zip(names, proofs, strict=True))


class _Reading:
    def __init__(self, source: Source, file: ObjectFile) -> None:
        self.module, self.target, self.unit = source.module, source.target, source.unit
        self.images: dict[str, Image] = foreign_images(file, source.module)
        self.data = Globals.of(source.module)
        self._source, self._file = source, file

    @cached_property
    def plain(self) -> PlainReading:
        return PlainReading(self._source, self._file)

    def _text(self, name: str) -> str:
        """Of the function's IR; or of all of it, where the name is not plain."""
        if self.unit is None:
            return ""
        entity = self.unit.entities.get(f"@{name}")
        return "\n".join([entity.header, *entity.body]) if entity else self.unit.text

    def _declared(self, name: str) -> Slot | None:
        """The size and alignment of a variable that is certain to exist, wherever it is defined."""
        entity = self.unit.entities.get(f"@{name}") if self.unit else None
        if self.unit is None or entity is None or entity.is_function:
            return None
        cursor, xlen = Cursor(entity.header), self.target.xlen
        cursor.place = 2
        if not cursor.attributes().keys() & {"extern_weak", "alias", "ifunc"}:
            with suppress(InputError):  # Its type may be opaque.
                kind = Types(self.unit.layout or RISCV_LAYOUTS[xlen], xlen, self.unit.definitions).read(
                    cursor
                )
                return Slot(kind.size, int(cursor.after("align") or kind.align))
        return None

    def subject(self, name: str) -> Subject:
        """With its own functions inlined, and otherwise as it was read."""
        texts = [self._text(name)]

        def body_of(callee: str) -> Function | None:
            symbol = self.module.symbols.get(callee)
            if (
                not symbol
                or symbol.binding == "weak"
                or symbol.preemptible
                or callee not in self.module.functions
            ):
                return None
            texts.append(self._text(callee))
            return self.module.functions[callee]()

        function, image = inline(self.module.functions[name](), body_of), self.images[name]
        function = without_barriers(function, {})[0]
        declared = {each: found for each in symbols_of(function) if (found := self._declared(each))}
        extents = {**image.extents, **{each: found.size for each, found in declared.items()}}
        aligns = {**image.aligns, **{each: found.align for each, found in declared.items()}}
        return Subject(
            function,
            self.data,
            replace(image, extents=extents, aligns=aligns),
            self.target,
            is_foreign=True,
            restricts_aliasing=any(map(_ALIASING.search, texts)),
            has_dead_memory=any(map(_DEAD_MEMORY.search, texts)),
            followed=frozenset(each for each in self.images if is_final(self.module.symbols[each])),
        )


class _Judge:
    """Gives the form of a function from which a counterexample may come."""

    def __init__(self, reading: _Reading, file: ObjectFile, written: WrittenC | None) -> None:
        self._given, self._file, self._written = reading, file, written

    @cached_property
    def _reading(self) -> _Reading:
        return _Reading(self._written.source, self._file) if self._written else self._given

    def subject(self, name: str) -> Subject | None:
        try:
            subject = self._reading.subject(name) if name in self._reading.images else None
        except UnsupportedError:
            return None
        if subject is None or self._written is None:
            return subject
        if obstacle(subject.source) or self._written.is_doubtful(name):
            return None
        # A local pointer may be `restrict` too, which leaves no trace in the IR.
        return replace(subject, padding=self._written.padding(name), restricts_aliasing=True)


def _is_about(note: Effect, parameters: set[Term]) -> bool:
    return all(term in parameters or term.is_const for term in note.uses)


def _in_values(subject: Subject) -> Function:
    """Promotes its slots, which a note would keep in memory."""
    function = subject.source
    if not function.slots:
        return function
    parameters = {each.term for each in function.parameters}
    blocks = {
        label: replace(
            block,
            effects=tuple(each for each in block.effects if not is_note(each) or _is_about(each, parameters)),
        )
        for label, block in function.blocks.items()
    }
    return promote_slots(with_blank_slots(replace(function, blocks=blocks), subject.target.xlen))[0]


class _Function:
    """Tries the methods on each form of the source, the likeliest first."""

    def __init__(self, name: str, readings: Sequence[_Reading], judge: _Judge) -> None:
        self._name, self._readings = name, readings
        self._as_written = cache(partial(judge.subject, name))
        self._attempts: list[Attempt] = []
        self._reason = ""  # Why a form could not be read.
        self._reason_in_one_piece = ""

    def check(self) -> Proof:
        if found := next(filter(None, self._proofs()), None):
            return found
        if not all(_is_one_piece(each.subject.source) for each in self._attempts):
            self._reason_in_one_piece = ""
        best = max(self._attempts, key=lambda each: each.agrees, default=None)
        return _by_trials(
            self._as_written(), self._reason_in_one_piece or (best.reason if best else self._reason)
        )

    def _proofs(self) -> Iterator[Proof | None]:
        for reading in self._readings:
            try:
                for subject in reading.plain.subjects(self._name):
                    attempt = Attempt(
                        replace(subject, as_written=self._as_written), reading.plain.module.symbols
                    )
                    self._attempts.append(attempt)
                    if not any(each.is_too_long for each in self._attempts):
                        yield attempt.unroll()
                    if not _is_one_piece(subject.source):
                        yield attempt.induct()
            except UnprovedError as error:
                self._reason = self._reason or str(error)
            except InputError as error:
                self._reason = self._reason or _reason_of(error)
            yield self._in_one_piece(reading)

    def _in_one_piece(self, reading: _Reading) -> Proof | None:
        """Only this method knows where the source is poison, and asks the solver which pointers overlap."""
        with suppress(UnsupportedError):
            if self._name in reading.images and _is_one_piece(
                (subject := reading.subject(self._name)).source
            ):
                try:
                    return prove_whole(
                        replace(subject, source=_in_values(subject), as_written=self._as_written), _EFFORT
                    )
                except UnprovedError as error:
                    self._reason_in_one_piece = str(error)
        return None


def _reason_of(error: InputError) -> str:
    return str(error).splitlines()[0].rpartition("': ")[2]


def _is_one_piece(function: Function) -> bool:
    effects = (effect for block in function.blocks.values() for effect in block.effects)
    is_plain = not any(isinstance(each, Call) or each.volatile for each in effects)
    return is_plain and not Order(successors(function)).last


def _by_trials(subject: Subject | None, reason: str) -> Proof:
    found = subject and random_trials(subject, _TRIALS)
    return Proof("refuted", counterexample=found) if found else Proof("undecided", reason=reason)
