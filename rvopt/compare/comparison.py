"""A comparison, from the files to the report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rvopt.compare.cutouts import find_cutouts
from rvopt.compare.measure import custom_usage, measure
from rvopt.compare.peers import PEERS
from rvopt.compare.report import Report, Usage
from rvopt.frontend.source import C_SUFFIXES, Source, from_argument
from rvopt.options import choose_options
from rvopt.rewrite.errors import InputError
from rvopt.settings import Settings
from rvopt.support.output import warn


def compare(files: Sequence[str], settings: Settings, peers: Sequence[str], cutouts: Path | None) -> Report:
    versions = {peer: PEERS[peer].version() for peer in peers}
    sources = _read(files, settings)
    target = sources[0].target
    options = choose_options(settings, target)
    report = Report(target.march, settings.objective, settings.level, versions)
    report.usage = [Usage(each.name, 0, 0, 0) for each in target.custom]
    for source in sources:
        warn(source.warnings)
        if source.unit and any(" optnone " in text for text in source.unit.definitions.values()):
            warn(
                [f"{source.name}: warning: this IR is not optimized, which flatters rvopt: make it with -O2"]
            )
        c_file = Path(source.name) if Path(source.name).suffix.lower() in C_SUFFIXES else None
        measured = measure(source, options, settings, peers, c_file)
        warn(measured.warnings)
        report.rows += measured.rows
        report.skipped += measured.skipped
        if target.custom:
            usage, together = custom_usage(source, measured.compiled, options, settings)
            report.usage = [total + more for total, more in zip(report.usage, usage, strict=True)]
            report.custom_saving += together
    if not report.rows:
        reasons = [each.reason for each in report.skipped[:1]] or [
            f"{', '.join(files)}: no function is defined"
        ]
        raise InputError(f"nothing to compare: {reasons[0]}")
    report.rows.sort(key=lambda row: -row.saving)
    if cutouts:
        report.cutouts = find_cutouts(sources, settings, cutouts)
    return report


def _read(files: Sequence[str], settings: Settings) -> list[Source]:
    """The first file settles the target. C is optimized at any level, or the peers would be held back."""
    sources: list[Source] = []
    wanted, settings = settings.functions, replace(settings, functions=(), level=2)
    for name in files:
        sources.append(from_argument(name, settings))
        settings = replace(settings, march=sources[0].target.march, mabi=sources[0].target.abi)
    for name in wanted:
        if not any(name in source.module.functions for source in sources):
            raise InputError(f"{', '.join(files)}: no function named '{name}' is defined")

    def only_wanted(source: Source) -> Source:
        kept = {name: body for name, body in source.module.functions.items() if name in wanted}
        return replace(source, module=replace(source.module, functions=kept))

    return list(map(only_wanted, sources)) if wanted else sources
