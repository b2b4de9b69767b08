"""A canonical form for bit-vectors, in which most of what a compiler does to a value changes nothing.

    value      the nodes, each with its known bits and its range
    linear     bit fields and sums, which are two views of one form
    logic      bitwise operators, selects and comparisons
    thresholds, truth_tables
               selects that compare one value with constants, and bitwise functions of three values
    products   multiplication, division, and shifts by variables
    terms      from terms and back
    columns    values on sample inputs, which suggest what to prove
    assumptions
               what facts say of a value, with no solver
    cones      the part of a claim that the solver sees
    decisions  the methods for one such goal
    sweeping   parts that agree on the samples, proved equal and merged
    prover     proofs of what the form leaves unequal

Every constructor returns a value that equals what was asked for. That is all that a proof trusts: a form that
is not canonical only costs a call of the solver.
"""
