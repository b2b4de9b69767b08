"""The front end: reads a user's input as an IR module for a target.

In: LLVM IR, C or an expression, with the settings. Out: a `Source`. C becomes LLVM IR in `clang`, and `llvm`
reads that. Whatever the input asks of the code generator is carried into the module, listed as safe to
ignore, or refused by name.
"""
