"""Reads core models for `--tune`: those in `cores/`, and users' files of the same form."""

from __future__ import annotations

from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.pipeline import KEYS, Pipeline
from rvopt.isel.riscv.table import MOST_LATENCY, all_instructions
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.errors import InputError, read_toml

CORES = Path(__file__).with_name("cores")
GENERIC = "generic"  # The latencies of the instruction tables.
# A later group overrides an earlier one, and an instruction's own name overrides all.
GROUPS: dict[str, Callable[[Instruction], bool]] = {
    "load": lambda row: row.kind == "load",
    "store": lambda row: row.kind == "store",
    "branch": lambda row: row.kind == "branch",
    "multiply": lambda row: "zmmul" in row.extensions,
    "multiply-high": lambda row: "zmmul" in row.extensions and row.name.startswith("mulh"),
    "divide": lambda row: "m" in row.extensions,
}


def cores() -> list[str]:
    return [GENERIC, *sorted(path.stem for path in CORES.glob("*.toml"))]


def read(name_or_path: str | Path, target: Target) -> tuple[tuple[tuple[str, int], ...], Pipeline]:
    """The latencies and pipeline of a built-in core or a file. The target has any custom instructions."""
    name = str(name_or_path).lower()
    if name == GENERIC:
        return (), Pipeline()
    path = CORES / f"{name}.toml" if name in cores() else Path(name_or_path)
    if not path.suffix and len(path.parts) <= 1 and not path.is_file():
        raise InputError(
            f"--tune: unknown core '{name_or_path}': give a TOML file or one of {', '.join(cores())}"
        )
    given, pipeline = _tables(path)
    rows = all_instructions(target.xlen) | {row.name: row for row in target.custom}
    # One file may serve both widths.
    known = [*GROUPS, *rows, *all_instructions(32), *all_instructions(64)]
    for key in given:
        if key not in known:
            near = get_close_matches(key, known, 1)
            advice = f"did you mean '{near[0]}'?" if near else f"the groups are {', '.join(GROUPS)}"
            raise InputError(f"{path}: '{key}' is no instruction and no group: {advice}")
    found = {
        row.name: given[group]
        for group, includes in GROUPS.items()
        for row in rows.values()
        if group in given and includes(row)
    }
    return tuple(sorted((found | {key: given[key] for key in given if key in rows}).items())), pipeline


def _tables(path: Path) -> tuple[dict[str, int], Pipeline]:
    document = read_toml(path)
    if others := [key for key in document if key.lower() not in ("latency", "pipeline")]:
        raise InputError(f"{path}: unknown key '{others[0]}': latencies go under the line [latency]")
    tables = {key.lower(): table for key, table in document.items() if isinstance(table, dict)}
    if not tables or len(tables) != len(document):
        raise InputError(
            f"{path}: must hold one table, which starts with the line [latency], or also [pipeline]"
        )
    stalls = _numbers(path, tables.get("pipeline", {}), least=0)
    if unknown := [key for key in stalls if key not in KEYS]:
        raise InputError(f"{path}: unknown key '{unknown[0]}' under [pipeline]: use {', '.join(KEYS)}")
    return _numbers(path, tables.get("latency", {}), least=1), Pipeline(
        **{KEYS[key]: each for key, each in stalls.items()}
    )


def _numbers(path: Path, table: dict[str, Any], least: int) -> dict[str, int]:
    found: dict[str, int] = {}
    pending = list(table.items())
    for key, value in pending:
        if isinstance(value, dict) and value:  # TOML reads a bare add.uw as a key within a key.
            pending += [(f"{key}.{inner}", each) for inner, each in value.items()]
        elif type(value) is not int or not least <= value <= MOST_LATENCY:
            wanted = f"a whole number of cycles from {least} to {MOST_LATENCY}"
            raise InputError(f"{path}: '{key}' must be {wanted}, not {value!r}")
        elif key.lower() in found:
            raise InputError(f"{path}: '{key}' is given twice")
        else:
            found[key.lower()] = value
    return found
