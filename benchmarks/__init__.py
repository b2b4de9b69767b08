"""rvopt beside LLVM and GCC: `python -m benchmarks --help`."""
