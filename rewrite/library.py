"""The built-in rule files that need no knowledge of RISC-V."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from rvopt.rewrite.errors import read_text
from rvopt.rewrite.rule import Rule, parse_rules

FOLDER = Path(__file__).with_name("rules")
# These run inside the e-graph. The others serve the passes that come before it.
ALGEBRA = (
    "identities",
    "axioms",
    "arithmetic",
    "logic",
    "shifts",
    "compare",
    "select",
    "idioms",
    "expansions",
)


def read_rules(path: Path, shown_as: str) -> list[Rule]:
    """A file's statements. The built-in definitions are in scope."""
    definitions: dict[str, tuple[tuple[str, ...], str]] = {}
    parse_rules(_definitions(), "definitions.rules", definitions)
    return parse_rules(read_text(path), shown_as, definitions)


@cache
def _definitions() -> str:
    return read_text(FOLDER / "definitions.rules")


@cache
def builtin(name: str) -> list[Rule]:
    return read_rules(FOLDER / f"{name}.rules", f"rewrite/rules/{name}.rules")
