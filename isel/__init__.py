"""Everything particular to RISC-V. Internal to rvopt."""
