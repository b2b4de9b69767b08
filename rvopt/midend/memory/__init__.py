"""Removes, narrows and merges loads and stores."""
