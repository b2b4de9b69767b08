"""Runs clang as the front end for C, and reads its command lines.

In: a source file or clang's arguments. Out: bitcode after LLVM's middle end, and the settings that the
arguments ask for. Nothing here runs clang's code generator. `cc1.toml` lists the options that are understood.
"""
