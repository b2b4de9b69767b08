"""Compiles one source with rvopt and with its peers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from rvopt.compare.peers import PEERS, PeerJob
from rvopt.compare.pricing import charge_branches, price_object
from rvopt.compare.report import Priced, Row, Skipped, Usage
from rvopt.compilation import build_of
from rvopt.emit import write_object
from rvopt.errors import RefutedError
from rvopt.frontend.llvm.module import heads
from rvopt.frontend.source import Source
from rvopt.ir.cfg import Dominators, Loops, successors
from rvopt.ir.module import Module
from rvopt.isel.riscv.target import Options
from rvopt.pipeline import Compiled, Job, compile_function
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.settings import Settings
from rvopt.support.workers import run_all

_C_NOISE = re.compile(
    r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|^[ \t]*#(?:\\\r?\n|[^\n])*""", re.S | re.M
)


@dataclass
class Measured:
    rows: list[Row] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    compiled: dict[str, Compiled] = field(default_factory=dict)


def _attempt(name: str, source: Source, options: Options, settings: Settings) -> Compiled | str:
    try:
        compiled = compile_function(name, source, options, settings)
    except UnsupportedError as error:
        return str(error)
    if compiled.code.has_assembly:
        return f"{source.name}: in function '{name}': inline assembly is not priced"
    return compiled


def _compile(
    names: Iterable[str], source: Source, options: Options, settings: Settings
) -> dict[str, Compiled | str]:
    """Each function, or why rvopt cannot compile it."""
    ir = heads(source.module)
    tasks = {name: partial(_attempt, name, source, options, settings) for name in names}
    sizes = [len(ir[name].entity.body) for name in tasks]
    return dict(zip(tasks, run_all(list(tasks.values()), settings.jobs, sizes, source.name), strict=True))


def _object(results: Iterable[Compiled | str], source: Source) -> bytes:
    """It has only code, and every symbol in it is global."""
    codes = [each.code for each in results if isinstance(each, Compiled)]
    return write_object(Module(source.name, {}, {}), codes, source.target)


def _price(results: Collection[Compiled | str], source: Source, options: Options) -> dict[str, Priced]:
    names = [each.code.name for each in results if isinstance(each, Compiled)]
    return price_object(_object(results, source), source.target, options, _looping(source, names))


def _prove(
    results: Collection[Compiled | str], source: Source, options: Options, settings: Settings
) -> dict[str, str]:
    """How each function's proof ends."""
    from rvopt.validate.compiled import verify_functions
    from rvopt.validate.objects import ObjectFile

    symbols = {
        name: replace(each, binding="local") if each.binding == "private" else each
        for name, each in source.module.symbols.items()
    }
    job = Job(
        replace(source, module=replace(source.module, symbols=symbols)), options, settings, one_function=True
    )
    compiled = [each for each in results if isinstance(each, Compiled)]
    proofs = verify_functions(build_of(job, compiled), ObjectFile(_object(compiled, source), source.name))
    for name, proof in proofs.items():
        if proof.status == "refuted":
            raise RefutedError(f"{source.name}: in function '{name}': " + "\n  ".join(proof.lines()))
    return {name: proof.status for name, proof in proofs.items()}


def _looping(source: Source, names: Iterable[str]) -> set[str]:
    return {name for name in names if Loops(Dominators(successors(source.module.functions[name]()))).all}


def measure(
    source: Source, options: Options, settings: Settings, peers: Sequence[str], c_file: Path | None = None
) -> Measured:
    assert source.unit
    measured, objects = Measured(), {}
    for peer in peers:
        try:
            objects[peer] = PEERS[peer].compile(PeerJob(source.unit.text, c_file, source.target, settings))
        except InputError as error:
            if peer == peers[-1] and not objects:
                raise InputError(f"{source.name}: {error}") from error
            measured.warnings.append(f"{source.name}: warning: {error}")

    results = _compile(source.module.functions, source, options, settings)
    looping = _looping(source, [name for name, each in results.items() if isinstance(each, Compiled)])
    theirs = {peer: price_object(each, source.target, options, looping) for peer, each in objects.items()}
    ours, ir = _price(results.values(), source, options), heads(source.module)
    proofs = _prove(results.values(), source, options, settings) if settings.verify else {}
    c_text = c_definitions(c_file.read_text(encoding="utf-8-sig", errors="replace")) if c_file else {}
    for name, result in results.items():
        rivals = {peer: prices[name] for peer, prices in theirs.items() if name in prices}
        if isinstance(result, str) or not rivals:
            reason = f"{source.name}: the other compiler's object has no function '{name}'"
            measured.skipped.append(Skipped(source.name, name, result if isinstance(result, str) else reason))
            continue
        measured.compiled[name] = result
        measured.rows.append(
            Row(
                source.name,
                name,
                charge_branches(ours[name], rivals, options),
                rivals,
                "\n".join([ir[name].entity.header, *ir[name].entity.body, "}"]),
                c_text.get(name, ""),
                proofs.get(name, "not run"),
                result.rules,
                name in looping,
            )
        )
    return measured


def custom_usage(
    source: Source, compiled: dict[str, Compiled], options: Options, settings: Settings
) -> tuple[list[Usage], int]:
    """What each declared instruction saves, and what all do, found by compiling without them."""
    costs = _price(compiled.values(), source, options)
    options, settings = replace(options, explain=False), replace(settings, verify=False, explain=False)

    def usage(name: str, left_out: set[str]) -> Usage:
        counts = {
            function: count
            for function, each in compiled.items()
            if (count := sum(placed.op.name in left_out for placed in each.code.instructions))
        }
        rest = tuple(each for each in source.target.custom if each.name not in left_out)
        poorer = replace(source, target=replace(source.target, custom=rest))
        without = _price(_compile(counts, poorer, options, settings).values(), poorer, options)
        saving = sum(priced.cost - costs[function].cost for function, priced in without.items())
        return Usage(name, sum(counts.values()), len(counts), saving)

    alone = [usage(each.name, {each.name}) for each in source.target.custom]
    return alone, alone[0].saving if len(alone) == 1 else usage("", {each.name for each in alone}).saving


def c_definitions(text: str) -> dict[str, str]:
    """The text of each function that is written out in C, rather than made by a macro."""
    bare = _C_NOISE.sub(lambda found: " " * len(found[0]), text)
    found: dict[str, str] = {}
    depth = start = opened = 0
    for mark in re.finditer(r"[{};]", bare):
        if mark[0] == "{":
            opened = opened if depth else mark.start()
            depth += 1
        elif (depth := max(depth - (mark[0] == "}"), 0)) == 0:
            head = bare[start:opened]
            names = [name for name in re.findall(r"\b(\w+)\s*\(", head) if name != "__attribute__"]
            if mark[0] == "}" and names and head.rstrip().endswith(")"):
                definition = text[start + len(head) - len(head.lstrip()) : mark.end()]
                found.update((name, definition) for name in names if name not in found or name == names[0])
            start = mark.end()
    return found
