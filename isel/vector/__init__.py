"""RVV 1.0. `isel/vector/passes.py` has the passes in order; docs/vectors.md describes them."""
