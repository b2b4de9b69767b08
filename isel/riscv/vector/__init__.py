"""The vector unit: its instruction table, encodings and register groups."""
