"""Search ahead of time: what it finds in common shapes becomes ordinary rules."""
