"""Processes and output files. Nothing here knows about compiling."""
