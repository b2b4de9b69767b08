"""What is kept of each compiled function, and the keys that say when it still holds."""

from __future__ import annotations

import json

from rvopt.codegen.module.clobbers import Agreement
from rvopt.codegen.module.conventions import CallSummary
from rvopt.frontend.source import Source
from rvopt.ir import printer
from rvopt.ir.function import Function, all_terms
from rvopt.isel import store
from rvopt.isel.riscv.target import Options, Target
from rvopt.mir.function import MachineFunction
from rvopt.mir.parser import parse_function
from rvopt.mir.printer import print_function
from rvopt.settings import Settings


class ModuleCache:
    """The part of the keys that a module's functions share."""

    def __init__(self, source: Source, options: Options, settings: Settings) -> None:
        self.module = module = source.module
        effort = options.latencies, options.pipeline, settings.verify
        # Lowering adds calls of these, which the module may declare or define.
        routines = [
            each
            for name, each in module.symbols.items()
            if name.startswith(("mem", "__")) and each.kind == "function"
        ]
        self.key = store.key_of(
            repr((effort, routines, [each for each in module.aliases if not each.size])),
            *settings.file_contents(),
        )


class FunctionCache:
    """Entries are text: the machine IR, and JSON."""

    def __init__(self, shared: ModuleCache, function: Function, target: Target, options: Options) -> None:
        self._shared, self._target, module = shared, target, shared.module
        machine = (
            target.march,
            target.abi,
            target.code_model,
            target.relax,
            sorted(target.reserved),
            target.unaligned,
            target.save_restore,
            options.objective,
            options.level,
        )
        named = [term.name for term in all_terms(function) if term.op == "symbol"]
        self._names = [*named, *(alias.target for alias in module.aliases if alias.name in named)]
        self._names += [
            found.anchor[0] for name in named if (found := module.symbols.get(name)) and found.anchor
        ]
        symbols = repr([module.symbols.get(name) for name in self._names])
        self._key = store.key_of(
            "function", shared.key, repr(machine), printer.print_function(function), symbols
        )

    def get_summary(self) -> CallSummary | None:
        entry = store.get(self._key)
        return CallSummary(*json.loads(entry)) if entry else None

    def put_summary(self, summary: CallSummary) -> None:
        store.put(self._key, json.dumps(summary).encode())

    def _code_key(self, agreement: Agreement) -> bytes:
        clobbers = [(name, sorted(each)) for name, each in agreement.clobbers.items()]
        return store.key_of("code", self._key, repr((clobbers, agreement.is_private)))

    def get(self, agreement: Agreement) -> tuple[MachineFunction, list[str], str] | None:
        """The function after the machine passes, its warnings and its checkpoints."""
        if not (entry := store.get(self._code_key(agreement))):
            return None
        text, warnings, checkpoints, origins = json.loads(entry)
        machine = parse_function(text, self._target)
        for block, origin in zip(machine.blocks, origins, strict=True):
            block.origin = origin
        return machine, warnings, checkpoints

    def put(
        self, agreement: Agreement, machine: MachineFunction, warnings: list[str], checkpoints: str
    ) -> None:
        origins = [block.origin for block in machine.blocks]  # Hints to the prover, which are not printed.
        entry = json.dumps([print_function(machine), warnings, checkpoints, origins])
        store.put(self._code_key(agreement), entry.encode())
