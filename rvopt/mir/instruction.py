"""The machine instruction.

Its name is a row of an instruction table, or one of these:

    entry                     the first of a function; its results are the parameters
    call, tail                with a `Callee`; stack arguments are stored beforehand
    ret                       its immediate is mret or sret, or a link register other than RA
    cm.push, cm.pop, cm.popret, cm.popretz, cm.mva01s, cm.mvsa01      Zcmp's
    jump, jump_table, unreachable
    select                    uses (left, right, taken, otherwise, taken, ...); the immediate names the branch
    mv                        a copy
    la                        a symbol's whole address, through the GOT where the symbol needs that
    la.tls.ie, la.tls.gd      a thread-local symbol's offset from TP; the argument of __tls_get_addr
    asm                       inline assembly
    cmpxchg.w, cmpxchg.d      a loop of lr and sc, from (address, expected, new) to (old, scratch); the
                              immediate is 4 times the bits aq and rl of lr, plus those of sc
    alloca                    takes a multiple of 16; the immediate is the alignment
    stacksave, stackrestore, prologue, epilogue      expanded with the frame
    cfi, cut_point            notes that take no bytes
    align                     its block should not start across two words; with 1, even at the price of a nop
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from enum import IntEnum
from itertools import zip_longest
from typing import Any, NamedTuple

from rvopt.isel.riscv.op import RA, SP, ZERO, Op, Register, SymbolPart, VectorFields
from rvopt.isel.riscv.vector.forms import SCALAR_FIELDS, forms
from rvopt.mir.convention import Convention
from rvopt.mir.immediates import Callee, FrameAddress, Immediate, JumpTable, VectorInfo
from rvopt.mir.registers import INTEGER, V0, RegisterClass

# By size and, for loads, by whether they extend the sign.
LOADS = {(1, True): "lb", (1, False): "lbu", (2, True): "lh", (2, False): "lhu"}
LOADS |= {(4, True): "lw", (4, False): "lwu", (8, True): "ld"}
STORES = {1: "sb", 2: "sh", 4: "sw", 8: "sd"}
# By the bits of the floating-point value.
FLOAT_LOADS, FLOAT_STORES = {32: "flw", 64: "fld"}, {32: "fsw", 64: "fsd"}
TO_FLOAT, FROM_FLOAT = {32: "fmv.w.x", 64: "fmv.d.x"}, {32: "fmv.x.w", 64: "fmv.x.d"}
OPPOSITE = {"beq": "bne", "bne": "beq", "blt": "bge", "bge": "blt", "bltu": "bgeu", "bgeu": "bltu"}
RETURNS = ("ret", "cm.popret", "cm.popretz")
TERMINATORS = frozenset({"jump", "jump_table", "tail", "unreachable", *RETURNS, *OPPOSITE})
COMPARE_EXCHANGES = ("cmpxchg.w", "cmpxchg.d")
NOTES = ("cfi", "cut_point", "align")
_TRANSFERS = frozenset(("entry", "tail", *RETURNS))


class Ordering(IntEnum):
    """What an instruction does besides computing its results."""

    PURE = 0
    LOAD = 1  # It may be dropped, and may pass other loads.
    STORE = 2
    ORDERED = 3  # Anything else, volatile accesses included.


PURE, LOAD, STORE, ORDERED = Ordering


@dataclass(frozen=True)
class Constraints:
    """What the register allocator must observe."""

    fixed_defs: tuple[Register | None, ...] = ()  # Empty, or for each result its register, if it has one.
    fixed_uses: tuple[Register | None, ...] = ()
    tied: int | None = None  # The use whose register the first result takes.
    early_clobber: tuple[int, ...] = ()  # The uses that no result may overlap.
    clobbers: frozenset[Register] = frozenset()

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "UNCONSTRAINED" if self is UNCONSTRAINED else (Constraints, astuple(self))


UNCONSTRAINED = Constraints()


class Operand(NamedTuple):
    register: Register
    is_def: bool
    register_class: RegisterClass = INTEGER
    fixed: Register | None = None
    tied: bool = False
    early_clobber: bool = False


@dataclass(slots=True, unsafe_hash=True)
class MachineInstr:
    """Never changed once made. It is not frozen because that would make it slower to build."""

    name: str
    defs: tuple[Register, ...] = ()
    uses: tuple[Register, ...] = ()
    immediate: Immediate | None = None
    ordering: Ordering = PURE
    constraints: Constraints = field(default=UNCONSTRAINED, hash=False)
    location: int | None = field(default=None, compare=False)  # The number of its `!DILocation`.

    def operands(self, classes: Mapping[Register, RegisterClass]) -> Iterator[Operand]:
        """The results, then the uses. `classes` is the function's."""
        rules = self.constraints
        for register, fixed in zip_longest(self.defs, rules.fixed_defs):
            yield Operand(register, True, classes.get(register, INTEGER), fixed)
        for index, (register, fixed) in enumerate(zip_longest(self.uses, rules.fixed_uses)):
            kind = classes.get(register, INTEGER)
            yield Operand(register, False, kind, fixed, index == rules.tied, index in rules.early_clobber)

    @property
    def clobbers(self) -> frozenset[Register]:
        return self.constraints.clobbers

    @property
    def is_transfer(self) -> bool:
        """Whether its operands are all moved into place at once, as those of a call are."""
        rules = self.constraints
        return bool(rules.clobbers or rules.fixed_defs) or self.name in _TRANSFERS

    @property
    def is_simple(self) -> bool:
        """Whether it is pure and has one result, with no constraint and no branch."""
        plain = self.ordering is PURE and self.constraints is UNCONSTRAINED
        return plain and len(self.defs) == 1 and self.name != "select"

    @property
    def copied(self) -> Sequence[Register]:
        """The uses that are only moved: into a fixed register, or into a select's result."""
        if self.name == "select":
            return self.uses[2:]
        fixed = self.constraints.fixed_uses
        return [use for use, place in zip(self.uses, fixed, strict=True) if place] if fixed else ()

    @property
    def operated(self) -> Sequence[Register]:
        """The other uses."""
        if fixed := self.constraints.fixed_uses:
            return [use for use, place in zip(self.uses, fixed, strict=True) if place is None]
        return self.uses[:2] if self.name == "select" else self.uses

    @property
    def choices(self) -> list[tuple[Register, Register, Register]]:
        """Of a select: each result, with its value if the branch is taken and if it is not."""
        return list(zip(self.defs, self.uses[2::2], self.uses[3::2], strict=True))

    def with_operands(self, defs: tuple[Register, ...], uses: tuple[Register, ...]) -> MachineInstr:
        return MachineInstr(
            self.name, defs, uses, self.immediate, self.ordering, self.constraints, self.location
        )

    def with_uses(self, rename: Callable[[Register], Register]) -> MachineInstr:
        uses = tuple(map(rename, self.uses))
        return self if uses == self.uses else self.with_operands(self.defs, uses)

    def pruned(self, live: set[Register]) -> MachineInstr | None:
        """Less the results that are not live and need not be made. None if nothing is left to do."""
        if live.issuperset(self.defs):
            return self
        if self.ordering <= LOAD and live.isdisjoint(self.defs) and SP not in self.defs:
            return None
        if self.name == "select":
            choices = [choice for choice in self.choices if choice[0] in live]
            arms = (arm for choice in choices for arm in choice[1:])
            return self.with_operands(tuple(choice[0] for choice in choices), (*self.uses[:2], *arms))
        if self.name in ("entry", "call"):
            kept = [
                pair for pair in zip(self.defs, self.constraints.fixed_defs, strict=True) if pair[0] in live
            ]
            rules = replace(self.constraints, fixed_defs=tuple(fixed for _, fixed in kept))
            return replace(self, defs=tuple(value for value, _ in kept), constraints=rules)
        return self

    @property
    def is_one_op(self) -> bool:
        """Whether `to_op` can give it."""
        return self.name != "asm" and self.name not in COMPARE_EXCHANGES

    def to_op(self) -> Op:
        """As the assembler takes it, once it has physical registers and no frame address."""
        name, immediate = self.name, self.immediate
        if isinstance(immediate, Callee) and immediate.symbol is not None:
            link = immediate.convention.link if name == "call" else None
            return Op(name, link, (), SymbolPart("whole", immediate.symbol))
        if name == "ret" and immediate is not None:
            return Op("jalr", ZERO, (immediate,), 0) if isinstance(immediate, int) else Op(str(immediate))
        if name.startswith("cm."):
            if isinstance(immediate, int):
                return Op(name, None, self.uses[:1], immediate)
            return Op(name, None, self.defs if name == "cm.mvsa01" else self.uses)
        if name == "ret" or isinstance(immediate, Callee | JumpTable):
            return Op("jalr", RA if name == "call" else ZERO, (RA,) if name == "ret" else self.uses[-1:], 0)
        if isinstance(immediate, VectorInfo):
            return self._to_vector_op(immediate)
        if name == "mv":
            return Op("addi", self.defs[0], self.uses, 0)
        if name in OPPOSITE or name == "jump":
            return Op("jal", ZERO, (), 0) if name == "jump" else Op(name, None, self.uses, 0)
        if not isinstance(immediate, int | SymbolPart | None) or len(self.defs) > 1:
            raise ValueError(f"{self} cannot be encoded")
        return Op(name, self.defs[0] if self.defs else None, self.uses, immediate)

    def _to_vector_op(self, info: VectorInfo) -> Op:
        uses = iter(self.uses)
        values = (*self.defs, *(next(uses) if each is None else each for each in info.sources))
        given = (*(None for _ in self.defs), *info.sources)
        result, scalars, numbers = None, [], []
        for name, value, number in zip(forms()[self.name].fields, values, given, strict=True):
            if name == "rd":
                result = value
            elif name in SCALAR_FIELDS:
                scalars.append(value)
            else:
                numbers.append(value - V0 if number is None else number)
        return Op(self.name, result, tuple(scalars), VectorFields(tuple(numbers), info.masked))


Binding = tuple[Register, Register]  # A fixed register, and the value in it.

JUMP, UNREACHABLE, PROLOGUE, EPILOGUE = (
    MachineInstr(name, ordering=ORDERED) for name in ("jump", "unreachable", "prologue", "epilogue")
)


def transfer(
    name: str,
    uses: Sequence[Binding] = (),
    defs: Sequence[Binding] = (),
    callee: str | Register | None = None,
    convention: Convention | None = None,
) -> MachineInstr:
    """An `entry` or a `ret`; or, with a callee and its convention, a `call` or a `tail`."""
    placed: list[tuple[Register | None, Register]] = list(uses)
    if isinstance(callee, Register):
        placed.append((None, callee))
    immediate = Callee(callee if isinstance(callee, str) else None, convention) if convention else None
    rules = Constraints(
        tuple(fixed for fixed, _ in defs),
        tuple(fixed for fixed, _ in placed),
        clobbers=convention.clobbers if convention and name == "call" else frozenset(),
    )
    results, sources = tuple(value for _, value in defs), tuple(value for _, value in placed)
    return MachineInstr(name, results, sources, immediate, ORDERED, rules)


def copy(result: Register, source: Register) -> MachineInstr:
    return MachineInstr("mv", (result,), (source,))


def load_word(result: Register, address: FrameAddress | int, word_bytes: int) -> MachineInstr:
    return MachineInstr(LOADS[word_bytes, True], (result,), (SP,), address, LOAD)


def store_word(source: Register, address: FrameAddress | int, word_bytes: int) -> MachineInstr:
    return MachineInstr(STORES[word_bytes], (), (SP, source), address, STORE)
