"""The machine IR, the one program form from instruction selection to the assembler.

In: `lower/build_mir.py` makes it in SSA form, with virtual registers and block parameters.
Out: `emit/assembler.py` takes it with physical registers, a frame, and blocks in the order of memory.

Every instruction reports its own operands, constraints, clobbers and ordering. Analyses are side tables.
`validator.py` states what holds, and `printer.py` and `parser.py` round-trip a function at any stage.
"""
