"""Makes one state of several that have come to the same place in both functions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import islice, takewhile
from operator import and_, or_

from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term
from rvopt.validate.simulation.relations import (
    CODE,
    SOURCE,
    Generalization,
    Limits,
    Member,
    agreement,
    are_equal,
    members_of,
    plan,
    unrelated,
)
from rvopt.validate.simulation.side import Side
from rvopt.validate.simulation.state import Known, Phase, State, evident, literals, plain
from rvopt.verify.canonical.assumptions import with_choices_made
from rvopt.verify.canonical.logic import all_of, invert, select, truth
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.terms import choose
from rvopt.verify.canonical.value import Value, variable

_MOST_TESTED = 24  # Ways that may be told apart by their facts. Otherwise new bits say which was taken.
_MOST_LITERALS = 12
_MOST_TRIES = 6
_MOST_DELAYS = 8  # Of all the ways together, each counting one more.
# Which way was taken: its number, or a bit and the tree for each of its values.
Tree = int | tuple[Value, "Tree", "Tree"]


def join(ways: Sequence[State], sides: Sequence[Side], prover: Prover) -> State | None:
    """What both sides choose alike becomes a new variable. If there is anything else, each value is a select.

    None if that would be so, and one side may be only a little ahead of the other.
    """
    first = ways[0]
    common = first.known
    for way in ways[1:]:
        common = common if way.known is common else {x: y for x, y in common.items() if way.known.get(x) is y}
    own = [[atom for atom in way.known if atom not in common] for way in ways]
    tree = _tree(list(range(len(ways))), ways, own, prover)
    base = first.copy()
    base.known, base.delays = common, 0
    rests = [[way.known[atom] for atom in its] for way, its in zip(ways, own, strict=True)]
    either = _either(tree, rests, reduce(or_, (way.support for way in ways)))
    for way in ways[1:]:
        base.memory.merge(way.memory)
        base.unmatched, base.leads = base.unmatched | way.unmatched, base.leads | way.leads
        base.waits, base.has_moved = base.waits and way.waits, base.has_moved and way.has_moved
    base.is_in_new_loop = any(way.is_in_new_loop for way in ways)
    # Where the ways have all come together again, nothing is left of the branches between them.
    base.unmatched &= either.support | reduce(and_, (way.unmatched for way in ways))
    base.leads &= either.support | reduce(and_, (way.leads for way in ways))
    if made := _with_values(base, ways, rests, tree, sides, prover):
        if either.support & ~(live := made.support):
            either = _either(tree, rests, live)
        made.assume(*[either] * (not either.is_const))
    return made


def _either(tree: Tree, rests: Sequence[Sequence[Value]], live: int) -> Value:
    """What holds whichever way was taken. What speaks of a variable that is not `live` is left out."""
    if len(rests) > _MOST_TESTED or sum(map(len, rests)) > _MOST_LITERALS * len(rests):
        return truth(True)
    return _reaching(tree, [[each for each in its if not each.support & ~live] for its in rests], {})


def _with_values(
    base: State,
    ways: Sequence[State],
    rests: Sequence[Sequence[Value]],
    tree: Tree,
    sides: Sequence[Side],
    prover: Prover,
) -> State | None:
    """`rests` has the facts of each way that the others lack."""
    first, word = ways[0], sides[SOURCE].word
    differing = [
        [
            term
            for term in sides[side].live(*place.position)
            if any(way.places[side].values[term] is not place.values[term] for way in ways)
        ]
        for side, place in enumerate(first.places)
    ]
    members = [each for side in (SOURCE, CODE) for each in members_of(side, differing[side], word)]
    ways = [_settled(way, differing, its) for way, its in zip(ways, rests, strict=True)]
    # New variables would know nothing of the tests on them that the code has yet to make.
    is_ahead = any(base.leads & each.value(way).support for way in ways for each in members)
    limits: Limits = {}
    for tries in range(_MOST_TRIES, -1, -1):
        found = plan(members, ways, limits, prover) if all(differing) and tries else {}
        if tries == _MOST_TRIES and (same := _unchanged(unrelated(members, found), ways, prover)):
            members = [each for each in members if each not in same]
            found = {each: its for each, its in found.items() if each not in same and its[0] not in same}
            base = Generalization(base, sides, prover).with_values(same)
        if (
            is_ahead
            or unrelated(members, found)
            or any(each.width != mask.bit_count() for each, (_, mask) in found.items())
        ):
            may_wait = first.phase is Phase.RUNNING and sum(1 + way.delays for way in ways) <= _MOST_DELAYS
            if may_wait and not is_ahead and len({each.side for each in members}) == 2:
                return None
            return _gated(base, ways, tree, members, found, sides, prover)
        made = Generalization(base, sides, prover)
        made.introduce(
            members, found, lambda each: reduce(Facts.either, (each.value(way).facts for way in ways))
        )
        wrong = [(way, each) for way in ways if found for each in made.misfits(way, made.instance(way, {}))]
        if not wrong:
            break
        for way, (side, term) in wrong:
            for member, (leader, mask) in found.items():
                if member[:2] == (side, term):
                    limit = made.limit(member, leader, mask, way)
                    limits[member, leader] = limits.get((member, leader), limit) & limit
    return made.state


def _settled(way: State, terms: Sequence[Sequence[Term]], facts: Sequence[Value]) -> State:
    """Without the choices that one side has made by branches, and the other by selects."""
    made = way.copy()
    for place, its in zip(made.places, terms, strict=True):
        values = with_choices_made([place.values[term] for term in its], facts)
        place.values.update(zip(its, values, strict=True))
    return made


def _unchanged(members: Sequence[Member], ways: Sequence[State], prover: Prover) -> dict[Member, Value]:
    """Those that only seem to differ, with a value that they have on every way."""
    found = {}
    for member in (each for each in members if each.width == each.term.width):
        values = [member.value(way) for way in ways]
        for value in sorted(dict.fromkeys(values), key=lambda each: each.is_const)[:2]:
            same = [value] * len(ways)
            if agreement(same, values, ways, prover).bit_count() == member.width and are_equal(
                same, values, ways, prover
            ):
                found[member] = value
                break
    return found


def _tree(indices: list[int], ways: Sequence[State], own: Sequence[Sequence[Value]], prover: Prover) -> Tree:
    if len(indices) == 1:
        return indices[0]
    atoms = (
        dict.fromkeys(atom for index in indices for atom in own[index])
        if len(indices) <= _MOST_TESTED
        else {}
    )
    for atom in islice(atoms, _MOST_TESTED):
        truths = list(
            takewhile(lambda x: x is not None, (plain(atom, ways[each], prover) for each in indices))
        )
        if len(truths) == len(indices) and len(set(truths)) == 2:
            parts = (
                [each for each, holds in zip(indices, truths, strict=True) if holds is wanted]
                for wanted in (True, False)
            )
            then, otherwise = (_tree(part, ways, own, prover) for part in parts)
            return atom, then, otherwise
    half = len(indices) // 2
    return (
        variable("way", 1),
        _tree(indices[:half], ways, own, prover),
        _tree(indices[half:], ways, own, prover),
    )


def _reaching(tree: Tree, rests: Sequence[Sequence[Value]], tested: Known) -> Value:
    """A bit that holds on every way."""
    if isinstance(tree, int):
        rest = [each for each in rests[tree] if not evident(each, tested)]
        return all_of(rest) if len(rest) <= _MOST_LITERALS else truth(True)
    bit, then, otherwise = tree
    arms = (then, bit), (otherwise, invert(bit))
    return select(bit, *(_reaching(each, rests, tested | dict(literals(holds))) for each, holds in arms))


def _chosen(tree: Tree, values: Sequence[Value], word: int) -> Value:
    if isinstance(tree, int):
        return values[tree]
    return choose(tree[0], _chosen(tree[1], values, word), _chosen(tree[2], values, word), word)


def _gated(
    base: State,
    ways: Sequence[State],
    tree: Tree,
    members: Sequence[Member],
    found: dict[Member, tuple[Member, int]],
    sides: Sequence[Side],
    prover: Prover,
) -> State:
    made, values = Generalization(base, sides, prover), {}
    for member in members:
        if member not in values:
            values[member] = _chosen(tree, [member.value(way) for way in ways], sides[0].word)
    for member, (leader, mask) in found.items():
        is_whole = member.side == SOURCE and member.width == leader.width == mask.bit_count()
        if is_whole and all(prover.equal(member.value(way), leader.value(way), way.facts) for way in ways):
            values |= {each: values[member] for each in members if values[each] is values[leader]}
    made.assign(values)
    return made.state
