"""The middle end: IR in, better IR out. A pass is a function of a `Function` and the `Context`.

mem2reg and CFG simplification run first, on any types. Known bits, the memory passes and most loop passes run
after type legalization. No pass moves an effect out from under its guard, or past an ordered one.
"""
