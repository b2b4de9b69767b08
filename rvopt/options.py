"""Reads the user's tuning and rules, and proves the rules."""

from __future__ import annotations

from pathlib import Path

from rvopt.isel.riscv.pipeline import Pipeline
from rvopt.isel.riscv.target import Options, Target
from rvopt.rewrite.rule import Rule
from rvopt.settings import Settings


def choose_options(settings: Settings, target: Target) -> Options:
    latencies: tuple[tuple[str, int], ...] = ()
    pipeline = Pipeline()
    if settings.tune is not None:
        from rvopt.isel.riscv import tuning

        latencies, pipeline = tuning.read(
            settings.tune if isinstance(settings.tune, str) else Path(settings.tune), target
        )
    rules = _proved_rules([Path(path) for path in settings.rules], target) if settings.rules else ()
    return Options(
        settings.objective,
        settings.level,
        latencies,
        rules,
        settings.constant_time,
        settings.explain,
        pipeline,
    )


def _proved_rules(paths: list[Path], target: Target) -> tuple[Rule, ...]:
    from rvopt.validate.rules import proved_rules

    return tuple(rule for path in paths for rule in proved_rules(path, target.custom))
