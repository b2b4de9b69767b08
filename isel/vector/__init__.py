"""Instruction selection for RVV 1.0.

In: vector terms that fit a register group. Out: terms of vector instructions, without registers or `vsetvli`.
Lane-wise terms go into an e-graph as one lane (`selector.py`). Operations that cross lanes get a plan
(`plans.py`), which is proved lane by lane before it is used. docs/vectors.md has the whole.
"""
