"""Instruction selection for RISC-V. It knows expressions, and nothing of functions or frames.

In: regions of register-wide terms (`region.py`), facts about their leaves, a target and options.
Out: for each root, a term of instructions that agrees with it on its demanded bits (`selector.py`).

    single.py      roots that one instruction computes stop at that lower bound
    strength/      cheaper forms of operations with constants join the rest
    rulebook.py    the target's rules saturate an e-graph, as far as efforts.py allows
    choices.py     the cheapest DAG is extracted, with constants.py's ways to build constants
    search/        short windows of it are superoptimized

`riscv/` describes the target and its costs, and `vector/` selects for lanes. Every step is proved. What
`memo.py` and `store.py` remember depends on its key alone. docs/selection.md has the whole.
"""
