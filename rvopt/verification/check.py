"""Proves another compiler's object, or a hand-written one, against its source."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from isel.extensions import VERSIONS
from rewrite.errors import InputError, UnsupportedError
from rewrite.function import Function
from rewrite.promote import promote
from rvopt.settings import Settings
from rvopt.source import Source
from rvopt.verification.image import Image
from rvopt.verification.inline import inline
from rvopt.verification.objects import ObjectFile
from rvopt.verification.proof import Proof, UnprovedError
from rvopt.verification.subject import Globals, Subject
from rvopt.verification.trials import random_trials
from rvopt.verification.whole import prove_whole
from rvopt.workers import run_all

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
    forms: Sequence[Source], file: ObjectFile, jobs: int, title: str = ""
) -> dict[str, Proof]:
    """Each form of the source must have been read exactly: with where it is poison or undefined.

    The last is the source as written. Those before it have been optimized, and may have given a meaning to
    what it leaves undefined: they can prove the object right, but not wrong.
    """
    source, module = forms[-1], forms[-1].module
    if file.xlen != source.target.xlen:
        raise InputError(f"{file.path}: an object for RV{file.xlen}, but the target is {source.target.march}")
    # A static function may have been inlined, or given a calling convention of its own.
    names = [name for name in module.functions if module.symbols[name].binding not in ("local", "private")]
    if not names:
        raise InputError(f"{source.name}: defines no global function")
    if missing := [name for name in names if not file.defines(name)]:
        hint = "; choose among them with --function" if len(missing) < len(names) else ""
        listed = ", ".join(f"'{name}'" for name in missing[:5]) + ", ..." * (len(missing) > 5)
        raise InputError(f"{file.path}: does not define {listed} of {source.name}{hint}")
    readings = [_Reading(form, file) for form in forms]
    tasks = [partial(_check, name, readings) for name in names]
    return dict(zip(names, run_all(tasks, jobs, title=title), strict=True))


class _Reading:
    def __init__(self, source: Source, file: ObjectFile) -> None:
        self.module, self.target, self.unit = source.module, source.target, source.unit
        self.images: dict[str, Image] = file.images(source.module)
        self.data = Globals.of(source.module)

    def text(self, name: str) -> str:
        """Of the function's IR; or of all of it, where the name is not plain."""
        if self.unit is None:
            return ""
        entity = self.unit.entities.get(f"@{name}")
        return "\n".join([entity.header, *entity.body]) if entity else self.unit.text

    def _body(self, name: str) -> Function | None:
        symbol = self.module.symbols.get(name)
        is_final = symbol and symbol.binding != "weak" and not symbol.preemptible
        return self.module.functions[name]() if is_final and name in self.module.functions else None

    def subject(self, name: str, text: str) -> Subject:
        function = inline(self.module.functions[name](), self._body)
        promoted, unwritten = promote(function)
        return Subject(
            function if unwritten else promoted,
            self.data,
            self.images[name],
            self.target,
            is_foreign=True,
            restricts_aliasing=bool(_ALIASING.search(text)),
            has_dead_memory=bool(_DEAD_MEMORY.search(text)),
        )


def _check(name: str, readings: Sequence[_Reading]) -> Proof:
    text = "\n".join(reading.text(name) for reading in readings)
    for reading in readings:
        try:
            proof = (
                check_subject(reading.subject(name, text)) if name in reading.images else Proof("undecided")
            )
        except UnsupportedError as error:
            proof = Proof("undecided", reason=str(error).splitlines()[0].rpartition("': ")[2])
        if proof.status == "proved":
            break
    return proof


def check_subject(subject: Subject) -> Proof:
    try:
        return prove_whole(subject, _EFFORT)
    except UnprovedError as error:
        found = random_trials(subject, _TRIALS)
        return Proof("refuted", counterexample=found) if found else Proof("undecided", reason=str(error))
