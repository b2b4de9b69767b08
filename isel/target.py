"""The machine, the calling convention, and what to optimize for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from isel.instruction import Instruction
    from rewrite.rule import Rule


@dataclass(frozen=True)
class Target:
    xlen: int
    extensions: frozenset[str]  # Lower case, implied ones included: "m" brings "zmmul", "c" brings "zca".
    abi: str
    code_model: Literal["medlow", "medany", "pic"] = "medlow"
    relax: bool = True
    custom: tuple[Instruction, ...] = ()

    def has(self, extension: str) -> bool:
        return extension in self.extensions

    @property
    def word_bytes(self) -> int:
        return self.xlen // 8


@dataclass(frozen=True)
class Options:
    objective: Literal["speed", "size"] = "speed"
    level: int = 2
    latencies: tuple[tuple[str, int], ...] = ()  # From `--tune`: by instruction name, over the table's.
    rules: tuple[Rule, ...] = ()  # A user's, already proved.
    constant_time: bool = False
    explain: bool = False
