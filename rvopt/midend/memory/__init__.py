"""Memory passes: IR with legal types in, the same with fewer or cheaper loads and stores out.

Two accesses are taken to overlap unless their addresses show otherwise. Volatile accesses stay as they are.
"""
