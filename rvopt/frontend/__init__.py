"""Reads LLVM IR, C and expressions as an IR module for a target."""
