"""Linear function test replacement: moves a loop's exit test to another induction variable."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from rvopt.ir.effects import Load, Store
from rvopt.ir.function import edges
from rvopt.midend.addresses import displaced, split_offset
from rvopt.midend.linear import Linear
from rvopt.midend.loops.induction import ExitTest, LoopView
from rvopt.rewrite.term import Term, apply, compare

_RARELY = 0.1  # Runs in an iteration.
_PAGE = 4096


def other_uses(
    view: LoopView, iv: Term, addresses: Container[tuple[int, int]] = (), exit_label: int | None = None
) -> float:
    """How often an iteration reads the variable, but to step it, to end the loop or for these addresses."""
    readers = {iv}
    for term in view.terms(list(view.loop.blocks)):
        if not readers.isdisjoint(term.args):
            readers.add(term)
    tests = {test.label for test in view.exit_tests() if test.iv is iv} | {exit_label}
    place, total = view.blocks[view.loop.header].parameters.index(iv), 0.0
    for label in view.loop.blocks:
        block = view.blocks[label]
        read = [] if label in tests else [*block.terminator.uses]
        for index, effect in enumerate(block.effects):
            read += effect.uses[(label, index) in addresses :]
        for edge in edges(block.terminator):
            skipped = place if edge.target == view.loop.header else -1
            if edge.target in view.loop.blocks:
                read += (argument for index, argument in enumerate(edge.arguments) if index != skipped)
        total += view.runs(label) * (not readers.isdisjoint(read))
    return total


def may_eliminate(view: LoopView, iv: Term, scale: int) -> bool:
    """Recovering the variable from a multiple of it costs more than a short search loop saves."""
    return (
        abs(scale) == 1
        or iv not in view.space.outliving
        or (view.exit_count() == 1 and not view.context.for_size)
    )


def eliminate_ivs(view: LoopView) -> dict[Term, Term]:
    """Returns the values of the eliminated induction variables, for whatever still reads them."""
    uses = {each: other_uses(view, each) for each, iv in view.ivs.items() if iv.stride}
    busy = sorted(
        (each for each in uses if uses[each] >= _RARELY), key=lambda each: abs(view.ivs[each].stride)
    )
    values: dict[Term, Term] = {}
    for iv in (each for each in uses if each not in busy):
        stride = view.ivs[iv].stride
        tests = [test for test in view.exit_tests() if test.iv is iv]
        may_count_down = len(tests) == 1 and not uses[iv] and iv not in view.space.outliving
        for replacement in () if may_count_down and view.context.for_size else busy:
            scale, rest = divmod(view.ivs[replacement].stride, stride)
            if (
                not rest
                and may_eliminate(view, iv, scale)
                and all(_keeps_apart(view, test, replacement, scale) for test in tests)
            ):
                for test in tests:
                    _retest(view, test, replacement, scale)
                if value := _recovered(view, iv, replacement, scale):
                    values[iv] = value
                break
        else:
            if may_count_down:
                _count_down(view, tests[0])
    return values


def _count_down(view: LoopView, test: ExitTest) -> None:
    """Zero needs no register, and a branch on it compresses."""
    iv = view.ivs[test.iv]
    distance = test.bound.plus(view.forms.of(iv.start + test.offset), -1)
    if (test.bound.parts or test.bound.constant) and len(distance.parts) < 2:
        way = 1 if iv.stride > 0 else -1
        count_down(view, test.label, distance.times(way), abs(iv.stride))


def count_down(view: LoopView, label: int, distance: Linear, stride: int) -> None:
    """Makes the block exit once a new variable has moved by `distance`. A latch tests it after its step."""
    offset = -stride if label in view.loop.latches else 0
    start = replace(distance, constant=distance.constant - offset)
    iv = view.add_iv(start.term(), Linear(start.width, {}, -stride))
    view.leave_when(label, compare("eq", displaced(iv, offset), 0, iv.width))


def step_before_testing(view: LoopView) -> None:
    """A latch that tested an induction variable's old value would keep it live beside the new one."""
    for test in view.exit_tests():
        stride = view.ivs[test.iv].stride
        if test.label in view.loop.latches and stride and test.offset != stride:
            _retest(view, test, test.iv, 1)


def _sweeps(view: LoopView, pointer: Term) -> bool:
    """Whether every iteration accesses memory at the pointer, in steps that cannot wrap around."""
    return abs(view.ivs[pointer].stride) <= _PAGE and any(
        split_offset(access.address)[0] is pointer and not access.volatile and view.always_runs(label)
        for label, _, access in view.accesses()
    )


def _keeps_apart(view: LoopView, test: ExitTest, replacement: Term, scale: int) -> bool:
    """Whether the replacement reaches its bound no earlier than `test` does, even if scaling overflows."""
    if scale % 2:
        return True
    start, analysis = view.ivs[test.iv].start, view.space.analysis
    way = 1 if view.ivs[test.iv].stride > 0 else -1
    distance = test.bound.plus(view.forms.of(start + test.offset), -1).times(way)
    facts, reach = analysis.of(distance.term()), (1 << start.width - 1) // (scale & -scale)
    is_near = -reach < facts.least and facts.most < reach
    if is_near and facts.least >= 0 and not facts.most % view.ivs[test.iv].stride and not distance.parts:
        return True
    # Otherwise an early meeting needs a loop that would sweep half of memory, or all of it.
    blocks = [view.blocks[label] for label in view.loop.blocks]
    may_stop = view.exit_count() > 1 or any(
        not isinstance(each, Load | Store) for block in blocks for each in block.effects
    )
    return (is_near or not may_stop) and _sweeps(view, replacement)


def other_tests(view: LoopView, test: ExitTest) -> Iterator[Term]:
    """For each other induction variable that can tell, the condition on which the loop ends."""
    for name, iv in view.ivs.items() if view.ivs[test.iv].stride else ():
        scale, rest = divmod(iv.stride, view.ivs[test.iv].stride)
        is_handy = abs(iv.stride).bit_count() == 1  # The unroller needs that.
        if name is not test.iv and is_handy and not rest and _keeps_apart(view, test, name, scale):
            yield _condition(view, test, name, scale)


def _retest(view: LoopView, test: ExitTest, replacement: Term, scale: int) -> None:
    view.leave_when(test.label, _condition(view, test, replacement, scale))


def _condition(view: LoopView, test: ExitTest, replacement: Term, scale: int) -> Term:
    offset = view.ivs[replacement].stride if test.label in view.loop.latches or test.offset else 0
    distance = test.bound.plus(view.forms.of(view.ivs[test.iv].start + test.offset), -1)
    bound = view.forms.of(view.ivs[replacement].start + offset).plus(distance, scale)
    return compare("eq", displaced(replacement, offset), view.space.simplest(bound), replacement.width)


def _recovered(view: LoopView, iv: Term, replacement: Term, scale: int) -> Term | None:
    start, progress = (
        view.forms.of(view.ivs[iv].start),
        view.forms.of(replacement - view.ivs[replacement].start),
    )
    if abs(scale) == 1:
        return start.plus(progress, scale).term()
    if abs(scale) & abs(scale) - 1 or not _sweeps(view, replacement):
        return None
    way = 1 if view.ivs[replacement].stride > 0 else -1
    steps = apply("lshr", progress.times(way).term(), abs(scale).bit_length() - 1)
    return start.plus(Linear(steps.width, {steps: 1}), way if scale > 0 else -way).term()
