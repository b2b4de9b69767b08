"""What is to be proved of one function."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace

from rvopt.ir.function import Function, operands
from rvopt.ir.module import Address, Module
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.term import Term, postorder
from rvopt.validate import abi
from rvopt.validate.image import Image

BULK = ("memcpy", "memmove", "memset")


_MOST_CONSTANT_BYTES = 1 << 16


@dataclass(frozen=True)
class Globals:
    """What a module says of the data that it defines, where the linker cannot put other data in its place."""

    sizes: dict[str, int] = field(default_factory=dict)
    constants: dict[str, bytes] = field(default_factory=dict)  # Those that hold only numbers.
    statics: dict[str, bytes | None] = field(
        default_factory=dict
    )  # Their first contents, if those are numbers.

    @staticmethod
    def of(module: Module) -> Globals:
        found = Globals()
        for data in module.data:
            symbol = module.symbols[data.name]
            if symbol.binding in ("weak", "common") or symbol.preemptible:
                continue
            numbers = [part for part in data.contents if not isinstance(part, Address)]
            size = sum(part if isinstance(part, int) else len(part) for part in numbers)
            found.sizes[data.name] = size + sum(
                part.size for part in data.contents if isinstance(part, Address)
            )
            is_plain = len(numbers) == len(data.contents) and size <= _MOST_CONSTANT_BYTES
            if data.constant and is_plain:
                found.constants[data.name] = b"".join(map(bytes, numbers))
            elif not data.constant and symbol.binding in ("local", "private"):
                found.statics[data.name] = b"".join(map(bytes, numbers)) if is_plain else None
        return found


def symbol_under(address: Term) -> str:
    """The symbol into whose object one of the source's addresses must point, if its form shows that."""
    starts = (term for term in postorder([address]) if term.op == "symbol")
    return next((start.name for start in starts if is_based(address, start)), "")


def is_based(address: Term, start: Term) -> bool:
    """Whether the address is `start` plus numbers that have nothing to do with it."""
    parts: list[Term] = []
    pending = [address]
    while pending and len(parts) + len(pending) < 64:
        term = pending.pop()
        if term.op == "add":
            pending += term.args
        else:
            parts.append(term)
    others = postorder(part for part in parts if part is not start)
    return (
        not pending
        and parts.count(start) == 1
        and not any(term.op == "symbol" or term is start for term in others)
    )


def symbols_of(function: Function) -> list[str]:
    roots = (term for block in function.blocks.values() for term in operands(block))
    return [term.name for term in postorder(roots) if term.op == "symbol"]


@dataclass(frozen=True)
class Padding:
    """The bits of C's structs and unions that hold no value, as masks."""

    by_size: Mapping[int, int]  # For all the types of so many bytes together.
    result: int
    result_bytes: int


@dataclass(frozen=True)
class Subject:
    source: Function
    data: Globals
    image: Image
    target: Target
    # The code is another compiler's: it may rely on all that the source promises, such as alignment.
    is_foreign: bool = False
    # The source says that some accesses do not overlap, in ways that its terms do not show.
    restricts_aliasing: bool = False
    has_dead_memory: bool = False  # It says that its caller does not look at some of what it writes.
    padding: Padding | None = None  # Only where the source is C as it was written.
    # Gives the form of the source that can refute the code, if that is not this one and there is any.
    as_written: Callable[[], Subject | None] | None = None
    # For the functions that have a convention of their own, the registers that they may change.
    clobbers: Mapping[str, Container[int]] = field(default_factory=dict)
    followed: frozenset[str] = frozenset()  # The functions whose code is run as a part of this one.

    @property
    def unsaved(self) -> list[int]:
        """The saved registers that its private convention lets it change."""
        return abi.given_up(self.clobbers.get(self.source.name, ()))

    def with_source(self, source: Function) -> Subject:
        return replace(self, source=source)
