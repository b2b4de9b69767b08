"""`rvopt compare`: the same functions through rvopt and through other compilers, ranked by saving.

In: source files, settings and the names of the other compilers. Out: a `Report`, shown as a table, JSON or a
page. Every compiler's code is decoded from its object file and priced by the same cost model.
"""
