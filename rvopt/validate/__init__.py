"""Proofs: a source function and machine code go in, and proved, refuted or undecided comes out.

`compiled` is --verify, `check` takes anyone's object, and `rules` proves rules. Nothing is called refuted
until a run on concrete values shows the difference. The ABI is stated here apart from the back end's.
"""
