"""Chooses the target from the settings and the IR."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from rvopt.frontend.llvm.tokens import unquote_text
from rvopt.frontend.llvm.unit import Unit
from rvopt.isel.riscv.extensions import VERSIONS, in_canonical_order, with_implied
from rvopt.isel.riscv.op import GP, SP, TP
from rvopt.isel.riscv.target import Target, parse_target
from rvopt.rewrite.errors import InputError
from rvopt.settings import Settings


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


def function_target(unit: Unit, token: str, target: Target) -> Target:
    """The file's target, with a function's own extensions and reserved registers.

    Compression is never added, since the object's header and its alignments speak for the whole file.
    """
    stated = unit.function_features[token]
    features = unit.given_features if stated is None else stated
    reserved = frozenset(int(each[9:]) for each in features if re.fullmatch(r"reserve-x\d+", each))
    target = replace(target, reserved=reserved - {SP, GP, TP}, unaligned="unaligned-scalar-mem" in features)
    target = replace(target, save_restore="save-restore" in features)
    if stated is None:
        return target
    own, usual = (_extensions(tuple(each), unit.xlen) for each in (stated, unit.features or ()))
    if own == usual:
        return target
    added = {name for name in own - usual if target.has("zca") or not re.match("c$|zc", name)}
    extensions = with_implied(target.extensions - (usual - own) | added, target.xlen)
    if target.abi[-1] in "fd" and target.abi[-1] not in extensions:
        name = unquote_text(token)
        raise InputError(
            f"{unit.name}: in function '{name}': its target lacks what the ABI {target.abi} needs"
        )
    return replace(target, extensions=extensions)


@cache
def _extensions(features: tuple[str, ...], xlen: int) -> frozenset[str]:
    return with_implied((name for name in features if name in VERSIONS and name != "i"), xlen)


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
        from rvopt.isel.riscv.table import read_custom

        target = replace(target, custom=target.custom + read_custom(Path(path), target))
    return target
