"""Functions: a skeleton of blocks and effects, whose operands are pure terms.

Terms float: they belong to no block. Each `var` is defined once, as a parameter of the function or of
a block or as an effect's result, and that definition dominates every operand that mentions it.
Pointers are integers. Structs and arrays are flattened into their scalars.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar, cast

from rvopt.rewrite.term import Term, postorder

Extension = Literal["", "zext", "sext"]


@dataclass(frozen=True)
class Passed:
    """A parameter, argument or result, with what the calling convention must know of it."""

    term: Term
    extension: Extension = ""
    byval_size: int = 0  # The term points to this many bytes, of which the callee gets a copy.
    byval_align: int = 1


@dataclass(frozen=True)
class Layout:
    """Where the scalars of a result lie when it is returned through memory."""

    offsets: tuple[int, ...]
    size: int
    align: int


@dataclass(frozen=True)
class Load:
    """Reads `size` bytes. The result is their low bits or, where it is wider, their extension."""

    result: Term
    address: Term
    size: int
    align: int
    volatile: bool = False
    signed: bool = False


@dataclass(frozen=True)
class Store:
    """Writes `size` bytes: the value's low bits or, where it is narrower, its zero extension."""

    address: Term
    value: Term
    size: int
    align: int
    volatile: bool = False


@dataclass(frozen=True)
class Call:
    results: tuple[Passed, ...]
    callee: Term
    arguments: tuple[Passed, ...]
    fixed: int | None = None  # For a variadic callee, how many arguments are named.
    tail: Literal["", "may", "must"] = ""  # The callee does not touch this function's frame.
    result_layout: Layout | None = None  # Of a struct or an array.


@dataclass(frozen=True)
class Intrinsic:
    """An effect that the back end expands.

    memcpy(to, from, size), memmove(to, from, size), memset(to, byte, size), trap(), debugtrap();
    and with a result: alloca(size), stacksave(), varargs() (the first variadic argument's address),
    returnaddress(), frameaddress(), alignpair(pointer) (where a variadic argument of two words lies, given
    the next free word); and stackrestore(pointer). `aligns` has one entry a pointer.
    """

    name: str
    results: tuple[Term, ...] = ()
    operands: tuple[Term, ...] = ()
    aligns: tuple[int, ...] = ()
    volatile: bool = False
    inline: bool = False  # It may not become a call.


Effect = Load | Store | Call | Intrinsic


@dataclass(frozen=True)
class Edge:
    target: int
    arguments: tuple[Term, ...] = ()


@dataclass(frozen=True)
class Jump:
    edge: Edge


@dataclass(frozen=True)
class Branch:
    condition: Term  # Taken when not zero.
    then: Edge
    otherwise: Edge
    likelihood: float | None = None  # Of `then`, where the source says.


@dataclass(frozen=True)
class Switch:
    value: Term
    cases: tuple[tuple[int, Edge], ...]  # Unsigned, distinct.
    default: Edge


@dataclass(frozen=True)
class Return:
    values: tuple[Passed, ...] = ()


@dataclass(frozen=True)
class Unreachable:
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


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Passed, ...]
    blocks: dict[int, Block]  # The first is the entry, to which no edge leads.
    slots: tuple[Slot, ...] = ()
    variadic: bool = False
    # What the back end heeds: returns-twice (it calls setjmp), constant-time, no-jump-tables, no-tail-calls,
    # frame-pointer, frame-pointer-if-calls, and frame-pointer-reserved (s0 holds nothing else).
    attributes: frozenset[str] = field(default_factory=frozenset)
    result_widths: tuple[int, ...] = ()  # In bits. The ABI needs them even where nothing returns.
    result_lanes: tuple[int, ...] = ()
    result_layout: Layout | None = None  # Of a struct or an array.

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
    return ()


def map_edges(terminator: Terminator, change: Callable[[Edge], Edge]) -> Terminator:
    match terminator:
        case Jump():
            return Jump(change(terminator.edge))
        case Branch():
            then, otherwise = change(terminator.then), change(terminator.otherwise)
            return Branch(terminator.condition, then, otherwise, terminator.likelihood)
        case Switch():
            cases = tuple((value, change(edge)) for value, edge in terminator.cases)
            return Switch(terminator.value, cases, change(terminator.default))
    return terminator


def results(effect: Effect) -> tuple[Term, ...]:
    match effect:
        case Load():
            return (effect.result,)
        case Call():
            return tuple(result.term for result in effect.results)
        case Intrinsic():
            return effect.results
    return ()


def own_operands(step: Effect | Terminator) -> tuple[Term, ...]:
    """The terms that a step reads, apart from its edges' arguments."""
    match step:
        case Load():
            return (step.address,)
        case Store():
            return step.address, step.value
        case Call():
            return step.callee, *(argument.term for argument in step.arguments)
        case Intrinsic():
            return step.operands
        case Branch():
            return (step.condition,)
        case Switch():
            return (step.value,)
        case Return():
            return tuple(value.term for value in step.values)
    return ()


def operands(block: Block) -> Iterator[Term]:
    """Every term that a block reads, in order."""
    for effect in block.effects:
        yield from own_operands(effect)
    yield from own_operands(block.terminator)
    for edge in edges(block.terminator):
        yield from edge.arguments


Step = TypeVar("Step", Effect, Terminator)


def map_own_operands(step: Step, change: Callable[[Term], Term]) -> Step:
    return cast(Step, _map_own_operands(step, change))


def _map_own_operands(step: Effect | Terminator, change: Callable[[Term], Term]) -> Effect | Terminator:
    def passed(values: tuple[Passed, ...]) -> tuple[Passed, ...]:
        return tuple(
            value if (term := change(value.term)) is value.term else replace(value, term=term)
            for value in values
        )

    match step:
        case Load():
            address = change(step.address)
            return step if address is step.address else replace(step, address=address)
        case Store():
            address, value = change(step.address), change(step.value)
            is_same = address is step.address and value is step.value
            return step if is_same else replace(step, address=address, value=value)
        case Call():
            return replace(step, callee=change(step.callee), arguments=passed(step.arguments))
        case Intrinsic():
            return replace(step, operands=tuple(map(change, step.operands)))
        case Branch():
            return Branch(change(step.condition), step.then, step.otherwise, step.likelihood)
        case Switch():
            return replace(step, value=change(step.value))
        case Return():
            return Return(passed(step.values))
    return step


def map_block_operands(block: Block, change: Callable[[Term], Term]) -> Block:
    """Visits the operands in the order of `operands`."""
    effects = tuple(map_own_operands(effect, change) for effect in block.effects)
    terminator = map_edges(
        map_own_operands(block.terminator, change),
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
            defined.update(dict.fromkeys(results(effect), label))
    return defined


def all_terms(function: Function) -> list[Term]:
    """Operands first."""
    return postorder(operand for block in function.blocks.values() for operand in operands(block))


def has_vectors(function: Function) -> bool:
    return any(function.result_lanes) or any(
        term.lanes for term in (*definitions(function), *all_terms(function))
    )
