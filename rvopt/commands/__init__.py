"""The subcommands, and their exit statuses."""

DONE, REFUTED, BAD_INPUT, UNDECIDED = range(4)
INTERNAL_ERROR = 70  # EX_SOFTWARE
