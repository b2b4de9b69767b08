"""The target: extensions, instruction tables, encoding and decoding, and the cost model.

In: an ISA string, and users' instruction and tuning files.
Out: a `Target`, its `Instruction` rows and `Costs`.
An instruction's encoding, meaning and latency stand in one row of `tables/`, and all else derives from that.
"""
