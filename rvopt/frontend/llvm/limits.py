"""The largest input that is read. Anything past a limit is refused before work on it starts."""

from __future__ import annotations

from rvopt.rewrite.errors import UnsupportedError

MOST_BYTES = 256 << 20
LIMITS = {
    "instructions in a function": 500_000,
    "levels of nesting in a type or constant": 100,
    "bits in an integer": 1024,
    "lanes in a vector": 4096,
    "scalars in a struct or array value": 1024,
    "frames between a caller and its address": 1024,
    "bytes in a variable": (1 << 31) - 1,
}


def check(amount: int, what: str) -> None:
    if amount > LIMITS[what]:
        raise UnsupportedError(f"{amount:,} {what} is past the limit of {LIMITS[what]:,}")
