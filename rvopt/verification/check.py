"""Proves another compiler's object, or a hand-written one, against its source."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from isel.extensions import VERSIONS
from rewrite.errors import InputError, UnsupportedError
from rewrite.function import Function
from rvopt.settings import Settings
from rvopt.source import Source
from rvopt.verification.image import Image, constant_data
from rvopt.verification.objects import ObjectFile
from rvopt.verification.proof import Proof, UnprovedError
from rvopt.verification.subject import Subject
from rvopt.verification.trials import random_trials
from rvopt.verification.whole import prove_whole
from rvopt.workers import run_all

_TRIALS = 200
_ALIASING = re.compile(r"\bnoalias\b|!tbaa|!alias\.scope")


def settings_for(file: ObjectFile, settings: Settings) -> Settings:
    """What the user left open about the target comes from the object."""
    march = settings.march
    if march is None and file.march:
        base, *others = (re.sub(r"\d+p\d+$", "", part) for part in file.march.split("_"))
        march = "_".join([base, *(name for name in others if name in VERSIONS)])
    march = march or f"rv{file.xlen}{'e' if file.is_embedded else 'i'}mc"
    embedded = ("ilp32e" if file.xlen == 32 else "lp64e") if file.is_embedded else None
    return replace(settings, march=march, mabi=settings.mabi or embedded)


def check_functions(source: Source, file: ObjectFile, jobs: int, title: str = "") -> dict[str, Proof]:
    """`source` must have been read exactly: with where it is poison or undefined."""
    module = source.module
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
    images, constants = file.images(module), constant_data(module)
    restricts = bool(source.unit and _ALIASING.search(source.unit.text))
    tasks = [
        partial(_check, module.functions[name], constants, images[name], source, restricts) for name in names
    ]
    return dict(zip(names, run_all(tasks, jobs, title=title), strict=True))


def _check(
    body: Callable[[], Function],
    constants: Mapping[str, bytes],
    image: Image,
    source: Source,
    restricts: bool,
) -> Proof:
    try:
        function = body()
    except UnsupportedError as error:
        return Proof("undecided", reason=str(error).rpartition("': ")[2])
    return check_subject(Subject(function, constants, image, source.target, True, restricts))


def check_subject(subject: Subject) -> Proof:
    try:
        return prove_whole(subject)
    except UnprovedError as error:
        found = random_trials(subject, _TRIALS)
        return Proof("refuted", counterexample=found) if found else Proof("undecided", reason=str(error))
