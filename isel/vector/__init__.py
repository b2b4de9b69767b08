"""RVV 1.0. `rvopt/lower/vector/__init__.py` has the passes in order; docs/vectors.md describes them."""
