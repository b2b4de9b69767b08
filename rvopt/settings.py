"""What a user asks of a compile, and the target and options that follow from it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from isel.extensions import VERSIONS, in_canonical_order
from isel.target import Options, Target, parse_target
from rewrite.errors import InputError

if TYPE_CHECKING:
    from rewrite.rule import Rule
    from rvopt.llvm import Unit

FileName = str | PathLike[str]
Objective = Literal["speed", "size"]
CodeModel = Literal["medlow", "medany", "pic"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `rvopt compile`. What is None comes from the IR."""

    march: str | None = None
    mabi: str | None = None
    code_model: CodeModel | None = None
    relax: bool | None = None
    objective: Objective = "speed"
    level: int = 2
    tune: FileName | None = None
    constant_time: bool = False
    functions: Sequence[str] = ()
    rules: Sequence[FileName] = ()
    isa: Sequence[FileName] = ()
    clang_flags: Sequence[str] = ()
    verify: bool = False
    explain: bool = False
    jobs: int = 1

    def __post_init__(self) -> None:
        choices = {
            "objective": get_args(Objective),
            "code_model": (*get_args(CodeModel), None),
            "level": (0, 1, 2, 3),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise InputError(
                    f"{name} is {getattr(self, name)!r}, not one of {', '.join(map(repr, allowed))}"
                )
        for name in ("functions", "rules", "isa", "clang_flags"):
            if isinstance(getattr(self, name), str | PathLike):
                raise InputError(f"{name} takes a list, such as [{str(getattr(self, name))!r}]")
        if self.jobs < 1:
            raise InputError(f"the number of jobs is {self.jobs}, and must be at least 1")


def requested_xlen(settings: Settings) -> int | None:
    if settings.march is not None:
        return parse_target(settings.march, settings.mabi).xlen
    return None if not settings.mabi else 64 if settings.mabi.lower().startswith("lp64") else 32


def _own_march(unit: Unit | None, xlen: int) -> str:
    features = unit.features if unit and unit.xlen == xlen else None
    if features is None:
        return f"rv{xlen}im"
    known = frozenset(name for name in features if name in VERSIONS and name not in ("i", "e"))
    return "_".join([f"rv{xlen}{'e' if 'e' in features else 'i'}", *in_canonical_order(known)])


def choose_target(settings: Settings, unit: Unit | None = None) -> Target:
    """What the settings leave open comes from the IR, if there is any."""
    march = settings.march or _own_march(unit, requested_xlen(settings) or (unit.xlen if unit else 32))
    target = parse_target(march, settings.mabi)
    if unit and unit.abi and not settings.mabi:
        with suppress(InputError):  # It may have been made for another ISA than the one asked for.
            target = parse_target(march, unit.abi)
    model = settings.code_model or (unit.code_model if unit else "medlow")
    relax = (not unit or unit.allows_relaxation) if settings.relax is None else settings.relax
    target = replace(target, code_model=model, relax=relax)
    for path in settings.isa:
        from isel.table import read_custom

        target = replace(target, custom=target.custom + read_custom(Path(path), target))
    return target


def choose_options(settings: Settings, target: Target) -> Options:
    latencies: tuple[tuple[str, int], ...] = ()
    if settings.tune is not None:
        from isel import tuning

        latencies = tuning.read(
            settings.tune if isinstance(settings.tune, str) else Path(settings.tune), target
        )
    rules = _proved_rules([Path(path) for path in settings.rules], target) if settings.rules else ()
    return Options(
        settings.objective, settings.level, latencies, rules, settings.constant_time, settings.explain
    )


def _proved_rules(paths: list[Path], target: Target) -> tuple[Rule, ...]:
    from rvopt.verification.rules import proved_rules

    return tuple(rule for path in paths for rule in proved_rules(path, target.custom))
