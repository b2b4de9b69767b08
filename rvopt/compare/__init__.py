"""`rvopt compare`: the same functions through rvopt and through other compilers, ranked by saving."""
