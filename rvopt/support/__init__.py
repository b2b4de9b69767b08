"""Processes, progress and output files. Nothing here knows about compiling."""
