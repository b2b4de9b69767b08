"""Compiles the translation units of one `rvopt cc` command together, and caches each one's output.

The reader and the back end are slow to load, so they are imported only once a unit is not in the cache.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from rvopt.errors import InputError, RefutedError, UndecidedError, UnsupportedError
from rvopt.frontend.clang.cc1 import ANNOTATIONS, AS_TEXT, UNREAD_ASSEMBLY, Cc1
from rvopt.frontend.llvm.canonical import is_bitcode
from rvopt.isel import store
from rvopt.settings import Settings

if TYPE_CHECKING:
    from rvopt.frontend.llvm.unit import Unit
    from rvopt.pipeline import Compiled, Job


class ClangError(InputError):
    """clang has failed, and has said why."""


class Output(NamedTuple):
    contents: bytes  # Assembly or an object.
    warnings: list[str]
    stack_usage: str
    proof_counts: dict[str, int]

    def to_bytes(self) -> bytes:
        return json.dumps(self[1:]).encode() + b"\0" + self.contents

    @staticmethod
    def from_bytes(data: bytes) -> Output:
        rest, _, contents = data.partition(b"\0")
        return Output(contents, *json.loads(rest))


class TranslationUnit:
    """`outcome` is set by `compile_units`."""

    outcome: Output | Exception
    follows_attributes = False  # Each function's say whether it is for speed or for size.

    def __init__(
        self, cc1: Cc1, settings: Settings, may_fall_back: bool = False, for_lto: bool = False
    ) -> None:
        self._for_lto = for_lto and not cc1.has("-S")
        self.cc1, self._settings, self._may_fall_back = cc1, settings, may_fall_back
        self.text = sys.stdin.buffer.read() if cc1.input == "-" else None
        self.said = b""  # clang's messages.
        self._runs: dict[tuple[tuple[str, ...], bytes | None], bytes | None] = {}
        self._warnings: list[str] = []

    def _clang(self, options: tuple[str, ...], bitcode: bytes | None) -> bytes:
        if (options, bitcode) not in self._runs:
            command = self.cc1.front_end(options, from_bitcode=bitcode is not None)
            made = subprocess.run(command, input=bitcode or self.text, capture_output=True, check=False)
            if UNREAD_ASSEMBLY in made.stderr and AS_TEXT not in options:
                self._runs[options, bitcode] = text = self._clang((*options, AS_TEXT), bitcode)
                return text
            self.said += made.stderr if bitcode is None else b""
            self._runs[options, bitcode] = None if made.returncode else made.stdout
        if (output := self._runs[options, bitcode]) is None:
            raise ClangError
        return output

    def has_constant_time_function(self) -> bool:
        from rvopt.frontend.clang.middle_end import has_marked_function

        with suppress(ClangError):
            return has_marked_function(self._clang((), None), self.cc1.input, not self.cc1.reads_ir)
        return False

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except (InputError, RefutedError, UndecidedError) as error:
            self.outcome = error

    def run_clang(self) -> None:
        """The first run, which is the only one for most files. This may be on any thread."""
        if self._for_lto and (bitcode := self._bitcode_for_lto()):
            self.outcome = Output(bitcode, [], "", {})
            return
        with suppress(InputError):
            self.cc1.require_known()
            if not self._settings.constant_time:
                self._clang((), None)

    def prepare(self) -> Job | None:
        """What there is to compile, unless this settles the outcome."""
        cc1, settings = self.cc1, self._settings
        with self._keeping_errors():
            cc1.require_riscv()
            cc1.require_known()
            bitcode = self._bitcode()
            self._key = self._cache_key(bitcode)
            if cached := store.get(self._key):
                self.outcome = Output.from_bytes(cached)
                return None
            from rvopt.frontend.llvm.unit import load
            from rvopt.frontend.source import from_unit
            from rvopt.options import choose_options
            from rvopt.pipeline import Job, with_data_placed

            unit = load(bitcode, cc1.input)
            unit.given_features = cc1.features
            settings = self._chosen_settings(unit)
            may_refuse = self._may_fall_back and not self.has_constant_time_function()
            refused: dict[str, str] | None = {} if may_refuse else None
            source = from_unit(unit, settings, refused=refused)
            if not cc1.reads_ir:
                source = replace(source, front_end=lambda options: self._clang(options, None))
            job = Job(source, choose_options(settings, source.target), settings, refused=refused)
            return with_data_placed(
                replace(job, declined=cc1.declined, follows_attributes=self.follows_attributes)
            )
        return None

    def _chosen_settings(self, unit: Unit) -> Settings:
        return self.cc1.settings(self._settings, unit)

    def _bitcode_for_lto(self) -> bytes | None:
        """None if the file must be compiled now: for constant time, or for what the IR does not say."""
        if self._settings.constant_time or not self.cc1.may_be_linked_as_ir:
            return None
        with suppress(ClangError):
            options = ("-flto=full", "-flto-unit")
            if is_bitcode((made := self._clang(options, None))[:4]) and not (
                (self.cc1.reads_ir or ANNOTATIONS in made) and self.has_constant_time_function()
            ):
                return made
        self.said = b""
        return None

    def _bitcode(self) -> bytes:
        everywhere, from_c = self._settings.constant_time, not self.cc1.reads_ir
        if from_c and not everywhere and ANNOTATIONS not in (bitcode := self._clang((), None)):
            return bitcode
        from rvopt.frontend.clang.middle_end import make_ir

        bitcode, self._warnings = make_ir(self._clang, self.cc1.input, everywhere, from_c)
        return bitcode

    def _cache_key(self, bitcode: bytes) -> bytes:
        settings, words = self._settings, self.cc1.words
        files = settings.file_contents()
        # The names of the outputs may be temporary, and change nothing.
        options = [
            word
            for before, word in zip(["", *words], words, strict=False)
            if before not in ("-o", "-dumpdir")
        ]
        return store.key_of(
            "unit",
            bitcode,
            repr((options, self._may_fall_back, replace(settings, jobs=1), self._warnings)),
            *files,
        )

    def finish(self, job: Job, compiled: list[Compiled] | InputError) -> None:
        from rvopt.compilation import Compilation
        from rvopt.frontend.llvm.module import LazyBody, heads

        with self._keeping_errors():
            if isinstance(compiled, InputError):
                raise compiled
            private = {each.code.name for each in compiled if each.is_private}
            compiled = [each for each in compiled if not _is_refused_late(each, job)]
            for name, error in (job.refused or {}).items():
                body = job.source.module.functions[name]
                if isinstance(body, LazyBody) and not private.isdisjoint(body.references):
                    raise UnsupportedError(error)  # clang's code would call it by the standard convention.
            foreign, warnings, stack_usage = None, list[str](), ""
            if job.refused:
                from rvopt.fallback import compile_refused

                foreign, warnings, stack_usage = compile_refused(self.cc1, job.source, job.refused)
            may_unwind = any(head.may_unwind for head in heads(job.source.module).values())
            layout = self.cc1.layout(may_unwind or bool(foreign and ".cfi_personality" in foreign.text))
            made = Compilation(job, compiled, layout, self.cc1.assembler, foreign)
            self.outcome = Output(
                made.to_assembly().encode(errors="surrogateescape")
                if self.cc1.has("-S")
                else made.to_object(),
                [*self._warnings, *warnings, *made.warnings],
                made.to_stack_usage() + stack_usage,
                made.proof_counts,
            )
            # The key covers neither the files that assembly text reads nor the lines in its warnings.
            reads_files = job.source.unit and re.search(r"(?i)\.inc(lude|bin)\b", job.source.unit.text)
            if not reads_files and not any("[-Winline-asm]" in each for each in made.warnings):
                store.put(self._key, self.outcome.to_bytes())


def _is_refused_late(compiled: Compiled, job: Job) -> bool:
    """Notes a function whose finished code shows that it needs what rvopt lacks, if clang may have it."""
    from rvopt import diagnostics

    if job.refused is not None and not compiled.symbol:
        try:
            list(diagnostics.check(compiled.code, job.source))
        except UnsupportedError as error:
            job.refused[compiled.code.name] = str(error)
            return True
    return False


def compile_units(units: Sequence[TranslationUnit], processes: int) -> None:
    """One set of workers takes the functions of all the units."""
    with ThreadPoolExecutor(processes) as threads:
        list(threads.map(TranslationUnit.run_clang, units))
    if jobs := {unit: job for unit in units if not hasattr(unit, "outcome") and (job := unit.prepare())}:
        from rvopt.pipeline import compile_modules

        for (unit, job), compiled in zip(
            jobs.items(), compile_modules([*jobs.values()], processes), strict=True
        ):
            unit.finish(job, compiled)
