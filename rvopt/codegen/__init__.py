"""The code generator: passes over the machine IR.

In: a machine function in SSA form, as instruction selection leaves it.
Out: the same function with physical registers, a frame, and its blocks in the order of memory.

Each pass changes the function in place and returns it. Virtual registers are in SSA form until `regalloc`,
and `mir.validator` accepts the function after every pass.
"""
