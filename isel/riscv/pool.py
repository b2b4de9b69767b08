"""The constant pool: symbols that name constants in memory by their values."""

from __future__ import annotations

POOL_ENTRY_BYTES = 8
_POOL_PREFIX = "\0pool."  # No symbol's name holds a null.


def pool_symbol(value: int, size: int = POOL_ENTRY_BYTES) -> str:
    """A symbol for a constant in memory. Each writer defines those that the code refers to."""
    size = max(size, POOL_ENTRY_BYTES)
    return f"{_POOL_PREFIX}{value % 256**size:0{2 * size}x}"


def pooled_bytes(symbol: str) -> bytes:
    """Empty for any other symbol."""
    return bytes.fromhex(symbol.removeprefix(_POOL_PREFIX))[::-1] if symbol.startswith(_POOL_PREFIX) else b""


def pooled_value(symbol: str) -> int | None:
    return int(symbol.removeprefix(_POOL_PREFIX), 16) if symbol.startswith(_POOL_PREFIX) else None
