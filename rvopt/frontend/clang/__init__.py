"""Runs clang as the front end for C, and reads its command lines."""
