"""The operations whose time may depend on their operands. Constant-time code has only the source's."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache

from rvopt.isel.patterns import operands_of
from rvopt.isel.riscv.costs import MNEMONICS
from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.term import postorder

VARIABLE_TIME = frozenset({*MNEMONICS, "umulo", "smulo"})
_VECTOR_MNEMONIC = re.compile(r"mul|macc|madd|nms|div|rem")


@cache
def is_variable_time(row: Instruction) -> bool:
    """Whether its meaning has a multiplication or a division."""
    return row.kind == "compute" and any(
        term.op in VARIABLE_TIME for term in postorder([row.meaning(*operands_of(row))])
    )


def is_variable_time_vector(mnemonic: str) -> bool:
    return bool(_VECTOR_MNEMONIC.search(mnemonic))


def without_multiplier(target: Target) -> Target:
    """The target less every instruction that multiplies or divides."""
    custom = tuple(row for row in target.custom if not is_variable_time(row))
    return replace(target, extensions=target.extensions - {"m", "zmmul"}, custom=custom)
