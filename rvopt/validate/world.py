"""The inputs and the memory of a run on numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from rvopt.ir.effects import Call
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.term import Term, const, mask

_SYMBOLS, HEAP, OWNED, SLOTS, STACK, END = (at << 24 for at in (0x10, 0x40, 0x70, 0x74, 0x7E, 0x7F))
_SYMBOL_BYTES = 1 << 20
MOST_BULK_BYTES = 4096


class UndefinedError(Exception):
    """The source says nothing of this run."""


class StoppedError(Exception):
    """The run cannot be followed further."""


class World:
    """The inputs of one run. What is not `chosen` follows from the seed."""

    def __init__(
        self,
        target: Target,
        seed: int,
        chosen: Mapping[str, int],
        notable: Sequence[int] = (),
        most_steps: int = 0,
    ) -> None:
        self.most_steps = most_steps  # Where a run may be longer than usual.
        self.steps = 0  # That the source has taken.
        self.target, self._seed, self._notable = target, seed, notable
        self.memory: dict[int, int] = {}
        self._values = {name: value for name, value in chosen.items() if not _is_placed(name)}
        self._values |= {"register sp": STACK, "register ra": _SYMBOLS - 0x1000}
        self._placed = 0
        self._symbols: dict[int, str] = {}

    def unknown(self, name: str, width: int) -> Term:
        if name not in self._values:
            if _is_placed(name):
                self._placed += 1
                zone, size = (_SYMBOLS, _SYMBOL_BYTES) if name[0] == "@" else (OWNED, 1 << 16)
                if _SYMBOLS + self._placed * _SYMBOL_BYTES >= HEAP:
                    raise StoppedError
                self._values[name] = zone + self._placed * size
                self._symbols[self._values[name]] = name[1:] if name[0] == "@" else ""
            else:
                self._values[name] = self._pick(name, width)
        return const(self._values[name], width)

    def _pick(self, name: str, width: int) -> int:
        """Small numbers end loops, and aligned ones serve as pointers."""
        random = Random(f"{self._seed} {name}")
        if not name.startswith(("argument", "word", "result")):
            return random.getrandbits(width)
        notable = random.choice([0, -1, 1 << width - 1, *self._notable]) + random.randint(-1, 1)
        choices = (
            random.randrange(6),
            HEAP + 16 * random.randrange(1 << 16),
            random.getrandbits(width),
            notable,
        )
        return random.choices(choices, (3, 3, 1, 1) if self._seed % 2 else (1, 1, 3, 3))[0] & mask(width)

    def byte(self, address: int) -> int:
        if address not in self.memory:
            at = address % self.target.word_bytes
            return self.unknown(f"word {address - at}", self.target.xlen).value >> 8 * at & 255
        return self.memory[address]

    def symbol_at(self, address: int) -> tuple[str, int]:
        offset = address % _SYMBOL_BYTES
        return self._symbols.get(address - offset, ""), offset


def _is_placed(name: str) -> bool:
    return name.startswith(("@", "address of"))


@dataclass
class Bytes:
    world: World
    written: dict[int, int] = field(default_factory=dict)

    def read(self, address: int) -> int:
        return self.written[address] if address in self.written else self.world.byte(address)

    def write(self, address: int, byte: int) -> None:
        self.written[address] = byte

    def _span(self, address: int, size: int) -> list[int]:
        return [address + at & mask(self.world.target.xlen) for at in range(size)]

    def load(self, address: int, size: int) -> int:
        return int.from_bytes(bytes(map(self.read, self._span(address, size))), "little")

    def store(self, address: int, size: int, value: int) -> None:
        for index, at in enumerate(self._span(address, size)):
            self.write(at, value >> 8 * index & 255)

    def bulk(self, name: str, to: int, source: int, size: int) -> None:
        if size > MOST_BULK_BYTES:
            raise StoppedError
        self.store(
            to,
            size,
            (source & 255) * (mask(8 * size) // 255) if name == "memset" else self.load(source, size),
        )

    def visible(self) -> dict[int, int]:
        return {address: byte for address, byte in self.written.items() if not OWNED <= address < END}


def call_results(call: Call, number: int, world: World) -> list[Term]:
    return [
        world.unknown(f"result {at} of call {number}", each.term.width)
        for at, each in enumerate(call.results)
    ]
