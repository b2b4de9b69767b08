"""Machine IR in SSA form to finished machine code."""
