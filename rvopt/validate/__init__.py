"""Proofs of rules (`rules`), of rvopt's own code (`compiled`) and of anyone's (`check`)."""
