"""IR to IR: mem2reg, CFG simplification, known bits, memory and loops."""
