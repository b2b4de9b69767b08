"""The passes that see all of a module's functions together.

In: functions with physical registers, some with no frame yet. Out: finished functions, with the routines that
they share, in the order of memory. `conventions.py` and `clobbers.py` act earlier, on register allocation.
"""
