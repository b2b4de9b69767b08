"""What a user asks of a compile, and the target and options that follow from it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from rvopt.isel.extensions import VERSIONS, in_canonical_order, with_implied
from rvopt.isel.target import Options, Target, parse_target
from rvopt.llvm.tokens import unquote_text
from rvopt.rewrite.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from rvopt.llvm import Unit
    from rvopt.rewrite.rule import Rule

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


def march_of(features: Iterable[str], xlen: int) -> str:
    """From LLVM's target features. A vendor's extensions are left out, since rvopt never uses them."""
    known = {name for name in features if name in VERSIONS}
    return "_".join([f"rv{xlen}{'e' if 'e' in known else 'i'}", *in_canonical_order(known - {"i", "e"})])


def _own_march(unit: Unit | None, xlen: int) -> str:
    features = unit.features if unit and unit.xlen == xlen else None
    return f"rv{xlen}im" if features is None else march_of(features, xlen)


def require_one_target(unit: Unit, tokens: Iterable[str], target: Target) -> None:
    """Refuses a function that adds an extension which the target lacks, or removes one that it has."""

    def extensions(features: Iterable[str]) -> frozenset[str]:
        return with_implied((name for name in features if name in VERSIONS and name != "i"), unit.xlen)

    usual = extensions(unit.features or ())
    for token in tokens:
        if (features := unit.function_features[token]) is not None:
            own = extensions(features)
            changes = [f"+{name}" for name in in_canonical_order(own - usual - target.extensions)]
            changes += [f"-{name}" for name in in_canonical_order((usual - own) & target.extensions)]
            if changes:
                raise UnsupportedError(
                    f"{unit.name}: in function '{unquote_text(token)}': a target for one function "
                    f"({','.join(changes)}) is not supported"
                )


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
        from rvopt.isel.table import read_custom

        target = replace(target, custom=target.custom + read_custom(Path(path), target))
    return target


def choose_options(settings: Settings, target: Target) -> Options:
    latencies: tuple[tuple[str, int], ...] = ()
    if settings.tune is not None:
        from rvopt.isel import tuning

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
