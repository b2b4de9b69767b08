"""A superoptimizing instruction selector for RISC-V."""
