"""Decides whether two terms are equal, with Z3.

In: two scalar terms, a condition and an effort (`prove.py`); or many claims about one DAG (`session.py`).
Out: proved, undecided, or refuted with a counterexample that the evaluator has confirmed.

The cheapest methods come first: samples, an integer normal form, one query, then cases and steps. Budgets
are Z3's resource counts, so a verdict is the same on every run. One that runs out proves nothing.
"""
