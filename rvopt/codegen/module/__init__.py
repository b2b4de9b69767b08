"""The passes that see all of a module's functions together.

In: functions with physical registers, some with no frame yet. Out: finished functions, with the routines that
they share, in the order of memory. `clobbers.py` acts earlier: it orders register allocation, callees first.
"""
