"""What is kept of each compiled function, and the keys that say when it still holds."""

from __future__ import annotations

import json
from functools import cached_property
from typing import TYPE_CHECKING

from rvopt.frontend.source import Source
from rvopt.ir import printer
from rvopt.ir.function import Function, all_terms
from rvopt.isel import store
from rvopt.isel.riscv.target import Options
from rvopt.mir.function import MachineFunction
from rvopt.mir.parser import parse_function
from rvopt.mir.printer import print_function
from rvopt.settings import Settings

if TYPE_CHECKING:
    from rvopt.validate.proof import Proof


class ModuleCache:
    """The part of the keys that a module's functions share."""

    def __init__(self, source: Source, options: Options, settings: Settings) -> None:
        self.module, self.target = module, target = source.module, source.target
        machine = target.march, target.abi, target.code_model, target.relax
        effort = options.objective, options.level, options.latencies, settings.verify
        # Lowering adds calls of these, which the module may declare or define.
        routines = [
            each
            for name, each in module.symbols.items()
            if name.startswith(("mem", "__")) and each.kind == "function"
        ]
        self.key = store.key_of(repr((machine, effort, routines, module.aliases)), *settings.file_contents())

    @cached_property
    def data(self) -> dict[str, object]:
        return {each.name: each for each in self.module.data}


class FunctionCache:
    """Entries are text: the machine IR, and JSON."""

    def __init__(self, shared: ModuleCache, function: Function) -> None:
        self._shared, module = shared, shared.module
        named = [term.name for term in all_terms(function) if term.op == "symbol"]
        self._names = [*named, *(alias.target for alias in module.aliases if alias.name in named)]
        symbols = repr([module.symbols.get(name) for name in self._names])
        self._key = store.key_of("function", shared.key, printer.print_function(function), symbols)

    def get(self) -> tuple[MachineFunction, list[str]] | None:
        """The function as the machine passes left it, and its warnings."""
        if not (entry := store.get(self._key)):
            return None
        text, warnings = json.loads(entry)
        return parse_function(text, self._shared.target), warnings

    def put(self, machine: MachineFunction, warnings: list[str]) -> None:
        store.put(self._key, json.dumps([print_function(machine), warnings]).encode())

    def _proof_key(self, machine: MachineFunction) -> bytes:
        data = repr([self._shared.data.get(name) for name in self._names])
        return store.key_of("proof", self._key, print_function(machine), data)

    def get_proof(self, machine: MachineFunction) -> Proof | None:
        from rvopt.validate.proof import Proof

        entry = store.get(self._proof_key(machine))
        return Proof(*json.loads(entry)) if entry else None

    def put_proof(self, machine: MachineFunction, proof: Proof) -> None:
        if not proof.counterexample:
            store.put(
                self._proof_key(machine), json.dumps([proof.status, proof.method, proof.reason]).encode()
            )
