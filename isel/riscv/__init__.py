"""The target: extensions, instruction tables, encoding and decoding, and the cost model."""
