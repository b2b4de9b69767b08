"""Finds the smallest expressions on which rvopt beats LLVM, and writes each as a file for a bug report."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rvopt.compare.cutting import Expression, expressions
from rvopt.compare.measure import measure
from rvopt.compare.peers import PEERS, features, module_header
from rvopt.compare.report import Cutout, Row, visible
from rvopt.frontend.llvm.module import LazyBody
from rvopt.frontend.source import Source, from_ir
from rvopt.isel.riscv.target import Target
from rvopt.options import choose_options
from rvopt.settings import Settings

MOST_SHRUNK = 40  # Of the winning expressions, those that save most.


def find_cutouts(sources: list[Source], settings: Settings, folder: Path) -> list[Cutout]:
    """The sources have one target. A report to LLVM can use no custom instruction, so those are left out."""
    target = replace(sources[0].target, custom=())
    rules = () if settings.isa else settings.rules
    pricer = _Pricer(
        target, replace(settings, march=target.march, mabi=target.abi, functions=(), isa=(), rules=rules)
    )
    found: dict[str, tuple[str, Expression]] = {}
    for source in sources:
        for name, body in source.module.functions.items():
            for each in expressions(body) if isinstance(body, LazyBody) else ():
                found.setdefault(each.template, (name, each))
    pricer.price(each for _, each in found.values())

    winners = _best_of_each_shape(found.values(), pricer)[:MOST_SHRUNK]
    shrinking = dict(enumerate(each for _, each in winners))
    while shrinking:
        steps = {index: list(each.smaller()) for index, each in shrinking.items()}
        pricer.price(each for smaller in steps.values() for each in smaller)
        for index, smaller in steps.items():
            needed = pricer.saving(shrinking.pop(index))
            if as_good := [each for each in smaller if pricer.saving(each) >= needed]:
                shrinking[index] = min(as_good, key=lambda each: len(each.operations))
                winners[index] = winners[index][0], shrinking[index]

    chosen = {
        f"{re.sub(r'[^A-Za-z0-9]+', '_', function)[:48]}_{number}".lstrip("_0123456789") or f"f{number}": (
            function,
            each,
        )
        for number, (function, each) in enumerate(_best_of_each_shape(winners, pricer), 1)
    }
    cutouts = []
    for row in pricer.compare({name: each for name, (_, each) in chosen.items()}, with_proofs=True):
        function, expression = chosen[row.name]
        row = replace(row, file=str(folder / f"{row.name}.ll"))
        cutouts.append(Cutout(function, row, _file_text(function, expression, row, target, settings)))
    return cutouts


class _Pricer:
    def __init__(self, target: Target, settings: Settings) -> None:
        self.target, self.settings = target, settings
        self.options = choose_options(settings, target)
        self.savings: dict[str, int] = {}

    def compare(self, named: dict[str, Expression], with_proofs: bool = False) -> list[Row]:
        if not named:
            return []
        settings = self.settings if with_proofs else replace(self.settings, verify=False, explain=False)
        source = from_ir(_module(named, self.target), "cut-outs", settings)
        return measure(source, replace(self.options, explain=settings.explain), settings, ["llvm"]).rows

    def price(self, wanted: Iterable[Expression]) -> None:
        new = {each.template: each for each in wanted if each.template not in self.savings}
        named = {f"f{number}": each for number, each in enumerate(new.values())}
        self.savings |= dict.fromkeys(new, 0)  # For those that rvopt cannot compile.
        self.savings |= {named[row.name].template: row.saving for row in self.compare(named)}

    def saving(self, expression: Expression) -> int:
        return self.savings[expression.template]


def _best_of_each_shape(
    found: Iterable[tuple[str, Expression]], pricer: _Pricer
) -> list[tuple[str, Expression]]:
    """The winners, best first. Of those that differ only in their constants, one is enough."""
    shapes: dict[str, tuple[str, Expression]] = {}
    for function, each in sorted(found, key=lambda pair: (-pricer.saving(pair[1]), len(pair[1].operations))):
        if pricer.saving(each) > 0:
            shapes.setdefault(re.sub(r" -?\d+\b", " C", each.template), (function, each))
    return list(shapes.values())


def _module(named: dict[str, Expression], target: Target) -> str:
    operations = (operation for each in named.values() for operation in each.operations.values())
    declarations = dict.fromkeys(each.declaration for each in operations if each.declaration)
    return "\n".join(
        [module_header(target), *(each.function(name) for name, each in named.items()), *declarations]
    )


def _file_text(function: str, expression: Expression, row: Row, target: Target, settings: Settings) -> str:
    unit, for_size = ("bytes", True) if settings.objective == "size" else ("cycles", False)
    mattr = f" -mattr={features(target)}" if features(target) else ""
    lines = [
        f"From {visible(function)!r}, for {target.march}.",
        "",
        f"  llc -O3{mattr} {row.name}.ll -o -",
        f"  rvopt compile {row.name}.ll --march {target.march} -O{settings.level}{' -Os' * for_size}",
    ]
    for title, priced in ((PEERS["llvm"].version(), row.theirs), (f"rvopt (proof: {row.proof})", row.ours)):
        lines += ["", f"{title}: {priced.cost} {unit}", *priced.listing.splitlines()]
    module = _module({row.name: expression}, target)
    comment = "".join(f"; {line}".rstrip() + "\n" for line in lines)
    return f"{comment}\n{module.replace(') {', ') minsize optsize {') if for_size else module}"
