"""Reads LLVM IR.

In: text or bitcode. Out: a `Module` for one XLEN, whose function bodies are read on demand. `load` has LLVM
parse, verify and print the input, so `read` sees only valid IR in one dialect. `known.toml` lists the
attributes and metadata that are understood; any other is refused by name.
"""
