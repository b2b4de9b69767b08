"""Proves that one form of a function simulates another, through loops and calls.

    order, ssa     a weak topological order of blocks, and SSA form for what was in registers or in memory
    located        IR with its arguments and results in the places that the ABI gives them
    promotion      IR with its private slots as values
    atomics, stack_guard
                   what the source's atomic operations and its stack protector must become
    lifting        machine code as such IR, with `interface`, `instructions`, `frames` and `tables`
    nodes, control, copies
                   its control-flow graph, with what the compiler has duplicated folded again
    narrowing      IR that computes low words in 32 bits
    populations, multiples
                   IR with population counts and products again, where shifts and sums stand for them
    if_conversion  the branches that may be taken for selects
    carried        IR with the loads again whose values a loop carries from trip to trip
    addresses      those of symbols and slots
    side           one of the two functions, ready to run on values
    expansions, quotients
                   the same value for an operator and for the formula that stands for it
    state, memory  where both have come on one path, and the accesses that one has made and the other not yet
    relations      which of their variables are equal
    joins, loops, trip_counts
                   the states at joins and at loop headers
    agenda, following, effects, induction, product
                   the run of both together
    timing         the same run, for constant-time code

The run guesses freely which block, variable and access of one side answers to which of the other. It proves
each guess before it relies on it.
"""
