"""Exit-test replacement: a counter that does little but end its loop hands that job to another."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from rvopt.ir.function import Load, Store, edges
from rvopt.midend.addresses import displaced, split_offset
from rvopt.midend.linear import Linear
from rvopt.midend.loops.induction import ExitTest, LoopView
from rvopt.rewrite.term import Term, apply, compare

_RARELY = 0.1  # Runs in a trip.
_PAGE = 4096


def other_uses(
    view: LoopView, counter: Term, addresses: Container[tuple[int, int]] = (), exit_label: int | None = None
) -> float:
    """How often a trip reads the counter, but to step it, to end the loop or for these addresses."""
    readers = {counter}
    for term in view.terms(list(view.loop.blocks)):
        if not readers.isdisjoint(term.args):
            readers.add(term)
    tests = {test.label for test in view.exit_tests() if test.counter is counter} | {exit_label}
    place, total = view.blocks[view.loop.header].parameters.index(counter), 0.0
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


def may_retire(view: LoopView, counter: Term, scale: int) -> bool:
    """Working a counter out again from a multiple of it costs more than a search's few trips save."""
    return (
        abs(scale) == 1
        or counter not in view.space.outliving
        or (view.ways_out() == 1 and not view.context.for_size)
    )


def retire_counters(view: LoopView) -> dict[Term, Term]:
    """Returns the values of the retired counters, for whatever still reads them."""
    uses = {each: other_uses(view, each) for each, counter in view.counters.items() if counter.stride}
    busy = sorted(
        (each for each in uses if uses[each] >= _RARELY), key=lambda each: abs(view.counters[each].stride)
    )
    values: dict[Term, Term] = {}
    for counter in (each for each in uses if each not in busy):
        stride = view.counters[counter].stride
        tests = [test for test in view.exit_tests() if test.counter is counter]
        may_count_down = len(tests) == 1 and not uses[counter] and counter not in view.space.outliving
        for heir in () if may_count_down and view.context.for_size else busy:
            scale, rest = divmod(view.counters[heir].stride, stride)
            if (
                not rest
                and may_retire(view, counter, scale)
                and all(_keeps_apart(view, test, heir, scale) for test in tests)
            ):
                for test in tests:
                    _retest(view, test, heir, scale)
                if value := _recovered(view, counter, heir, scale):
                    values[counter] = value
                break
        else:
            if may_count_down:
                _count_down(view, tests[0])
    return values


def _count_down(view: LoopView, test: ExitTest) -> None:
    """Zero needs no register, and a branch on it compresses."""
    counter = view.counters[test.counter]
    distance = test.bound.plus(view.forms.of(counter.start + test.offset), -1)
    if (test.bound.parts or test.bound.constant) and len(distance.parts) < 2:
        way = 1 if counter.stride > 0 else -1
        count_down(view, test.label, distance.times(way), abs(counter.stride))


def count_down(view: LoopView, label: int, distance: Linear, stride: int) -> None:
    """The block leaves the loop once a new counter has come this far. A latch tests it after its step."""
    offset = -stride if label in view.loop.latches else 0
    start = replace(distance, constant=distance.constant - offset)
    counter = view.add_counter(start.term(), Linear(start.width, {}, -stride))
    view.leave_when(label, compare("eq", displaced(counter, offset), 0, counter.width))


def step_before_testing(view: LoopView) -> None:
    """A latch that tested a counter's old value would keep it live beside the new one."""
    for test in view.exit_tests():
        stride = view.counters[test.counter].stride
        if test.label in view.loop.latches and stride and test.offset != stride:
            _retest(view, test, test.counter, 1)


def _sweeps(view: LoopView, pointer: Term) -> bool:
    """Whether every trip touches memory at the pointer, in steps that cannot go round the address space."""
    return abs(view.counters[pointer].stride) <= _PAGE and any(
        split_offset(access.address)[0] is pointer and not access.volatile and view.always_runs(label)
        for label, _, access in view.accesses()
    )


def _keeps_apart(view: LoopView, test: ExitTest, heir: Term, scale: int) -> bool:
    """Whether the heir meets its bound no sooner than the counter does, though scaling loses high bits."""
    if scale % 2:
        return True
    start, analysis = view.counters[test.counter].start, view.space.analysis
    way = 1 if view.counters[test.counter].stride > 0 else -1
    distance = test.bound.plus(view.forms.of(start + test.offset), -1).times(way)
    facts, reach = analysis.of(distance.term()), (1 << start.width - 1) // (scale & -scale)
    is_near = -reach < facts.least and facts.most < reach
    if (
        is_near
        and facts.least >= 0
        and not facts.most % view.counters[test.counter].stride
        and not distance.parts
    ):
        return True
    # Otherwise an early meeting needs a loop that would sweep half of memory, or all of it.
    blocks = [view.blocks[label] for label in view.loop.blocks]
    may_stop = view.ways_out() > 1 or any(
        not isinstance(each, Load | Store) for block in blocks for each in block.effects
    )
    return (is_near or not may_stop) and _sweeps(view, heir)


def _retest(view: LoopView, test: ExitTest, heir: Term, scale: int) -> None:
    offset = view.counters[heir].stride if test.label in view.loop.latches or test.offset else 0
    distance = test.bound.plus(view.forms.of(view.counters[test.counter].start + test.offset), -1)
    bound = view.forms.of(view.counters[heir].start + offset).plus(distance, scale)
    view.leave_when(
        test.label, compare("eq", displaced(heir, offset), view.space.simplest(bound), heir.width)
    )


def _recovered(view: LoopView, counter: Term, heir: Term, scale: int) -> Term | None:
    start, progress = (
        view.forms.of(view.counters[counter].start),
        view.forms.of(heir - view.counters[heir].start),
    )
    if abs(scale) == 1:
        return start.plus(progress, scale).term()
    if abs(scale) & abs(scale) - 1 or not _sweeps(view, heir):
        return None
    way = 1 if view.counters[heir].stride > 0 else -1
    steps = apply("lshr", progress.times(way).term(), abs(scale).bit_length() - 1)
    return start.plus(Linear(steps.width, {steps: 1}), way if scale > 0 else -way).term()
