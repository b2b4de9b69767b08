"""Reads `fence`, `cmpxchg`, `atomicrmw`, and atomic loads and stores."""

from __future__ import annotations

from typing import get_args

from rvopt.frontend.llvm.builder import EffectBuilder, variables
from rvopt.frontend.llvm.tokens import Attributes, Cursor
from rvopt.frontend.llvm.types import VOID
from rvopt.frontend.llvm.values import Value
from rvopt.ir.effects import Atomic, AtomicOrder, barrier
from rvopt.rewrite.errors import UnsupportedError


def read_atomic(builder: EffectBuilder, name: str, op: str, flags: Attributes, cursor: Cursor) -> Value:
    """`flags` has the words after the opcode. Every atomic is taken to be volatile."""
    words = ("monotonic" if token == "unordered" else token for token in cursor.tokens)
    orders: list[AtomicOrder] = [order for word in words for order in get_args(AtomicOrder) if word == order]
    if op == "fence":
        is_for_signals = '"singlethread"' in cursor.tokens
        builder.effects.append(barrier() if is_for_signals else Atomic(op, order=orders[0]))
        return Value(VOID, ())
    action = (
        op
        if op != "atomicrmw"
        else cursor.take()
        if cursor.peek() in ("add", "sub", "xor")
        else list(flags)[-1]
    )
    kind = builder.types.read(cursor) if op == "load" else VOID
    cursor.accept(",")
    values = [builder.operands.typed(cursor) for _ in range({"load": 1, "cmpxchg": 3}.get(op, 2))]
    if op == "store":
        values.reverse()
    elif op != "load":
        kind = (
            builder.types.struct(values[1].type, builder.types.integer(1))
            if op == "cmpxchg"
            else values[1].type
        )
    if any(each.lanes for each in (kind, values[-1].type)) or action in ("fmaximum", "fminimum"):
        raise UnsupportedError(f"an atomic {action} of this type is not supported")
    result, align = variables(name, kind), int(cursor.after("align") or 1)
    operands = tuple(value.term for value in values)
    failure = orders[1] if op == "cmpxchg" else "monotonic"
    own = kind.format if action[0] == "f" else ""
    builder.effects.append(
        Atomic(action, result.terms, operands, (align,), order=orders[0], failure=failure, format=own)
    )
    return result
