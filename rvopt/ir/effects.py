"""Effects: the steps of a block that keep their order. Each describes itself, so most passes need no cases.

A pass that does have cases matches over `Effect` and ends in `assert_never`, so that mypy finds it
when a class is added.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import Literal, Self

from rvopt.ir.assembly import AssemblyStatement, Constraint
from rvopt.rewrite.term import Term

Extension = Literal["", "zext", "sext"]
Change = Callable[[Term], Term]


class Memory(Flag):
    """What an effect may do to memory."""

    NONE = 0
    READS = auto()
    WRITES = auto()
    ANY = READS | WRITES


@dataclass(frozen=True)
class Passed:
    """A parameter, argument or result, with what the calling convention must know of it."""

    term: Term
    extension: Extension = ""
    byval_size: int = 0  # The term points to this many bytes, of which the callee gets a copy.
    byval_align: int = 1
    # Once types are legal, its register. `trunc(word)` then says that only the word's low bits matter.
    register: int | None = None
    floating: int = 0  # The bits of its floating-point type. Once types are legal, only in such a register.


def map_passed(values: tuple[Passed, ...], change: Change) -> tuple[Passed, ...]:
    return tuple(
        each if (term := change(each.term)) is each.term else replace(each, term=term) for each in values
    )


@dataclass(frozen=True)
class ResultLayout:
    """Where the scalars of a result lie when it is returned through memory."""

    offsets: tuple[int, ...]
    size: int
    align: int


@dataclass(frozen=True)
class Located:
    # The number of its `!DILocation`, where there is debug information.
    location: int | None = field(default=None, kw_only=True, compare=False)


class _Effect(Located):
    @property
    @abstractmethod
    def uses(self) -> tuple[Term, ...]:
        """The terms that it reads."""

    @property
    @abstractmethod
    def defs(self) -> tuple[Term, ...]:
        """The variables that it defines."""

    @abstractmethod
    def map_uses(self, change: Change) -> Self:
        """Visits them in the order of `uses`."""

    @abstractmethod
    def map_defs(self, change: Change) -> Self: ...

    @property
    @abstractmethod
    def memory(self) -> Memory: ...

    @property
    @abstractmethod
    def is_ordered(self) -> bool:
        """Whether it matters beyond its results and `memory`. It is then never dropped, merged or passed."""

    @property
    def has_address(self) -> bool:
        """Whether its first use is the address of its one access."""
        return False

    @property
    def is_removable(self) -> bool:
        """Whether it may go if nothing needs its results."""
        return not self.is_ordered and Memory.WRITES not in self.memory


@dataclass(frozen=True)
class Load(_Effect):
    """Reads `size` bytes. The result is their low bits or, where it is wider, their extension."""

    result: Term
    address: Term
    size: int
    align: int
    volatile: bool = False
    signed: bool = False

    memory = Memory.READS
    has_address = True

    @property
    def uses(self) -> tuple[Term, ...]:
        return (self.address,)

    @property
    def defs(self) -> tuple[Term, ...]:
        return (self.result,)

    def map_uses(self, change: Change) -> Self:
        return self if (address := change(self.address)) is self.address else replace(self, address=address)

    def map_defs(self, change: Change) -> Self:
        return replace(self, result=change(self.result))

    @property
    def is_ordered(self) -> bool:
        return self.volatile


@dataclass(frozen=True)
class Store(_Effect):
    """Writes `size` bytes: the value's low bits or, where it is narrower, its zero extension."""

    address: Term
    value: Term
    size: int
    align: int
    volatile: bool = False

    defs = ()
    memory = Memory.WRITES
    has_address = True

    @property
    def uses(self) -> tuple[Term, ...]:
        return self.address, self.value

    def map_uses(self, change: Change) -> Self:
        address, value = change(self.address), change(self.value)
        is_same = address is self.address and value is self.value
        return self if is_same else replace(self, address=address, value=value)

    def map_defs(self, change: Change) -> Self:
        return self

    @property
    def is_ordered(self) -> bool:
        return self.volatile


@dataclass(frozen=True)
class Call(_Effect):
    results: tuple[Passed, ...]
    callee: Term
    arguments: tuple[Passed, ...]
    fixed: int | None = None  # For a variadic callee, how many arguments are named.
    tail: Literal["", "may", "must"] = ""  # The callee does not touch this function's frame.
    result_layout: ResultLayout | None = None  # Of a struct or an array.
    convention: str = "c"

    memory = Memory.ANY
    is_ordered = True

    @property
    def uses(self) -> tuple[Term, ...]:
        return self.callee, *(argument.term for argument in self.arguments)

    @property
    def defs(self) -> tuple[Term, ...]:
        return tuple(result.term for result in self.results)

    def map_uses(self, change: Change) -> Self:
        return replace(self, callee=change(self.callee), arguments=map_passed(self.arguments, change))

    def map_defs(self, change: Change) -> Self:
        return replace(self, results=map_passed(self.results, change))


@dataclass(frozen=True)
class Intrinsic(_Effect):
    """An effect that the back end expands.

    memcpy(to, from, size), memmove(to, from, size), memset(to, byte, size), trap(), debugtrap();
    and with a result: alloca(size), stacksave(), varargs() (the first variadic argument's address),
    returnaddress(), frameaddress(), alignpair(pointer) (where a variadic argument of two words lies, given
    the next free word), read_register(number); and stackrestore(pointer), write_register(number, value).
    `aligns` has one entry a pointer.
    """

    name: str
    results: tuple[Term, ...] = ()
    operands: tuple[Term, ...] = ()
    aligns: tuple[int, ...] = ()
    volatile: bool = False
    inline: bool = False  # It may not become a call.

    memory = Memory.ANY
    is_ordered = True

    @property
    def uses(self) -> tuple[Term, ...]:
        return self.operands

    @property
    def defs(self) -> tuple[Term, ...]:
        return self.results

    def map_uses(self, change: Change) -> Self:
        return replace(self, operands=tuple(map(change, self.operands)))

    def map_defs(self, change: Change) -> Self:
        return replace(self, results=tuple(map(change, self.results)))


@dataclass(frozen=True)
class VectorEffect(Intrinsic):
    """A vector instruction, with its scalar operands and result. It reads only an operand's own bits."""

    is_access: bool = False

    @property
    def has_address(self) -> bool:
        return self.is_access


AtomicOrder = Literal["monotonic", "acquire", "release", "acq_rel", "seq_cst"]


@dataclass(frozen=True)
class Atomic(Intrinsic):
    """fence(), load(pointer), store(pointer, value), an operation of `atomicrmw` such as add(pointer, value),
    or cmpxchg(pointer, expected, new), whose results are the old value and whether it was replaced."""

    order: AtomicOrder = "seq_cst"
    failure: AtomicOrder = "monotonic"  # The order of a cmpxchg that fails.
    format: str = ""  # The floating-point type of an operation such as fadd.


@dataclass(frozen=True)
class MachineEffect(Intrinsic):
    """An instruction that no rule selects, by its name. Its operands and results are words."""

    immediate: int | None = None


@dataclass(frozen=True)
class Assembly(Intrinsic):
    statement: AssemblyStatement = field(default_factory=AssemblyStatement)


def barrier(result: Term | None = None, value: Term | None = None, floating: int = 0) -> Assembly:
    """An empty statement that nothing passes. Its result, if any, is the value, though no pass knows that."""
    if result is None or value is None:
        return Assembly("asm")
    statement = AssemblyStatement(results=(Constraint(floating),), operands=(Constraint(floating, tie=0),))
    return Assembly("asm", (result,), (value,), statement=statement)


Effect = Load | Store | Call | Intrinsic


def located(effect: Effect, location: int | None) -> Effect:
    """With this location, unless it has one."""
    return effect if location is None or effect.location is not None else replace(effect, location=location)


def is_plain_access(effect: Effect) -> bool:
    """Whether it does nothing but read or write memory at its address."""
    return effect.has_address and not effect.is_ordered


def with_address(effect: Effect, address: Term) -> Effect:
    uses = iter((address, *effect.uses[1:]))
    return effect.map_uses(lambda _: next(uses))
