"""Turns a place where a proof failed into inputs, on which both sides are then run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from random import Random

from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.term import Term, mask, var
from rvopt.validate import abi
from rvopt.validate.foreign.unrolled import Unrolling
from rvopt.validate.world import HEAP, World
from rvopt.verify.canonical.logic import all_of
from rvopt.verify.canonical.terms import as_term
from rvopt.verify.canonical.value import Value, operands_first
from rvopt.verify.goal import Budget
from rvopt.verify.prove import EFFORT
from rvopt.verify.session import Session

_VARIATIONS = 4
_MOST_VALUES = 600  # Larger computations that differ at all tend to differ on any input.
_MOST_STEPS = 60_000
_APART = 1 << 20


def _term(root: Value) -> Term:
    done: dict[Value, Term] = {}
    for each in operands_first([root]):
        done[each] = _input(each) if each.op == "var" else as_term(each, [done[arg] for arg in each.args])
    return done[root]


def _input(variable: Value) -> Term:
    return var(str(variable.number), variable.width)


def _model(bits: Sequence[Value]) -> dict[Term, int]:
    """Values that make the bits 1, as far as some are easily found."""
    small = [each for each in bits if len(operands_first([each])) <= _MOST_VALUES]
    condition = _term(all_of(small)) if small else None
    if condition is None or any(each.op[0] == "?" for each in operands_first(small)):
        return {}
    return dict(Session(Budget(EFFORT // 2), {}).prove(condition.like(0), condition, effort=0.25).values)


def worlds(run: Unrolling, bits: Sequence[Value]) -> Iterator[World]:
    """Some have the solver's pointers, and the others have pointers that are aligned and far apart."""
    subject, space, model = run.subject, run.cells.space, _model(bits)
    source, target = subject.source, subject.target
    if abi.in_memory(abi.result_widths(source), target) or any(
        abi.is_indirect(each, target) for each in source.parameters
    ):
        return
    assert run.paths
    paths = run.paths.ended
    bases = {base for path in paths for each in path.footprints for base, _ in (*each.loaded, *each.stored)}
    for seed in range(_VARIATIONS):
        random, values = Random(seed), dict[Term, int]()
        for index, each in enumerate([*run.paths.arguments.values(), *run.cells.first]):
            given = model.get(_input(each))
            if each in bases and (given is None or (given and seed < _VARIATIONS - 1)):
                given = HEAP + index % 256 * _APART
            values[_input(each)] = random.getrandbits(each.width) if given is None else given
        chosen = {
            f"argument {index}": sum(
                values[_input(run.paths.arguments[place])] << at * target.xlen
                for at, place in enumerate(places)
            )
            & mask(source.parameters[index].term.width)
            for index, places in enumerate(abi.locations(source.parameters, target)[0])
        }
        world = World(target, seed, chosen, most_steps=_MOST_STEPS)
        for variable, (base, offset) in run.cells.first.items():
            leaves = [each for each in operands_first([base]) if each.op == "var"]
            if _input(variable) not in model and variable not in bases:
                continue
            for each in (each for each in leaves if each in space.names):
                values[_input(each)] = world.unknown(f"@{space.names[each]}", each.width).value
            if all(_input(each) in values for each in leaves):
                start = (
                    evaluate(_term(base), {_input(each): values[_input(each)] for each in leaves}) + offset
                )
                for at, byte in enumerate(values[_input(variable)].to_bytes(variable.width // 8, "little")):
                    world.memory.setdefault(start + at & mask(target.xlen), byte)
        yield world
