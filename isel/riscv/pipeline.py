"""What an in-order core spends beyond its instructions' latencies."""

from __future__ import annotations

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Pipeline:
    """In cycles. The default is a small core that fetches a word at a time and predicts nothing."""

    taken_branch: int = 2  # More than for one that is not taken.
    jump: int = 1  # More than its latency.
    straddled_target: int = 1  # For going to an instruction that lies in two words.
    jump_register: int = 0  # If the instruction before made the address.
    # If set, a load waits so long only where the next instruction reads its result, and all else holds the
    # pipeline for its whole latency. Otherwise independent instructions hide any latency.
    load_use: int | None = None
    # If set, a division takes this, and one more for each leading zero of the divisor.
    least_divide: int | None = None
    # If set, a multiplication for the low word takes this, and one more for each bit of the second factor.
    least_multiply: int | None = None


KEYS = {each.name.replace("_", "-"): each.name for each in fields(Pipeline)}
