"""Terms, functions, the rule language, the e-graph and extraction. Internal to rvopt."""
