"""The IR, from the reader to instruction selection.

A module has symbols, data and functions. A function is SSA with block parameters. Its blocks order the
effects, whose operands are pure terms that belong to no block. Every form is immutable. `validator` checks
what always holds, and `printer` and `parser` give it a text form.
"""
