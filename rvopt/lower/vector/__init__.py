"""Vector lowering.

In: IR with vector terms. Out: IR with scalar terms only, in which each vector instruction is a
`VectorOperation` effect on vector variables. `lower/build_mir.py` gives those virtual registers.

`selection.py` shows the order of the steps.
"""
