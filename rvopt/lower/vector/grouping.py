"""Moves instructions up to join others that need the same vl and vtype, so that those are set less often."""

from __future__ import annotations

from dataclasses import replace

from rvopt.isel.riscv.vector.unit import Unit
from rvopt.lower.vector.interference import is_copy
from rvopt.lower.vector.steps import Item, Need, Program, Step
from rvopt.rewrite.term import Term, variables

_LOOKAHEAD = 24
_MOST_MOVED = 6  # Registers, for each change of setting.


def group_steps(program: Program, unit: Unit) -> Program:
    return replace(program, items={label: _grouped(items, unit) for label, items in program.items.items()})


def _both(one: Need, other: Need) -> Need | None:
    """Roughly what the two need together, if they can agree."""
    loose, strict = sorted(
        (one, other), key=lambda need: (("any", "wider", "none").index(need.other_sews), need.sew)
    )
    fits = {"any": True, "wider": loose.sew <= strict.sew, "none": loose.sew == strict.sew}[loose.other_sews]
    is_as_long = not one.lanes or not other.lanes or one.lanes == other.lanes
    return replace(strict, lanes=one.lanes or other.lanes) if fits and is_as_long else None


def _grouped(items: list[Item], unit: Unit) -> list[Item]:
    waiting, done, current = items[::-1], [], Need()
    while waiting:
        item = waiting[-1]
        if isinstance(item, Step) and not _both(current, item.need):
            ahead = waiting[-_LOOKAHEAD:][::-1]
            moved = _movable(ahead, current, unit)
            done += [ahead[index] for index in moved]
            waiting[-_LOOKAHEAD:] = [each for index, each in enumerate(ahead) if index not in moved][::-1]
            current = Need()
        done.append(waiting.pop())
        current = _both(current, item.need) or current if isinstance(item, Step) else current
    return done


def _movable(items: list[Item], current: Need, unit: Unit) -> list[int]:
    """Those that fit the current setting, and can go before all the others."""
    written: set[Term] = set()
    moved, room, has_stored = [], _MOST_MOVED, False
    for index, step in enumerate(items):
        if not isinstance(step, Step):
            break
        inputs = variables(*(each for each in step.sources if isinstance(each, Term)), *step.reads)
        is_view = is_copy(step) and (step.reads[0].lanes, step.reads[0].width) != (
            step.writes[0].lanes,
            step.writes[0].width,
        )
        size = sum(map(unit.registers, step.writes)) * (not is_view)
        is_plain = is_view or not (is_copy(step) or step.keeps or step.mask or step.nature == "effect")
        is_ready = written.isdisjoint(inputs) and not (has_stored and step.nature == "load")
        if is_plain and is_ready and size <= room and (both := _both(current, step.need)):
            moved.append(index)
            current, room = both, room - size
        else:
            written.update([step.result] if step.result else [])
            has_stored |= step.nature == "effect"
    return moved
