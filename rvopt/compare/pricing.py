"""Lists and prices the functions of an ELF object, rvopt's and its peers' alike."""

from __future__ import annotations

import io
from bisect import bisect_left
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

from rvopt.compare.frequencies import Step, estimate
from rvopt.compare.report import Priced
from rvopt.emit.elf_file import RELOCATIONS
from rvopt.emit.syntax import MODIFIERS, op_text, plus
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.encoding import decode
from rvopt.isel.riscv.op import RA, REGISTER_NAMES, SP, ZERO, Op
from rvopt.isel.riscv.pool import POOL_ENTRY_BYTES
from rvopt.isel.riscv.target import Options, Target
from rvopt.isel.riscv.vector import forms

_KINDS = {number: kind for kind, number in RELOCATIONS.items()} | {18: "call_plt", 25: "pcrel_lo12_s"}
_MODIFIERS = MODIFIERS | {"pcrel_lo12_s": "%pcrel_lo"}


@dataclass(frozen=True)
class _Relocation:
    offset: int
    kind: str
    text: str
    destination: int  # In the symbol's section.
    is_pooled: bool


def price_object(
    contents: bytes, target: Target, options: Options, looping: Container[str] = ()
) -> dict[str, Priced]:
    """The instructions of the `looping` functions are weighed by how often they run."""
    from elftools.elf.elffile import ELFFile

    sections: list[Any] = list(ELFFile(io.BytesIO(contents)).iter_sections())
    symbols = [
        symbol for each in sections if each["sh_type"] == "SHT_SYMTAB" for symbol in each.iter_symbols()
    ]
    code = {number: each.data() for number, each in enumerate(sections) if each["sh_flags"] & 4}
    pools = {number: each.data() for number, each in enumerate(sections) if ".cst8" in each.name}
    relocations = {
        each["sh_info"]: _relocations(each, symbols, pools)
        for each in sections
        if each["sh_type"] == "SHT_RELA" and each["sh_info"] in code
    }
    prices = {}
    for symbol in symbols:
        if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_shndx"] in code:
            start, end = symbol["st_value"], symbol["st_value"] + symbol["st_size"]
            listed = relocations.get(symbol["st_shndx"], [])
            first, last = (bisect_left(listed, at, key=lambda each: each.offset) for at in (start, end))
            own = {each.offset: each for each in listed[first:last]}
            prices[symbol.name] = _price(
                code[symbol["st_shndx"]], start, end, own, Costs(target, options), symbol.name in looping
            )
    return prices


def _relocations(section: Any, symbols: list[Any], pools: dict[int, bytes]) -> list[_Relocation]:
    found = []
    for entry in section.iter_relocations():
        kind, symbol = _KINDS.get(entry["r_info_type"], ""), symbols[entry["r_info_sym"]]
        if kind not in ("", "relax", "align"):
            destination, pool = symbol["st_value"] + entry["r_addend"], pools.get(symbol["st_shndx"])
            text = plus(symbol.name, entry["r_addend"])
            if pool is not None:
                text = f"={int.from_bytes(pool[destination : destination + POOL_ENTRY_BYTES], 'little'):#x}"
            found.append(_Relocation(entry["r_offset"], kind, text, destination, pool is not None))
    return sorted(found, key=lambda each: each.offset)


def _price(
    data: bytes, start: int, end: int, relocations: dict[int, _Relocation], costs: Costs, is_weighed: bool
) -> Priced:
    lines: dict[int, str] = {}
    jumps: dict[int, int] = {}  # By where each is, where it goes.
    cycles: dict[int, int] = {}
    steps: dict[int, Step] = {}
    target, offset, branches = costs.target, start, 0
    while offset < end:
        decoded, relocation = decode(data, target, offset), relocations.get(offset)
        size = 4 if data[offset] & 3 == 3 else 2
        word = int.from_bytes(data[offset : offset + size], "little")
        steps[offset] = Step("other", False, None, True)
        if decoded is None and size == 4 and (op := forms.decode(word)):
            lines[offset] = forms.text(op, REGISTER_NAMES)
            cycles[offset] = costs.code_cycles([op])
        elif decoded is None:  # One of an extension that rvopt has no table for.
            lines[offset] = f".insn {size}, {word:#x}"
            cycles[offset] = 1
        elif relocation and relocation.kind == "call_plt":
            is_call = decoded.op.result == RA
            lines[offset] = f"{'call' if is_call else 'tail'} {relocation.text}"
            steps[offset] = Step("call", True, None, is_call)
            cycles[offset], size = costs.callee_cycles + 2, 8  # It is two instructions.
        else:
            immediate = None
            if relocation and relocation.kind in _MODIFIERS:
                named = relocations.get(relocation.destination) if "pcrel_lo" in relocation.kind else None
                immediate = f"{_MODIFIERS[relocation.kind]}({(named or relocation).text})"
            elif decoded.instruction.format in ("branch", "jump"):
                assert isinstance(decoded.op.immediate, int)
                jumps[offset] = relocation.destination if relocation else offset + decoded.op.immediate
                immediate = ""
            lines[offset] = op_text(decoded.instruction, decoded.op, immediate)
            cycles[offset], steps[offset] = (
                costs.code_cycles([decoded.op]),
                _step(decoded.op, decoded.instruction.kind, jumps.get(offset)),
            )
            branches += decoded.instruction.kind == "branch"
        offset += size

    labels = {at: f".L{number}" for number, at in enumerate(sorted(set(jumps.values())), 1)}
    texts = tuple(
        (f"{labels[at]}: " if at in labels else "")
        + (f"{text.rstrip()} {labels[jumps[at]]}" if at in jumps else text)
        for at, text in lines.items()
    )
    pooled = {each.text for each in relocations.values() if each.is_pooled}
    space = end - start + POOL_ENTRY_BYTES * len(pooled)
    if costs.for_size or not is_weighed:
        return Priced(texts, space if costs.for_size else sum(cycles.values()), end - start, branches)
    runs, taken = estimate(steps)
    time = sum(runs.get(at, 0) * cycles[at] for at in steps)
    for at, step in steps.items():
        time += taken.get(at, 0) * (
            costs.taken_branch_cycles if step.goes_on else costs.options.pipeline.jump
        )
    return Priced(texts, round(time), end - start, 0)


def _step(op: Op, kind: str, destination: int | None) -> Step:
    leaves = op.name in ("jal", "jalr") and op.result == ZERO
    is_overhead = op.name in ("addi", "addiw", "jal") or kind == "branch" or SP in op.sources
    is_indirect = leaves and op.name == "jalr" and op.sources != (RA,)
    return Step(
        "" if is_overhead else op.name, kind in ("load", "store"), destination, not leaves, is_indirect
    )


def charge_branches(ours: Priced, peers: dict[str, Priced], options: Options) -> Priced:
    """Charges for each branch that no peer has, so that trading work for a branch earns no credit."""
    added = max(ours.branches - max(peer.branches for peer in peers.values()), 0)
    penalty = added * Costs.misprediction_cycles if options.objective == "speed" else 0
    return replace(ours, cost=ours.cost + penalty)
