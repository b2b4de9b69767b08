"""Proofs with Z3. Internal to rvopt."""
