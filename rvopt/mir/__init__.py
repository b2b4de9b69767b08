"""The machine IR: blocks of instructions on registers."""
