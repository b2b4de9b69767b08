"""How the proof of one function's code ended."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Status = Literal["proved", "undecided", "refuted"]


class UnprovedError(Exception):
    """The proof cannot go on. The message says why, for the user."""


class TooLongError(UnprovedError):
    """A budget has run out."""


@dataclass(frozen=True)
class Counterexample:
    """A run on which the source and the code differ. Numbers are unsigned."""

    arguments: tuple[int, ...]
    memory: tuple[tuple[int, int], ...]  # The address and first value of each byte that the source read.
    what: str  # Such as "the result" or "register s1".
    source: int | None
    code: int | None  # None, as above, where there is no value to compare.


@dataclass(frozen=True)
class Proof:
    status: Status
    # Both start from the function as it was read. `passes` goes by way of its forms between passes.
    method: Literal["whole", "passes", ""] = ""
    reason: str = ""  # Why it is undecided.
    counterexample: Counterexample | None = None

    def lines(self) -> list[str]:
        """For people."""
        if (example := self.counterexample) is None:
            how = " pass by pass" * (self.method == "passes")
            return [self.status + how + f": {self.reason}" * bool(self.reason)]
        lines = [f"refuted: {example.what}"]
        lines.append(f"  arguments: {', '.join(map(hex, example.arguments)) or 'none'}")
        if example.memory:
            lines.append(f"  memory:    {_runs(example.memory)}")
        if example.source is not None and example.code is not None:
            lines += [f"  source:    {example.source:#x}", f"  code:      {example.code:#x}"]
        return lines

    def as_json(self) -> dict[str, object]:
        """Numbers are hexadecimal strings, since JSON's readers lose the low bits of long ones."""
        found: dict[str, object] = {"status": self.status}
        found |= {key: text for key, text in (("method", self.method), ("reason", self.reason)) if text}
        if example := self.counterexample:
            found["counterexample"] = {
                "what": example.what,
                "arguments": list(map(hex, example.arguments)),
                "memory": {hex(address): hex(value) for address, value in example.memory},
                "source": None if example.source is None else hex(example.source),
                "code": None if example.code is None else hex(example.code),
            }
        return found


def is_all_proved(counts: Mapping[str, int]) -> bool:
    """The counts are of functions, by method or as `undecided`; and of the faults in the `data`."""
    return not counts.get("undecided") and not counts.get("data")


def summary(counts: Mapping[str, int]) -> str:
    """The line with which a build ends."""
    whole, passes, undecided, data = (counts.get(key, 0) for key in ("whole", "passes", "undecided", "data"))
    total = whole + passes + undecided
    line = f"rvopt: proved {whole + passes} of {total} function{'s' * (total != 1)}"
    line += f" ({whole} whole, {passes} by passes); {undecided} undecided"
    return line + f"; {data} fault{'s' * (data != 1)} in the data" * bool(data)


def _runs(memory: tuple[tuple[int, int], ...], most: int = 64) -> str:
    text, following = "", None
    for address, value in memory[:most]:
        text += f" {value:02x}" if address == following else f"; {address:#x}: {value:02x}"
        following = address + 1
    return text[2:] + " ..." * (len(memory) > most)
