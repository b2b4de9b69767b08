"""The subcommands: arguments in, files and an exit status out. Each module has a `main(arguments)`."""

DONE, REFUTED, BAD_INPUT, UNDECIDED = range(4)
INTERNAL_ERROR = 70  # EX_SOFTWARE
