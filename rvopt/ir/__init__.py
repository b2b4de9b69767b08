"""The IR: modules of functions, whose blocks order effects over pure terms."""
