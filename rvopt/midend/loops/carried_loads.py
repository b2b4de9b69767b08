"""Predictive commoning: what one iteration loads or stores stays in a register for the next to read."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from rvopt.ir.effects import Load, Store, is_plain_access
from rvopt.ir.function import Block, Edge, map_edges
from rvopt.midend.linear import Linear, LinearForms
from rvopt.midend.loops.induction import LoopView
from rvopt.rewrite.term import Term, substitute

CARRIED = "carried"  # The name of the new variables, which is a hint to the prover.
_SPARE_REGISTERS = 5  # For the values that live within an iteration.
_MOST_ACCESSES = 24


class _Held(NamedTuple):
    """A word that a load of this kind would give."""

    address: Linear
    size: int
    signed: bool
    value: Term

    def is_written_by(self, stores: list[_Held]) -> bool:
        gaps = ((each.address.plus(self.address, -1), each.size) for each in stores)
        return any(gap.parts or -size < gap.constant < self.size for gap, size in gaps)


def _held(access: Load | Store, forms: LinearForms) -> _Held:
    value = access.result if isinstance(access, Load) else access.value
    is_signed = isinstance(access, Load) and access.signed and 8 * access.size < value.width
    return _Held(forms.of(access.address), access.size, is_signed, value)


def carry(view: LoopView, bindings: dict[Term, Term]) -> bool:
    """For a loop of one block. Adds to `bindings` the values of the loads that it removes."""
    header, context = view.loop.header, view.context
    block = view.blocks[header]
    accesses = [each for each in block.effects if isinstance(each, Load | Store) and is_plain_access(each)]
    if len(view.loop.blocks) > 1 or len(view.back_edges()) > 1 or len(accesses) < len(block.effects):
        return False
    if len(accesses) > _MOST_ACCESSES or context.costs.load_cycles <= context.costs.move_cost:
        return False
    held = [_held(each, view.forms) for each in accesses]

    def stores(span: slice) -> list[_Held]:
        return [
            place for place, each in zip(held[span], accesses[span], strict=True) if isinstance(each, Store)
        ]

    # What an iteration leaves. A narrow value that was stored would have to be extended.
    left = [
        place
        for at, (place, each) in enumerate(zip(held, accesses, strict=True))
        if (isinstance(each, Load) or 8 * each.size == each.value.width)
        and not place.is_written_by(stores(slice(at + 1, None)))
    ]
    for place in left:  # A worklist.
        left += (each for each in _handed_on(view, place) if not each.is_written_by(stores(slice(None))))
    given = {load: place for load, place in zip(accesses, held, strict=True) if isinstance(load, Load)}
    carried: dict[Load, Term] = {}
    for load, place in given.items():
        values = (
            x.value for x in left if _moved_back(view, x)[:3] == place[:3] and x.value is not load.result
        )
        if (value := next(values, None)) and not place.is_written_by(stores(slice(accesses.index(load)))):
            carried[load] = value
    room = context.conventions["c"].capacity_of("x")[0] - _SPARE_REGISTERS - view.held_values()
    carried = dict(list(carried.items())[: max(room, 0)])
    if carried:
        _rewrite(view, carried, bindings)
    return bool(carried)


def _moved_back(view: LoopView, place: _Held) -> _Held:
    """The same bytes as the next iteration names them. Nothing, unless the address moves by a constant."""
    varying = [atom for atom in place.address.parts if view.varies(atom)]
    if place.value.lanes or any(atom not in view.ivs or not view.ivs[atom].stride for atom in varying):
        return place._replace(size=0)
    stride = sum(view.ivs[atom].stride * place.address.parts[atom] for atom in varying)
    return place._replace(address=place.address.plus(Linear(place.address.width, {}, -stride)))


def _handed_on(view: LoopView, place: _Held) -> list[_Held]:
    """The variables that already carry this value. LLVM leaves the first of a row so."""
    header, start = view.blocks[view.loop.header], _moved_back(view, place)
    entry, forms = view.entry_edge().arguments, view.space.forms
    address = forms.of(substitute(start.address.term(), dict(zip(header.parameters, entry, strict=True))))
    found: list[Term] = []
    for effect in reversed(view.blocks[view.preheader].effects):
        if not isinstance(effect, Load) or effect.volatile:
            break
        if _held(effect, forms)[:3] == (address, start.size, start.signed):
            ways = zip(header.parameters, entry, view.back_edges()[0].arguments, strict=True)
            found += (each for each, *values in ways if values == [effect.result, place.value])
    return [start._replace(value=each) for each in found if each is not place.value]


def _rewrite(view: LoopView, carried: dict[Load, Term], bindings: dict[Term, Term]) -> None:
    header, context = view.loop.header, view.context
    block, before = view.blocks[header], view.blocks[view.preheader]
    first = dict(zip(block.parameters, view.entry_edge().arguments, strict=True))
    loads = [
        replace(load, result=context.variable(load.result.width), address=substitute(load.address, first))
        for load in carried
    ]
    for load, early in zip(carried, loads, strict=True):
        bindings[load.result] = variable = context.variable(load.result.width, CARRIED)
        if load.result in context.known:
            context.known[variable] = context.known[early.result] = context.known[load.result]

    def handing(block: Block, values: list[Term]) -> Block:
        def extended(edge: Edge) -> Edge:
            return Edge(header, (*edge.arguments, *values)) if edge.target == header else edge

        return replace(block, terminator=map_edges(block.terminator, extended))

    parameters = (*block.parameters, *(bindings[load.result] for load in carried))
    effects = tuple(each for each in block.effects if each not in carried)
    view.blocks[header] = handing(Block(parameters, effects, block.terminator), list(carried.values()))
    before = replace(before, effects=(*before.effects, *loads))
    view.blocks[view.preheader] = handing(before, [each.result for each in loads])
