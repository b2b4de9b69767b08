"""DWARF, as assembly text: the assembler makes the line table, and relocations follow code as it shrinks.

In: the IR's debug metadata, and code whose instructions and slots name its nodes.
"""
