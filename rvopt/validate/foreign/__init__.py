"""Proves another compiler's code through calls and loops, with no hints.

reading, constants   the source with its callees inlined, and its constants found in the object
space, history       the objects in memory, and what has been stored to them
paths, replay        the source's paths, and the code held to each
unrolled             those two together: a proof if every trip count is fixed, and otherwise a bounded check
inductive            a proof by simulation, for the other loops
inputs               from a failed proof to inputs that may refute the code
attempt              all of these in turn
"""
