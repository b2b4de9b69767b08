"""Functions: a skeleton of blocks and effects, whose operands are pure terms.

Terms float: they belong to no block. Each `var` is defined once, as a parameter of the function or of
a block or as an effect's result, and that definition dominates every operand that mentions it.
Pointers are integers. Structs and arrays are flattened into their scalars.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, Self, assert_never

from rvopt.ir.assembly import names_in
from rvopt.ir.effects import (
    Assembly,
    Call,
    Change,
    Effect,
    Located,
    Passed,
    ResultLayout,
    map_passed,
)
from rvopt.rewrite.term import Term, postorder


@dataclass(frozen=True)
class Edge:
    target: int
    arguments: tuple[Term, ...] = ()


class _Terminator(Located):
    """`uses` has the terms that it reads, apart from its edges' arguments."""

    @property
    def uses(self) -> tuple[Term, ...]:
        return ()

    def map_uses(self, change: Change) -> Self:
        return self


@dataclass(frozen=True)
class Jump(_Terminator):
    edge: Edge


@dataclass(frozen=True)
class Branch(_Terminator):
    condition: Term  # Taken when not zero.
    then: Edge
    otherwise: Edge
    likelihood: float | None = None  # Of `then`, where the source says.

    @property
    def uses(self) -> tuple[Term, ...]:
        return (self.condition,)

    def map_uses(self, change: Change) -> Branch:
        return Branch(
            change(self.condition), self.then, self.otherwise, self.likelihood, location=self.location
        )


@dataclass(frozen=True)
class Switch(_Terminator):
    value: Term
    cases: tuple[tuple[int, Edge], ...]  # Unsigned, distinct.
    default: Edge
    shares: tuple[tuple[int, float], ...] = ()  # From a profile: how often it has each of these values.

    @property
    def uses(self) -> tuple[Term, ...]:
        return (self.value,)

    def map_uses(self, change: Change) -> Switch:
        return replace(self, value=change(self.value))


@dataclass(frozen=True)
class Return(_Terminator):
    values: tuple[Passed, ...] = ()

    @property
    def uses(self) -> tuple[Term, ...]:
        return tuple(value.term for value in self.values)

    def map_uses(self, change: Change) -> Return:
        return Return(map_passed(self.values, change), location=self.location)


@dataclass(frozen=True)
class Unreachable(_Terminator):
    pass


Terminator = Jump | Branch | Switch | Return | Unreachable


@dataclass(frozen=True)
class Block:
    parameters: tuple[Term, ...]
    effects: tuple[Effect, ...]
    terminator: Terminator


@dataclass(frozen=True)
class Slot:
    size: int
    align: int
    # Slots whose masks have no bit in common are never live together, and may share their bytes.
    lifetime: int = -1
    # For a stack protector, from the bottom of the frame up. A buffer is a long array of characters.
    kind: Literal["", "array", "buffer", "guard"] = ""
    # The `#dbg_declare` records of the source's variables in it: the numbers of each one's `!DILocalVariable`
    # and `!DILocation`, and the operations of its `!DIExpression`.
    variables: tuple[tuple[int, int, str], ...] = ()
    call: int = 0  # If it serves only one call, a number for that call.

    def meets(self, other: Slot) -> bool:
        """Whether the two may be live together."""
        return self.call == other.call if self.call and other.call else bool(self.lifetime & other.lifetime)

    @property
    def may_share(self) -> bool:
        return self.lifetime != -1 or bool(self.call)


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Passed, ...]
    blocks: dict[int, Block]  # The first is the entry, to which no edge leads.
    slots: tuple[Slot, ...] = ()
    variadic: bool = False
    # What the back end heeds: returns-twice (it calls setjmp), constant-time, no-jump-tables, no-tail-calls,
    # frame-pointer, frame-pointer-if-calls, frame-pointer-reserved (s0 holds nothing else), naked, optnone,
    # machine-interrupt, supervisor-interrupt, forced-atomics, and ssp, sspstrong or sspreq, with
    # stack-guard-offset=N if the guard is at an offset from TP.
    attributes: frozenset[str] = field(default_factory=frozenset)
    result_widths: tuple[int, ...] = ()  # In bits. The ABI needs them even where nothing returns.
    result_lanes: tuple[int, ...] = ()
    result_floating: tuple[int, ...] = ()  # As `Passed.floating`, if any result is.
    result_layout: ResultLayout | None = None  # Of a struct or an array.
    convention: str = "c"

    @property
    def entry(self) -> int:
        return next(iter(self.blocks))


def edges(terminator: Terminator) -> tuple[Edge, ...]:
    match terminator:
        case Jump():
            return (terminator.edge,)
        case Branch():
            return terminator.then, terminator.otherwise
        case Switch():
            return *(edge for _, edge in terminator.cases), terminator.default
        case Return() | Unreachable():
            return ()
    assert_never(terminator)


def map_edges(terminator: Terminator, change: Callable[[Edge], Edge]) -> Terminator:
    match terminator:
        case Jump():
            return Jump(change(terminator.edge), location=terminator.location)
        case Branch():
            then, otherwise = change(terminator.then), change(terminator.otherwise)
            return Branch(
                terminator.condition, then, otherwise, terminator.likelihood, location=terminator.location
            )
        case Switch():
            cases = tuple((value, change(edge)) for value, edge in terminator.cases)
            return replace(terminator, cases=cases, default=change(terminator.default))
        case Return() | Unreachable():
            return terminator
    assert_never(terminator)


def operands(block: Block) -> Iterator[Term]:
    """Every term that a block reads, in order."""
    for effect in block.effects:
        yield from effect.uses
    yield from block.terminator.uses
    for edge in edges(block.terminator):
        yield from edge.arguments


def map_block_operands(block: Block, change: Callable[[Term], Term]) -> Block:
    """Visits the operands in the order of `operands`."""
    effects = tuple(effect.map_uses(change) for effect in block.effects)
    terminator = map_edges(
        block.terminator.map_uses(change),
        lambda edge: Edge(edge.target, tuple(map(change, edge.arguments))) if edge.arguments else edge,
    )
    return Block(block.parameters, effects, terminator)


def map_operands(function: Function, change: Callable[[Term], Term]) -> Function:
    blocks = {label: map_block_operands(block, change) for label, block in function.blocks.items()}
    return replace(function, blocks=blocks)


def definitions(function: Function) -> dict[Term, int]:
    """The block that defines each variable."""
    defined = {parameter.term: function.entry for parameter in function.parameters}
    for label, block in function.blocks.items():
        defined.update(dict.fromkeys(block.parameters, label))
        for effect in block.effects:
            defined.update(dict.fromkeys(effect.defs, label))
    return defined


def all_terms(function: Function) -> list[Term]:
    """Operands first."""
    return postorder(operand for block in function.blocks.values() for operand in operands(block))


def has_vectors(function: Function) -> bool:
    return any(function.result_lanes) or any(
        term.lanes for term in (*definitions(function), *all_terms(function))
    )


def escaping_symbols(function: Function) -> set[str]:
    """The symbols that it uses otherwise than to call them, and any that its assembly text may name."""
    used, names = list[Term](), set[str]()
    for block in function.blocks.values():
        for step in (*block.effects, block.terminator):
            is_direct_call = isinstance(step, Call) and step.callee.op == "symbol"
            used += step.uses[1:] if is_direct_call else step.uses
            if isinstance(step, Assembly):
                text = step.statement.text
                names.update(text.symbols, *(names_in(each) for each in text.pieces if isinstance(each, str)))
        used += (argument for edge in edges(block.terminator) for argument in edge.arguments)
    return names | {term.name for term in postorder(used) if term.op == "symbol"}
