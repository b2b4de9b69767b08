"""The machine, the calling convention, and what to optimize for."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from rvopt.isel.riscv.extensions import VECTOR_LENGTHS, in_canonical_order, without_implied
from rvopt.isel.riscv.isa_string import parse_isa
from rvopt.isel.riscv.pipeline import Pipeline
from rvopt.rewrite.errors import InputError

if TYPE_CHECKING:
    from rvopt.isel.riscv.instruction import Instruction
    from rvopt.rewrite.rule import Rule


@dataclass(frozen=True)
class Target:
    xlen: int
    extensions: frozenset[str]  # Lower case, implied ones included: "m" brings "zmmul", "c" brings "zca".
    abi: str
    code_model: Literal["medlow", "medany", "pic"] = "medlow"
    relax: bool = True
    custom: tuple[Instruction, ...] = ()
    reserved: frozenset[int] = (
        frozenset()
    )  # The registers of -ffixed-xN, which hold none of the code's values.
    unaligned: bool = False  # Scalar loads and stores may be misaligned.
    save_restore: bool = False  # Prologues and epilogues may call libgcc.

    def has(self, extension: str) -> bool:
        return extension in self.extensions

    @property
    def word_bytes(self) -> int:
        return self.xlen // 8

    @property
    def flen(self) -> int:
        """The bits that rvopt uses of a floating-point register; 0 without any."""
        return 64 if self.has("d") else 32 * self.has("f")

    @property
    def march(self) -> str:
        """The shortest ISA string in canonical order, such as rv64imc_zba."""
        names = in_canonical_order(without_implied(self.extensions, self.xlen))
        return f"rv{self.xlen}" + "".join(name if len(name) == 1 else f"_{name}" for name in names)

    @property
    def vlen(self) -> int:
        """The least number of bits in a vector register; 0 without any."""
        return max((bits for bits in VECTOR_LENGTHS if self.has(f"zvl{bits}b")), default=0)


@dataclass(frozen=True)
class Options:
    objective: Literal["speed", "size"] = "speed"
    level: int = 2
    latencies: tuple[tuple[str, int], ...] = ()  # From `--tune`: by instruction name, over the table's.
    rules: tuple[Rule, ...] = ()  # A user's, already proved.
    constant_time: bool = False
    explain: bool = False
    pipeline: Pipeline = Pipeline()  # noqa: RUF009 (It is frozen.)
    mining: bool = False  # Leaves out the search and the mined rules, to show what the other rules reach.


def parse_target(march: str, mabi: str | None = None) -> Target:
    """Without an ABI, takes the one that compilers do: with floating-point registers if the ISA has any."""
    try:
        xlen, extensions = parse_isa(march.strip().lower())
    except InputError as error:
        raise type(error)(f"ISA string {march!r}: {error}") from error
    family = "ilp32" if xlen == 32 else "lp64"
    abi = mabi.strip().lower() if mabi else family + next((each for each in "edf" if each in extensions), "")
    fitting = [family + each for each in ("", "f", "d", "q") if not each or each in extensions]
    fitting = (fitting if "i" in extensions else []) + [family + "e"] * ("d" not in extensions)
    if abi not in fitting:
        known = re.fullmatch(r"(ilp32|lp64)[efdq]?", abi)
        problem = f"the ABI {abi} does not fit {march}" if known else f"unknown ABI {mabi!r} for {march}"
        raise InputError(f"{problem}: use {' or '.join(fitting)}")
    return Target(xlen, extensions, abi)
