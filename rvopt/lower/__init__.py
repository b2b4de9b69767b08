"""Lowering: IR with any types goes in, and machine IR in SSA form comes out.

The passes replace what the target lacks: switches, wide arguments, `memcpy`, wide arithmetic, vectors. After
`legalize_types` every term is a word, and every argument has its register. `select_instructions` then places
each term in a block, and asks `isel` for its instructions.
"""
