"""The result of a compile, in each output format."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rvopt import diagnostics, emit
from rvopt.emit.foreign import ForeignCode
from rvopt.errors import InputError, RefutedError
from rvopt.frontend.source import Source
from rvopt.ir.module import Alias, Module
from rvopt.isel.user_rules import unused_warnings
from rvopt.options import choose_options
from rvopt.pipeline import Compiled, Job, compile_modules, with_data_placed
from rvopt.settings import AssemblerOptions, SectionOptions, Settings

if TYPE_CHECKING:
    from rvopt.validate.compiled import Build, Verified
    from rvopt.validate.proof import Proof


@dataclass(frozen=True)
class CompiledFunction:
    """The code for one function."""

    name: str
    instructions: tuple[str, ...]
    cost: int  # Cycles in the cost model or, for size, bytes.
    code: bytes  # With zeros where the linker has work to do.
    proof: str | None  # Under `verify`: "proved" or "undecided".
    explanation: tuple[str, ...]


def compile_source(source: Source, settings: Settings, title: str = "") -> Compilation:
    options = choose_options(settings, source.target)
    job = with_data_placed(Job(source, options, settings, one_function=source.unit is None))
    (compiled,) = compile_modules([job], settings.jobs, title)
    if isinstance(compiled, InputError):
        raise compiled
    return Compilation(job, compiled)


def build_of(job: Job, compiled: Sequence[Compiled]) -> Build:
    from rvopt.validate.compiled import Build

    pairs = (pair for each in compiled for pair in ((each.code.name, each.witness), *each.aliases))
    witnesses = {name: witness for name, witness in pairs if witness}
    variables = job.source.module.data if job.data_as_read is None else job.data_as_read
    constant_time = {name for name in witnesses if job.options_of(name).constant_time}
    return Build(job.source, variables, constant_time, witnesses, job.settings.jobs)


def _with_shared_code(module: Module, compiled: list[Compiled]) -> Module:
    routines = {each.code.name: each.symbol for each in compiled if each.symbol}
    merged = (Alias(name, each.code.name) for each in compiled for name, _ in each.aliases)
    return replace(module, symbols=module.symbols | routines, aliases=(*module.aliases, *merged))


class Compilation:
    """Made by `compile_file`, `compile_ir` and `compile_expression`."""

    def __init__(
        self,
        job: Job,
        compiled: list[Compiled],
        layout: SectionOptions | None = None,
        assembler: AssemblerOptions | None = None,
        foreign: ForeignCode | None = None,
    ) -> None:
        self._foreign, unit = foreign, job.source.unit
        self._described = unit if unit and unit.debug_units else None
        includes = (flag for flag in job.settings.clang_flags if flag.startswith("-I") and flag != "-I")
        self._assembler = assembler or AssemblerOptions(flags=tuple(includes))
        self._assembler_warnings: list[str] = []
        self._source = replace(job.source, module=_with_shared_code(job.source.module, compiled))
        self._options, self._layout = job.options, layout or SectionOptions()
        self._compiled, self._codes = compiled, [each.code for each in compiled]
        self._placed = [each.code for each in sorted(compiled, key=lambda each: each.place)]
        self._diagnostics = [line for code in self._codes for line in diagnostics.check(code, self._source)]
        self._object: bytes | None = None
        self._assembled = ""  # The text of the object, if an assembler has made it.
        self._proofs: dict[str, Proof] = {}
        self._data_faults: Sequence[str] = ()
        if job.settings.verify:
            self._proofs, self._data_faults = self._verify(job)
        if refuted := self._outcomes("refuted", ""):
            raise RefutedError("\n".join(refuted))

    def _verify(self, job: Job) -> Verified:
        from rvopt.validate.compiled import Verified, verify_object
        from rvopt.validate.objects import ObjectFile
        from rvopt.validate.statements import marked_statements

        build = build_of(job, self._compiled)
        try:
            file = ObjectFile(self.to_object(), job.source.name)
        except InputError as error:  # Other formats can still be written.
            cause = str(error).splitlines()[0].removeprefix(f"{job.source.name}: ")
            return Verified(build.all_undecided(f"there is no object to read back: {cause}"))
        marked = []
        if any(code.has_assembly for code in self._codes):
            at_file_scope = job.source.module.assembly
            marked = marked_statements(
                self._assembled, lambda text: self._assemble(text)[0], file, at_file_scope
            )
        return verify_object(build, file, marked)

    def _outcomes(self, status: str, prefix: str) -> list[str]:
        return [
            f"{self._source.name}: in function '{name}': {prefix}" + "\n  ".join(proof.lines())
            for name, proof in self._proofs.items()
            if proof.status == status
        ]

    @property
    def proof_counts(self) -> dict[str, int]:
        """Under `verify`: how many of the source's functions each method has proved, how many are
        `undecided`, and how many faults the object's `data` has."""
        counts = Counter[str](proof.method or proof.status for proof in self._proofs.values())
        return dict(counts + Counter(data=len(self._data_faults)))

    def _proof_of(self, compiled: Compiled) -> Proof | None:
        """A shared routine is proved as a part of each function that calls it."""
        if not compiled.symbol or not self._proofs:
            return self._proofs.get(compiled.code.name)
        from rvopt.validate.proof import Proof

        users = {compiled.code.name}
        while more := {
            each.code.name
            for each in self._compiled
            if each.code.name not in users
            if any(name in users and name not in self._proofs for name in each.code.symbols)
        }:
            users |= more
        for name, proof in self._proofs.items():
            if name in users and proof.status != "proved":
                return Proof("undecided", reason=f"it is a part of {name}, which is undecided")
        return Proof("proved", "passes")

    @property
    def march(self) -> str:
        return self._source.target.march

    @property
    def mabi(self) -> str:
        return self._source.target.abi

    @property
    def warnings(self) -> tuple[str, ...]:
        own = (line for each in self._compiled for line in each.warnings)
        unused = unused_warnings(self._options.rules, self._source.target)
        return (
            *self._source.warnings,
            *unused,
            *own,
            *self._diagnostics,
            *self._assembler_warnings,
            *self._outcomes("undecided", "warning: "),
            *(f"{self._source.name}: warning: in the object, {each}" for each in self._data_faults),
        )

    @property
    def functions(self) -> tuple[CompiledFunction, ...]:
        return tuple(
            CompiledFunction(
                each.code.name,
                tuple(emit.instruction_texts(each.code)),
                emit.cost(each.code, self._options),
                each.code.data,
                proof.status if (proof := self._proof_of(each)) else None,
                each.explanation,
            )
            for each in self._compiled
        )

    def to_stack_usage(self) -> str:
        return "".join(diagnostics.stack_usage(code, self._source) for code in self._codes)

    def to_assembly(self) -> str:
        comments = {
            each.code.name: [*each.explanation, *(proof.lines() if (proof := self._proof_of(each)) else ())]
            for each in self._compiled
        }
        return self._assembly(emit.Extras(comments, self._assembler.features))

    def _assembly(self, extras: emit.Extras) -> str:
        source, extras = self._source, replace(extras, described=self._described, foreign=self._foreign)
        return emit.write_assembly(source.module, self._placed, source.target, self._layout, extras)

    def to_object(self) -> bytes:
        """What the assembler says of the source's assembly text joins `warnings`."""
        self._object = self._object or self._write_object()
        return self._object

    def _write_object(self) -> bytes:
        source = self._source
        has_text = source.module.assembly.strip() or any(code.has_assembly for code in self._codes)
        if not has_text and not self._described and not self._foreign:
            return emit.write_object(source.module, self._placed, source.target, self._layout)
        self._assembled = self._assembly(emit.Extras(names_architecture=False))
        contents, self._assembler_warnings = self._assemble(self._assembled)
        return contents

    def _assemble(self, text: str) -> tuple[bytes, list[str]]:
        from rvopt.emit.llvm_assembler import run_assembler
        from rvopt.frontend.assembly_places import AssemblyPlaces

        options = self._assembler
        if self._described:
            options = replace(
                options, flags=(*options.flags, f"-dwarf-version={self._described.dwarf_version}")
            )
        return run_assembler(text, self._source.target, options, AssemblyPlaces(self._source))

    def to_binary(self) -> bytes:
        return emit.write_raw(self._source.module, self._codes, self._source.target)

    def to_hex(self) -> str:
        return emit.write_hex(self._source.module, self._codes, self._source.target)

    def to_dot(self) -> str:
        from rvopt.explain.drawing import dot_file

        if not self._options.explain:
            raise InputError("a drawing needs the setting explain=True")
        return dot_file(each.drawing for each in self._compiled)

    def _merged_into(self, compiled: Compiled) -> list[dict[str, object]]:
        """The functions that have no code but this one's."""
        return [
            {"name": name} | ({"proof": self._proofs[name].as_json()} if name in self._proofs else {})
            for name, _ in compiled.aliases
        ]

    def to_json(self) -> str:
        functions = [
            {
                "name": each.name,
                "instructions": each.instructions,
                "cost": each.cost,
                "bytes": len(each.code),
                "code": each.code.hex(),
            }
            | ({"proof": proof.as_json()} if (proof := self._proof_of(compiled)) else {})
            | ({"merged": merged} if (merged := self._merged_into(compiled)) else {})
            | ({"explanation": each.explanation} if each.explanation else {})
            for each, compiled in zip(self.functions, self._compiled, strict=True)
        ]
        whole = {
            "march": self.march,
            "mabi": self.mabi,
            "objective": self._options.objective,
            "functions": functions,
        } | ({"assembly": self._source.module.assembly} if self._source.module.assembly else {})
        return json.dumps(whole, indent=2) + "\n"
