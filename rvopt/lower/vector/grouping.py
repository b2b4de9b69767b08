"""Moves instructions up to join others that need the same vl and vtype, so that those are set less often."""

from __future__ import annotations

from rvopt.ir.effects import Effect
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.lower.vector.operations import Variable, VectorOperation, register_class
from rvopt.mir.immediates import VectorNeed
from rvopt.mir.instruction import LOAD, STORE
from rvopt.rewrite.term import Term, variables

_LOOKAHEAD = 24
_MOST_MOVED = 6  # Registers, for each change of setting.


def common_need(one: VectorNeed, other: VectorNeed) -> VectorNeed | None:
    """Roughly what the two need together, if they can agree."""
    loose, strict = sorted(
        (one, other), key=lambda need: (("any", "wider", "none").index(need.other_sews), need.sew)
    )
    fits = {"any": True, "wider": loose.sew <= strict.sew, "none": loose.sew == strict.sew}[loose.other_sews]
    is_as_long = not one.lanes or not other.lanes or one.lanes == other.lanes
    return strict._replace(lanes=one.lanes or other.lanes) if fits and is_as_long else None


def group_by_setting(effects: list[Effect], unit: Unit) -> list[Effect]:
    waiting, done, current = effects[::-1], [], VectorNeed()
    while waiting:
        effect = waiting[-1]
        need = VectorNeed(*effect.need) if isinstance(effect, VectorOperation) else current
        if not common_need(current, need):
            ahead = waiting[-_LOOKAHEAD:][::-1]
            moved = _movable(ahead, current, unit)
            done += [ahead[index] for index in moved]
            waiting[-_LOOKAHEAD:] = [each for index, each in enumerate(ahead) if index not in moved][::-1]
            current = VectorNeed()
        done.append(waiting.pop())
        current = common_need(current, need) or current
    return done


def _movable(effects: list[Effect], current: VectorNeed, unit: Unit) -> list[int]:
    """Those that fit the current setting, and can go before all the others."""
    written: set[Term | Variable | None] = set()
    moved, room, has_stored = [], _MOST_MOVED, False
    for index, effect in enumerate(effects):
        if not isinstance(effect, VectorOperation) or effect.bindings:
            break
        made, is_copy = effect.vector, effect.name == "copy"
        is_view = is_copy and made is not None and effect.reads[0][1:] != made[1:]
        size = register_class(made, unit).size if made and not is_view else 0
        is_plain = is_view or not (is_copy or effect.tied or effect.mask or effect.ordering >= STORE)
        is_ready = written.isdisjoint((*variables(*effect.operands), *effect.reads))
        is_ready &= not (has_stored and effect.ordering == LOAD)
        if (
            is_plain
            and is_ready
            and size <= room
            and (both := common_need(current, VectorNeed(*effect.need)))
        ):
            moved.append(index)
            current, room = both, room - size
        else:
            written.update((made, *effect.results))
            has_stored |= effect.ordering >= STORE
    return moved
